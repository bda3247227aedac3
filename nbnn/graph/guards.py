"""A wrong value is no error if the layer that made it throws it away, by a `where` or a product with booleans."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.axes import operands
from nbnn.graph.dtype import BOOL
from nbnn.graph.elementwise import Map, not_equal
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Reshape, View, broadcast_to, reshape
from nbnn.graph.node import Node


class _Doubt(NamedTuple):
    is_wrong: Node
    is_guarded: bool = False


def unguarded(order: Sequence[Node], roots: Sequence[Node], suspects: Mapping[Node, Node]) -> dict[Node, list[Node]]:
    """`suspects` says which elements of some nodes are wrong. This says which of what follows from them are used.

    A suspect that meets no guard on some way out keeps its own entry. `order` has inputs first.
    """
    doubts: dict[Node, dict[Node, _Doubt]] = {}
    used: dict[Node, list[Node]] = {each: [] for each in suspects}
    settled: set[Node] = set()

    def use(suspect: Node, doubt: _Doubt) -> None:
        used[suspect].append(doubt.is_wrong)
        if not doubt.is_guarded:
            settled.add(suspect)

    for node in order if suspects else ():
        own = doubts[node] = {node: _Doubt(suspects[node])} if node in suspects else {}
        for index, x in enumerate(operands(node)):
            for suspect, doubt in doubts.get(x, {}).items():
                if suspect in settled:
                    continue
                if node.origin is not suspect.origin or (passed := _passed_on(node, index, doubt)) is None:
                    use(suspect, doubt)
                elif other := own.get(suspect):
                    own[suspect] = _Doubt(passed.is_wrong | other.is_wrong, passed.is_guarded and other.is_guarded)
                else:
                    own[suspect] = passed
    for suspect, doubt in (pair for root in roots for pair in doubts.get(root, {}).items()):
        use(suspect, doubt)
    return {each: [suspects[each]] if each in settled else found for each, found in used.items()}


def _passed_on(node: Node, index: int, doubt: _Doubt) -> _Doubt | None:
    """None if the node mixes elements."""
    wrong = doubt.is_wrong
    match node.primitive:
        case Map("where") if index:
            return _Doubt(wrong & (node.inputs[0] if index == 1 else ~node.inputs[0]), True)
        case Map("multiply") if _is_mask(factor := node.inputs[1 - index]):
            return _Doubt(wrong & not_equal(factor, 0), True)
        case Map() | CustomGradient():
            return doubt
        case View() | Reshape():
            return doubt._replace(is_wrong=Node(node.primitive, [wrong], node.shape, BOOL))
        case Gather() if index:
            spread = broadcast_to(reshape(wrong, wrong.shape + (1,) * (node.ndim - wrong.ndim)), node.shape)
            return doubt._replace(is_wrong=spread)
    return None


def _is_mask(factor: Node) -> bool:
    while isinstance(factor.primitive, View | Reshape) or factor.primitive == Map("cast"):
        factor = factor.inputs[0]
    return factor.dtype == BOOL
