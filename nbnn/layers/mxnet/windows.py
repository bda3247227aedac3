"""Operators that slide a window over a map of one, two or three lengths."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.convolution import conv, conv_transpose
from nbnn.graph.elementwise import equal, maximum, sqrt, where
from nbnn.graph.movement import moveaxis, pad
from nbnn.graph.node import Node, full
from nbnn.graph.pooling import average_pool, max_pool, sum_pool
from nbnn.graph.reductions import first_position, mean, positions, reduce_max, reduce_sum
from nbnn.graph.shapes import ceil_div, is_known
from nbnn.graph.sizes import is_empty, settled
from nbnn.graph.sizes import maximum as larger
from nbnn.graph.windows import Window
from nbnn.layers.mxnet.attributes import Count, Sizes, Widths
from nbnn.layers.mxnet.elementwise import cube_root
from nbnn.layers.mxnet.entry import Entry, Slot, with_bias

MapLayout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]
_MAXIMUM_OF_NOTHING = float(np.finfo(np.float32).min)


def is_channels_last(layout: str | None) -> bool:
    return layout is not None and layout.endswith("C")


def _on_map(x: Node, rank: int, layout: str | None, transform: Callable[[Node], Node]) -> Node:
    """Apply a function of channels-last maps."""
    if x.ndim != rank + 2 or rank < 1:
        raise ShapeError(f"needs a map with a batch, channels and {max(rank, 1)} more axes.")
    return transform(x) if is_channels_last(layout) else moveaxis(transform(moveaxis(x, 1, -1)), -1, 1)


def _kernel(weight: Slot, first: int, second: int, window: Sizes, layout: str | None) -> Node:
    """(*window, second, first), from a weight whose layout is that of the data."""
    rank = len(window)
    if is_channels_last(layout):
        return weight((first, *window, second), order=(*range(1, rank + 2), 0))
    return weight((first, second, *window), order=(*range(2, rank + 2), 1, 0))


def _convolution(
    data: Node,
    weight: Slot,
    bias: Slot | None = None,
    *,
    num_filter: Count,
    kernel: Sizes,
    stride: Sizes = (),
    dilate: Sizes = (),
    pad: Widths = (),
    num_group: Count = 1,
    no_bias: bool = False,
    layout: MapLayout | None = None,
) -> Node:
    def transform(x: Node) -> Node:
        filters = _kernel(weight, num_filter, ceil_div(x.shape[-1], num_group), kernel, layout)
        y = conv(x, filters, stride or 1, pad or 0, dilate or 1, num_group)
        return y if bias is None else y + bias((num_filter,))

    return _on_map(data, len(kernel), layout, transform)


def deconvolution(
    data: Node,
    weight: Slot,
    bias: Slot | None = None,
    *,
    num_filter: Count,
    kernel: Sizes,
    stride: Sizes = (),
    dilate: Sizes = (),
    pad: Widths = (),
    adj: Widths = (),
    target_shape: Widths = (),
    num_group: Count = 1,
    no_bias: bool = True,
    layout: MapLayout | None = None,
) -> Node:
    rank = len(kernel)
    strides, gaps = stride or (1,) * rank, dilate or (1,) * rank

    def cropping(axis: int, count: int) -> tuple[int, int]:
        if not any(target_shape):
            width = pad[axis] if pad else 0
            return width, width - (adj[axis] if adj else 0)
        whole = Window(kernel[axis], strides[axis], dilation=gaps[axis]).length(settled(count))
        if not is_known(whole) or whole < target_shape[axis]:
            raise ShapeError(f"cannot reach target_shape={target_shape} from this input.")
        return ceil_div(whole - target_shape[axis], 2), (whole - target_shape[axis]) // 2

    def transform(x: Node) -> Node:
        filters = _kernel(weight, x.shape[-1], num_filter // num_group, kernel, layout)
        widths = [cropping(axis, count) for axis, count in enumerate(x.shape[1:-1])]
        y = conv_transpose(x, filters, strides, widths, gaps, num_group)
        return y if bias is None else y + bias((num_filter,))

    return _on_map(data, rank, layout, transform)


def _window_problem(a: Any) -> str | None:
    if not 1 <= len(a.kernel) <= 3 or 0 in a.kernel:
        return f"needs one to three positive sizes for kernel, but got {a.kernel}"
    for name in ("stride", "dilate", "pad", "adj", "target_shape"):
        sizes = getattr(a, name, ())
        if len(sizes) not in (0, len(a.kernel)) and (name != "target_shape" or any(sizes)):
            return f"needs {len(a.kernel)} entries in {name}, as in kernel, but got {sizes}"
    layout = getattr(a, "layout", None)
    return f"cannot use layout={layout} with kernel={a.kernel}" if layout and len(layout) != len(a.kernel) + 2 else None


def _convolution_problem(a: Any) -> str | None:
    if a.num_filter % a.num_group:
        return f"cannot split num_filter={a.num_filter} into num_group={a.num_group}"
    return _window_problem(a)


def _pooling(
    data: Node,
    *,
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    kernel: Widths = (),
    stride: Sizes = (),
    pad: Widths = (),
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    count_include_pad: bool | None = None,
    p_value: Literal[1, 2, 3] | None = None,
    layout: MapLayout | None = None,
) -> Node:
    def pooled(x: Node, kind: str) -> Node:
        if global_pool:
            return {"max": _first_largest, "avg": mean, "sum": reduce_sum}[kind](x, range(1, x.ndim - 1), True)
        each_axis = zip(kernel, stride or (1,) * len(kernel), pad or (0,) * len(kernel), strict=True)
        windows = [Window(size, step, width, width) for size, step, width in each_axis]
        return _pool_windows(x, windows, kind, pooling_convention, count_include_pad is not False)

    def transform(x: Node) -> Node:
        if pool_type != "lp":
            return pooled(x, pool_type)
        total = pooled(x ** (p_value or 1), "sum")
        return total if p_value == 1 else sqrt(total) if p_value == 2 else cube_root(total)

    return _on_map(data, data.ndim - 2 if global_pool else len(kernel), layout, transform)


def _first_largest(x: Node, axes: Sequence[int], keepdims: bool) -> Node:
    """The first of several tied elements gets the gradient."""
    y = reduce_max(x, axes, keepdims)
    return custom_gradient(y, {x: lambda dy: where(equal(positions(x.shape, axes), first_position(x, y, axes)), dy, 0)})


def _pool_windows(x: Node, windows: list[Window], kind: str, convention: str, counts_padding: bool) -> Node:
    sizes, strides = [window.size for window in windows], [window.stride for window in windows]
    overhangs = [_overhang(window, length, convention) for window, length in zip(windows, x.shape[1:-1], strict=True)]
    if kind == "avg" and counts_padding:
        padded = _zero_padded(x, tuple(window.before for window in windows))
        return average_pool(padded, sizes, strides, [(0, overhang) for overhang in overhangs])
    widths = [(window.before, window.after + overhang) for window, overhang in zip(windows, overhangs, strict=True)]
    y = {"max": max_pool, "avg": average_pool, "sum": sum_pool}[kind](x, sizes, strides, widths)
    has_empty_windows = any(
        not is_empty(end - size + 1) for pair, size in zip(widths, sizes, strict=True) for end in pair
    )
    if kind == "sum" or not has_empty_windows:
        return y
    if kind == "max":
        return maximum(y, _MAXIMUM_OF_NOTHING)
    return where(sum_pool(full((1, *x.shape[1:-1], 1), 1), sizes, strides, widths) > 0, y, 0)


def _overhang(window: Window, length: int, convention: str) -> int:
    """How far the last window reaches beyond the padding."""
    if convention == "same":
        return cast(int, larger(window.length(ceil_div(length, window.stride)) - length, 0))
    return (window.length(1) - length) % window.stride if convention == "full" else 0


def _pooling_problem(a: Any) -> str | None:
    if a.pool_type == "lp" and a.p_value is None:
        return "needs p_value for pool_type=lp"
    if a.pooling_convention == "same" and any(a.pad):
        return "cannot use pad with pooling_convention=same"
    return None if a.global_pool else _window_problem(a)


def _first_pooling(
    data: Node,
    *,
    pool_type: Literal["max", "avg", "sum"] = "max",
    kernel: Widths = (),
    stride: Sizes = (),
    pad: Widths = (),
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
) -> Node:
    """Pads with zeros even for a maximum, and divides an average by the whole window even where that overhangs."""
    if global_pool:
        return _pooling(data, pool_type=pool_type, global_pool=True)
    padded = _on_map(data, len(kernel), None, lambda x: _zero_padded(x, pad or (0,) * len(kernel)))
    kind: Literal["max", "sum"] = "max" if pool_type == "max" else "sum"
    y = _pooling(padded, pool_type=kind, kernel=kernel, stride=stride, pooling_convention=pooling_convention)
    return y * (1 / math.prod(kernel)) if pool_type == "avg" else y


def _zero_padded(x: Node, widths: Widths) -> Node:
    return pad(x, [(width, width) for width in (0, *widths, 0)])


ENTRIES = {
    "Convolution": Entry(_convolution, "convolution", with_bias, problem=_convolution_problem),
    "Deconvolution": Entry(deconvolution, "convolution", with_bias, problem=_convolution_problem),
    "Pooling": Entry(_pooling, "pooling", problem=_pooling_problem),
    "Pooling_v1": Entry(_first_pooling, "pooling", problem=_pooling_problem),
}
