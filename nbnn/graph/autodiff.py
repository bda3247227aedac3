"""Reverse-mode gradients. A gradient is more graph, so it is compiled and fused like the rest."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

from nbnn.errors import ShapeError
from nbnn.graph.build_context import building
from nbnn.graph.dtype import is_float
from nbnn.graph.node import Node, Primitive, ancestry, full

Rule = Callable[[Node], Node]


@dataclass(frozen=True, eq=False)
class CustomGradient(Primitive):
    """Has the value of its first input. The gradient bypasses that one, and reaches the others through `rules`.

    `name` says which function of the other inputs this is, for code that looks for one, as losses do for a softmax.
    """

    rules: tuple[Rule, ...]
    name: str = ""

    def gradient(self, node: Node, dy: Node, index: int) -> Node | None:
        return self.rules[index - 1](dy) if index else None


@dataclass(frozen=True, eq=False)
class Checked(CustomGradient):
    """Integers, and for each whether it is wrong. If one is, the call that computes it raises: see `checks.py`."""

    problem: str = ""


def custom_gradient(value: Node, rules: Mapping[Node, Rule] | Sequence[tuple[Node, Rule]], name: str = "") -> Node:
    """`value`, with gradients given by hand: each rule turns the result's gradient into that of its node.

    Give the rules as pairs where two of the nodes may be the same one.
    """
    pairs = list(rules.items() if isinstance(rules, Mapping) else rules)
    primitive = CustomGradient(tuple(rule for _, rule in pairs), name)
    return Node(primitive, (value, *(node for node, _ in pairs)), value.shape, value.dtype)


def stop_gradient(x: Node) -> Node:
    """`x`, treated as a constant."""
    return custom_gradient(x, {})


def gradients(seeds: Sequence[tuple[Node, Node]], sources: Sequence[Node], leaves: Container[Node] = ()) -> list[Node]:
    """The gradient of each source, given pairs of an output and its gradient. A source without effect gets zeros.

    `leaves` pass nothing on to their inputs.
    """
    order = ancestry((output for output, _ in seeds), leaves)
    affected = set(sources)
    for node in order:
        if is_float(node.dtype) and any(x in affected for x in node.inputs):
            affected.add(node)

    totals: dict[Node, Node] = {}

    def receive(node: Node, share: Node) -> None:
        if share.shape != node.shape:
            raise ShapeError(f"A gradient of shape {share.shape} was given for a tensor of shape {node.shape}.")
        totals[node] = totals[node] + share if node in totals else share

    for output, seed in seeds:
        receive(output, seed)
    for node in reversed(order):
        if node in totals and node not in leaves:
            with building(origin=node.origin, wraps=True):  # Its integers are places, and need no check.
                for index, x in enumerate(node.inputs):
                    share = node.primitive.gradient(node, totals[node], index) if x in affected else None
                    if share is not None:
                        receive(x, share)
    return [totals[source] if source in totals else full(source.shape, 0) for source in sources]
