"""Reading and adding to rows that are chosen by computed indices."""

from dataclasses import dataclass

from nbnn.errors import ShapeError
from nbnn.graph import sizes
from nbnn.graph.autodiff import Checked
from nbnn.graph.build_context import build_context, building
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import clip, equal, remainder, where
from nbnn.graph.movement import Reshape, expand_dims, moveaxis, reshape, transpose
from nbnn.graph.node import Iota, Node, Operand, Primitive, Scalar, Table, arange, constant
from nbnn.graph.shapes import is_known, normalize_axis

_MOST_TERMS, _TERMS_OF_A_PART = 2**15, 4096
# A smaller table of gradients stays in the cache, and a narrower row costs no more than its number.
_LARGE_TABLE, _WIDE_ROW = 2**18, 8


@dataclass(frozen=True)
class Gather(Primitive):
    """The rows of a table at the given indices, which are in range."""

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        table, indices = node.inputs
        count, (size, *rest) = indices.size, table.shape
        rows, places = reshape(dy, (count, *rest)), reshape(indices, (-1,))
        most = lengths.capacity(count) if (lengths := build_context().lengths) else count
        if _are_few(most, table):
            return _through_used_rows(rows, places, table)
        # One row may get all the terms, and drift. So many go to several tables, which together are no larger than dy.
        parts = most // max(size, _TERMS_OF_A_PART) if is_known(most * size) and most > _MOST_TERMS else 1
        if parts < 2:
            return Node(ScatterAdd(), (rows, places), table.shape, FLOAT32)
        places = places + remainder(arange(count), parts) * size
        return reshape(Node(ScatterAdd(), (rows, places), (parts * size, *rest), FLOAT32), (parts, size, *rest)).sum(0)


def _are_few(count: int, table: Node) -> bool:
    """Whether comparing all pairs of indices costs less than filling and reading a whole table."""
    if not is_known(count * table.size) or table.size < max(_LARGE_TABLE, _WIDE_ROW * table.shape[0]):
        return False
    return 2 * count <= table.shape[0] and count**2 <= 4 * table.size


def _through_used_rows(rows: Node, places: Node, table: Node) -> Node:
    """The same sums in the same order, but only those of the used rows are stored. The others share a row of zeros."""
    count = places.size
    numbers = arange(count) + 1
    first_uses = where(equal(expand_dims(places, 1), places), numbers, count).min(1)
    sums = Node(ScatterAdd(), (rows, first_uses), (count + 1, *table.shape[1:]), FLOAT32)
    once_each = where(equal(first_uses, numbers), numbers, 0).astype(FLOAT32)
    sum_of_each_row = Node(ScatterAdd(), (once_each, places), table.shape[:1], FLOAT32).astype(INT32)
    return Node(Gather(), (sums, sum_of_each_row), table.shape, FLOAT32)


@dataclass(frozen=True)
class ScatterAdd(Primitive):
    """Zeros, with each row of the first input added, in order, at its index in the second."""

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        return take(dy, node.inputs[1], from_end=False)


def take(table: Operand, indices: Operand, axis: int = 0, from_end: bool = True) -> Node:
    """The slices at `indices`, by default rows. Negative ones count from the end, and one out of range is an error.

    With `from_end=False`, all are clipped into the range instead.
    """
    table = constant(table)
    if axis := normalize_axis(axis, table.ndim):
        rows = take(moveaxis(table, axis, 0), indices, 0, from_end)
        count = constant(indices).ndim
        return transpose(rows, [*range(count, count + axis), *range(count), *range(count + axis, rows.ndim)])
    places = places_along(table.shape[0], indices, from_end)
    return Node(Gather(), (table, places), places.shape + table.shape[1:], table.dtype)


def places_along(size: int, indices: Operand, from_end: bool = True) -> Node:
    """Indices as `take` reads them, counted from 0."""
    if not from_end:
        return _clipped(size, indices)
    indices, most = constant(indices).astype(INT32), sizes.minimum(size, 2**31 - 1)
    _check_range(indices, size)
    with building(wraps=True):  # Only where the sum is not used.
        places = where(indices < 0, indices + most, indices)
    problem = (
        f"took an index that is out of range, along an axis of size {size}.\n"
        "Look for it in the data, and in what computes the indices. ops.clip keeps them in a range."
    )
    checked = Checked((lambda dy: dy,), problem=problem)
    return Node(checked, (_clipped(size, places), (indices < -most) | (indices >= most)), indices.shape, INT32)


def _clipped(size: int, indices: Operand) -> Node:
    with building(wraps=True):
        return clip(constant(indices).astype(INT32), 0, sizes.minimum(size, 2**31) - 1)


def _check_range(indices: Node, size: int) -> None:
    """Of constants, at once. Indices that are computed are checked when they are."""
    while isinstance(indices.primitive, Reshape):
        indices = indices.inputs[0]
    match indices.primitive:
        case Table(values):
            extremes = [int(values.min()), int(values.max())]
        case Scalar(value):
            extremes = [int(value)]
        case Iota():
            extremes = [indices.size - 1]
        case _:
            return
    for index in extremes:
        if not (sizes.is_free(index) or sizes.is_free(size) or -size <= index < size):
            raise ShapeError(f"cannot take the index {index} along an axis of size {size}.")


def one_hot(indices: Node, classes: int) -> Node:
    """A new last axis with 1 at each index and 0 elsewhere."""
    return equal(expand_dims(indices, -1), arange(classes)).astype(FLOAT32)
