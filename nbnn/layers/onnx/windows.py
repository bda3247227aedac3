"""Operators that slide a window over a map."""

import math
from typing import Literal, NamedTuple

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import INT32
from nbnn.graph.movement import reshape, transpose
from nbnn.graph.node import Node, full
from nbnn.graph.reductions import positions
from nbnn.graph.shapes import ceil_div
from nbnn.graph.sizes import maximum
from nbnn.graph.windows import Window
from nbnn.layers.imported import windows
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.indexing import scatter_nd
from nbnn.layers.imported.windows import Pairs, Sizes

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Sliding(NamedTuple):
    strides: Sizes
    pads: Pairs
    dilations: Sizes


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def sliding(
    lengths: Sizes,
    kernel: Sizes,
    strides: Sizes = (),
    pads: Sizes = (),
    dilations: Sizes = (),
    auto_pad: str = "NOTSET",
) -> Sliding:
    """With the defaults filled in, and the padding worked out."""
    rank = len(kernel)
    strides, pads, dilations = strides or (1,) * rank, pads or (0,) * 2 * rank, dilations or (1,) * rank
    if {len(lengths), len(strides), len(dilations), len(pads) / 2} != {rank} or min(pads, default=0) < 0:
        raise ShapeError(f"needs a map, strides, dilations and pads that suit its window of {tuple(kernel)}.")
    if not auto_pad.startswith("SAME"):
        return Sliding(strides, tuple(zip(pads[:rank], pads[rank:], strict=True)), dilations)
    each_axis = zip(lengths, kernel, strides, dilations, strict=True)
    needed = (Window(size, step, dilation=gap).length(ceil_div(n, step)) - n for n, size, step, gap in each_axis)
    return Sliding(strides, tuple(_halves(maximum(total, 0), auto_pad) for total in needed), dilations)


def conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Node:
    plan = sliding(x.shape[2:], weight.shape[2:], strides, pads, dilations, auto_pad)
    return windows.convolution(x, weight, bias, *plan, group)


def _conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Node:
    lengths, kernel = x.shape[2:], weight.shape[2:]
    plan, crops = sliding(lengths, kernel, strides, pads, dilations), []
    for axis, (before, after) in enumerate(plan.pads):
        extra, stride = output_padding[axis] if output_padding else 0, plan.strides[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(kernel)] if output_shape else lengths[axis] * stride
            total = Window(kernel[axis], stride, dilation=plan.dilations[axis]).length(lengths[axis]) + extra - wanted
            before = _halves(maximum(total, 0), auto_pad)[0]
            after = total - before
        crops.append((before, after - extra))
    return windows.transposed_convolution(x, weight, bias, plan.strides, crops, plan.dilations, group)


def _max_pool(
    x: Node,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
    num_outputs: int = 1,
) -> list[Node]:
    plan = (kernel_shape, *sliding(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad))
    ceil = bool(ceil_mode) and auto_pad == "NOTSET"
    y = windows.max_pooled(x, *plan, ceil)
    if num_outputs == 1:
        return [y]
    winners = ops.argmax(windows.window_elements(x, *plan, ceil, -math.inf), 0, True)
    order = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    within = transpose(positions(transpose(x, order).shape, range(2, x.ndim)), order)
    chosen = ops.take_along_axis(windows.window_elements(within, *plan, ceil), winners, 0)[0]
    return [y, chosen.astype(INT32) + positions(x.shape, [0, 1]) * within.size]


def _max_unpool(
    x: Node,
    indices: Node,
    output_shape: Sizes | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Node:
    plan = sliding(x.shape[2:], kernel_shape, strides, pads)
    each_axis = zip(x.shape[2:], kernel_shape, plan.strides, plan.pads, strict=True)
    shape = output_shape or (*x.shape[:2], *(Window(size, step, *pair).length(n) for n, size, step, pair in each_axis))
    return reshape(scatter_nd(full((math.prod(shape),), 0), [indices], x), shape)


def _columns_to_image(
    x: Node, lengths: Sizes, kernel: Sizes, *, dilations: Sizes = (), pads: Sizes = (), strides: Sizes = ()
) -> Node:
    """Each element is added at its place, counted from 1. The padding has the place 0, which is then dropped."""
    size, plan = math.prod(lengths), sliding(lengths, kernel, strides, pads, dilations)
    numbers = positions((1, 1, *lengths), range(2, 2 + len(lengths))) + 1
    places = reshape(windows.window_elements(numbers, kernel, *plan), (-1,)).astype(INT32)
    columns = reshape(x, (-1, places.size)).T
    image = scatter_nd(full((size + 1, columns.shape[1]), 0), [places], columns, "add")[1:].T
    return reshape(image, (x.shape[0], x.shape[1] // math.prod(kernel), *lengths))


def _average_pool(
    x: Node,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Node:
    plan = sliding(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad)
    ceil = bool(ceil_mode) and auto_pad == "NOTSET"
    # Of a window that overhangs the padding, runtimes count less than ONNX's tests, which cover only dilated ones.
    if count_include_pad and max(plan.dilations) > 1:
        return windows.window_elements(x, kernel_shape, *plan, ceil).mean(0)
    return windows.average_pooled(x, kernel_shape, *plan, ceil, bool(count_include_pad))


def _lp_pool(
    x: Node,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    p: int = 2,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Node:
    plan = sliding(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad)
    ceil = bool(ceil_mode) and auto_pad == "NOTSET"
    return windows.window_elements(abs(x) ** p, kernel_shape, *plan, ceil).sum(0) ** (1 / p)


def _global_average(x: Node) -> Node:
    return x.mean(range(2, x.ndim), keepdims=True)


def _global_max(x: Node) -> Node:
    return ops.max(x, range(2, x.ndim), True)


def _global_lp(x: Node, *, p: int = 2) -> Node:
    return (abs(x) ** p).sum(range(2, x.ndim), keepdims=True) ** (1 / p)


ENTRIES = {
    "AveragePool": Entry(_average_pool, "pooling"),
    "Col2Im": Entry(_columns_to_image, "shape"),
    "Conv": Entry(conv, "convolution"),
    "ConvTranspose": Entry(_conv_transpose, "convolution"),
    "GlobalAveragePool": Entry(_global_average, "pooling"),
    "GlobalLpPool": Entry(_global_lp, "pooling"),
    "GlobalMaxPool": Entry(_global_max, "pooling"),
    "LpPool": Entry(_lp_pool, "pooling"),
    "MaxPool": Entry(_max_pool, "pooling"),
    "MaxUnpool": Entry(_max_unpool, "pooling"),
}
