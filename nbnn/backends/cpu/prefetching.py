"""Asks for the memory that a product will need next, a line at each turn of its sum, while the multipliers are busy.

The processor foresees long runs of lines by itself. It cannot foresee the few lines of each row that a tile's epilogue
takes from an optimizer's state, nor the next tile's rows. Asked for all at once, they would hold up the sum.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product

from nbnn.backends.cpu.code import Code, Value, literal, vector
from nbnn.backends.cpu.tiling import Tiling
from nbnn.compiler.kernel import Access, Kernel, Storage
from nbnn.graph.dtype import INT32
from nbnn.graph.shapes import ceil_div, contiguous_strides

_LINE_BYTES = 64
_FRACTION_BITS = 20
_TURNS_AHEAD = 24
# It lies on the stack, where Windows checks a frame of more than a page.
_LONGEST_LIST = 192
# What is smaller is in the cache already.
_LEAST_TERMS, _LEAST_BYTES = 2**19, 2**17
# LLVM's numbers for the caches.
_FIRST_LEVEL, _SECOND_LEVEL = 3, 2


class Prefetcher:
    def __init__(self, code: Code, kernel: Kernel, tiling: Tiling) -> None:
        self._code, self._kernel, self._tiling = code, kernel, tiling
        self._across: list[tuple[Storage, int]] = []
        self._count = 0
        self.cursor = Storage(0, INT32)
        """A fraction, which the loops of the sum move through a list of addresses."""

    @cached_property
    def _list(self) -> Value:
        return self._code.local("ptr", _LONGEST_LIST)

    def start_tile(self, sizes: Sequence[int], bases: Mapping[Storage, Value]) -> tuple[int, ...]:
        """Make the list for a tile, and give the cursor's strides."""
        code, kernel, along = self._code, self._kernel, self._tiling.vector_axis
        self._across, self._count = [], 0
        is_long = math.prod(kernel.extents) >= _LEAST_TERMS
        if kernel.factors and is_long and along is not None and along < len(kernel.outer):
            for storage, offsets in [*self._of_epilogue(sizes, along), *self._of_rows(sizes, along)]:
                if offsets := offsets[: min(_LONGEST_LIST, math.prod(kernel.inner)) - self._count]:
                    addresses = code.offset(bases[storage], "i8", vector(offsets, "i64"))
                    code.do(f"store {addresses}, {code.offset(self._list, 'ptr', self._count)}, align 8")
                    self._count += len(offsets)
        pace = (self._count << _FRACTION_BITS) // math.prod(kernel.inner)
        return (*[0] * len(kernel.outer), *(pace * each for each in contiguous_strides(kernel.inner)))

    def turn(self, bases: Mapping[Storage, Value]) -> None:
        code = self._code
        if self._count:
            index = code.binary("lshr", bases[self.cursor], _FRACTION_BITS)
            _prefetch(code, code.field(self._list, index, "ptr"), _SECOND_LEVEL)
        for storage, offset in self._across:
            _prefetch(code, code.offset(bases[storage], "i8", offset * storage.dtype.itemsize), _FIRST_LEVEL)

    def _of_epilogue(self, sizes: Sequence[int], along: int) -> Iterator[tuple[Storage, list[int]]]:
        body = self._kernel.body
        for access in dict.fromkeys(body[place].access for place in self._kernel.epilogue if body[place].row is None):
            if access and access.storage and access.strides[along] == 1 and sum(map(bool, access.strides)) > 1:
                yield access.storage, sorted(_lines(access, access.storage, sizes))

    def _of_rows(self, sizes: Sequence[int], along: int) -> Iterator[tuple[Storage, list[int]]]:
        """Of the factor that is read one number at a time. Across its rows, each turn asks for a later turn's line."""
        kernel = self._kernel
        for access in (kernel.body[place].access for place in kernel.factors or ()):
            assert access and access.storage
            storage = access.storage
            if access.strides[along] or kernel.footprint(access) * storage.dtype.itemsize < _LEAST_BYTES:
                continue
            if access.strides[-1] * storage.dtype.itemsize >= _LINE_BYTES:
                self._across.append((storage, access.bounds(sizes)[1] + self._some_turns_on(access)))
            elif step := self._to_next_tile(access):
                following = access._replace(offset=access.offset + step)
                yield storage, _lines(following, storage, (*sizes[: len(kernel.outer)], *kernel.inner))

    def _some_turns_on(self, access: Access) -> int:
        turns, extents = _TURNS_AHEAD, self._kernel.extents
        axis = len(extents) - 1
        while axis > len(self._kernel.outer) and extents[axis] <= 2 * turns:
            turns, axis = ceil_div(turns, extents[axis]), axis - 1
        return turns * access.strides[axis]

    def _to_next_tile(self, access: Access) -> int:
        tile, extents = self._tiling.tile, self._kernel.extents
        steps = (tile[axis] * access.strides[axis] for axis in self._tiling.order[::-1] if extents[axis] > tile[axis])
        return next(filter(None, steps), 0)


def _lines(access: Access, storage: Storage, extents: Sequence[int]) -> list[int]:
    """Their offsets in bytes. The starts of all rows come first, since the processor foresees their ends."""
    size = storage.dtype.itemsize
    moving = [(extent, stride * size) for extent, stride in zip(extents, access.strides, strict=True) if stride]
    steps = [range(0, extent * step, step * ceil_div(_LINE_BYTES, abs(step))) for extent, step in moving]
    return list(
        dict.fromkeys(access.offset * size + sum(each) for each in islice(product(*steps[::-1]), 2 * _LONGEST_LIST))
    )


def _prefetch(code: Code, address: Value, cache: int) -> None:
    """No address is wrong here: one beyond the process's memory is ignored."""
    code.intrinsic("prefetch.p0", "void", 0, address, *(literal(each, "i32") for each in (0, cache, 1)))
