"""Moves the elements of MXNet's arrays. Axes and shapes are those of the arrays as held, and sizes may be free."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export.nodes import constant, joined, node
from nbnn.formats.mxnet.symbol import Port
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape, is_known
from nbnn.graph.sizes import Number, is_free
from nbnn.layers.mxnet.reshaping import COPY, COPY_REST, INFER, MERGE, SPLIT
from nbnn.network.trace import Trace, current_trace

NO_FREE_SHAPES = "it needs a shape that is worked out from sizes that vary. Give the Input fixed sizes."


class Ruler(NamedTuple):
    """An axis of an array. MXNet has no sizes as values, so a free size can only be taken from such an axis."""

    port: Port
    axis: int

    def positions(self) -> Port:
        return node("_contrib_arange_like", node("BlockGrad", self.port), axis=self.axis)

    def length(self) -> Port:
        return node("sum", node("ones_like", self.positions()))


@dataclass
class Rulers(Trace):
    """The trace of an export, which knows the first array that had each free size."""

    by_size: dict[int, Ruler] = field(default_factory=dict)


def offer(port: Port, shape: Shape) -> None:
    for axis, size in enumerate(shape):
        if is_free(size):
            cast(Rulers, current_trace()).by_size.setdefault(size, Ruler(port, axis))


def ruler_for(size: Number) -> Ruler:
    if (ruler := cast(Rulers, current_trace()).by_size.get(size)) is not None:
        return ruler
    if not is_free(size) or size.parts[0] != "max":
        raise FormatError(NO_FREE_SHAPES)
    # Two free sizes that broadcast.
    return Ruler(node("broadcast_add", *(ruler_for(each).positions() for each in size.parts[1])), 0)


def broadcast(port: Port, shape: Shape, target: Shape) -> Port:
    """The shapes have one rank."""
    if fixed := [axis for axis, size in enumerate(target) if is_known(size) and shape[axis] == 1 != size]:
        port = node("broadcast_axis", port, axis=fixed, size=[target[axis] for axis in fixed])
    for axis in (axis for axis, size in enumerate(target) if is_free(size) and shape[axis] == 1):
        ruler = ruler_for(target[axis])
        port = node("broadcast_like", port, ruler.port, lhs_axes=[axis], rhs_axes=[ruler.axis])
    # Those operators take only an axis of 1, and a free size may be 1 or not.
    unsure = tuple(1 if size in (1, wanted) else wanted for size, wanted in zip(shape, target, strict=True))
    return node("broadcast_add", port, filled(unsure, 0)) if any(size != 1 for size in unsure) else port


def filled(shape: Shape, value: float) -> Port:
    ones = (1,) * len(shape)
    return broadcast(constant(np.full(ones, value)), ones, shape)


def reshaped(port: Port, shape: Shape, target: Shape) -> Port:
    shape, target = shape or (1,), target or (1,)
    if shape == target:
        return port
    if len(target) == 2 and len(shape) > 2 and shape[0] == target[0]:
        return node("Flatten", port)
    codes = [
        size if is_known(size) else COPY if shape[axis : axis + 1] == (size,) else INFER
        for axis, size in enumerate(target)
    ]
    if codes.count(INFER) > 1:
        return node("reshape_like", port, filled(target, 0))
    return node("Reshape", port, shape=codes)


def transposed(port: Port, shape: Shape, axes: Sequence[int]) -> Port:
    return port if list(axes) == list(range(len(shape))) else node("transpose", port, axes=axes)


def permuted(port: Port, axis: int, picks: Array) -> Port:
    """The elements at `picks` along an axis."""
    blocks = _as_transposed_blocks(picks)
    if blocks is None:
        return node("take", port, constant(picks), axis=axis)
    parts, kept = [], (COPY,) * axis
    for start, rows, columns in blocks:
        part = port if len(blocks) == 1 else cut(port, axis, start, start + rows * columns)
        if columns > 1:
            matrix = node("Reshape", part, shape=(*kept, SPLIT, rows, columns, COPY_REST))
            swapped = node("SwapAxis", matrix, dim1=axis, dim2=axis + 1)
            part = node("Reshape", swapped, shape=(*kept, MERGE, COPY_REST))
        parts.append(part)
    return joined(parts, axis)


def _as_transposed_blocks(picks: Array) -> list[tuple[int, int, int]] | None:
    """The start, rows and columns of the matrices that `picks` reads column by column, as with flattened maps."""
    blocks: list[tuple[int, int, int]] = []
    places, start = np.argsort(picks), 0
    while start < len(picks):
        rows, columns = (int(each[start + 1]) - start if start + 1 < len(picks) else 1 for each in (places, picks))
        size = rows * columns
        if min(rows, columns) < 1 or start + size > len(picks):
            return None
        if not np.array_equal(picks[start : start + size] - start, np.arange(size).reshape(rows, columns).T.ravel()):
            return None
        if size == 1 and blocks and blocks[-1][2] == 1:
            blocks[-1] = (blocks[-1][0], blocks[-1][1] + 1, 1)
        else:
            blocks.append((start, rows, columns))
        start += size
    return blocks


def cut(port: Port, axis: int, start: int, stop: int | None) -> Port:
    return node("slice_axis", port, axis=axis, begin=start, end=stop)


def sliced(port: Port, slices: Sequence[slice]) -> Port:
    if all(each == slice(None) for each in slices):
        return port
    begin, end, step = zip(*((each.start, each.stop, each.step) for each in slices), strict=True)
    return node("slice", port, begin=begin, end=end, step=step)


def padded(port: Port, widths: Sequence[tuple[int, int]], value: float) -> Port:
    """A negative width crops."""
    port = sliced(port, [slice(max(-before, 0) or None, min(after, 0) or None) for before, after in widths])
    added = [max(width, 0) for pair in widths for width in pair]
    if not any(added):
        return port
    # `Pad` takes only the lengths of a map with two or three of them.
    if len(widths) in (4, 5) and not any(added[:4]):
        return node("Pad", port, mode="constant", pad_width=added, constant_value=value)
    for axis, pair in enumerate(widths):
        border = node("_plus_scalar", node("zeros_like", cut(port, axis, 0, 1)), scalar=value)
        before, after = ([node("repeat", border, repeats=width, axis=axis)] if width > 0 else [] for width in pair)
        port = joined([*before, port, *after], axis)
    return port
