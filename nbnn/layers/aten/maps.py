"""Convolution, pooling and resizing of channels-first maps of any rank."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import Node, variable
from nbnn.graph.reductions import positions
from nbnn.graph.shapes import is_known
from nbnn.graph.sizes import as_float32
from nbnn.layers.aten.reductions import first_extreme
from nbnn.layers.imported import windows
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.resampling import Border, Mode, grid_sampled, resized

Sizes = Sequence[int]

_SAMPLINGS: list[Mode] = ["linear", "nearest", "cubic"]
_BORDERS: list[Border] = ["zeros", "border", "reflection"]


def each_axis(values: Sizes, rank: int) -> tuple[int, ...]:
    """One value stands for all axes."""
    return tuple(values) * (rank // len(values))


def paddings(padding: Sizes | str, kernel: Sizes, dilation: Sizes) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(width, width) for width in each_axis(padding, len(kernel))]
    totals = [(size - 1) * gap for size, gap in zip(kernel, each_axis(dilation, len(kernel)), strict=True)]
    return [(total // 2, total - total // 2) if padding == "same" else (0, 0) for total in totals]


def _convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes = (0,),
    transposed: bool = False,
) -> Node:
    rank, pads = weight.ndim - 2, paddings(padding, weight.shape[2:], dilation)
    if transposed:
        pads = [
            (before, after - extra)
            for (before, after), extra in zip(pads, each_axis(output_padding, rank), strict=True)
        ]
    convolve = windows.transposed_convolution if transposed else windows.convolution
    settings = each_axis(stride, rank), pads, each_axis(dilation, rank), groups
    return (
        convolve(x, weight, bias, *settings) if x.ndim == weight.ndim else convolve(x[None], weight, bias, *settings)[0]
    )


def _pooled(
    pool: Any, x: Node, rank: int, kernel: Sizes, stride: Sizes, padding: Sizes, gaps: Sizes, *rest: Any
) -> Any:
    kernel, stride, gaps = (each_axis(each, rank) for each in (kernel, stride or kernel, gaps))
    settings = kernel, stride, paddings(padding, kernel, gaps), gaps, *rest
    return pool(x, *settings) if x.ndim == rank + 2 else pool(x[None], *settings)[0]


def _max_pool(rank: int) -> Entry:
    def compute(x: Node, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> Any:
        return _pooled(windows.max_pooled, x, rank, kernel_size, stride, padding, dilation, ceil_mode)

    return Entry(compute, "pooling")


def _max_pool_indices(
    x: Node, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Any:
    """Where in its flattened channel the first largest element of each window lies."""
    rank, places = x.ndim - 2, positions(x.shape, range(2, x.ndim))
    settings = rank, kernel_size, stride, padding, dilation, ceil_mode
    values, numbers = (_pooled(windows.window_elements, each, *settings, -math.inf) for each in (x, places))
    return ops.take_along_axis(numbers, ops.argmax(values, 0, keepdims=True), 0)[0]


def _average_pool(rank: int) -> Entry:
    def compute(
        x: Node,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: Literal[None] = None,
    ) -> Any:
        return _pooled(windows.average_pooled, x, rank, kernel_size, stride, padding, [1], ceil_mode, count_include_pad)

    return Entry(compute, "pooling")


def _adaptive_average(x: Node, output_size: Sizes) -> Node:
    if x.ndim == len(output_size) + 1:
        return windows.adaptive_average(x[None], output_size)[0]
    return windows.adaptive_average(x, output_size)


def _adaptive_max(x: Node, output_size: Sizes) -> Node:
    """From the last axis to the first, so that of tied elements the first in C order gets the gradient."""
    for axis, cells in zip(range(x.ndim)[::-1], output_size[::-1], strict=False):
        length, x = x.shape[axis], ops.moveaxis(x, axis, -1)
        if cells == 1 or (is_known(length) and length % cells == 0):
            spans = ops.reshape(x, (*x.shape[:-1], cells, length // cells))
        else:
            cell, place = ops.arange(cells)[:, None], ops.arange(length)
            overlaps = ((place + 1) * cells > cell * length) & (place * cells < (cell + 1) * length)
            spans = ops.where(overlaps, x[..., None, :], -math.inf)
        x = ops.moveaxis(first_extreme(spans, -1)[0][..., 0], -1, axis)
    return x


def _im2col(x: Node, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Any:
    kernel, stride, gaps = (each_axis(each, 2) for each in (kernel_size, stride, dilation))
    maps = ops.reshape(x, (-1, *x.shape[-3:]))
    taps = ops.moveaxis(windows.window_elements(maps, kernel, stride, paddings(padding, kernel, gaps), gaps), 0, 2)
    return ops.reshape(taps, (*x.shape[:-3], x.shape[-3] * math.prod(kernel), math.prod(taps.shape[3:])))


def _col2im(x: Node, output_size: Sizes, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Node:
    """The transpose of `im2col`, and so its gradient."""
    maps = variable((*x.shape[:-2], x.shape[-2] // math.prod(each_axis(kernel_size, 2)), *each_axis(output_size, 2)))
    return gradients([(_im2col(maps, kernel_size, dilation, padding, stride), x)], [maps])[0]


def _nearest(x: Node, axis: int, length: int, factor: float | None, offset: float) -> Any:
    """PyTorch finds the places in float32, which decides those on a border."""
    old = x.shape[axis]
    if (times := length / old) in (2, 4, 8, 16) and factor in (None, times):
        return ops.repeat(x, int(times), axis)
    step = as_float32(1 / factor if factor else old / length)
    return ops.take(x, ops.floor((ops.arange(length) + offset) * step), axis, from_end=False)


def _upsample(mode: Any, antialias: bool = False) -> Entry:
    def compute(
        x: Node, output_size: Sizes | None, scale_factors: Sequence[float] | None = None, align_corners: bool = False
    ) -> Node:
        for axis in range(2, x.ndim):
            factor = scale_factors[axis - 2] if scale_factors else None
            length = output_size[axis - 2] if output_size else _times(x.shape[axis], factor)
            if mode.startswith("nearest"):
                x = _nearest(x, axis, length, factor, 0.5 if mode == "nearest_exact" else 0.0)
            else:
                places: Any = "align_corners" if align_corners else "half_pixel"
                cubic = -0.5 if antialias else -0.75
                x = resized(x, axis, length, factor, mode, places, "floor", cubic, antialias, exclude_outside=antialias)
        return x

    return Entry(compute, "pooling")


def _times(length: int, factor: Any) -> Any:
    return length * int(factor) if float(factor).is_integer() else math.floor(length * factor)


def _grid_sampler(
    x: Node, grid: Node, interpolation_mode: Literal[0, 1, 2], padding_mode: Literal[0, 1, 2], align_corners: bool
) -> Node:
    return grid_sampled(x, grid, _SAMPLINGS[interpolation_mode], _BORDERS[padding_mode], align_corners)


ENTRIES = {
    "convolution": Entry(_convolution, "convolution"),
    **{f"max_pool{rank}d": _max_pool(rank) for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": _average_pool(rank) for rank in (1, 2, 3)},
    "max_pool_indices": Entry(_max_pool_indices, "pooling"),
    "adaptive_avg_pool": Entry(_adaptive_average, "pooling"),
    "adaptive_max_pool": Entry(_adaptive_max, "pooling"),
    "upsample_nearest": _upsample("nearest"),
    "upsample_nearest_exact": _upsample("nearest_exact"),
    "upsample_linear": _upsample("linear"),
    "upsample_cubic": _upsample("cubic"),
    "upsample_linear_aa": _upsample("linear", antialias=True),
    "upsample_cubic_aa": _upsample("cubic", antialias=True),
    "im2col": Entry(_im2col, "shape"),
    "col2im": Entry(_col2im, "shape"),
    "grid_sampler": Entry(_grid_sampler),
}
