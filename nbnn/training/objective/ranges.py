"""The range that a node's values stay in, as far as the graph tells. It sets probabilities apart from logits."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import is_float
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Iota, Node, Scalar, Table, Variable, ancestry, topological
from nbnn.graph.reductions import Reduce
from nbnn.layers.dropout import Dropout

# The weights of an average need not add up to exactly 1.
_ROUNDING = 1e-5
_WHOLE, _REST = "whole", "rest"


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    shares: Mapping[Node, frozenset[object]] = {}
    """The softmaxes and sigmoids that it is made from. Where parts of one are listed, it is at most `high` times their
    sum, which shows that a gated mixture stays within the range of what it mixes."""

    @property
    def is_unit(self) -> bool:
        return self.low >= -_ROUNDING and self.high <= 1 + _ROUNDING


def function_name(node: Node) -> str:
    return node.primitive.name if isinstance(node.primitive, CustomGradient) else ""


def softmax_axis(node: Node) -> int | None:
    match = re.fullmatch(r"softmax(?: over (-?\d+))?", function_name(node))
    return int(match[1] or -1) % node.ndim if match else None


def holds_probabilities(output: Node) -> bool:
    """Whether it comes from softmaxes or sigmoids, and stays between 0 and 1."""
    found = range_of(output)
    return bool(found.shares) and found.is_unit


def range_of(output: Node) -> Range:
    ranges: dict[Node, Range] = {}
    for node in topological([output], _sources):
        ranges[node] = _range(node, [ranges[x] for x in _sources(node)])
    return ranges[output]


def _is_squashing(node: Node) -> bool:
    return function_name(node).startswith(("softmax", "sigmoid"))


def _sources(node: Node) -> Sequence[Node]:
    match node.primitive:
        case CustomGradient():
            return () if _is_squashing(node) else node.inputs[:1]
        case Map("multiply") if (summed := _summed_by_padded_average(node)) is not None:
            return [summed]
        case Map() | Reduce() | View() | Reshape() | Assemble():
            return [x for x in node.inputs if is_float(x.dtype)]
    return ()


def _range(node: Node, sources: Sequence[Range]) -> Range:
    if _is_squashing(node):
        return Range(0, 1, {node: frozenset([_WHOLE])})
    match node.primitive:
        case Scalar(value):
            return Range(value, value)
        case Table(values):
            return Range(float(values.min()), float(values.max()))
        case _ if not sources:
            return Range()
        case Map() if isinstance(node.origin, Dropout):
            # It scales up in training only, and an output must mean the same in both modes.
            return _hull([each for each in sources if each.shares] or [Range()])
        case Map(function):
            return _mapped(function, node, sources)
        case Reduce("add", axes):
            return _summed(node.inputs[0], axes, sources[0])
        case View(starts) if (axis := softmax_axis(x := node.inputs[0])) is not None and node.size < x.size:
            return Range(0, 1, {x: frozenset([starts[axis]])})
        case Assemble(_, fill):
            # Max pooling pads with an infinity that never wins.
            return _hull([*sources, *([Range(fill, fill)] if fill is not None and math.isfinite(fill) else [])])
    return sources[0]


def _mapped(function: str, node: Node, sources: Sequence[Range]) -> Range:
    a, b, origins = sources[0], sources[-1], _hull(sources).shares
    match function:
        case "add":
            for whole, parts in a.shares.items():
                if _are_disjoint(parts, others := b.shares.get(whole, frozenset())):
                    return Range(0, max(a.high, b.high), {**origins, whole: parts | others})
            return Range(a.low + b.low, a.high + b.high, origins)
        case "subtract" if a[:2] == (1, 1) and _is_squashing(gate := _unmoved(node.inputs[1])):
            return Range(0, 1, {gate: frozenset([_REST])})
        case "subtract":
            return Range(a.low - b.high, a.high - b.low, origins)
        case "multiply":
            return _product(a, b) if len(sources) > 1 else _hull([a])
        case "divide" if a.low >= 0 and _is_sum_of(node.inputs[1], node.inputs[0]):
            return Range(0, 1, origins)
        case "divide" if b.low > 0 or b.high < 0:
            return _product(a, Range(1 / b.high, 1 / b.low, _hull([b]).shares))
        case "negative":
            return Range(-a.high, -a.low, origins)
        case "abs":
            return Range(max(a.low, -a.high, 0), max(a.high, -a.low), origins)
        case "sqrt" if a.low >= 0:
            return Range(math.sqrt(a.low), math.sqrt(a.high), origins)
        case "maximum" | "minimum":
            pick = max if function == "maximum" else min
            return Range(pick(a.low, b.low), pick(a.high, b.high), origins)
        case "where":
            return _hull(sources)
    return Range()


def _hull(ranges: Sequence[Range]) -> Range:
    origins: dict[Node, frozenset[object]] = {whole: frozenset() for each in ranges for whole in each.shares}
    return Range(min(each.low for each in ranges), max(each.high for each in ranges), origins)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    shares = {**a.shares, **b.shares} if min(a.low, b.low) >= 0 else _hull([a, b]).shares
    return Range(min(corners), max(corners), shares)


def _summed(x: Node, axes: tuple[int, ...], each: Range) -> Range:
    count = math.prod(x.shape[axis] for axis in axes)
    for whole, parts in each.shares.items():
        is_weight = parts and _REST not in parts
        if is_weight and (axis := softmax_axis(whole)) is not None and axes == (axis,) and count <= whole.shape[axis]:
            return Range(0, each.high, _hull([each]).shares)
    return Range(each.low * count, each.high * count, _hull([each]).shares)


def _are_disjoint(parts: frozenset[object], others: frozenset[object]) -> bool:
    both = parts | others
    return (
        bool(parts and others)
        and parts.isdisjoint(others)
        and (len(both) == 2 if _REST in both else _WHOLE not in both)
    )


def _unmoved(node: Node) -> Node:
    while isinstance(node.primitive, View | Reshape):
        node = node.inputs[0]
    return node


def _is_sum_of(total: Node, x: Node) -> bool:
    total = _unmoved(total)
    return isinstance(total.primitive, Reduce) and total.primitive.function == "add" and total.inputs[0] is x


def _summed_by_padded_average(product: Node) -> Node | None:
    """Such an average divides the sum of each window by a count that depends on the window's place alone."""
    sums, factor = product.inputs
    total = _unmoved(sums.inputs[0]) if isinstance(sums.primitive, CustomGradient) else sums
    if total is sums or not (isinstance(total.primitive, Reduce) and total.primitive.function == "add"):
        return None
    kinds = {type(node.primitive) for node in ancestry([factor])}
    return total.inputs[0] if Iota in kinds and Variable not in kinds else None
