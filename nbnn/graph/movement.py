"""Operations that move elements and compute nothing: views, reshapes, padding and joining."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from numbers import Integral
from typing import Any, NamedTuple

from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32, HALVES, is_float, promoted
from nbnn.graph.node import Node, Primitive
from nbnn.graph.op_listener import heard_as
from nbnn.graph.shapes import (
    BATCH,
    ceil_div,
    differing_axes,
    is_known,
    may_equal,
    normalize_axes,
    normalize_axis,
    public,
    surest,
)
from nbnn.graph.sizes import as_size, at_most, equal, holds, is_empty, is_free, maximum, minimum, where, within


class Walk(NamedTuple):
    """One step along an axis of a view moves `step` elements along `axis` of its source. Step 0 repeats."""

    axis: int
    step: int


REPEAT = Walk(0, 0)
# Larger ints are made from the stand-ins of free sizes.
_FAR = 2**64


@dataclass(frozen=True)
class View(Primitive):
    """Reads its source from `starts`, with one walk for each axis of the result.

    That covers transposing, broadcasting, slicing, reversing and, with two walks on one axis, sliding windows.
    """

    starts: tuple[int, ...]
    walks: tuple[Walk, ...]

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        source = node.inputs[0]
        moving = [axis for axis, walk in enumerate(self.walks) if walk.step and node.shape[axis] != 1]
        if len({self.walks[axis].axis for axis in moving}) < len(moving):
            raise NotImplementedError("Sliding windows take their gradient from the operation that uses them.")
        dy = dy.sum([axis for axis in range(node.ndim) if axis not in moving], keepdims=True)
        # Lay dy out as the source is, in rising order, then put it where it was read from.
        shape, walks = [1] * source.ndim, [REPEAT] * source.ndim
        firsts, starts, steps = [0] * node.ndim, list(self.starts), [1] * source.ndim
        for axis in moving:
            (along, step), size = self.walks[axis], node.shape[axis]
            shape[along], walks[along], steps[along] = size, Walk(axis, 1 if step > 0 else -1), abs(step)
            if step < 0:
                firsts[axis] = size - 1
                starts[along] += step * (size - 1)
        return place(view(dy, shape, walks, firsts), source.shape, starts, steps)


@dataclass(frozen=True)
class Reshape(Primitive):
    """The same elements in C order."""

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        return reshape(dy, node.inputs[0].shape)


@dataclass(frozen=True)
class Stretch(Primitive):
    """Broadcasts axes of which the old or the new size is free, so that it is open whether they grow from 1.

    No graph of known sizes has one. Its gradient gives a shape, and is never computed.
    """

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        return Node(self, (dy,), node.inputs[0].shape, dy.dtype)


class Region(NamedTuple):
    """Where a part lies: its first element, and the distance between its elements along each axis."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Assemble(Primitive):
    """Holds each input in its region. They do not overlap, and either tile the result or lie in `fill`."""

    regions: tuple[Region, ...]
    fill: float | None = None

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        starts, steps = self.regions[index]
        return view(dy, node.inputs[index].shape, [Walk(*each) for each in enumerate(steps)], starts)


def view(x: Node, shape: Sequence[int], walks: Sequence[Walk], starts: Sequence[int] | None = None) -> Node:
    starts = tuple(starts or (0,) * x.ndim)
    walks = tuple(walk if size != 1 and walk.step else REPEAT for walk, size in zip(walks, shape, strict=True))
    in_place = all(size == 1 or walks[axis] == (axis, 1) for axis, size in enumerate(shape))
    if in_place and tuple(shape) == x.shape and not any(starts):
        return x
    return Node(View(starts, walks), (x,), shape, x.dtype)


def place(x: Node, shape: Sequence[int], starts: Sequence[int], steps: Sequence[int], fill: float = 0) -> Node:
    """`x` inside a larger array of `fill`."""
    if tuple(shape) == x.shape:
        return x
    if x.dtype in HALVES:
        return place(x.astype(FLOAT32), shape, starts, steps, fill).astype(x.dtype)
    fill = fill if is_free(fill) else float(fill) if is_float(x.dtype) else int(fill)
    return Node(Assemble((Region(tuple(starts), tuple(steps)),), fill), (x,), shape, x.dtype)


@heard_as("reshape")
def reshape(x: Node, shape: int | Sequence[int]) -> Node:
    """The same elements in another shape. One size may be -1."""
    if (shape := tuple(shape) if isinstance(shape, Iterable) else (shape,)) == x.shape:
        return x
    sizes = [size if is_known(size) else as_size(size) for size in shape]
    if sizes.count(-1) > 1 or any(size != -1 and is_empty(size) for size in sizes):
        raise ShapeError(f"cannot reshape to {public(shape)}: sizes must be positive, and only one may be -1.")
    # Free sizes that both shapes have cancel.
    before, after = list(x.shape), list(sizes)
    for size in filter(is_free, sizes):
        if size in before:
            before.remove(size)
            after.remove(size)
    if -1 in sizes:
        rest = math.prod(before) // -math.prod(after)
        sizes[sizes.index(-1)] = after[after.index(-1)] = rest or 1
    if not may_equal(math.prod(before), math.prod(after)):
        raise ShapeError(f"cannot reshape {public(x.shape)} to {public(shape)}: the numbers of elements differ.")
    return x if tuple(sizes) == x.shape else Node(Reshape(), (x,), sizes, x.dtype)


def expand_dims(x: Node, axis: int) -> Node:
    """Insert an axis of size 1."""
    axis = normalize_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Node, axis: int | Sequence[int] | None = None) -> Node:
    """Remove axes of size 1: the given ones, or all."""
    axes = normalize_axes(axis, x.ndim)
    if axis is None:  # A layer that is traced for any number of rows keeps them.
        axes = tuple(a for a in axes if x.shape[a] != BATCH and holds(equal(x.shape[a], 1)))
    return reshape(x, [size for a, size in enumerate(x.shape) if a not in axes])


def transpose(x: Node, axes: Sequence[int] | None = None) -> Node:
    """Put the axes in the given order, or reverse them."""
    order = [normalize_axis(axis, x.ndim) for axis in (range(x.ndim)[::-1] if axes is None else axes)]
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"cannot transpose {public(x.shape)} by {axes}: name each axis once.")
    return view(x, [x.shape[axis] for axis in order], [Walk(axis, 1) for axis in order])


@heard_as("moveaxis")
def moveaxis(x: Node, source: int, destination: int) -> Node:
    """Move one axis, and keep the others in order."""
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return transpose(x, order)


def broadcast_to(x: Node, shape: Sequence[int]) -> Node:
    """Repeat `x` along new leading axes and along its axes of size 1."""
    if tuple(shape) == x.shape:
        return x
    extra = len(shape) - x.ndim
    kept = tuple(1 if size == 1 else wanted for size, wanted in zip(x.shape, shape[extra:], strict=False))
    if extra < 0 or (kept != x.shape and differing_axes([kept, x.shape])):
        raise ShapeError(f"cannot broadcast {public(x.shape)} to {public(shape)}.")
    x = x if kept == x.shape else Node(Stretch(), (x,), kept, x.dtype)
    return view(x, shape, [REPEAT] * extra + [Walk(axis, int(size != 1)) for axis, size in enumerate(x.shape)])


def index_keys(key: Any, rank: int) -> list[Any]:
    """The entries of a subscript, with whole slices for an ellipsis and for the axes that it leaves out."""
    keys = list(key) if isinstance(key, tuple) else [key]
    if wrong := [each for each in keys if not (each is None or each is ... or isinstance(each, slice | Integral))]:
        raise TypeError(f"A tensor is indexed by integers and slices, not {wrong[0]!r}. To pick rows, use ops.take.")
    spare = rank - sum(each is not None and each is not ... for each in keys)
    gap = next((position for position, each in enumerate(keys) if each is ...), len(keys))
    keys[gap : gap + 1] = [slice(None)] * spare
    return keys


def subscript(x: Node, key: Any) -> Node:
    """`x[key]`, for integers, slices, None and an ellipsis."""
    keys = index_keys(key, x.ndim)
    if sum(each is not None for each in keys) > x.ndim:
        raise ShapeError(f"has too many indices for {public(x.shape)}.")
    shape, walks = [], []
    starts: list[int] = []
    for each in keys:
        axis = len(starts)
        if each is None:
            shape.append(1)
            walks.append(REPEAT)
        elif isinstance(each, slice):
            start, count, step = chosen_by(each, x.shape[axis])
            if is_empty(count):
                raise ShapeError(f"selects nothing on axis {axis} of {public(x.shape)}.", axis=axis)
            starts.append(start)
            shape.append(count)
            walks.append(Walk(axis, step))
        else:
            starts.append(_from_start(as_size(each), x.shape[axis]))
            if is_empty(starts[-1] + 1) or is_empty(x.shape[axis] - starts[-1]):
                raise ShapeError(f"has no index {each} on axis {axis} of {public(x.shape)}.", axis=axis)
    return view(x, shape, walks, starts)


def chosen_by(key: slice, length: int) -> tuple[int, int, int]:
    """The first place, the count and the step of a slice, by Python's rules. They hold wherever it selects anything."""
    given = key.start, key.stop, key.step
    if type(length) is int and all(each is None or (not is_free(each) and abs(each) < _FAR) for each in given):
        start, stop, step = key.indices(length)
        return start, ceil_div(stop - start, step), step
    # A bound such as sys.maxsize stands for an open end.
    first, last, by = (
        each if is_free(each) else None if each is None or 2**31 <= abs(each) < _FAR else as_size(each)
        for each in given
    )
    if (step := 1 if by is None else by) == 0:
        raise ValueError("slice step cannot be zero")
    if holds(at_most(0, step)):
        start = 0 if first is None else maximum(_from_start(first, length), 0)
        limited = within if is_known(length) and is_free(last) else minimum
        stop = length if last is None else where(at_most(0, last), limited(last, length), length + last)
    else:
        start = length - 1 if first is None else minimum(_from_start(first, length), length - 1)
        stop = -1 if last is None else maximum(_from_start(last, length), -1)
    return start, ceil_div(stop - start, step), step


def _from_start(place: int, length: int) -> int:
    result: int = where(at_most(0, place), place, length + place)
    return result


def flip(x: Node, axis: int | Sequence[int] | None = None) -> Node:
    """Reverse the order of the elements along the given axes."""
    axes = normalize_axes(axis, x.ndim)
    return subscript(x, tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim)))


def pad(x: Node, widths: Sequence[tuple[int, int]], value: float = 0) -> Node:
    """Add `(before, after)` elements of `value` on each axis. A negative width crops."""
    if len(widths) != x.ndim:
        raise ShapeError(f"needs one pair of widths for each axis of {public(x.shape)}, but got {len(widths)}.")
    starts, firsts, kept, shape = [], [], [], []
    for axis, (size, pair) in enumerate(zip(x.shape, widths, strict=True)):
        before, after = map(as_size, pair)
        starts.append(maximum(before, 0))
        firsts.append(starts[-1] - before)
        kept.append(size - firsts[-1] + minimum(after, 0))
        shape.append(before + size + after)
        if is_empty(kept[-1]):
            raise ShapeError(f"selects nothing on axis {axis} of {public(x.shape)}.", axis=axis)
    x = view(x, kept, [Walk(axis, 1) for axis in range(x.ndim)], firsts)
    return place(x, shape, starts, [1] * x.ndim, value)


def concatenate(parts: Sequence[Node], axis: int = 0) -> Node:
    """Join arrays along an axis that they all have."""
    first = parts[0]
    axis = normalize_axis(axis, first.ndim)
    shapes = [part.shape for part in parts]
    if any(part.ndim != first.ndim for part in parts) or set(differing_axes(shapes)) - {axis}:
        listed = " and ".join(str(public(shape)) for shape in shapes)
        raise ShapeError(f"cannot join {listed} along axis {axis}: all other axes must be equal.")
    if len(parts) == 1:
        return first
    if len({part.dtype for part in parts}) > 1:
        parts = [part.astype(promoted(each.dtype for each in parts)) for part in parts]
    *starts, total = accumulate((shape[axis] for shape in shapes), initial=0)
    shape = [total if each == axis else surest(sizes) for each, sizes in enumerate(zip(*shapes, strict=True))]
    corners = [tuple(start if each == axis else 0 for each in range(first.ndim)) for start in starts]
    return Node(Assemble(tuple(Region(corner, (1,) * first.ndim) for corner in corners)), parts, shape, parts[0].dtype)


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    """Join arrays of one shape along a new axis."""
    return concatenate([expand_dims(part, axis) for part in parts], axis)
