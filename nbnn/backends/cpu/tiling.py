"""Chooses, by fixed rules, which axis of a kernel goes into the vector lanes and how much is kept in registers."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from operator import itemgetter
from typing import NamedTuple

from nbnn.backends.cpu.borders import positions_of, skipped_share, sums_batch_last
from nbnn.backends.cpu.maths import CYCLES, POLYNOMIALS
from nbnn.backends.cpu.pairs import unit_of
from nbnn.backends.cpu.target import Target
from nbnn.compiler.kernel import Instruction, Kernel
from nbnn.graph.shapes import ceil_div

# Cycles from one multiply-add to the next that needs its result.
_LATENCY = 4
_SHORT_BODY, _FEW = 24, 4
# In floats.
_LINE, _FIRST_CACHE = 16, 8192
# From beyond the first cache, no more arrive in the time of a turn.
_MOST_VECTORS = 4


class Tiling(NamedTuple):
    vector_axis: int | None
    lanes: int
    tile: tuple[int, ...]
    """How many turns of each axis are written out together."""
    order: tuple[int, ...]
    """The outer axes, outermost first."""
    transposed_axis: int | None = None
    """Loads that are consecutive along this axis are read in square blocks and transposed."""


def stretches(extent: int, size: int) -> list[tuple[int, int, int]]:
    """The whole tiles and then the tail, each as (start, count, size)."""
    whole, tail = divmod(extent, size)
    return [each for each in ((0, whole, size), (whole * size, 1, tail)) if each[1] and each[2]]


def varying_axes(kernel: Kernel) -> list[frozenset[int]]:
    """For each instruction, the axes along which its value may change."""
    result: list[frozenset[int]] = []
    for each in kernel.body:
        own = [axis for axis, stride in enumerate(each.access.strides) if stride] if each.access else []
        axes = frozenset(own).union(*(result[arg] for arg in each.args))
        result.append(frozenset(range(len(kernel.outer))) if each.op == "fold" else axes)
    return result


class _Costs:
    """Rough times of one kernel, for each choice of the axis in the lanes."""

    def __init__(self, kernel: Kernel, lanes: int) -> None:
        self.kernel, self.lanes = kernel, lanes
        self._varying = varying_axes(kernel) if any(x.access and x.row is not None for x in kernel.body) else []
        self._summands, self._epilogue = map(self._split, (kernel.summands, kernel.epilogue))

    def _split(self, places: Sequence[int]) -> tuple[float, list[Instruction]]:
        """The cycles of arithmetic, and the instructions that touch memory."""
        body = [self.kernel.body[place] for place in places]
        memory = [each for each in body if each.access and each.op != "position"]
        return sum([CYCLES.get(each.op, 0.5) for each in body if each.op != "literal"]), memory

    def _of(self, part: tuple[float, list[Instruction]], axis: int | None) -> float:
        total, memory = part
        for each in memory if axis is not None else ():
            assert axis is not None and each.access
            is_indexed = each.row is not None and axis in self._varying[each.row]
            if is_indexed or each.access.strides[axis] not in (0, unit_of(each)):
                total += 2.0 * min(self.lanes, self.kernel.extents[axis]) - 0.5
        return total

    def cycles(self, axis: int | None) -> float:
        kernel, lanes = self.kernel, self.lanes
        used = 1.0 if axis is None else kernel.extents[axis] / ceil_div(kernel.extents[axis], lanes)
        points, outputs, finishing = math.prod(kernel.extents), math.prod(kernel.outer), self._of(self._epilogue, axis)
        if not kernel.folds:
            return points / used * finishing
        summing = self._of(self._summands, axis) + 0.5 * len(kernel.folds)
        if kernel.factors:
            # A tile shares its loads, which leaves the multiply-add.
            summing = 0.5 + (summing - 2) / 4
        if axis is not None and axis >= len(kernel.outer):
            shared = kernel.outer[-1] / ceil_div(kernel.outer[-1], lanes) if kernel.factors and kernel.outer else 1
            across = 2 if kernel.factors else math.log2(lanes) * len(kernel.folds)
            return points / used * summing + outputs * (self._of(self._epilogue, None) / shared + across)
        return (points * summing + outputs * finishing) / used


def best_axis(kernel: Kernel, lanes: int) -> tuple[float, int | None]:
    """A rough time in cycles, and the axis to put in the lanes for that."""
    if transposed_axis(kernel, lanes) is not None:
        return 4 * math.prod(kernel.extents) / lanes, len(kernel.outer) - 1
    costs, count = _Costs(kernel, lanes), len(kernel.extents if kernel.folds else kernel.outer)
    axes = [axis for axis in reversed(range(count)) if kernel.extents[axis] > 1]
    return min(((costs.cycles(axis), axis) for axis in [*axes, None]), key=itemgetter(0))


def choose_tiling(kernel: Kernel, target: Target) -> Tiling:
    order, tile = tuple(range(len(kernel.outer))), [1] * len(kernel.extents)
    if (across := transposed_axis(kernel, target.lanes)) is not None:
        tile[across] = tile[-1] = target.lanes
        return Tiling(order[-1], target.lanes, tuple(tile), order, across)
    _, axis = best_axis(kernel, target.lanes)
    short = len(kernel.summands or kernel.body) <= _SHORT_BODY
    if axis is None:
        if short and tile and not kernel.inner and kernel.outer[-1] <= _FEW:
            tile[-1] = kernel.outer[-1]
        return Tiling(None, 1, tuple(tile), order)
    extent = kernel.extents[axis]
    lanes = min(target.lanes, max(4, 1 << (extent - 1).bit_length()))
    if kernel.factors:
        return _product_tiling(kernel, target, axis, lanes)
    if not kernel.inner:
        lanes = interleaved_lanes(kernel, lanes, extent)
    vectors = ceil_div(extent, lanes)
    room = max(1, 4 // max(1, len(kernel.folds))) if short else 1
    tile[axis] = lanes * (min(vectors, room) if kernel.folds or vectors <= room else 1)
    if kernel.folds and short and axis < len(kernel.outer) and vectors > room:
        # Sums down the columns take wide strips, since memory gives a few lines of each row slowly.
        most = max(room, target.registers // 2 // len(kernel.folds))
        tile[axis] = lanes * ceil_div(vectors, ceil_div(vectors, most))
    elif kernel.folds and axis != len(tile) - 1:
        # Several running totals hide the latency of adding.
        tile[-1] = min(kernel.extents[-1], max(1, room * lanes // tile[axis]))
    if short and axis and vectors > room and _gathers_rows(kernel):
        # Rows that lie anywhere in memory are waited for together.
        tile[0] = min(kernel.outer[0], _FEW)
    return Tiling(axis, lanes, tuple(tile), order)


def _gathers_rows(kernel: Kernel) -> bool:
    varying = varying_axes(kernel)
    return not kernel.inner and any(x.op == "load" and x.row is not None and 0 in varying[x.row] for x in kernel.body)


def interleaved_lanes(kernel: Kernel, lanes: int, extent: int) -> int:
    """A polynomial is one long chain of steps. LLVM writes a vector of twice the width as two chains in turn."""
    is_long = any(kernel.body[place].op in POLYNOMIALS for place in kernel.epilogue)
    return lanes * (1 + (is_long and (extent % (2 * lanes) == 0 or extent > 6 * lanes)))


def transposed_axis(kernel: Kernel, lanes: int) -> int | None:
    """If the kernel only copies, and reads along another axis than it writes: that axis."""
    if kernel.inner or len(kernel.body) != 2 or len(kernel.outer) < 2 or kernel.body[0].dtype.itemsize != 4:
        return None
    load, store = kernel.body
    if load.op != "load" or not (load.access and store.access) or store.access.strides[-1] != 1:
        return None
    unit = unit_of(load)
    across = load.access.strides.index(unit) if unit in load.access.strides[:-1] else None
    enough = across is not None and min(kernel.outer[across], kernel.outer[-1]) > lanes // 4
    return across if enough and load.access.strides[-1] not in (0, unit) else None


def _product_tiling(kernel: Kernel, target: Target, axis: int, lanes: int) -> Tiling:
    accesses = kernel.factor_accesses
    moves = [[each for each, stride in enumerate(access.strides) if stride] for access in accesses]
    rank = len(kernel.outer)
    counts = [ceil_div(extent, lanes) if each == axis else extent for each, extent in enumerate(kernel.extents)]

    def loads(tile: Sequence[int]) -> list[int]:
        return [math.prod([tile[each] for each in axes]) for axes in moves]

    def new_lines(tile: Sequence[int]) -> int:
        """At each turn: those of a factor that is read across its rows, and the vectors that come too slowly."""
        across = (x.strides for x in accesses if not x.strides[axis] and x.strides[-1] >= _LINE)
        lines = sum(math.prod([size for size, step in zip(tile, x, strict=True) if step >= _LINE]) for x in across)
        return lines + 2 * max(tile[axis] - _MOST_VECTORS, 0) * (
            tile[axis] * lanes * math.prod(kernel.inner) > _FIRST_CACHE
        )

    def time(tile: Sequence[int]) -> float:
        total = 0.0
        parts = [stretches(count, size) for count, size in zip(counts, tile, strict=True)]
        for combination in product(*parts):
            sizes = [size for _, _, size in combination]
            sums, reads = math.prod(sizes), sum(loads(sizes))
            turns = math.prod([count for _, count, _ in combination])
            total += turns * (max(sums / 2, reads / 2, _LATENCY) + 0.5 + 0.1 * reads + 0.3 * new_lines(sizes))
            total += 0.002 * math.prod(counts)  # For the time to compile one more variant.
        return total * math.prod([kept for kept, axes in borders if all(tile[each] == 1 for each in axes)])

    borders = [
        (1 - skipped_share(x), [each for each in range(rank) if x.access.strides[each]])
        for x in positions_of(kernel)
        if x.access
    ]
    rows = [each for each in range(rank) if each != axis]
    if axis < rank and counts[axis] >= target.registers // 8 and sum(axis in each for each in moves) == 1:
        # Further panels are no better than further vectors of one, and lie apart in memory.
        rows = [each for each in rows if not any(axis in axes and each in axes for axes in moves)]
    rows = rows[-3:]
    if axis < rank and all(axis in each for each in moves):
        # As in a depthwise convolution, the time goes to memory, which is quickest when read in order.
        candidates = _runs_of_vectors(counts, rows[-1:], axis, target.registers)
    else:
        # With one total for each result, a row gets the same bits in a batch of any size.
        candidates = (x for x in _candidate_tiles(counts, rows, axis, target.registers) if axis < rank or x[axis] == 1)
    fitting = (tile for tile in candidates if math.prod(tile) + min(loads(tile)) + 2 <= target.registers)
    tile = min(fitting, key=time)
    tile[axis] *= lanes
    # The larger factor is read once, in panels, and the smaller again for each panel.
    larger = moves[kernel.footprint(accesses[1]) > kernel.footprint(accesses[0])]
    # A small map's gradient has more weights and moments than factors. They come from afar, quickest in whole rows.
    order = range(rank) if sums_batch_last(kernel) else sorted(range(rank), key=lambda each: each not in larger)
    return Tiling(axis, lanes, tuple(tile), tuple(order))


def _runs_of_vectors(counts: Sequence[int], rows: Sequence[int], axis: int, most: int) -> Iterator[list[int]]:
    vectors = ceil_div(counts[axis], ceil_div(counts[axis], most // 8))
    return (tile for tile in _candidate_tiles(counts, rows, axis, most // 2) if tile[axis] == vectors)


def _candidate_tiles(counts: Sequence[int], rows: Sequence[int], axis: int, most: int) -> Iterator[list[int]]:
    """Some vectors, times some turns of one other axis, times a few of an axis before that one."""

    def sizes(count: int, limit: int) -> list[int]:
        return sorted({ceil_div(count, ceil_div(count, size)) for size in range(1, min(count, limit) + 1)})

    for vectors in sizes(counts[axis], 8 if not rows else 6):
        base = [vectors if each == axis else 1 for each in range(len(counts))]
        yield base
        for position, row in enumerate(rows):
            for height in sizes(counts[row], most // vectors)[1:]:
                tile = [*base[:row], height, *base[row + 1 :]]
                yield tile
                for other in rows[:position]:
                    for depth in sizes(counts[other], most // vectors // height)[1:]:
                        if (counts[row] % height == 0 and counts[other] % depth == 0) or axis > rows[-1] + 1:
                            yield [*tile[:other], depth, *tile[other + 1 :]]
