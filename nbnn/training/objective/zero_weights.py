"""Finds weights that start at 0 and stay there, since the gradient of each has another of them as a factor."""

from collections.abc import Sequence

import numpy as np

from nbnn.errors import TrainingError
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Node, Scalar, ancestry, topological
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.network.initializers import Constant
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter


def has_zero_matrix(network: Network) -> bool:
    return any(each.node.ndim > 1 and _starts_at_zero(each) for each in network.learned_parameters())


def refuse_stuck_at_zero(network: Network, losses: Sequence[Node]) -> None:
    stuck = {each.node for each in network.learned_parameters() if _starts_at_zero(each)}
    order = ancestry(losses) if has_zero_matrix(network) else []
    stuck.intersection_update(order)
    # Those that a first step changes may open the way to others.
    while stuck and (moving := stuck.intersection(_reached(losses, _zeros(order, stuck)))):
        stuck -= moving
    owned = network.named_parameters().items() if stuck else ()
    if names := [name for name, each in owned if each.parameter.node in stuck and each.parameter.node.ndim > 1]:
        raise TrainingError(
            f"No gradient can get to {', '.join(names)}, since they and what they are multiplied by start at 0.\n"
            "Leave all but the last of those layers their default initializer."
        )


def _starts_at_zero(parameter: Parameter) -> bool:
    if isinstance(value := parameter.latest, np.ndarray):
        return not (value.flat[:1].any() or value.any())
    return value is None and parameter.initializer == Constant(0)


def _zeros(order: Sequence[Node], given: set[Node]) -> set[Node]:
    zeros = set(given)
    for node in order:
        found = [x in zeros for x in node.inputs]
        match node.primitive:
            case Contract() | Map("multiply"):
                is_zero = any(found)
            case Map("add" | "subtract" | "maximum" | "minimum" | "tanh" | "negative") | Assemble(_, None | 0):
                is_zero = all(found)
            case Map("where"):
                is_zero = all(found[1:])
            case CustomGradient() | View() | Reshape() | Reduce() | Gather() | Map("divide"):
                is_zero = found[0]
            case other:
                is_zero = other == Scalar(0)
        if is_zero:
            zeros.add(node)
    return zeros


def _reached(losses: Sequence[Node], zeros: set[Node]) -> Sequence[Node]:
    def sources(node: Node) -> Sequence[Node]:
        if len(node.inputs) == 2 and (isinstance(node.primitive, Contract) or node.primitive == Map("multiply")):
            return [x for x, other in zip(node.inputs, node.inputs[::-1], strict=True) if other not in zeros]
        return node.inputs

    return topological(losses, sources)
