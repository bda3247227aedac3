"""Shapes, in which a size is an int or a free `Size`. Both are annotated as int, since they compute alike."""

from collections.abc import Iterable, Sequence
from functools import reduce

from nbnn.errors import ShapeError
from nbnn.graph.build_context import build_context
from nbnn.graph.sizes import LARGEST_KNOWN, Number, Size, equal, free_axis, maximum, may_hold, settled

Shape = tuple[int, ...]
PublicShape = tuple[int | None, ...]

BATCH = free_axis("batch")
_LABELS = {2: "t", 3: "t", 4: "hw", 5: "dhw"}


def is_known(size: Number) -> bool:
    return type(size) is not Size and bool(-LARGEST_KNOWN <= size <= LARGEST_KNOWN)


def free_shape(shape: PublicShape, channels_first: bool = False) -> Shape:
    """That of an input. For each None it has the batch, or a size that all inputs have on that axis."""
    labels = dict(enumerate(_LABELS.get(len(shape), ""), start=1 + channels_first))
    free = (free_axis(f"axis {axis}", labels.get(axis, f"n{axis}")) if axis else BATCH for axis in range(len(shape)))
    return tuple(size or other for size, other in zip(shape, free, strict=True))


def unrelated(shapes: Sequence[Shape]) -> list[Shape]:
    """With a size of its own on each free axis but the batch, since the data of two inputs may differ there."""

    def own(size: int, name: str) -> int:
        # A layer may loop over a size that it was shown as known.
        usual = value if is_known(value := settled(size)) else None
        return size if is_known(size) or size == BATCH else free_axis(name, str(size), usual)

    return [
        tuple(own(size, f"input {place}, axis {axis}") for axis, size in enumerate(shape))
        for place, shape in enumerate(shapes)
    ]


def settled_shape(shape: Iterable[int]) -> Shape:
    """As it is for long inputs, where `x[:, :10]` has 10 steps."""
    return tuple([size if type(size) is int or size is BATCH else settled(size) for size in shape])


def public(shape: Iterable[int]) -> PublicShape:
    """The shape as users see it, with None for free sizes."""
    return tuple(size if is_known(size) else None for size in settled_shape(shape))


def surest(sizes: Iterable[int]) -> int:
    """Of sizes that must be equal, a known one if there is any."""
    return max(sizes, key=is_known)


def may_equal(first: int, second: int) -> bool:
    if first == second or (is_known(first) and is_known(second)):
        return first == second
    return not build_context().lengths or may_hold(equal(first, second))


def differing_axes(shapes: Sequence[Shape]) -> list[int]:
    """The axes on which shapes of one rank are known to differ."""
    return [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(filter(is_known, sizes))) > 1]


def that_differ(axes: Sequence[int]) -> str:
    *others, last = axes
    return f"axes {', '.join(map(str, others))} and {last} differ" if others else f"axis {last} differs"


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    """NumPy's rule. A known size wins over a free one. Of two free ones, either may turn out to be 1."""
    if len(distinct := set(shapes) - {()}) < 2:
        return next(iter(distinct), ())
    rank = max(map(len, shapes))
    result, differing = [], []
    for axis, sizes in enumerate(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)):
        wide = [size for size in dict.fromkeys(sizes) if size != 1] or [1]
        if len(known := set(filter(is_known, wide))) > 1:
            differing.append(axis)
        result.append(known.pop() if known else reduce(maximum, wide))
    if differing:
        listed = " and ".join(str(public(shape)) for shape in shapes)
        raise ShapeError(f"cannot broadcast {listed}: {that_differ(differing)}.", axis=differing)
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
