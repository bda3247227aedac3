"""Operators that give the same elements another shape or order, or repeat them."""

import math
from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph import movement
from nbnn.graph.composed.manipulation import repeat, swapaxes, tile
from nbnn.graph.movement import broadcast_to, reshape, transpose
from nbnn.graph.node import Node
from nbnn.graph.shapes import is_known, normalize_axis, public
from nbnn.layers.mxnet.attributes import Axes, Count, Sizes, Widths
from nbnn.layers.mxnet.entry import Entry

COPY, INFER, COPY_REST, MERGE, SPLIT = 0, -1, -2, -3, -4
"""What these stand for among the sizes of a Reshape."""


def _reshape(
    data: Node, *, shape: Axes = (), reverse: bool = False, target_shape: Widths = (), keep_highest: bool = False
) -> Node:
    if not shape:
        sizes = [size or INFER for size in target_shape]
        return reshape(data, [data.shape[0], *sizes[1:]] if keep_highest else sizes)
    step = -1 if reverse else 1
    try:
        return reshape(data, _decoded(shape[::step], data.shape[::step])[::step])
    except IndexError:
        raise ShapeError(f"runs out of axes when it applies shape={shape} to {public(data.shape)}.") from None


def _decoded(codes: Sequence[int], source: Sequence[int]) -> list[int]:
    sizes: list[int] = []
    pending, axis = list(codes), 0
    while pending:
        code = pending.pop(0)
        if code == COPY_REST:
            sizes += source[axis:]
            axis = len(source)
        elif code == MERGE:
            sizes.append(source[axis] * source[axis + 1])
            axis += 2
        elif code == SPLIT:
            first, second, whole = pending.pop(0), pending.pop(0), source[axis]
            halves = [
                whole // max(other, 1) if one == INFER else one for one, other in ((first, second), (second, first))
            ]
            if is_known(whole) and math.prod(halves) != whole:
                raise ShapeError(f"cannot split an axis of {whole} into {first} and {second}.")
            sizes += halves
            axis += 1
        else:
            sizes.append(source[axis] if code == COPY else code)
            axis += 1
    return sizes


def _reshape_like(
    lhs: Node,
    rhs: Node,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Node:
    sizes = list(lhs.shape)
    sizes[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return reshape(lhs, sizes)


def as_rows(data: Node) -> Node:
    return reshape(data, (data.shape[0], math.prod(data.shape[1:])))


def _expand_dims(data: Node, *, axis: int) -> Node:
    return movement.expand_dims(data, axis)


def _squeeze(data: Node, *, axis: Axes | None = None) -> Node:
    return movement.squeeze(data, axis)


def _transpose(data: Node, *, axes: Axes = ()) -> Node:
    return transpose(data, axes or None)


def _swap_axes(data: Node, *, dim1: int = 0, dim2: int = 0) -> Node:
    return swapaxes(data, dim1, dim2)


def _reverse(data: Node, *, axis: Axes) -> Node:
    return movement.flip(data, axis)


def _repeat(data: Node, *, repeats: Count, axis: int | None = None) -> Node:
    return repeat(reshape(data, (-1,)), repeats, 0) if axis is None else repeat(data, repeats, axis)


def _tile(data: Node, *, reps: Sizes) -> Node:
    return tile(data, reps)


def _broadcast_to(data: Node, *, shape: Widths = ()) -> Node:
    if len(shape) != data.ndim:
        raise ShapeError(f"needs a size for each axis, but got shape={shape}.")
    return broadcast_to(data, [size or own for size, own in zip(shape, data.shape, strict=True)])


def _broadcast_axis(data: Node, *, axis: Axes = (), size: Sizes = ()) -> Node:
    sizes = {normalize_axis(each, data.ndim): wanted for each, wanted in zip(axis, size, strict=True)}
    return broadcast_to(data, [sizes.get(each, own) for each, own in enumerate(data.shape)])


def _broadcast_like(lhs: Node, rhs: Node, *, lhs_axes: Axes | None = None, rhs_axes: Axes | None = None) -> Node:
    if lhs_axes is None or rhs_axes is None:
        return broadcast_to(lhs, rhs.shape)
    return _broadcast_axis(lhs, axis=lhs_axes, size=tuple(rhs.shape[normalize_axis(a, rhs.ndim)] for a in rhs_axes))


def _as_many(first: str, second: str, attributes: object) -> str | None:
    lengths = {len(getattr(attributes, name) or ()) for name in (first, second)}
    return f"needs as many entries in {first} as in {second}" if len(lengths) > 1 else None


def map_sizes(x: Node) -> tuple[int, int, int, int]:
    if x.ndim != 4:
        raise ShapeError("needs a map of (batch, channels, height, width).")
    batch, channels, height, width = x.shape
    return batch, channels, height, width


def _depth_to_space(data: Node, *, block_size: Count) -> Node:
    batch, _, height, width = map_sizes(data)
    blocks = transpose(reshape(data, (batch, block_size, block_size, -1, height, width)), (0, 3, 4, 1, 5, 2))
    return reshape(blocks, (batch, -1, height * block_size, width * block_size))


def _space_to_depth(data: Node, *, block_size: Count) -> Node:
    batch, channels, height, width = map_sizes(data)
    rows, columns = height // block_size, width // block_size
    blocks = transpose(reshape(data, (batch, channels, rows, block_size, columns, block_size)), (0, 3, 5, 1, 2, 4))
    return reshape(blocks, (batch, channels * block_size**2, rows, columns))


ENTRIES = {
    "Reshape": Entry(_reshape, "shape", problem=lambda a: None if a.shape or a.target_shape else "needs a shape"),
    "reshape_like": Entry(_reshape_like, "shape"),
    "Flatten": Entry(as_rows, "shape"),
    "expand_dims": Entry(_expand_dims, "shape"),
    "squeeze": Entry(_squeeze, "shape"),
    "transpose": Entry(_transpose, "shape"),
    "SwapAxis": Entry(_swap_axes, "shape"),
    "reverse": Entry(_reverse, "shape"),
    "repeat": Entry(_repeat, "shape"),
    "tile": Entry(_tile, "shape"),
    "broadcast_to": Entry(_broadcast_to, "shape"),
    "broadcast_axis": Entry(_broadcast_axis, "shape", problem=lambda a: _as_many("axis", "size", a)),
    "broadcast_like": Entry(_broadcast_like, "shape", problem=lambda a: _as_many("lhs_axes", "rhs_axes", a)),
    "depth_to_space": Entry(_depth_to_space, "shape"),
    "space_to_depth": Entry(_space_to_depth, "shape"),
}
