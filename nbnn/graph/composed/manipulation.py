"""Making arrays, and cutting, repeating and picking their elements."""

import math
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import cast

from numpy.typing import DTypeLike

from nbnn.errors import ShapeError
from nbnn.graph.autodiff import custom_gradient, gradients
from nbnn.graph.composed import parts
from nbnn.graph.composed.parts import broadcast_to, expand_dims, full, take, transpose
from nbnn.graph.dtype import FLOAT32, INT32, nearest
from nbnn.graph.elementwise import equal, where
from nbnn.graph.indexing import places_along
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, Operand, constant
from nbnn.graph.shapes import differing_axes, may_equal, normalize_axis, public
from nbnn.graph.sizes import is_empty
from nbnn.memory import STEP_BYTES, require_room

Sizes = int | Sequence[int]

PICK = "take along axis"


def as_shape(sizes: Sizes) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)


def arange(
    start: float = 0,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    size: int | None = None,
) -> Node:
    """As NumPy's: from `start` up to `stop`. One number alone, or `size`, counts from 0."""
    start, stop = (0, start if size is None else size) if stop is None else (start, stop)
    numbers: tuple[object, ...] = start, stop, step
    is_whole = all(isinstance(each, Integral) for each in numbers)
    if is_whole and (start, step) == (0, 1):
        values = parts.arange(cast(int, stop))
    else:
        count = cast(int, -((start - stop) // step)) if is_whole else math.ceil((stop - start) / step)
        values = parts.arange(0 if is_empty(count) else count) * step + start
    kind = nearest((INT32 if is_whole else FLOAT32) if dtype is None else dtype)
    return values if values.dtype == kind else values.astype(kind)


def zeros(shape: Sizes, dtype: DTypeLike = FLOAT32) -> Node:
    """A tensor of zeros."""
    return full(as_shape(shape), 0, dtype)


def ones(shape: Sizes, dtype: DTypeLike = FLOAT32) -> Node:
    """A tensor of ones."""
    return full(as_shape(shape), 1, dtype)


def zeros_like(x: Node, dtype: DTypeLike | None = None) -> Node:
    """Zeros in the shape of `x`, and by default in its type."""
    return zeros(x.shape, x.dtype if dtype is None else dtype)


def ones_like(x: Node, dtype: DTypeLike | None = None) -> Node:
    """Ones in the shape of `x`, and by default in its type."""
    return ones(x.shape, x.dtype if dtype is None else dtype)


def eye(size: int, dtype: DTypeLike = FLOAT32) -> Node:
    """The identity matrix of `size` rows and columns."""
    return equal(_diagonals((size, size)), 0).astype(nearest(dtype))


def tril(x: Node, k: int = 0) -> Node:
    """Zeroes what lies above the `k`-th diagonal of the last two axes."""
    return where(_diagonals(x.shape) <= k, x, 0).astype(x.dtype)


def triu(x: Node, k: int = 0) -> Node:
    """Zeroes what lies below the `k`-th diagonal of the last two axes."""
    return where(_diagonals(x.shape) >= k, x, 0).astype(x.dtype)


def _diagonals(shape: Sequence[int]) -> Node:
    if len(shape) < 2:
        raise ShapeError(f"needs two axes or more to have a diagonal, but got {public(shape)}.")
    return parts.arange(shape[-1]) - parts.arange(shape[-2])[:, None]


def swapaxes(x: Node, axis1: int, axis2: int) -> Node:
    """Exchange two axes."""
    first, second = normalize_axis(axis1, x.ndim), normalize_axis(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def split(x: Node, indices_or_sections: Sizes, axis: int = 0) -> list[Node]:
    """As NumPy's: into so many equal parts, or at these positions. PyTorch's takes the sizes of the parts."""
    axis = normalize_axis(axis, x.ndim)
    size, cuts = x.shape[axis], indices_or_sections
    if not isinstance(cuts, Sequence):
        if cuts < 1 or not may_equal(size % cuts, 0):
            raise ShapeError(f"cannot split axis {axis} of {public(x.shape)} into {cuts} equal parts.", axis=axis)
        require_room(cuts * STEP_BYTES, f"a split into {cuts} parts")
        cuts = [size // cuts * part for part in range(1, cuts)]
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in pairwise([None, *cuts, None])]


def tile(x: Operand, repeats: Sizes) -> Node:
    """Repeat the whole of `x` so many times along each axis. Fewer counts than axes are for the last ones."""
    x, counts = constant(x), as_shape(repeats)
    rank = max(x.ndim, len(counts))
    counts, sizes = ((1,) * (rank - len(each)) + each for each in (counts, x.shape))
    pairs = list(zip(counts, sizes, strict=True))
    spaced = reshape(x, [each for size in sizes for each in (1, size)])
    return reshape(broadcast_to(spaced, [each for pair in pairs for each in pair]), list(map(math.prod, pairs)))


def repeat(x: Operand, repeats: int, axis: int) -> Node:
    """Repeat each element so many times along an axis."""
    x = constant(x)
    axis = normalize_axis(axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, repeats, *after))
    return reshape(copies, (*before, size * repeats, *after))


def take_along_axis(x: Node, indices: Operand, axis: int, from_end: bool = True) -> Node:
    """The elements at `indices` along an axis, as PyTorch's `gather`. The other axes broadcast.

    Negative indices count from the end, and one out of range is an error. With `from_end=False`, all are clipped.
    """
    indices, axis = constant(indices), normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim or any(
        each != axis and 1 not in (x.shape[each], indices.shape[each])
        for each in differing_axes([x.shape, indices.shape])
    ):
        raise ShapeError(
            f"cannot pick from {public(x.shape)} by indices of {public(indices.shape)}: all axes but {axis} must match."
        )
    chosen, flat = places_along(x.shape[axis], indices, from_end), full((), 0, INT32)
    # The last axes, along which the indices do not vary, are copied whole.
    rank = max(each for each, length in enumerate(indices.shape) if each == axis or length != 1) + 1
    chosen = reshape(chosen, chosen.shape[:rank])
    for each, length in enumerate(x.shape[:rank]):
        along = chosen if each == axis else reshape(parts.arange(length), (length, *[1] * (rank - each - 1)))
        flat = flat * length + along
    y = take(reshape(x, (-1, *x.shape[rank:])), flat, from_end=False)
    # Named, since the flat places hide that each element stays in its row.
    rules = [(x, lambda dy: gradients([(y, dy)], [x], {x})[0]), (indices.astype(INT32), lambda dy: dy)]
    return custom_gradient(y, rules, f"{PICK} {axis}")
