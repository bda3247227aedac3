"""Lets a convolution leave out the terms that meet only padding. On a map of 4 x 4, those are 31% of a 3 x 3 window's.

The fold gets a further argument for each padded axis: the position in the map along it, with the map's length as its
`number`. Cutting and merging loops keep that true, as they do any access. A term whose position lies outside the map
is 0, so a tile may skip it or not, and gives the same sum.
"""

import math
from collections.abc import Sequence

from nbnn.backends.cpu.code import Code, Value, word
from nbnn.compiler.kernel import Access, BodyBuilder, Border, Instruction, Kernel
from nbnn.graph.dtype import FLOAT32, INT32

# A loop with bounds of its own costs about so many terms for each of its turns.
_TERMS_OF_A_LOOP = 1.25
# Beyond so many places, a weight's gradient gains more from taking the batch row by row.
_SMALL_MAP, _SHARE_WORTH_TURNING = 64, 0.88
_LEAST_TERMS, _LEAST_COLUMNS = 2**20, 16


def with_borders(kernel: Kernel) -> Kernel:
    """The product with the positions that are worth checking."""
    if not _is_bound_by_arithmetic(kernel):
        return kernel
    turned = _with_positions(_with_batch_last(kernel))
    return turned if kept_share(turned) <= _SHARE_WORTH_TURNING else _with_positions(kernel)


def _is_bound_by_arithmetic(kernel: Kernel) -> bool:
    """A depthwise convolution waits for memory. With few columns, the lanes may want long runs of terms."""
    if not (kernel.factors and kernel.outer and kernel.body[kernel.folds[0]].dtype == FLOAT32):
        return False
    is_depthwise = all(x.strides[len(kernel.outer) - 1] for x in kernel.factor_accesses)
    return not is_depthwise and math.prod(kernel.extents) >= _LEAST_TERMS and kernel.outer[-1] >= _LEAST_COLUMNS


def _with_positions(kernel: Kernel) -> Kernel:
    body = BodyBuilder()
    worthwhile = tuple(body.add(each) for each in _positions(kernel) if _is_worthwhile(kernel, each))
    if not worthwhile:
        return kernel
    body.extend(kernel.body, lambda each: each.on(each.args + worthwhile) if each.op == "fold" else each)
    return kernel.with_body(body.finish())


def _with_batch_last(kernel: Kernel) -> Kernel:
    """A weight's gradient on a small map sums over the batch innermost, so that it skips long stretches.

    Its taps come after its input channels, since they read the same stretch of the map.
    """
    rank, positions = len(kernel.outer), _positions(kernel)
    bounded = {summed_axis(kernel, each) for each in positions}
    if bounded != set(range(rank + 1, len(kernel.extents))) or math.prod(kernel.inner[1:]) > _SMALL_MAP:
        return kernel
    loops = [(extent, axis, 1) for axis, extent in enumerate(kernel.extents)]
    taps = {axis for each in positions if each.access for axis in range(rank) if each.access.strides[axis]}
    outer = sorted(loops[:rank], key=lambda loop: (loop[1] == rank - 1, loop[1] in taps))
    return kernel.with_axes(outer, [*loops[rank + 1 :], loops[rank]])


def sums_batch_last(kernel: Kernel) -> bool:
    """Whether it is a weight's gradient on a small map."""
    return bool(positions_of(kernel)) and any(x.strides[-1] == max(map(abs, x.strides)) for x in kernel.factor_accesses)


def kept_share(kernel: Kernel) -> float:
    return math.prod(1 - skipped_share(each) for each in positions_of(kernel))


def _positions(kernel: Kernel) -> list[Instruction]:
    found = (_position(kernel, x, each) for x in kernel.factor_accesses if x.storage for each in x.storage.borders)
    return [each for each in found if each and summed_axis(kernel, each) is not None]


def _position(kernel: Kernel, access: Access, border: Border) -> Instruction | None:
    """None unless it is linear, with no carry from one axis of the array into the next."""
    within = Access(None, access.offset % border.stride, tuple(each % border.stride for each in access.strides))
    offset, *strides = (each // border.stride % border.size for each in (access.offset, *access.strides))
    along = Access(None, offset, tuple(strides))
    if within.bounds(kernel.extents)[1] >= border.stride or along.bounds(kernel.extents)[1] >= border.size:
        return None
    return Instruction("position", INT32, (), along._replace(offset=offset - border.first), border.length)


def _is_worthwhile(kernel: Kernel, position: Instruction) -> bool:
    assert position.access
    axis, (low, high) = summed_axis(kernel, position), position.access.bounds(kernel.extents)
    assert axis is not None
    meets_padding = low < 0 or high >= int(position.number)
    return meets_padding and skipped_share(position) * math.prod(kernel.extents[axis + 1 :]) >= _TERMS_OF_A_LOOP


def skipped_share(position: Instruction) -> float:
    """Roughly, for a tile of one place. It is exact for three taps."""
    return 2 / 3 / int(position.number)


def positions_of(kernel: Kernel) -> list[Instruction]:
    return [kernel.body[place] for fold in kernel.folds for place in kernel.body[fold].args[1:]]


def summed_axis(kernel: Kernel, position: Instruction) -> int | None:
    """The inner axis that it moves along, if there is just one."""
    assert position.access
    axes = [axis for axis, stride in enumerate(position.access.strides) if stride and axis >= len(kernel.outer)]
    return axes[0] if len(axes) == 1 else None


def turns_inside(
    code: Code, position: Instruction, base: Value, sizes: Sequence[int], axis: int, extent: int
) -> tuple[Value, Value]:
    """The first turn of the axis at which a tile of these sizes meets the map, and how many follow: at least one."""
    assert position.access
    step, (low, high) = position.access.strides[axis], position.access.bounds(sizes)

    def turns_to(distance: int, least: Value, most: int) -> Value:
        left = code.math("smax", code.binary("sub", word(distance + step - 1), base), word(0))
        return code.math("smin", code.math("smax", code.binary("udiv", left, step), least), word(most))

    first = turns_to(-high, word(0), extent - 1)
    end = turns_to(int(position.number) - low, code.binary("add", first, 1), extent)
    return first, code.binary("sub", end, first)
