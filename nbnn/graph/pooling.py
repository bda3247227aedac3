"""Max and average pooling of any rank. Maps are (batch, *lengths, channels)."""

import math
from collections.abc import Sequence

from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import equal, maximum, minimum, where
from nbnn.graph.movement import reshape, squeeze
from nbnn.graph.node import Node, arange, full
from nbnn.graph.op_listener import heard_as
from nbnn.graph.products import labels
from nbnn.graph.reductions import first_position, reduce_max
from nbnn.graph.shapes import Shape
from nbnn.graph.windows import (
    Coverage,
    Padding,
    Window,
    arranged,
    by_phase,
    covering,
    interleaved,
    join_phases,
    per_axis,
    plan_windows,
    slide,
)

Sizes = int | Sequence[int]


@heard_as("max_pool")
def max_pool(x: Node, size: Sizes, strides: Sizes | None = None, padding: Padding = "valid") -> Node:
    """The largest element of each window. The first of several tied elements gets the gradient."""
    x, windows = x.astype(FLOAT32), _windows(x, size, strides, padding)
    taps = _tap_axes(windows)
    patches = slide(x, windows, -math.inf)
    largest = reduce_max(patches, taps, keepdims=True)

    def gradient(dy: Node) -> Node:
        return _hand_back(dy, windows, x.shape, squeeze(first_position(patches, largest, taps), taps))

    return custom_gradient(squeeze(largest, taps), {x: gradient})


def sum_pool(x: Node, size: Sizes, strides: Sizes | None = None, padding: Padding = "valid") -> Node:
    """The sum of each window."""
    return _collect(x.astype(FLOAT32), _windows(x, size, strides, padding))


@heard_as("average_pool")
def average_pool(x: Node, size: Sizes, strides: Sizes | None = None, padding: Padding = "valid") -> Node:
    """The mean of each window. Padding is not counted."""
    counts = full((), 1)
    for axis, window in enumerate(_windows(x, size, strides, padding), start=1):
        if window.before or window.after:
            starts = arange(window.count(x.shape[axis])) * window.stride - window.before
            inside = minimum(starts + window.size, x.shape[axis]) - maximum(starts, 0)
            counts = counts * reshape(inside, (-1,) + (1,) * (x.ndim - axis - 1))
        else:
            counts = counts * window.size
    return sum_pool(x, size, strides, padding) * (1 / counts)


def _windows(x: Node, size: Sizes, strides: Sizes | None, padding: Padding) -> list[Window]:
    return plan_windows(x.shape[1:-1], per_axis(size, x.ndim - 2), size if strides is None else strides, padding)


def _tap_axes(windows: Sequence[Window]) -> range:
    return range(len(windows) + 1, 2 * len(windows) + 1)


def _collect(x: Node, windows: Sequence[Window], winners: Node | None = None) -> Node:
    """The winning tap of each window, or the sum of its taps. This and `_hand_back` are each other's gradients."""
    patches, taps = slide(x, windows), _tap_axes(windows)
    if winners is not None:
        sizes = [window.size for window in windows]
        chosen = reshape(winners, (*winners.shape[:-1], *(1 for _ in sizes), winners.shape[-1]))
        patches = where(equal(reshape(arange(math.prod(sizes)), (*sizes, 1)), chosen), patches, 0)
    return custom_gradient(patches.sum(taps), {x: lambda dy: _hand_back(dy, windows, x.shape, winners)})


def _hand_back(dy: Node, windows: Sequence[Window], shape: Shape, winners: Node | None = None) -> Node:
    """Give each window's gradient to its winning tap, or to all of its taps."""
    coverage = [Coverage.of(window, length) for window, length in zip(windows, shape[1:-1], strict=True)]
    blocks, phases, turns = (labels(name, len(windows)) for name in ("block", "phase", "turn"))
    axes = ["n", *interleaved(blocks, phases), *turns, "c"]

    def of_covering_windows(y: Node) -> Node:
        return arranged(covering(y, coverage), ["n", *blocks, *turns, "c"], axes)

    sizes = [window.size for window in windows]
    taps = arranged(by_phase(reshape(arange(math.prod(sizes)), sizes), coverage, -1), phases + turns, axes)
    receives = taps >= 0 if winners is None else equal(taps, of_covering_windows(winners))
    shares = where(receives, of_covering_windows(dy), 0)
    dx = join_phases(shares.sum([axes.index(turn) for turn in turns]), coverage, shape)
    return custom_gradient(dx, {dy: lambda slope: _collect(slope, windows, winners)})
