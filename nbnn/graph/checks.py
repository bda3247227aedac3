"""Errors that only values can show: an index out of range, or an integer that overflows.

A program cannot raise. So it computes the number of the first check that fails, and its caller raises.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbnn.graph.autodiff import Checked, CustomGradient, custom_gradient
from nbnn.graph.axes import operands
from nbnn.graph.bits import WORD_BITS
from nbnn.graph.dtype import BOOL, FLOAT32, INT32, is_float
from nbnn.graph.elementwise import Map, where
from nbnn.graph.guards import unguarded
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Iota, Node, Scalar, Table, full, topological
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Loop, Scan

Bounds = tuple[float, float]

_ANY_INTEGER: Bounds = (-(2**31), 2**31 - 1)
_ONLY_SHOWN = "only shown"
_TOO_LARGE = (
    "made an integer beyond ±2,147,483,647, or one from NaN. Models compute in 32 bits.\n"
    'Cast to "float32" before the arithmetic, or keep the numbers smaller, as % does.'
)


class Check(NamedTuple):
    is_wrong: Node
    problem: str
    origin: object

    @property
    def message(self) -> str:
        name = getattr(self.origin, "name", None)
        return f'The layer "{name}" {self.problem}' if name else f"An op outside the layers {self.problem}"


def checks_in(results: Sequence[Node], others: Sequence[Node] = (), known: Mapping[Node, Bounds] = {}) -> list[Check]:
    """Without those that the bounds of the integers prove needless.

    What `others` share with `results` is judged by its use in the results, and not in their gradients.
    """
    search = _Search(dict(known))
    results = [x for x in results if not (isinstance(x.primitive, CustomGradient) and x.primitive.name == _ONLY_SHOWN)]
    return [*search.checks(results), *search.checks(others)]


def only_shown(result: Node) -> Node:
    """A result that is not checked: a look inside a model, at values that it may throw away."""
    return custom_gradient(result, {}, _ONLY_SHOWN)


def first_failed(checks: Sequence[Check], numbers: Iterable[int]) -> Node:
    """The number that goes with the first check to fail, or 0."""
    found = full((), 0, INT32)
    for check, number in reversed(list(zip(checks, numbers, strict=False))):
        found = where(check.is_wrong.astype(FLOAT32).sum() > 0, number, found)
    return found


@dataclass
class _Search:
    bounds: dict[Node, Bounds]
    """Of each node that has been searched. Those of floats are not looked for."""

    def checks(self, roots: Sequence[Node]) -> Iterator[Check]:
        order, suspects = topological(roots, self._sources), {}
        # Only hashes shift zeros in, and one that comes back from ONNX no longer says that it wraps.
        hashed = {node.inputs[0] for node in order if node.dtype == INT32 and node.primitive == Map("shift_right")}
        for node in order:
            if node in self.bounds:
                continue
            if isinstance(node.primitive, Scan):
                yield from self._in_loop(node, node.primitive)
            low, high = _of_type(node)
            found = (low, high) if is_float(node.dtype) else self._exact(node)
            fits = low <= found[0] and found[1] <= high
            self.bounds[node] = found if fits else (low, high)
            if isinstance(node.primitive, Checked) and self.bounds[node.inputs[1]][1]:
                suspects[node] = node.inputs[1]
            elif not fits and node.dtype == INT32 and not (getattr(node.primitive, "wraps", False) or node in hashed):
                suspects[node] = _has_overflowed(node)
        for node, uses in unguarded(order, roots, suspects).items():
            problem = node.primitive.problem if isinstance(node.primitive, Checked) else _TOO_LARGE
            yield from (Check(each, problem, node.origin) for each in uses)

    def _sources(self, node: Node) -> Sequence[Node]:
        return () if node in self.bounds else node.inputs if isinstance(node.primitive, Checked) else operands(node)

    def _in_loop(self, node: Node, scan: Scan) -> Iterator[Check]:
        body, loop = scan.body, Loop(scan.body, node.inputs)
        # The body of a gradient's loop starts at nodes that the forward loop computes.
        for source, given in zip(body.sources, node.inputs, strict=True):
            self.bounds.setdefault(source, _of_type(source) if source in body.states else self.bounds[given])
        for check in self.checks([scan.value, *body.following]):
            yield check._replace(is_wrong=loop.stacked(check.is_wrong.astype(FLOAT32).sum()) > 0)

    def _exact(self, node: Node) -> Bounds:
        """What it lies within if integers have no limit."""
        given = [self.bounds[x] for x in operands(node)]
        match node.primitive:
            case Scalar(value):
                return value, value
            case Table(values):
                return int(values.min()), int(values.max())
            case Iota():
                return 0, node.size - 1
            case Map("where"):
                return self._chosen(node, {})
            case Map("less" | "less_equal" | "or" | "add" | "subtract" | "multiply" | "negative" as function):
                return _mapped(function, given[0], given[-1])
            case Map("abs"):
                return 0, _largest(given[0])
            case Map("quotient") if min(given)[0] >= 0:
                return 0, given[0][1]
            case Map("remainder"):
                return -_largest(given[1]) + 1 if given[0][0] < 0 else 0, _largest(given[1]) - 1
            case Map("maximum" | "minimum" as function):
                low, high = map(max if function == "maximum" else min, *given)
                return low, high
            case Reduce("add"):
                return _mapped("multiply", given[0], (node.inputs[0].size // node.size,) * 2)
            case Contract() as product:
                term = _mapped("multiply", *given) if product.term == "multiply" else (0, WORD_BITS)
                return _mapped("multiply", term, (product.count_terms(node) // node.size,) * 2)
            case Assemble(_, fill):
                return _hull([*given, (fill or 0, fill or 0)])
            case Map("cast") | View() | Reshape() | Reduce() | Gather() | CustomGradient():
                return given[0]
        return _of_type(node)

    def _chosen(self, choice: Node, limits: Mapping[Node, Bounds]) -> Bounds:
        """`limits` are those that a condition around it has set, as in a clip."""
        condition, *branches = choice.inputs
        if condition.primitive != Map("less"):
            return _hull([self.bounds[x] for x in branches])
        found = []
        for x, (smaller, larger) in zip(branches, (condition.inputs, condition.inputs[::-1]), strict=True):
            a, b = (limits.get(each, self.bounds[each]) for each in (smaller, larger))
            inner = {smaller: (a[0], min(a[1], b[1])), larger: (max(a[0], b[0]), b[1])}
            is_nested = x.primitive == Map("where") and not limits
            if a[0] < b[1] or (a[0] == b[1] and smaller is condition.inputs[1]):
                found.append(self._chosen(x, inner) if is_nested else inner.get(x, self.bounds[x]))
        return _hull(found or [self.bounds[x] for x in branches])


def _of_type(node: Node) -> Bounds:
    if node.dtype == INT32:
        return _ANY_INTEGER
    if is_float(node.dtype):
        return -math.inf, math.inf
    return (0, 1) if node.dtype == BOOL else (np.iinfo(node.dtype).min, np.iinfo(node.dtype).max)


def _mapped(function: str, a: Bounds, b: Bounds) -> Bounds:
    match function:
        case "less":
            return 0, a[0] < b[1]
        case "less_equal":
            return 0, a[0] <= b[1]
        case "or":
            return 0, max(a[1], b[1])
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "subtract":
            return a[0] - b[1], a[1] - b[0]
        case "negative":
            return -a[1], -a[0]
    return _hull([(x * y, x * y) for x in a for y in b])


def _largest(bounds: Bounds) -> float:
    return max(map(abs, bounds))


def _hull(parts: Sequence[Bounds]) -> Bounds:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _has_overflowed(node: Node) -> Node:
    """The same step in floats is off by a rounding, whereas one that has wrapped is off by a multiple of 2**32."""
    primitive, floats = node.primitive, [x.astype(FLOAT32) for x in node.inputs]
    if primitive == Map("cast"):
        return ~((floats[0] >= -(2.0**31)) & (floats[0] < 2.0**31))
    if isinstance(primitive, Contract):
        primitive = replace(primitive, accumulator=FLOAT32)
    rough = Node(primitive, floats, node.shape, FLOAT32)
    return abs(rough - node.astype(FLOAT32)) >= 2.0**31
