"""Sliding windows over the axes between the batch and the channels, seen forwards and backwards."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nbnn.errors import ShapeError
from nbnn.graph.movement import REPEAT, Walk, pad, reshape, view
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape, ceil_div
from nbnn.graph.sizes import is_empty, maximum

Padding = str | int | Sequence[int | tuple[int, int]]


class Window(NamedTuple):
    """How a window slides along one axis, and the padding before and after that axis."""

    size: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        return (self.before + length + self.after - self.span) // self.stride + 1

    def length(self, count: int) -> int:
        """The shortest axis that holds `count` windows."""
        return (count - 1) * self.stride + self.span - self.before - self.after


def per_axis(value: int | Sequence[int], rank: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(values) != rank:
        raise ShapeError(f"needs one number or {rank}, but got {value}.")
    return values


def as_pair(width: Any) -> tuple[int, int]:
    """(before, after), from that or from one width for both."""
    return (width[0], width[1]) if isinstance(width, tuple | list) else (width, width)


def plan_windows(
    lengths: Shape, sizes: Shape, strides: int | Sequence[int], padding: Padding, dilation: int | Sequence[int] = 1
) -> list[Window]:
    """One window an axis. Padding is "valid", "same" (any odd element goes last), or widths: numbers or pairs."""
    rank = len(lengths)
    widths: Sequence[Any] = (
        padding if isinstance(padding, Sequence) and not isinstance(padding, str) else [padding] * rank
    )
    windows = []
    each_axis = zip(lengths, sizes, per_axis(strides, rank), widths, per_axis(dilation, rank), strict=True)
    for axis, (length, size, stride, width, gap) in enumerate(each_axis, start=1):
        window = Window(size, stride, dilation=gap)
        if width == "same":
            total = maximum((ceil_div(length, stride) - 1) * stride + window.span - length, 0)
            window = window._replace(before=total // 2, after=total - total // 2)
        elif not isinstance(width, str):
            before, after = as_pair(width)
            window = window._replace(before=before, after=after)
        elif width != "valid":
            raise ValueError(f'padding must be "valid", "same" or integers, but got {width!r}.')
        if is_empty(window.count(length)):
            raise ShapeError(
                f"has a window of {window.span}, which does not fit in a map of {length}. "
                'Use a smaller window, or padding="same".',
                axis=axis,
            )
        windows.append(window)
    return windows


def slide(x: Node, windows: Sequence[Window], fill: float = 0) -> Node:
    """(batch, *lengths, channels) -> (batch, *window counts, *window sizes, channels)."""
    counts = [window.count(length) for window, length in zip(windows, x.shape[1:-1], strict=True)]
    x = pad(x, [(0, 0), *((window.before, window.after) for window in windows), (0, 0)], fill)
    between = [Walk(axis, window.stride) for axis, window in enumerate(windows, start=1)]
    within = [Walk(axis, window.dilation) for axis, window in enumerate(windows, start=1)]
    shape = (x.shape[0], *counts, *(window.size for window in windows), x.shape[-1])
    return view(x, shape, [Walk(0, 1), *between, *within, Walk(x.ndim - 1, 1)])


class Coverage(NamedTuple):
    """Which windows cover each element of an axis.

    Element `block * stride + phase` lies in the windows `block + first + turn * gap`, for `turns` values of turn. In
    each it is tap `first_tap + phase - turn * stride`. Taps count the holes of a strided, dilated window too, and
    some lie outside the window.
    """

    blocks: int
    stride: int
    first: int
    turns: int
    gap: int
    first_tap: int

    @classmethod
    def of(cls, window: Window, length: int) -> "Coverage":
        if window.stride == 1:
            return cls(length, 1, window.before - window.span + 1, window.size, window.dilation, window.size - 1)
        stride = window.stride
        first, last = ceil_div(window.before - window.span + 1, stride), (window.before + stride - 1) // stride
        return cls(ceil_div(length, stride), stride, first, last - first + 1, 1, window.before - first * stride)


def covering(y: Node, coverage: Sequence[Coverage], fill: float = 0) -> Node:
    """One value a window, (batch, *counts, channels) -> (batch, *blocks, *turns, channels)."""
    windows = [
        Window(each.turns, 1, -each.first, each.blocks + each.first + (each.turns - 1) * each.gap - count, each.gap)
        for each, count in zip(coverage, y.shape[1:-1], strict=True)
    ]
    return slide(y, windows, fill)


def by_phase(taps: Node, coverage: Sequence[Coverage], fill: float = 0) -> Node:
    """One value a tap, (*taps, *rest) -> (*phases, *turns, *rest), with `fill` for taps outside the window."""
    rank = len(coverage)
    lowest = [each.first_tap - (each.turns - 1) * each.stride for each in coverage]
    widths = [
        (-low, each.first_tap + each.stride - size)
        for each, low, size in zip(coverage, lowest, taps.shape[:rank], strict=True)
    ]
    rest = range(rank, taps.ndim)
    return view(
        pad(taps, widths + [(0, 0)] * len(rest), fill),
        [each.stride for each in coverage] + [each.turns for each in coverage] + [taps.shape[axis] for axis in rest],
        [Walk(axis, 1) for axis in range(rank)]
        + [Walk(axis, -each.stride) for axis, each in enumerate(coverage)]
        + [Walk(axis, 1) for axis in rest],
        [each.first_tap - low for each, low in zip(coverage, lowest, strict=True)] + [0] * len(rest),
    )


def interleaved(blocks: Sequence[str], phases: Sequence[str]) -> list[str]:
    return [label for pair in zip(blocks, phases, strict=True) for label in pair]


def arranged(x: Node, has: Sequence[str], wanted: Sequence[str]) -> Node:
    """Reorder labelled axes, with size 1 for the labels that `x` lacks."""
    walks = [Walk(has.index(label), 1) if label in has else REPEAT for label in wanted]
    return view(x, [x.shape[walk.axis] if walk.step else 1 for walk in walks], walks)


def join_phases(x: Node, coverage: Sequence[Coverage], shape: Shape) -> Node:
    """(batch, block, phase, block, phase, ..., channels) -> `shape`."""
    whole = reshape(x, (shape[0], *(each.blocks * each.stride for each in coverage), shape[-1]))
    return whole[tuple(slice(size) for size in shape)]
