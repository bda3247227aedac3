"""Operators that make arrays, and that reshape, cut, join, pad and pick.

A graph holds no empty array, but arithmetic on shapes does. There, an empty one is a NumPy array.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import ops, sizes
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import equal, mod, where
from nbnn.graph.movement import broadcast_to, chosen_by, concatenate, moveaxis, reshape, squeeze, transpose
from nbnn.graph.node import Array, Node, arange, full
from nbnn.graph.reductions import positions
from nbnn.graph.shapes import broadcast_shapes, ceil_div, is_known, may_equal, normalize_axes, normalize_axis
from nbnn.layers.imported import indexing
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.indexing import PadMode, Reduction
from nbnn.layers.imported.known import as_node, known, node_of
from nbnn.layers.onnx.elementwise import like
from nbnn.memory import STEP_BYTES, require_room

Ints = Sequence[int]


def one_number(value: Any) -> Any:
    """Exporters write a number as an array of one too."""
    while isinstance(value, tuple):
        (value,) = value
    return value


def _nothing(shape: Ints = (0,), dtype: Any = INT32) -> Array:
    """A free size becomes 0 too."""
    return np.empty([size if is_known(size) else 0 for size in shape], dtype)


def _shape(x: Any, *, start: int = 0, end: int | None = None) -> Node | Array:
    if x.shape.count(0) > 1:
        raise ShapeError("cannot tell the free sizes of an empty array.")
    return node_of(chosen, (len(chosen),)) if (chosen := x.shape[start:end]) else _nothing()


def _constant_of_shape(shape: Ints, *, value: Any = None) -> Node | Array:
    fill = full((), 0) if value is None else as_node(np.reshape(value, ()))
    return _nothing(shape, fill.dtype) if 0 in shape else broadcast_to(fill, shape)


def _range(start: float, limit: float, delta: float, *, stash_type: int = 1) -> Node | Array:
    start, limit, delta = map(one_number, (start, limit, delta))
    return _nothing() if sizes.is_empty(math.ceil((limit - start) / delta)) else ops.arange(start, limit, delta)


def _eye_like(x: Node, *, dtype: str | None = None, k: int = 0) -> Node:
    rows, columns = x.shape
    return equal(arange(columns) - arange(rows)[:, None], k).astype(dtype or x.dtype)


def _one_hot(indices: Node, depth: int, values: Node, *, axis: int = -1) -> Node:
    count, places = math.trunc(one_number(depth)), indices.astype(INT32)
    is_on = equal(where(places < 0, places + count, places)[..., None], arange(count))
    return moveaxis(like(where(is_on, values[1], values[0]), values), -1, axis)


def _reshape(x: Any, shape: Ints, *, allowzero: int = 0) -> Node | Array:
    wanted = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)]
    return x.reshape(wanted) if x.size == 0 else reshape(as_node(x), wanted)


def _flatten(x: Node, *, axis: int = 1) -> Node:
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(x: Node, axes: Ints | None = None) -> Node:
    """Without axes, the rank would depend on whether a free size is 1."""
    if axes is None and not all(map(is_known, x.shape)):
        raise ShapeError("names no axes, so the rank of its result depends on a free size. Fix it with input_shapes.")
    return squeeze(x, axes)


def _unsqueeze(x: Node, axes: Ints) -> Node:
    rank = x.ndim + np.size(axes)
    new, old = normalize_axes(axes, rank), iter(x.shape)
    return reshape(x, [1 if axis in new else next(old) for axis in range(rank)])


def _transpose(x: Node, *, perm: Ints | None = None) -> Node:
    return transpose(x, perm)


def _expand(x: Node, shape: Ints) -> Node:
    return broadcast_to(x, broadcast_shapes([x.shape, tuple(shape)]))


def _tile(x: Node, repeats: Ints) -> Any:
    return ops.tile(x, repeats)


def _concat(*parts: Any, axis: int) -> Any:
    kept = [as_node(each) for each in parts if each.size != 0]
    return like(concatenate(kept, axis), kept[0]) if kept else parts[0]


def _split(x: Node, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 1) -> list[Node | Array]:
    size = x.shape[normalize_axis(axis, x.ndim)]
    if split is None:
        require_room(num_outputs * STEP_BYTES, f"a split into {num_outputs} parts")
        split = [ceil_div(size, num_outputs)] * (num_outputs - 1)
        split = [*split, size - sum(split)]
    if not may_equal(sum(split), size):
        raise ShapeError(f"cannot split an axis of {size} into parts of {tuple(split)}.")
    return [_part(x, axis, start, length) for start, length in zip(accumulate(split, initial=0), split, strict=False)]


def _part(x: Node, axis: int, start: int, length: int) -> Node | Array:
    """A slice of a free axis might be shorter, for all that its formula tells."""
    shape = [length if each == axis % x.ndim else size for each, size in enumerate(x.shape)]
    return broadcast_to(indexing.cut(x, axis, start, start + length), shape) if length else _nothing(shape, x.dtype)


def _slice(x: Node, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Node | Array:
    along = range(len(starts)) if axes is None else axes
    for axis, start, end, step in zip(along, starts, ends, steps or [1] * len(starts), strict=True):
        size = x.shape[axis := normalize_axis(axis, x.ndim)]
        # Going back from before the start, Python takes nothing, and ONNX the first element.
        start = sizes.maximum(start, -size) if step < 0 and is_known(size) else start
        if is_known(size) and not any(map(sizes.is_free, (start, end, step))):
            shape = [*x.shape[:axis], chosen_by(slice(start, end, step), size)[1], *x.shape[axis + 1 :]]
            if shape[axis] < 1:
                return _nothing([sizes.maximum(each, 0) for each in shape], x.dtype)
        x = indexing.cut(x, axis, start, end, step)
    return x


def _pad(
    x: Node,
    pads: Ints,
    value: Node | None = None,
    axes: Ints | None = None,
    *,
    mode: PadMode = "constant",
) -> Node:
    along = range(x.ndim) if axes is None else [normalize_axis(axis, x.ndim) for axis in axes]
    pairs = dict(zip(along, zip(pads[: len(along)], pads[len(along) :], strict=True), strict=True))
    fill: Any = 0 if value is None else value if (plain := known(value)) is None else plain.item()
    widths = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode != "constant":
        return indexing.padded(x, widths, mode)
    # Padding comes first, so a crop may reach into that of the other end.
    wider = indexing.padded(x, [(sizes.maximum(a, 0), sizes.maximum(b, 0)) for a, b in widths], mode, fill)
    return indexing.padded(wider, [(sizes.minimum(a, 0), sizes.minimum(b, 0)) for a, b in widths])


def _trilu(x: Node, k: Node | None = None, *, upper: int = 1) -> Any:
    return (ops.triu if upper else ops.tril)(x, 0 if k is None else k)


def _gather(x: Node, indices: Node, *, axis: int = 0) -> Any:
    if indices.ndim or (place := known(indices)) is None:
        return ops.take(x, indices, axis)
    return x[(slice(None),) * normalize_axis(axis, x.ndim) + (place.item(),)]


def _gather_elements(x: Node, indices: Node, *, axis: int = 0) -> Node:
    return indexing.gather_elements(x, indices, axis)


def _coordinates(x: Node, indices: Node) -> list[Node]:
    if not is_known(indices.shape[-1]) or indices.shape[-1] > x.ndim:
        raise ShapeError(f"needs up to {x.ndim} coordinates along the last axis of its indices.")
    return [indices[..., axis] for axis in range(indices.shape[-1])]


def _gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    rows = [positions(indices.shape[:-1], [axis]) for axis in range(min(batch_dims, x.ndim))]
    return indexing.gather_nd(x, [*rows, *_coordinates(x, indices)])


def _scatter_elements(x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: Reduction = "none") -> Node:
    return indexing.scatter_elements(x, indices, updates, axis, reduction)


def _scatter_nd(x: Node, indices: Node, updates: Node, *, reduction: Reduction = "none") -> Node:
    return indexing.scatter_nd(x, _coordinates(x, indices), updates, reduction)


def _tensor_scatter(
    cache: Node,
    update: Node,
    starts: Node | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Node:
    old, new = (moveaxis(each, axis, 1) for each in (cache, update))
    places = arange(new.shape[1]) + (0 if starts is None else starts[:, None])
    places = mod(places, old.shape[1]) if mode == "circular" else places
    return moveaxis(indexing.scatter_nd(old, [arange(old.shape[0])[:, None], places], new), 1, axis)


def _reverse_sequence(x: Node, lengths: Node, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    steps = positions(x.shape, [time_axis])
    ends = reshape(lengths, [-1 if axis == batch_axis else 1 for axis in range(x.ndim)])
    return ops.take_along_axis(x, where(steps < ends, ends - 1 - steps, steps), time_axis)


def _depth_to_space(x: Node, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Node:
    batch, depth, height, width = x.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    inner, order = (
        ((*block, channels), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((channels, *block), (0, 1, 4, 2, 5, 3))
    )
    blocks = transpose(reshape(x, (batch, *inner, height, width)), order)
    return reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


def _space_to_depth(x: Node, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Node:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    blocks = transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(blocks, (batch, channels * blocksize**2, rows, columns))


ENTRIES = {
    "Constant": Entry(lambda *, value: value),
    "ConstantOfShape": Entry(_constant_of_shape),
    "EyeLike": Entry(_eye_like, sizes_only=True),
    "OneHot": Entry(_one_hot),
    "Range": Entry(_range),
    "Shape": Entry(_shape, sizes_only=True),
    "Size": Entry(lambda x: full((), x.size, INT32), sizes_only=True),
    "Concat": Entry(_concat, "merge"),
    "DepthToSpace": Entry(_depth_to_space, "shape"),
    "Expand": Entry(_expand, "shape"),
    "Flatten": Entry(_flatten, "shape"),
    "Pad": Entry(_pad, "shape"),
    "Reshape": Entry(_reshape, "shape"),
    "ReverseSequence": Entry(_reverse_sequence, "shape"),
    "Slice": Entry(_slice, "shape", sizes_only=True),
    "SpaceToDepth": Entry(_space_to_depth, "shape"),
    "Split": Entry(_split, "shape"),
    "Squeeze": Entry(_squeeze, "shape"),
    "Tile": Entry(_tile, "shape"),
    "Transpose": Entry(_transpose, "shape"),
    "Unsqueeze": Entry(_unsqueeze, "shape"),
    "Gather": Entry(_gather),
    "GatherElements": Entry(_gather_elements),
    "GatherND": Entry(_gather_nd),
    "Scatter": Entry(_scatter_elements),
    "ScatterElements": Entry(_scatter_elements),
    "ScatterND": Entry(_scatter_nd),
    "TensorScatter": Entry(_tensor_scatter),
    "Trilu": Entry(_trilu),
}
