"""Asks for the memory that a product will need next, a line at each turn of its sum, while the multipliers are busy.

The processor foresees long runs of lines by itself. It cannot foresee the few lines of each row that a tile's epilogue
takes from an optimizer's state, nor the next tile's rows. Asked for all at once, they would hold up the sum.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product

from nbnn.backends.cpu.code import Code, Value, literal, vector
from nbnn.backends.cpu.tiling import Tiling
from nbnn.compiler.kernel import Access, Kernel, Storage
from nbnn.graph.dtype import INT32
from nbnn.graph.shapes import ceil_div, contiguous_strides

_LINE_BYTES = 64
_FRACTION_BITS = 20
_TURNS_AHEAD = 24
# What is smaller is in the cache already.
_LEAST_TERMS, _LEAST_BYTES = 2**19, 2**17
# LLVM's numbers for the caches.
_FIRST_LEVEL, _SECOND_LEVEL = 3, 2


class Prefetcher:
    """For one tile of so many `sizes`, which starts at `bases`."""

    def __init__(
        self, code: Code, kernel: Kernel, tiling: Tiling, sizes: Sequence[int], bases: Mapping[Storage, Value]
    ) -> None:
        self._code, self._kernel, self._tiling, self._sizes = code, kernel, tiling, sizes
        self._across: list[tuple[Storage, int]] = []
        self.cursor = Storage(0, INT32)
        """A fraction, which the loops of the sum move through a list of addresses by the `cursor_strides`."""
        self.cursor_strides = (0,) * len(kernel.extents)
        is_long = math.prod(kernel.extents) >= _LEAST_TERMS
        if kernel.factors and is_long and tiling.vector_axis in range(len(kernel.outer)):
            self._make_list(self._wanted(), bases)

    def _wanted(self) -> list[tuple[Storage, set[int]]]:
        """Offsets in bytes, the most useful first."""
        kernel, along, wanted = self._kernel, self._tiling.vector_axis, {}
        assert along is not None
        for each in map(kernel.body.__getitem__, kernel.epilogue):
            access = each.access
            is_direct = access and access.storage and each.row is None
            if access and is_direct and access.strides[along] == 1 and sum(map(bool, access.strides)) > 1:
                wanted[access] = self._sizes
        for place in kernel.factors or ():
            access = kernel.body[place].access
            assert access and access.storage
            itemsize = access.storage.dtype.itemsize
            if access.strides[along] or kernel.footprint(access) * itemsize < _LEAST_BYTES:
                continue
            if access.strides[-1] * itemsize >= _LINE_BYTES:
                self._across.append((access.storage, access.bounds(self._sizes)[1] + self._some_turns_on(access)))
            elif step := self._to_next_tile(access):
                wanted[access._replace(offset=access.offset + step)] = (
                    *self._sizes[: len(kernel.outer)],
                    *kernel.inner,
                )
        return [(x.storage, _lines(x, x.storage, sizes)) for x, sizes in wanted.items() if x.storage]

    def _some_turns_on(self, access: Access) -> int:
        turns, axis, extents = _TURNS_AHEAD, len(self._sizes) - 1, self._kernel.extents
        while axis > len(self._kernel.outer) and extents[axis] <= 2 * turns:
            turns, axis = ceil_div(turns, extents[axis]), axis - 1
        return turns * access.strides[axis]

    def _to_next_tile(self, access: Access) -> int:
        tile, extents = self._tiling.tile, self._kernel.extents
        steps = (tile[axis] * access.strides[axis] for axis in self._tiling.order[::-1] if extents[axis] > tile[axis])
        return next(filter(None, steps), 0)

    def _make_list(self, wanted: Sequence[tuple[Storage, set[int]]], bases: Mapping[Storage, Value]) -> None:
        code, inner, count = self._code, self._kernel.inner, 0
        while (total := sum(len(offsets) for _, offsets in wanted)) > math.prod(inner):
            wanted = wanted[:-1]
        if not total:
            return
        self._list = code.local("ptr", total)
        for storage, offsets in wanted:
            addresses = code.offset(bases[storage], "i8", vector(sorted(offsets), "i64"))
            code.do(f"store {addresses}, {code.offset(self._list, 'ptr', count)}, align 8")
            count += len(offsets)
        pace = (total << _FRACTION_BITS) // math.prod(inner)
        self.cursor_strides = (*[0] * len(self._kernel.outer), *(pace * each for each in contiguous_strides(inner)))

    def turn(self, bases: Mapping[Storage, Value]) -> None:
        code = self._code
        if any(self.cursor_strides):
            index = code.binary("lshr", bases[self.cursor], _FRACTION_BITS)
            _prefetch(code, code.field(self._list, index, "ptr"), _SECOND_LEVEL)
        for storage, offset in self._across:
            _prefetch(code, code.offset(bases[storage], "i8", offset * storage.dtype.itemsize), _FIRST_LEVEL)


def _lines(access: Access, storage: Storage, extents: Sequence[int]) -> set[int]:
    size = storage.dtype.itemsize
    moving = [(extent, stride * size) for extent, stride in zip(extents, access.strides, strict=True) if stride]
    steps = [range(0, extent * step, step * ceil_div(_LINE_BYTES, abs(step))) for extent, step in moving]
    return {access.offset * size + sum(each) for each in product(*steps)}


def _prefetch(code: Code, address: Value, cache: int) -> None:
    """No address is wrong here: one beyond the process's memory is ignored."""
    code.intrinsic("prefetch.p0", "void", 0, address, *(literal(each, "i32") for each in (0, cache, 1)))
