"""How a function of the user's folds the rows of a batch into one value, and what that is over all rows.

A function is traced for a prime number of rows. A node then has an axis of rows exactly if that divides its size.
"""

import math
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto

import numpy as np

from nbnn.backends.reference import evaluate
from nbnn.errors import DataError
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Reshape, View, broadcast_to, reshape
from nbnn.graph.node import Array, Node, Scalar, ancestry, variable
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Scan
from nbnn.network.trace import Trace, tracing
from nbnn.training.objective.ranges import unmoved

Function = Callable[[Sequence[Node]], Node]
Like = Sequence[Node | Array]
"""Stand for a function's arguments, by their types and the shapes of their rows."""

_PRIMES = (251, 241, 239, 233, 229, 227, 223, 211, 199, 197, 193, 191)
_MOST_ELEMENTS = 2**28


class Fold(Enum):
    NONE = auto()
    """It gives each row its own value."""
    MEAN = auto()
    """It is the mean of values for each element, so the means of batches combine."""
    ROW_MEAN = auto()
    """The same, of one value for each row."""
    WHOLE = auto()
    """It needs all rows, as a maximum or a ratio does."""
    PAIRS = auto()
    """It sets rows against each other, so its cost grows faster than they do."""

    @property
    def needs_all_rows(self) -> bool:
        return self in (Fold.WHOLE, Fold.PAIRS)


class _Traced:
    """A function, for arguments whose first axes have the given sizes."""

    def __init__(self, function: Function, like: Like, *sizes: int) -> None:
        self.rows, self.given = sizes[0], [variable((*sizes, *x.shape[len(sizes) :]), x.dtype) for x in like]
        with tracing(Trace()):
            self.value = function(self.given)
        self.data = dependents(self.given, self.value)

    def keeps_rows_apart(self, nodes: Sequence[Node]) -> bool:
        return not any(node in self.data and self._mixes(node) for node in ancestry(nodes))

    def _mixes(self, node: Node) -> bool:
        match node.primitive:
            case View(_, walks) if any(step < 0 and node.inputs[0].shape[axis] == self.rows for axis, step in walks):
                return True
            case Gather() if node.inputs[0] in self.data and node.inputs[0].shape[0] == self.rows:
                return True
            case Scan() if node.shape[0] == self.rows:
                return True
        return bool(node.size % self.rows)

    def reductions(self) -> list[Node]:
        """The first nodes that fold the rows."""
        found: list[Node] = []
        for node in ancestry([self.value]):
            is_fold = node in self.data and isinstance(node.primitive, Reduce) and 0 in node.primitive.axes
            if is_fold and set(found).isdisjoint(ancestry([node])):
                found.append(node)
        return found


def dependents(sources: Collection[Node], value: Node) -> set[Node]:
    """The sources, and what is computed from them on the way to `value`."""
    found = set(sources)
    for node in ancestry([value], found.copy()):
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _primes_for(like: Like) -> list[int]:
    return [prime for prime in _PRIMES if all(size % prime for x in like for size in x.shape[1:])]


def _numbers_in(nodes: Sequence[Node]) -> list[str]:
    """They differ between two traces where a function has counted its rows."""
    scalars = (node.primitive for node in ancestry(nodes) if is_float(node.dtype))
    return [f"{each.value:.6g}" for each in scalars if isinstance(each, Scalar)]


def fold_of(function: Function, like: Like, *, has_free_axes: bool) -> Fold:
    try:
        one, other = (_Traced(function, like, rows) for rows in _primes_for(like)[:2])
    except Exception:
        # It may need a certain number of rows. Any other mistake shows when it is called in earnest.
        return Fold.PAIRS
    if len(one.data) != len(other.data) or any(not node.size % one.rows**2 for node in one.data):
        return Fold.PAIRS
    has_rows = one.value.shape[:1] == (one.rows,)
    means = [[(1.0, each.value)] if has_rows else _means(each.value, each.data, each.rows) for each in (one, other)]
    numbers = [([f"{factor:.6g}" for factor, _ in each], _numbers_in([x for _, x in each])) for each in means]
    parts = [x for _, x in means[0] if x in one.data]
    if numbers[0] != numbers[1] or not one.keeps_rows_apart(parts) or any(x.shape[0] % one.rows for x in parts):
        return Fold.WHOLE
    if has_rows:
        return Fold.NONE
    if len({x.shape for x in parts}) > 1:
        # Parts of several shapes would each need a count of their own.
        return Fold.WHOLE if has_free_axes else Fold.ROW_MEAN
    return Fold.MEAN if parts and parts[0].size > one.rows else Fold.ROW_MEAN


def _means(node: Node, data: set[Node], rows: int, factor: float = 1) -> list[tuple[float, Node]]:
    """The mean of a node, as a sum of factors times the means of other nodes."""
    first, last = (node.inputs or [node])[0], (node.inputs or [node])[-1]
    match node.primitive if node in data else None:
        case Reshape():
            return _means(first, data, rows, factor)
        case Reduce("add", axes):
            factor *= first.size / node.size
            return [(factor, first)] if 0 in axes or rows == 1 else _means(first, data, rows, factor)
        case Map("negative"):
            return _means(first, data, rows, -factor)
        case Map("add" | "subtract" as function):
            sign = 1 if function == "add" else -1
            return [*_means(first, data, rows, factor), *_means(last, data, rows, sign * factor)]
        case Map("multiply" | "divide" as function):
            x, by = (last, first) if function == "multiply" and last in data else (first, last)
            if isinstance(number := unmoved(by).primitive, Scalar) and number.value:
                return _means(x, data, rows, factor * number.value ** (1 if function == "multiply" else -1))
            if by not in data and by.size == 1:
                by = reshape(by if function == "multiply" else 1 / by, ())
                scaled = [(each, part, part * by) for each, part in _means(x, data, rows, factor)]
                data.update(product for _, part, product in scaled if part in data)
                return [(each, product) for each, _, product in scaled]
    return [(factor, node)]


def unfolded(value: Node, fold: Fold, sources: Sequence[Node], rows: int) -> Node:
    """With the same mean, but an axis of rows, and those of steps that it had. Masks and weights can then apply."""
    if fold is Fold.NONE:
        return value
    if not (fold.needs_all_rows or (fold is Fold.ROW_MEAN and rows == 1)):
        means = _means(value, data := dependents(sources, value), rows)
        shapes = {x.shape for _, x in means if x in data}
        if shapes and not any(math.prod(shape) % rows for shape in shapes):
            is_alike = len(shapes) == 1 and min(shapes)[:1] == (rows,)
            parts = []
            for factor, x in means:
                part = x.mean() if x not in data else x if is_alike else reshape(x, (rows, -1))
                part = part.mean(1) if x in data and len(shapes) > 1 else part.astype(FLOAT32)
                parts.append(part if math.isclose(factor, 1, rel_tol=1e-6) else part * factor)
            return sum(parts[1:], start=parts[0])
    return value if fold.needs_all_rows and value.shape[:1] == (rows,) else broadcast_to(value.mean(), (rows,))


def refuse_if_large(function: Function, like: Like, rows: int, label: str) -> None:
    """Before a function is computed on all rows at once."""
    traced = _Traced(function, like, rows)
    largest = max(node.size for node in traced.data if not isinstance(node.primitive, View))
    if largest > max(_MOST_ELEMENTS, *(x.size for x in traced.given)):
        raise DataError(
            f"{label} takes all rows at once, and for {rows:,} of them needs an array of {largest:,} numbers.\n"
            "Measure fewer rows, or compute each row's value from that row alone."
        )


def joined(parts: Sequence[Sequence[Array]], label: str) -> list[Array]:
    _require_alike(parts, label)
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def _require_alike(parts: Sequence[Sequence[Array]], label: str) -> None:
    if len({tuple(x.shape[1:] for x in part) for part in parts}) > 1:
        raise DataError(
            f"{label} takes all rows at once, but their shapes differ from batch to batch.\n"
            "Give a value for each row or step, and leave the mean to nbnn."
        )


class Accumulator:
    """Takes the rows of a function's arguments a part at a time, and gives the value that it has for them all.

    Sums and extremes combine from part to part. Only a function that comes back to the rows has them all kept.
    """

    def __init__(self, function: Function, like: Sequence[Array], step_axes: int, label: str) -> None:
        """The first `step_axes` after the rows may differ in size from part to part."""
        self._function, self._label = function, label
        self._merged = 1 + step_axes * (bool(step_axes) and _takes_steps_for_rows(function, like, step_axes))
        self._combines = _combines(function, self._as_rows(like))
        self._parts: list[Sequence[Array]] = []
        self._folded: list[Array] = []
        self._rows = 0

    def _as_rows(self, arrays: Sequence[Array]) -> list[Array]:
        return [x.reshape(-1, *[1] * (self._merged - 1), *x.shape[self._merged :]) for x in arrays]

    def add(self, arrays: Sequence[Array]) -> None:
        arrays = self._as_rows(arrays)
        del self._parts[: -1 if self._combines else 0]
        self._parts.append(arrays)
        self._rows += len(arrays[0])
        _require_alike(self._parts[-2:], self._label)
        if not self._combines:
            return
        # A graph does not fold an axis of size 1, so a single row goes in twice.
        times = 2 if len(arrays[0]) == 1 else 1
        traced = _Traced(self._function, arrays, times * len(arrays[0]))
        nodes = traced.reductions()
        found = evaluate(nodes, dict(zip(traced.given, (x.repeat(times, 0) for x in arrays), strict=True)))
        for place, (node, value) in enumerate(zip(nodes, found, strict=True)):
            function = node.primitive.function if isinstance(node.primitive, Reduce) else ""
            value = value.astype(float) / (times if function == "add" else 1)
            earlier = self._folded[place : place + 1]
            self._folded[place : place + 1] = [getattr(np, function)(earlier[0], value) if earlier else value]

    def value(self) -> float:
        traced = _Traced(self._function, self._parts[0], self._rows)
        if self._combines and self._rows > 1:
            known = dict(zip(traced.reductions(), self._folded, strict=True))
        else:
            refuse_if_large(self._function, self._parts[0], self._rows, self._label)
            known = dict(zip(traced.given, joined(self._parts, self._label), strict=True))
        return float(evaluate([traced.value], known)[0].mean(dtype=float))


def _combines(function: Function, like: Like) -> bool:
    """Whether it depends on the rows only through sums and extremes of what each row gives by itself."""
    try:
        one, other = (_Traced(function, like, rows) for rows in _primes_for(like)[:2])
    except Exception:
        return False
    folds, others = one.reductions(), other.reductions()
    return (
        one.keeps_rows_apart([node.inputs[0] for node in folds])
        and all(node.size % one.rows for node in folds)
        and set(one.given).isdisjoint(ancestry([one.value], set(folds)))
        and _numbers_in(folds) == _numbers_in(others)
    )


def _takes_steps_for_rows(function: Function, like: Like, step_axes: int) -> bool:
    """Whether it folds the steps exactly where it folds the rows, so that each step may count as a row."""
    sizes = _primes_for(like)[: 1 + step_axes]
    if len({x.shape[: 1 + step_axes] for x in like}) > 1:
        return False
    try:
        one, other = (_Traced(function, like, *each) for each in (sizes, [*sizes[1:], sizes[0]]))
    except Exception:
        return False
    is_together = all(len({node.size % size == 0 for size in sizes}) == 1 for node in one.data)
    return is_together and _numbers_in([one.value]) == _numbers_in([other.value])
