"""A wrong value is no error if it is thrown away, by a `where` or a product with booleans.

An index must be thrown away by the layer that took it. An overflow may first pass through later layers that work on
each element, as it does in an imported graph, where each op is a layer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from nbnn.graph.autodiff import Checked, CustomGradient
from nbnn.graph.axes import operands
from nbnn.graph.dtype import BOOL
from nbnn.graph.elementwise import Map, logical_or, not_equal
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Assemble, Reshape, View, broadcast_to, reshape
from nbnn.graph.node import Node, Scalar, full, topological
from nbnn.graph.reductions import Reduce

_ELEMENTWISE = (Map, View, Reshape)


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
                may_leave = isinstance(node.primitive, _ELEMENTWISE) and not isinstance(suspect.primitive, Checked)
                is_followed = may_leave or node.origin is suspect.origin
                if not is_followed or (passed := _passed_on(node, index, doubt, doubts)) is None:
                    use(suspect, doubt)
                elif other := own.get(suspect):
                    own[suspect] = _Doubt(passed.is_wrong | other.is_wrong, passed.is_guarded and other.is_guarded)
                else:
                    own[suspect] = passed
    for suspect, doubt in (pair for root in roots for pair in doubts.get(root, {}).items()):
        use(suspect, doubt)
    return {each: [suspects[each]] if each in settled else found for each, found in used.items()}


def _passed_on(node: Node, index: int, doubt: _Doubt, doubts: Mapping[Node, Mapping[Node, _Doubt]]) -> _Doubt | None:
    """None if the elements cannot be followed through the node."""
    wrong = doubt.is_wrong
    match node.primitive:
        case Map("where") if index:
            return _Doubt(wrong & (node.inputs[0] if index == 1 else ~node.inputs[0]), True)
        case Map("multiply" | "and") if _is_mask(factor := node.inputs[1 - index]):
            its_own = (each.is_wrong for each in doubts.get(factor, {}).values())  # A wrong zero hides nothing.
            return _Doubt(wrong & reduce(logical_or, its_own, not_equal(factor, 0)), True)
        case Map() | CustomGradient():
            return doubt
        case View() | Reshape():
            return doubt._replace(is_wrong=Node(node.primitive, [wrong], node.shape, BOOL))
        case Reduce(_, axes):
            return doubt._replace(is_wrong=wrong.max(axes, keepdims=True) > 0)
        case Assemble() as joining:
            parts = [wrong if each == index else full(x.shape, False, BOOL) for each, x in enumerate(node.inputs)]
            return doubt._replace(is_wrong=Node(replace(joining, fill=joining.fill and 0), parts, node.shape, BOOL))
        case Gather() if index:
            spread = broadcast_to(reshape(wrong, wrong.shape + (1,) * (node.ndim - wrong.ndim)), node.shape)
            return doubt._replace(is_wrong=spread)
    return None


def _is_mask(factor: Node) -> bool:
    """Whether it is made of booleans and numbers alone, as `1 - is_padding` is."""

    def sources(node: Node) -> Sequence[Node]:
        return node.inputs if isinstance(node.primitive, _ELEMENTWISE) and node.dtype != BOOL else ()

    leaves = [x for x in topological([factor], sources) if not (sources(x) or isinstance(x.primitive, Scalar))]
    return {x.dtype for x in leaves} == {BOOL}
