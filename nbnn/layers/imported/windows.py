"""Convolution and pooling of channels-first maps of any rank. Padding is a pair of widths for each length."""

import itertools
import math
from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph.convolution import conv, conv_transpose
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.movement import moveaxis, pad, reshape, stack, transpose
from nbnn.graph.node import Node, arange, full
from nbnn.graph.pooling import average_pool, max_pool
from nbnn.graph.reductions import reduce_max
from nbnn.graph.shapes import ceil_div, is_known
from nbnn.graph.sizes import maximum, minimum
from nbnn.graph.windows import Window, plan_windows
from nbnn.memory import STEP_BYTES, require_room

Sizes = Sequence[int]
Pairs = Sequence[tuple[int, int]]


def _channels_last(x: Node, rank: int, *steps: Sizes) -> Node:
    if x.ndim != rank + 2 or rank < 1:
        raise ShapeError(f"needs a map with a batch, channels and {max(rank, 1)} more axes.")
    if any(size < 1 for sizes in steps for size in sizes):
        raise ShapeError("needs positive sizes for its window, strides and dilations.")
    return moveaxis(x.astype(FLOAT32), 1, -1)


def _kernel(weight: Node) -> Node:
    return transpose(weight, [*range(2, weight.ndim), 1, 0])


def _finished(y: Node, bias: Node | None) -> Node:
    return moveaxis(y if bias is None else y + bias, -1, 1)


def convolution(
    x: Node, weight: Node, bias: Node | None, strides: Sizes, pads: Pairs, dilations: Sizes, groups: int = 1
) -> Node:
    """The weight is (filters, channels / groups, *window)."""
    x = _channels_last(x, weight.ndim - 2, strides, dilations)
    return _finished(conv(x, _kernel(weight), strides, pads, dilations, groups), bias)


def transposed_convolution(
    x: Node, weight: Node, bias: Node | None, strides: Sizes, pads: Pairs, dilations: Sizes, groups: int = 1
) -> Node:
    """The weight is (channels, filters / groups, *window). `pads` are cut from the result, and may be negative."""
    x = _channels_last(x, weight.ndim - 2, strides, dilations)
    return _finished(conv_transpose(x, _kernel(weight), strides, pads, dilations, groups), bias)


def _overhung(x: Node, kernel: Sizes, strides: Sizes, pads: Pairs, dilations: Sizes, ceil: bool) -> Pairs:
    """With `ceil`, a last window may reach beyond the padding, if it starts before the end of the map."""
    result = []
    for length, size, stride, pair, gap in zip(x.shape[1:-1], kernel, strides, pads, dilations, strict=True):
        window = Window(size, stride, *pair, gap)
        count = minimum(window.count(length + stride - 1), ceil_div(length + pair[0], stride))
        result.append((pair[0], pair[1] + (maximum(window.length(count) - length, 0) if ceil else 0)))
    return result


def _taps(x: Node, kernel: Sizes, strides: Sizes, pads: Pairs, dilations: Sizes, fill: float) -> Node:
    """The elements of each window, along a new first axis."""
    require_room(math.prod(kernel) * STEP_BYTES, f"a window of {tuple(kernel)}")
    windows = plan_windows(x.shape[1:-1], tuple(kernel), strides, pads, dilations)
    x = pad(x, [(0, 0), *pads, (0, 0)], fill)
    slices = [
        [slice(start, start + 1 - each.span or None, each.stride) for start in range(0, each.span, each.dilation)]
        for each in windows
    ]
    return stack([x[:, *tap] for tap in itertools.product(*slices)])


def window_elements(
    x: Node, kernel: Sizes, strides: Sizes, pads: Pairs, dilations: Sizes, ceil: bool = False, fill: float = 0
) -> Node:
    """(batch, channels, *lengths) -> (elements of a window, batch, channels, *window counts)."""
    x = _channels_last(x, len(kernel), kernel, strides, dilations)
    pads = _overhung(x, kernel, strides, pads, dilations, ceil)
    return moveaxis(_taps(x, kernel, strides, pads, dilations, fill), -1, 2)


def max_pooled(x: Node, kernel: Sizes, strides: Sizes, pads: Pairs, dilations: Sizes, ceil: bool = False) -> Node:
    if max(dilations) > 1:
        return reduce_max(window_elements(x, kernel, strides, pads, dilations, ceil, -math.inf), 0).astype(x.dtype)
    y = _channels_last(x, len(kernel), kernel, strides)
    y = max_pool(y, kernel, strides, _overhung(y, kernel, strides, pads, dilations, ceil))
    return moveaxis(y, -1, 1).astype(x.dtype)


def average_pooled(
    x: Node,
    kernel: Sizes,
    strides: Sizes,
    pads: Pairs,
    dilations: Sizes,
    ceil: bool = False,
    counts_padding: bool = False,
) -> Node:
    """What lies beyond the padding is never counted."""
    x = _channels_last(x, len(kernel), kernel, strides, dilations)
    widths = _overhung(x, kernel, strides, pads, dilations, ceil)
    if counts_padding:
        x = pad(x, [(0, 0), *pads, (0, 0)])
        widths = [(0, wider[1] - pair[1]) for pair, wider in zip(pads, widths, strict=True)]
    if max(dilations) == 1:
        return moveaxis(average_pool(x, kernel, strides, widths), -1, 1)
    ones = full((1, *x.shape[1:-1], 1), 1)
    total, count = (_taps(each, kernel, strides, widths, dilations, 0).sum(0) for each in (x, ones))
    return moveaxis(total / count, -1, 1)


def adaptive_average(x: Node, lengths: Sizes) -> Node:
    """Gives the last axes these lengths. Each cell is the mean of the places that it overlaps."""
    for axis, cells in enumerate(lengths, start=x.ndim - len(lengths)):
        places = x.shape[axis]
        if cells == 1 or (is_known(places) and is_known(cells) and not places % cells):
            x = reshape(x, (*x.shape[:axis], cells, places // cells, *x.shape[axis + 1 :])).mean(axis + 1)
            continue
        cell, place = arange(cells), arange(places)[:, None]
        overlaps = ((place + 1) * cells > cell * places) & (place * cells < (cell + 1) * places)
        x = moveaxis(moveaxis(x, axis, -1) @ (overlaps.astype(FLOAT32) / overlaps.sum(0)), -1, axis)
    return x
