"""What the graph proves about a node's values. It sets probabilities apart from logits, or finds that it cannot."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import BOOL, is_float
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Iota, Node, Scalar, Table, Variable, ancestry, topological
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Scan
from nbnn.graph.sizes import is_free
from nbnn.layers.dropout import Dropout
from nbnn.layers.image.augmentation import SpatialDropout2D
from nbnn.layers.image.resizing import Resizing, UpSampling2D
from nbnn.layers.pooling import GlobalAveragePooling, GlobalMaxPooling, MaxPooling

# The weights of an average need not add up to exactly 1.
_ROUNDING = 1e-5
_WHOLE, _REST = "whole", "rest"
# They pick or average. Dropout scales up in training only, and an output must mean the same in both modes.
_RANGE_KEEPERS = (Dropout, SpatialDropout2D, UpSampling2D, Resizing, MaxPooling, GlobalMaxPooling, GlobalAveragePooling)
_RISING: dict[str, Callable[[float], float]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "erf": math.erf,
    "floor": np.floor,
}


class Reach(IntEnum):
    """Bounds may be wider than the values. This says which values do occur."""

    UNKNOWN = 0
    BOTH_SIGNS = 1
    ANYWHERE = 2


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    shares: Mapping[Node, frozenset[object]] = {}
    """The softmaxes and sigmoids that it is made from. Where parts of one are listed, it is at most `high` times their
    sum, which shows that a gated mixture stays within the range of what it mixes."""
    reach: Reach = Reach.UNKNOWN

    @property
    def is_unit(self) -> bool:
        return self.low >= -_ROUNDING and self.high <= 1 + _ROUNDING


Ranges = dict[Node, Range]

_ANYTHING = Range(reach=Reach.ANYWHERE)


def function_name(node: Node) -> str:
    return node.primitive.name if isinstance(node.primitive, CustomGradient) else ""


def softmax_axis(node: Node) -> int | None:
    match = re.fullmatch(r"softmax(?: over (-?\d+))?", function_name(node))
    return int(match[1] or -1) % node.ndim if match else None


def range_of(output: Node, given: Ranges | None = None) -> Range:
    ranges = dict(given or {})
    for node in topological([output], lambda node: () if node in ranges else _sources(node)):
        if node not in ranges:
            found = _range(node, [ranges[x] for x in _sources(node)], ranges)
            most = Reach(0 if not found.low < 0 < found.high else 1 if found[:2] != _ANYTHING[:2] else 2)
            ranges[node] = found._replace(reach=min(found.reach, most))
    return ranges[output]


def are_same(a: Node, b: Node, *, depth: int = 8) -> bool:
    """Whether they have equal values, since they are computed in the same way from the same nodes."""
    a, b = _plain(a), _plain(b)
    if a is b or not depth or a.primitive != b.primitive or a.shape != b.shape:
        return a is b
    return all(are_same(x, y, depth=depth - 1) for x, y in zip(a.inputs, b.inputs, strict=True))


def _plain(node: Node) -> Node:
    """Without the steps at its end that change no value."""
    while True:
        match node.primitive:
            case Reshape():
                node = node.inputs[0]
            case Map("multiply") if others := [x for x in node.inputs if unmoved(x).primitive != Scalar(1)]:
                if others[1:]:
                    return node
                node = others[0]
            case Map("log") if (inner := _plain(node.inputs[0])).primitive == Map("exp"):
                node = inner.inputs[0]
            case _:
                return node


def _is_squashing(node: Node) -> bool:
    return function_name(node).startswith(("softmax", "sigmoid"))


def _is_expm1(node: Node) -> bool:
    """It picks between `exp(x) - 1` and a form of that which is accurate near 0."""
    value, *sources = node.inputs
    if value.primitive != Map("where") or value.inputs[2].primitive != Map("subtract"):
        return False
    power, one = value.inputs[2].inputs
    return power.primitive == Map("exp") and [*power.inputs] == sources and unmoved(one).primitive == Scalar(1)


def _arriving(node: Node) -> list[Node]:
    """The floats that the layer which made a node was given."""
    inside = topological([node], lambda each: each.inputs if each.origin is node.origin else ())
    return [each for each in inside if each.origin is not node.origin and is_float(each.dtype)]


def _sources(node: Node) -> Sequence[Node]:
    if isinstance(node.origin, _RANGE_KEEPERS):
        return _arriving(node)
    match node.primitive:
        case CustomGradient() if _is_expm1(node):
            return node.inputs[1:]
        case CustomGradient():
            return () if _is_squashing(node) else node.inputs[:1]
        case Map("multiply") if (summed := _summed_by_padded_average(node)) is not None:
            return [summed]
        case Map("cast"):
            return node.inputs
        case Map("where") if (compared := _compared(node)) is not None:
            return [*compared, *node.inputs[1:]]
        case Map("where"):
            return node.inputs[1:]
        case Contract() if any(isinstance(unmoved(x).primitive, Variable) for x in node.inputs):
            return ()
    return node.inputs if is_float(node.dtype) else ()


def _range(node: Node, sources: Sequence[Range], ranges: Ranges) -> Range:
    if _is_squashing(node):
        return Range(0, 1, {node: frozenset([_WHOLE])})
    if isinstance(node.origin, _RANGE_KEEPERS) and sources:
        return _hull(sources)
    match node.primitive:
        case Scalar(value):
            return Range() if is_free(value) else Range(value, value)
        case Table(values):
            return Range(float(values.min()), float(values.max()), reach=Reach.BOTH_SIGNS)
        case _ if not sources:
            return Range(0, 1) if node.dtype == BOOL else _ANYTHING
        case CustomGradient() if _is_expm1(node):
            return _mapped("expm1", node, sources, ranges)
        case Map("where"):
            return _chosen(node, ranges, {})
        case Map(function):
            return _mapped(function, node, sources, ranges)
        case Reduce("add", axes):
            return _summed(node.inputs[0], axes, sources[0])._replace(reach=sources[0].reach)
        case Contract():
            reach = max(each.reach for each in sources)
            return Range(0) if min(each.low for each in sources) >= 0 else Range(reach=reach)
        case View(starts) if (axis := softmax_axis(x := node.inputs[0])) is not None and node.size < x.size:
            return Range(0, 1, {x: frozenset([starts[axis]])})
        case Assemble(_, fill):
            # Max pooling pads with an infinity that never wins.
            return _hull([*sources, *([Range(fill, fill)] if fill is not None and math.isfinite(fill) else [])])
        case Scan(body, value) if any(isinstance(x.primitive, Contract) for x in ancestry([value], body.sources)):
            # A recurrent layer's state has both signs if what it adds to it has.
            states = [Range(reach=Reach.BOTH_SIGNS)] * len(body.states)
            return range_of(value, dict(zip(body.sources, [*states, *sources[len(states) :]], strict=True)))
        case CustomGradient() | View() | Reshape() | Reduce() | Gather():
            return sources[0]
    return Range()


def _mapped(function: str, node: Node, sources: Sequence[Range], ranges: Ranges) -> Range:
    a, b, (*_, origins, reach) = sources[0], sources[-1], _hull(sources)
    of_sum = reach if reach is Reach.ANYWHERE or (0, 0) in (a[:2], b[:2]) else min(a.reach, b.reach)
    match function:
        case "add":
            for whole, parts in a.shares.items():
                if _are_disjoint(parts, others := b.shares.get(whole, frozenset())):
                    return Range(0, max(a.high, b.high), {**origins, whole: parts | others})
            return Range(a.low + b.low, a.high + b.high, origins, of_sum)
        case "subtract" if a[:2] == (1, 1) and _is_squashing(gate := unmoved(node.inputs[1])):
            return Range(0, 1, {gate: frozenset([_REST])})
        case "subtract":
            return Range(a.low - b.high, 0 if _is_log_share(*node.inputs) else a.high - b.low, origins, of_sum)
        case "multiply" if len(sources) > 1:
            return _product(_size(a), _size(a)) if are_same(*node.inputs) else _product(a, b)
        case "multiply" | "cast":
            return _hull([a])
        case "divide" if a.low >= 0 and _is_part_of(node.inputs[0], node.inputs[1], ranges):
            return Range(0, 1, origins)
        case "divide" if b.low >= 0 and b.high > 0:
            return _product(a, Range(1 / b.high, 1 / b.low if b.low else math.inf, _hull([b]).shares))
        case "divide":
            return Range(reach=min(a.reach, Reach.BOTH_SIGNS))
        case "negative":
            return Range(-a.high, -a.low, origins, reach)
        case "abs":
            return _size(a)
        case "maximum" | "minimum":
            pick = max if function == "maximum" else min
            return Range(pick(a.low, b.low), pick(a.high, b.high), origins, reach)
        case _ if function in _RISING:
            with np.errstate(all="ignore"):
                bounds = np.maximum(a[:2], 0) if function in ("log", "sqrt") else a[:2]
                low, high = (float(_RISING[function](each)) for each in bounds)
            return Range(low, high, origins, reach)
    return Range()


def _compared(choice: Node) -> Sequence[Node] | None:
    """The smaller and the larger side of a `where` that picks by size. Any other applies a mask."""
    condition = choice.inputs[0]
    by_size = condition.primitive in (Map("less"), Map("less_equal")) and is_float(condition.inputs[0].dtype)
    return condition.inputs if by_size else None


def _chosen(choice: Node, ranges: Ranges, limits: Ranges) -> Range:
    """`limits` are those that the conditions around it have set, as in a clip."""
    if (compared := _compared(choice)) is None:
        return _hull([ranges[x] for x in choice.inputs[1:]])
    branches, is_signed = [], all(ranges[x].reach for x in choice.inputs[1:])
    for x, (smaller, larger) in zip(choice.inputs[1:], (compared, compared[::-1]), strict=True):
        a, b = (limits.get(each, ranges[each]) for each in (smaller, larger))
        inner = limits | {smaller: a._replace(high=min(a.high, b.high)), larger: b._replace(low=max(a.low, b.low))}
        is_nested = x.primitive == Map("where") and not inner.keys().isdisjoint(_compared(x) or ())
        branches.append(found := _chosen(x, ranges, inner) if is_nested else inner.get(x, ranges[x]))
        is_signed |= found.high < 0 or (found.low < 0 and (x in inner or is_nested) and bool(found.reach))
    return _hull(branches)._replace(reach=Reach(is_signed))


def _hull(ranges: Sequence[Range]) -> Range:
    origins: dict[Node, frozenset[object]] = {whole: frozenset() for each in ranges for whole in each.shares}
    lows, highs, _, reaches = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), origins, max(reaches))


def _size(a: Range) -> Range:
    return Range(max(a.low, -a.high, 0), max(a.high, -a.low), _hull([a]).shares)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    shares = {**a.shares, **b.shares} if min(a.low, b.low) >= 0 else _hull([a, b]).shares
    # A factor that falls as the other grows may confine it, as in a softsign.
    most = Reach.ANYWHERE if a.low == a.high or b.low == b.high else Reach.BOTH_SIGNS
    return Range(min(corners), max(corners), shares, min(max(a.reach, b.reach), most))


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


def unmoved(node: Node) -> Node:
    while isinstance(node.primitive, View | Reshape):
        node = node.inputs[0]
    return node


def _is_part_of(x: Node, total: Node, ranges: Ranges) -> bool:
    """Whether `total` adds something that is not negative to `x`."""
    match (total := unmoved(total)).primitive:
        case Reduce("add"):
            return are_same(total.inputs[0], x)
        case Map("add" | "maximum") if all(ranges.get(each, _ANYTHING).low >= 0 for each in total.inputs):
            return any(_is_part_of(x, each, ranges) for each in total.inputs)
    return are_same(total, x)


def _is_log_share(x: Node, subtracted: Node) -> bool:
    """Whether the difference is a log_softmax."""
    for function in ("log", "add", "exp"):
        found = unmoved(subtracted)
        if getattr(found.primitive, "function", None) != function:
            return False
        subtracted = found.inputs[0]
    return are_same(subtracted, x)


def _summed_by_padded_average(product: Node) -> Node | None:
    """Such an average divides the sum of each window by a count that depends on the window's place alone."""
    sums, factor = product.inputs
    total = unmoved(sums.inputs[0]) if isinstance(sums.primitive, CustomGradient) else sums
    if total is sums or not (isinstance(total.primitive, Reduce) and total.primitive.function == "add"):
        return None
    kinds = {type(node.primitive) for node in ancestry([factor])}
    return total.inputs[0] if Iota in kinds and Variable not in kinds else None
