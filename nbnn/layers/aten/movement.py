"""Operators that reshape, cut, join and repeat."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.movement import chosen_by, place
from nbnn.graph.node import Node
from nbnn.graph.shapes import is_known, normalize_axis
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.indexing import padded

_PADDING_MODES: dict[str, Any] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def along(x: Node, dim: int, key: Any) -> Node:
    return x[(*[slice(None)] * normalize_axis(dim, x.ndim), key)]


def _reshape(x: Node, size: Sequence[int] = (), shape: Sequence[int] = ()) -> Any:
    return ops.reshape(x, size or shape)


def _flatten(x: Node, start_dim: int, end_dim: int) -> Any:
    shape = x.shape or (1,)
    start, stop = normalize_axis(start_dim, len(shape)), normalize_axis(end_dim, len(shape)) + 1
    return ops.reshape(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def _unflatten(x: Node, dim: int, sizes: Sequence[int]) -> Any:
    axis = normalize_axis(dim, x.ndim)
    return ops.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def _squeeze(x: Node, dim: Sequence[int]) -> Any:
    """`dim` has only the axes that go."""
    return ops.squeeze(x, dim)


def _unsqueeze(x: Node, dim: int) -> Any:
    return ops.expand_dims(x, dim)


def _permute(x: Node, dims: Sequence[int]) -> Any:
    return ops.transpose(x, dims)


def _transpose(x: Node, dim0: int, dim1: int) -> Any:
    return ops.swapaxes(x, dim0, dim1)


def _expand(x: Node, size: Sequence[int]) -> Any:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return ops.broadcast_to(x, [mine if wanted == -1 else wanted for mine, wanted in zip(own, size, strict=True)])


def _repeat(x: Node, repeats: Sequence[int]) -> Any:
    return ops.tile(x, repeats)


def _repeat_interleave(x: Node, repeats: int, dim: int | None, output_size: int | None = None) -> Any:
    if isinstance(repeats, Sequence):
        raise ShapeError("needs one number of repeats for all elements.")
    return ops.repeat(ops.reshape(x, -1), repeats, 0) if dim is None else ops.repeat(x, repeats, dim)


def _slice(x: Node, dim: int, start: int | None, end: int | None, step: int) -> Node:
    return along(x, dim, slice(start, end, step))


def _select(x: Node, dim: int, index: int) -> Node:
    return along(x, dim, index)


def _cat(tensors: Sequence[Node], dim: int) -> Any:
    return ops.concatenate(tensors, dim)


def _stack(tensors: Sequence[Node], dim: int) -> Any:
    return ops.stack(tensors, dim)


def _flip(x: Node, dims: Sequence[int]) -> Any:
    return ops.flip(x, dims)


def _roll(x: Node, shifts: Sequence[int], dims: Sequence[int]) -> Any:
    if not dims:
        return ops.reshape(_roll(ops.reshape(x, -1), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        length = x.shape[dim]
        if not is_known(length) or not is_known(shift):
            x = ops.take(x, (ops.arange(length) - shift) % length, dim)
        elif cut := -shift % length:
            x = ops.concatenate([along(x, dim, slice(cut, None)), along(x, dim, slice(cut))], dim)
    return x


def _unfold(x: Node, dimension: int, size: int, step: int) -> Any:
    axis = normalize_axis(dimension, x.ndim)
    starts = ops.arange((x.shape[axis] - size) // step + 1) * step
    return ops.moveaxis(ops.take(x, starts[:, None] + ops.arange(size), axis), axis + 1, -1)


def _diagonal(x: Node, offset: int, dim1: int, dim2: int) -> Any:
    pair = [normalize_axis(dim, x.ndim) for dim in (dim1, dim2)]
    x = ops.transpose(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = x.shape[-2:]
    return ops.reshape(x, (*x.shape[:-2], rows * columns))[..., : columns * columns : columns + 1]


def _trace(x: Node) -> Any:
    return _diagonal(x, 0, 0, 1).sum()


def _triangle(function: Callable[..., Any]) -> Entry:
    def compute(x: Node, diagonal: int) -> Any:
        return function(x, diagonal)

    return Entry(compute, "shape")


def _pad(
    x: Node,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float | None = None,
) -> Node:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return padded(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, _PADDING_MODES[mode], value or 0)


def _pixel_shuffle(x: Node, upscale_factor: int) -> Any:
    (*lead, channels, height, width), n = x.shape, upscale_factor
    blocks = ops.transpose(ops.reshape(x, (-1, channels // n**2, n, n, height, width)), (0, 1, 4, 2, 5, 3))
    return ops.reshape(blocks, (*lead, channels // n**2, height * n, width * n))


def _channel_shuffle(x: Node, groups: int) -> Any:
    return ops.reshape(ops.swapaxes(_unflatten(x, 1, (groups, x.shape[1] // groups)), 1, 2), x.shape)


def _slice_scatter(x: Node, src: Node, dim: int, start: int | None, end: int | None, step: int) -> Any:
    axis = normalize_axis(dim, x.ndim)
    first, count, step = chosen_by(slice(start, end, step), x.shape[axis])
    offsets = ops.arange(x.shape[axis]) - first
    is_written = (offsets >= 0) & (offsets < count * step) & ops.equal(offsets % step, 0)
    starts, steps = (
        [own if each == axis else other for each in range(x.ndim)] for own, other in ((first, 0), (step, 1))
    )
    return ops.where(is_written[(..., *[None] * (x.ndim - axis - 1))], place(src, x.shape, starts, steps), x)


def _select_scatter(x: Node, src: Node, dim: int, index: int) -> Any:
    axis = normalize_axis(dim, x.ndim)
    is_written = ops.equal(ops.arange(x.shape[axis]), index if index >= 0 else index + x.shape[axis])
    return ops.where(is_written[(..., *[None] * (x.ndim - axis - 1))], ops.expand_dims(src, axis), x)


_SHAPING: dict[str, Callable[..., Any]] = {
    "reshape": _reshape,
    "flatten": _flatten,
    "unflatten": _unflatten,
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "permute": _permute,
    "transpose": _transpose,
    "expand": _expand,
    "repeat": _repeat,
    "repeat_interleave": _repeat_interleave,
    "slice": _slice,
    "select": _select,
    "flip": _flip,
    "roll": _roll,
    "unfold": _unfold,
    "diagonal": _diagonal,
    "pad": _pad,
    "pixel_shuffle": _pixel_shuffle,
    "channel_shuffle": _channel_shuffle,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
}

ENTRIES = {
    **{name: Entry(function, "shape") for name, function in _SHAPING.items()},
    "trace": Entry(_trace),
    "tril": _triangle(ops.tril),
    "triu": _triangle(ops.triu),
    "cat": Entry(_cat, "merge"),
    "stack": Entry(_stack, "merge"),
}
