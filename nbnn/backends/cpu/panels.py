"""Copies a factor of a product into the order in which the tiles read it."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import add
from typing import NamedTuple

from nbnn.backends.cpu.borders import sums_batch_last
from nbnn.backends.cpu.pairs import in_pairs, is_apart, is_paired
from nbnn.backends.cpu.prefetching import IN_PANELS
from nbnn.backends.cpu.tiling import best_axis
from nbnn.compiler.kernel import Access, Instruction, Kernel, Storage
from nbnn.compiler.narrowing import is_narrowed
from nbnn.graph.dtype import BFLOAT16
from nbnn.graph.shapes import ceil_div, contiguous_strides

LARGE_FACTOR = 600_000
"""A factor beyond this many bytes would not stay in the second-level cache beside the rest."""

# With fewer uses of each element, a copy costs more than it saves.
_LEAST_REUSE = 12
_REUSE_WORTH_ALIGNING = 100
_REUSE_WORTH_PADDING, _TERMS_WORTH_PADDING = 48, 7
_WIDE_ROW, _LONG_SUM = 256, 256
_CACHE_LINE = 16


class ColumnFactor(NamedTuple):
    """The factor that is read in vectors: the one that moves along the last axis of the result."""

    place: int
    access: Access
    reuse: int
    nbytes: int
    overlaps: bool
    """Whether it is made of windows, which a copy would hold many times."""

    def is_aligned(self, lanes: int) -> bool:
        return all(each % lanes == 0 or each == 1 for each in (self.access.offset, *self.access.strides))


def column_factor(kernel: Kernel) -> ColumnFactor | None:
    last = len(kernel.outer) - 1
    accesses = [(place, kernel.body[place].access) for place in kernel.factors or ()]
    moving = [(place, access) for place, access in accesses if access and kernel.outer and access.strides[last]]
    if len(moving) != 1:
        return None
    return _factor_at(kernel, moving[0][0])


def _factor_at(kernel: Kernel, place: int) -> ColumnFactor:
    access = kernel.body[place].access
    assert access
    reuse = math.prod(extent for extent, stride in zip(kernel.extents, access.strides, strict=True) if not stride)
    footprint = kernel.footprint(access)
    return ColumnFactor(place, access, reuse, 4 * footprint, footprint * reuse < math.prod(kernel.extents))


def paired(kernel: Kernel, lanes: int, runs: int, may_pad: bool = False) -> list[Kernel]:
    """The product in pairs of bfloat16 if it can be, after kernels that pad and join its factors if need be.

    The pairs of the column factor are joined as it is packed.
    """
    factor = column_factor(kernel)
    if factor is None or factor.reuse * runs < _LEAST_REUSE or kernel.outer[-1] < lanes or is_paired(kernel):
        return [kernel]
    assert kernel.factors
    place = sum(kernel.factors) - factor.place
    product = in_pairs(kernel, place)
    if may_pad and not is_paired(product) and factor.reuse * runs >= _REUSE_WORTH_PADDING:
        return _padded_to_pairs(kernel, place, lanes, runs)
    return _with_pairs_joined(product, place)


def _padded_to_pairs(kernel: Kernel, row_factor: int, lanes: int, runs: int) -> list[Kernel]:
    """With an odd number of terms, both factors are copied with a 0 after those, if that pays."""
    assert kernel.factors
    product = kernel.coalesced(len(kernel.outer))
    rows, columns = (_factor_at(product, place) for place in (row_factor, sum(kernel.factors) - row_factor))
    axis = max(range(len(product.outer), len(product.extents)), key=product.extents.__getitem__)
    terms = product.extents[axis]
    fits = all(is_narrowed(kernel.body[x.place]) and x.access.strides[axis] > 0 for x in (rows, columns))
    if not fits or terms % 2 == 0 or terms < _TERMS_WORTH_PADDING or rows.reuse < 2 * _LEAST_REUSE:
        return [kernel]
    of_columns, product = _with_a_zero(product, columns, axis)
    of_rows, product = _with_a_zero(product, rows, axis)
    product = in_pairs(product.resized(axis, terms + 1), row_factor)
    *packing, product = [product] if columns.nbytes > LARGE_FACTOR else packed(product, lanes, runs)
    return [of_columns, *packing, of_rows, *_with_pairs_joined(product, row_factor)]


def _with_a_zero(kernel: Kernel, factor: ColumnFactor, axis: int) -> tuple[Kernel, Kernel]:
    """Windows share their elements in the copy too, except along the padded axis."""
    strides = [stride * (each != axis) for each, stride in enumerate(factor.access.strides)]
    reach = reach_by_stride(strides, kernel.extents)
    # The places of a strided window are some of its taps.
    hosts = {stride: stride for stride in reach}
    for place, tap in list(pairwise(reach))[::-1]:
        if tap in reach and 0 < place / tap < reach[tap] and place % tap == 0:
            hosts[place], reach[tap] = tap, reach[tap] + (reach.pop(place) - 1) * (place // tap)
    loops = [(stride, count, 0) for stride, count in reach.items()]
    loops.append((factor.access.strides[axis], kernel.extents[axis], 1))
    source, extents, gaps = zip(*sorted(loops, key=lambda loop: -abs(loop[0])), strict=True)
    size, *dense = contiguous_strides([1, *map(add, extents, gaps)])
    new = {stride: step for stride, step, gap in zip(source, dense, gaps, strict=True) if not gap}
    reads = [stride and new[hosts[stride]] * (stride // hosts[stride]) for stride in strides]
    reads[axis] = dense[gaps.index(1)]
    copy = Storage(size, BFLOAT16, fill=0, pattern=(BFLOAT16, extents, gaps))
    return _copied(kernel, factor.place, extents, source, copy, dense, reads)


def _with_pairs_joined(kernel: Kernel, place: int) -> list[Kernel]:
    """The copy keeps the order of the original. Places and taps with one stride share their elements there too.

    A sum whose innermost loop goes through the batch needs the copy's gaps, with pairs or without.
    """
    if not (is_apart(kernel.body[place]) or sums_batch_last(kernel)):
        return [kernel]
    strides = _factor_at(kernel, place).access.strides
    reach = reach_by_stride(strides, kernel.extents)
    extents = list(reach.values())
    size, *dense = contiguous_strides([1, *extents[:-1], _spaced(extents[-1])])
    if sums_batch_last(kernel):
        size, dense[0] = extents[0] * _spaced(dense[0]), _spaced(dense[0])
    new = dict(zip(reach, dense, strict=True))
    reads = [new.get(stride, 0) for stride in strides]
    return list(_copied(kernel, place, extents, list(reach), Storage(size, kernel.body[place].dtype), dense, reads))


def reach_by_stride(strides: Sequence[int], extents: Sequence[int]) -> dict[int, int]:
    """Loops that meet each element once, longest stride first. The places and taps of a window become one."""
    reach: dict[int, int] = {}
    for stride, extent in zip(strides, extents, strict=True):
        if stride and extent > 1:
            reach[stride] = reach.get(stride, 1) + extent - 1
    return {stride: reach[stride] for stride in sorted(reach, key=abs, reverse=True)}


def _spaced(width: int) -> int:
    """One line more keeps the rows of a tile apart in the cache."""
    return width + _CACHE_LINE * (width % _WIDE_ROW == 0)


def packed(kernel: Kernel, lanes: int, runs: int = 1) -> list[Kernel]:
    """The kernel, after one that packs its column factor if that pays. One copy serves so many `runs`."""
    factor, last = column_factor(kernel), len(kernel.outer) - 1
    if factor is None or factor.reuse * runs < _LEAST_REUSE:
        return [kernel]
    columns = kernel.outer[last]
    # A vector that straddles two cache lines costs two loads.
    ragged = columns > lanes and columns % lanes and factor.reuse * runs >= _REUSE_WORTH_ALIGNING
    width = ceil_div(columns, lanes) * lanes if ragged and not factor.overlaps else columns
    in_order = factor.access.strides[last] == 1 and (width == columns or factor.is_aligned(lanes))
    in_order &= not is_narrowed(kernel.body[factor.place])
    if sums_batch_last(kernel):
        width = _spaced(width)
        in_order &= factor.access.strides[-1] == width
    by_columns = [kernel] if in_order else list(_with_copy(kernel, factor, last, width))
    if kernel.outer[last] >= lanes or not factor.access.strides[-1]:
        return by_columns

    def cycles(kernels: Sequence[Kernel]) -> float:
        *copying, product = (best_axis(each.coalesced(), lanes)[0] for each in kernels)
        return product + sum(copying) / runs

    # So few columns leave lanes idle. The terms of the sum may fill them.
    by_terms = [kernel] if factor.access.strides[-1] == 1 else list(_with_copy(kernel, factor, len(kernel.extents) - 1))
    return min(by_columns, by_terms, key=cycles)


def with_rows_in_order(kernel: Kernel) -> list[Kernel]:
    """The kernel, after one that transposes its other factor if that is large and is read across its rows.

    Each term of a weight's gradient lies a whole row on from the last, so a long sum uses few of the cache's sets.
    The copy that joins pairs has spaced its rows already.
    """
    factor, last = column_factor(kernel), len(kernel.extents) - 1
    assert factor and kernel.factors
    other = _factor_at(kernel, sum(kernel.factors) - factor.place)
    is_across = other.access.strides[last] >= _WIDE_ROW and math.prod(kernel.inner) >= _LONG_SUM
    pays = is_across and other.reuse >= _WIDE_ROW and not other.overlaps and not is_paired(kernel)
    width = _spaced(kernel.extents[last])
    return list(_with_copy(kernel, other, last, width, in_order_of_loops=True)) if pays else [kernel]


def panel_by_panel(kernel: Kernel, panel: int) -> list[Kernel]:
    """As `packed`, for kernels that will run on so many columns at a time. The copy holds just those."""
    factor = column_factor(kernel)
    assert factor
    return [kernel] if factor.reuse < _LEAST_REUSE else list(_with_copy(kernel, factor, len(kernel.outer) - 1, panel))


def in_panels(kernel: Kernel, panel: int) -> tuple[Kernel, Kernel]:
    """A kernel that packs all of the column factor, and the product with the panels as its first axis."""
    *rows, (columns, last, _) = loops = [(extent, axis, 1) for axis, extent in enumerate(kernel.outer)]
    inner = [(extent, axis, 1) for axis, extent in enumerate(kernel.inner, len(loops))]
    kernel = kernel.with_axes([(columns // panel, last, panel), *rows, (panel, last, 1)], inner)
    factor = column_factor(kernel)
    assert factor
    packer, kernel = _with_copy(kernel, factor, len(kernel.outer) - 1)
    body = [x._replace(number=IN_PANELS) if place == factor.place else x for place, x in enumerate(kernel.body)]
    return packer, kernel.with_body(tuple(body))


def _with_copy(
    kernel: Kernel, factor: ColumnFactor, last: int, width: int | None = None, in_order_of_loops: bool = False
) -> tuple[Kernel, Kernel]:
    """In the copy, neighbours along the axis `last` are neighbours in memory."""
    strides = factor.access.strides
    axes = [axis for axis, stride in enumerate(strides) if stride and axis != last]
    if last >= len(kernel.outer) and not in_order_of_loops:
        # A batch stays first, so that a chain can copy a few rows at a time.
        axes.sort(key=lambda axis: -abs(strides[axis]))
    axes.append(last)
    extents = [kernel.extents[axis] for axis in axes]
    size, *dense = contiguous_strides([1, *extents[:-1], width or extents[-1]])
    new = dict(zip(axes, dense, strict=True))
    reads = [new.get(axis, 0) for axis in range(len(strides))]
    copy = Storage(size, kernel.body[factor.place].dtype)
    return _copied(kernel, factor.place, extents, [strides[axis] for axis in axes], copy, dense, reads)


def _copied(
    kernel: Kernel,
    place: int,
    extents: Sequence[int],
    source: Sequence[int],
    copy: Storage,
    target: Sequence[int],
    reads: Sequence[int],
) -> tuple[Kernel, Kernel]:
    """A kernel that copies a factor from one set of strides to another, and the product, which `reads` the copy."""
    load = kernel.body[place]
    assert load.access
    store = Instruction("store", load.dtype, (0,), Access(copy, 0, tuple(target)))
    copying = Kernel(tuple(extents), (), (load.at(load.access._replace(strides=tuple(source))), store), kernel.origins)
    load = Instruction("load", load.dtype, (), Access(copy, 0, tuple(reads)))
    return copying, kernel.with_body((*kernel.body[:place], load, *kernel.body[place + 1 :]))
