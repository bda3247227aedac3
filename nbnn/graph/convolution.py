"""Convolution of any rank, as a product with sliding windows. Maps are (batch, *lengths, channels)."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from nbnn.errors import ShapeError
from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.movement import place, reshape
from nbnn.graph.node import Node, Operand, constant, full
from nbnn.graph.op_listener import heard_as
from nbnn.graph.products import contract, labels
from nbnn.graph.shapes import Shape, ceil_div, is_known, may_equal, public
from nbnn.graph.sizes import is_empty
from nbnn.graph.windows import (
    Coverage,
    Padding,
    Window,
    by_phase,
    covering,
    interleaved,
    join_phases,
    plan_windows,
    slide,
)
from nbnn.memory import STEP_BYTES, require_room

# Multiplications by zero, beyond which each phase of a strided window gets a product of its own.
_WORTH_SKIPPING = 2_000_000
_MOST_PHASES = 9


@heard_as("conv")
def conv(
    x: Node,
    kernel: Operand,
    strides: int | Sequence[int] = 1,
    padding: Padding = "valid",
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Node:
    """Correlate a channels-last map with a kernel of shape (*window, channels / groups, filters)."""
    x, weights = x.astype(FLOAT32), constant(kernel)
    if x.ndim != weights.ndim or not may_equal(x.shape[-1], weights.shape[-2] * groups) or weights.shape[-1] % groups:
        raise ShapeError(f"cannot convolve {public(x.shape)} with a kernel of {weights.shape} in {groups} group(s).")
    windows = plan_windows(x.shape[1:-1], weights.shape[:-2], strides, padding, dilation)
    return _Convolution(windows, groups).output(x, weights)


@heard_as("conv_transpose")
def conv_transpose(
    x: Node,
    kernel: Node,
    strides: Sequence[int],
    cropping: Sequence[tuple[int, int]],
    dilation: Sequence[int],
    groups: int = 1,
) -> Node:
    """The transpose of `conv`, with a kernel of (*window, filters / groups, channels).

    `cropping` is the padding of that convolution, (before, after) for each axis. A negative width extends the result.
    """
    if x.ndim != kernel.ndim or not may_equal(x.shape[-1], kernel.shape[-1]) or kernel.shape[-1] % groups:
        raise ShapeError(f"cannot spread {public(x.shape)} with a kernel of {kernel.shape} in {groups} group(s).")
    each_axis = zip(kernel.shape[:-2], strides, cropping, dilation, strict=True)
    windows = [Window(size, stride, *widths, gap) for size, stride, widths, gap in each_axis]
    lengths = [window.length(count) for window, count in zip(windows, x.shape[1:-1], strict=True)]
    if any(map(is_empty, lengths)):
        raise ShapeError("crops away the whole of its result.\nUse less padding.")
    return _Convolution(windows, groups).input(x, kernel, (x.shape[0], *lengths, kernel.shape[-2] * groups))


class _Convolution(NamedTuple):
    """Each of its three sides, from the other two. They are each other's gradients, to any order."""

    windows: Sequence[Window]
    groups: int

    def output(self, x: Node, kernel: Node) -> Node:
        rules = [(x, lambda dy: self.input(dy, kernel, x.shape)), (kernel, lambda dy: self.kernel(x, dy))]
        return custom_gradient(_correlate(x, kernel, *self), rules)

    def input(self, y: Node, kernel: Node, shape: Shape) -> Node:
        rules = [(y, lambda dx: self.output(dx, kernel)), (kernel, lambda dx: self.kernel(dx, y))]
        return custom_gradient(_spread(y, kernel, *self, shape), rules)

    def kernel(self, x: Node, y: Node) -> Node:
        rules = [(x, lambda dk: self.input(y, dk, x.shape)), (y, lambda dk: self.output(x, dk))]
        return custom_gradient(_kernel_gradient(x, y, *self), rules)


def _grouped(x: Node, groups: int) -> Node:
    return reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))


def _ungrouped(x: Node) -> Node:
    return reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))


# Labels: n is the batch, g the group, i the input channel and o the output channel.
def _correlate(x: Node, kernel: Node, windows: Sequence[Window], groups: int) -> Node:
    places, taps = labels("place", len(windows)), labels("tap", len(windows))
    patches, kernel = _grouped(slide(x, windows), groups), _grouped(kernel, groups)
    return _ungrouped(contract(patches, ["n", *places, *taps, *"gi"], kernel, [*taps, *"igo"], ["n", *places, *"go"]))


def _kernel_gradient(x: Node, dy: Node, windows: Sequence[Window], groups: int) -> Node:
    places, taps = labels("place", len(windows)), labels("tap", len(windows))
    patches, dy = _grouped(slide(x, windows), groups), _grouped(dy, groups)
    return _ungrouped(contract(patches, ["n", *places, *taps, *"gi"], dy, ["n", *places, *"go"], [*taps, *"igo"]))


def _spread(y: Node, kernel: Node, windows: Sequence[Window], groups: int, shape: Shape) -> Node:
    """The transpose of `_correlate`. Each element gathers from the windows that cover it, so no two sums collide."""
    coverage = [Coverage.of(window, length) for window, length in zip(windows, shape[1:-1], strict=True)]
    gaps = [window.dilation if window.stride > 1 else 1 for window in windows] + [1, 1]
    with_holes = [(size - 1) * gap + 1 for size, gap in zip(kernel.shape, gaps, strict=True)]
    kernel = place(kernel, with_holes, [0] * kernel.ndim, gaps)
    covers, taps = _grouped(covering(y, coverage), groups), _grouped(by_phase(kernel, coverage), groups)
    blocks, phases, turns = (labels(name, len(windows)) for name in ("block", "phase", "turn"))
    by_cover = ["n", *blocks, *turns, *"go"]
    useful = [_turns_with_taps(each, size) for each, size in zip(coverage, with_holes, strict=False)]
    share = math.prod(
        sum(map(len, each)) / len(each) / cover.turns for each, cover in zip(useful, coverage, strict=True)
    )
    terms = covers.size * taps.shape[-3] * math.prod(map(len, useful))
    if not is_known(terms) or terms * (1 - share) < _WORTH_SKIPPING or math.prod(map(len, useful)) > _MOST_PHASES:
        product = contract(
            covers, by_cover, taps, [*phases, *turns, *"igo"], ["n", *interleaved(blocks, phases), *"gi"]
        )
        return join_phases(product, coverage, shape)

    whole, steps = (*shape[:-1], groups, shape[-1] // groups), (1, *(each.stride for each in coverage), 1, 1)
    parts = []
    for phase in itertools.product(*map(range, steps[1:-2])):
        counts = [
            ceil_div(length - start, step) for length, start, step in zip(shape[1:-1], phase, steps[1:], strict=False)
        ]
        kept = [each[start] for each, start in zip(useful, phase, strict=True)]
        if all(kept) and all(count > 0 for count in counts):
            chosen = [slice(each.start, each.stop) for each in kept]
            mine = covers[:, *map(slice, counts), *chosen], by_cover, taps[*phase, *chosen], [*turns, *"igo"]
            parts.append(place(contract(*mine, ["n", *blocks, *"gi"]), whole, (0, *phase, 0, 0), steps))
    return reshape(reduce(add, parts), shape) if parts else full(shape, 0)


def _turns_with_taps(coverage: Coverage, span: int) -> list[range]:
    """For each phase. In the other turns, the window has not reached the element, or has passed it."""
    if coverage.stride == 1:
        return [range(coverage.turns)]
    require_room(coverage.stride * STEP_BYTES, f"a stride of {coverage.stride}")
    firsts = (coverage.first_tap + phase for phase in range(coverage.stride))
    step = coverage.stride
    return [range(max(ceil_div(first - span + 1, step), 0), min(first // step + 1, coverage.turns)) for first in firsts]
