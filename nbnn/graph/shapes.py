"""Shapes, and the stand-ins for sizes that are unknown until data arrives.

An unknown size is a huge integer drawn from its name. Shape rules are then plain arithmetic: whatever is computed
from a stand-in stays huge, and a stand-in that cancels leaves the true size.
"""

import hashlib
from collections.abc import Iterable, Sequence

from nbnn.errors import ShapeError

Shape = tuple[int, ...]
PublicShape = tuple[int | None, ...]

_LARGEST_KNOWN = 2**56


def unknown(name: str) -> int:
    """The stand-in for the size with this name."""
    return 2**120 + int.from_bytes(hashlib.sha256(name.encode()).digest()[:15])


BATCH = unknown("batch")


def is_known(size: int) -> bool:
    return abs(size) <= _LARGEST_KNOWN


def public(shape: Iterable[int]) -> PublicShape:
    """The shape as users see it, with None for unknown sizes."""
    return tuple(size if is_known(size) else None for size in shape)


def may_equal(first: int, second: int) -> bool:
    return first == second or not (is_known(first) and is_known(second))


def differing_axes(shapes: Sequence[Shape]) -> list[int]:
    """The axes on which shapes of one rank are known to differ."""
    return [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(filter(is_known, sizes))) > 1]


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    """NumPy's rule. A known size wins over an unknown one."""
    if len(distinct := set(shapes) - {()}) < 2:
        return next(iter(distinct), ())
    rank = max(map(len, shapes))
    result = []
    for axis, sizes in enumerate(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)):
        wide = set(sizes) - {1}
        if len(set(filter(is_known, wide))) > 1:
            listed = " and ".join(str(public(shape)) for shape in shapes)
            raise ShapeError(f"cannot broadcast {listed}: axis {axis} differs.", axis=axis)
        result.append(min(wide, default=1))
    return tuple(result)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"has no axis {axis} to work on: there are {rank} axes.")
    return axis % rank


def normalize_axes(axes: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Sorted, non-negative axes. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    return tuple(sorted({normalize_axis(axis, rank) for axis in (axes if isinstance(axes, Sequence) else [axes])}))


def contiguous_strides(shape: Sequence[int]) -> Shape:
    """The strides of a C-ordered array, in elements."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
