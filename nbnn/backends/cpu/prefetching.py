"""Asks for the memory that a product will need next, a line at each turn of its sum, while the multipliers are busy.

The processor foresees long runs of lines by itself. It cannot foresee the few lines of each row that a tile's epilogue
takes from an optimizer's state, nor the next tile's rows. Asked for all at once, they would hold up the sum.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from itertools import islice, product, takewhile

from nbnn.backends.cpu.borders import sums_batch_last
from nbnn.backends.cpu.code import Code, Value, literal, vector, word
from nbnn.backends.cpu.tiling import Tiling
from nbnn.compiler.kernel import Access, Kernel, Storage
from nbnn.graph.dtype import UINT8
from nbnn.graph.shapes import Shape, ceil_div

IN_PANELS = -1
"""The `number` of a factor's load, if the next call's part of that factor follows this one's in memory."""

_LINE_BYTES = 64
# With more uses of each weight, the wait for the first does not count.
_MOST_REUSE = 512
_FRACTION_BITS = 20
_TURNS_AHEAD, _SHORT_SUM = 24, 128
# It lies on the stack, where Windows checks a frame of more than a page.
_LONGEST_LIST = 192
# What is smaller is in the cache already.
_LEAST_TERMS, _LEAST_BYTES = 2**19, 2**17
# LLVM's numbers for the caches.
_FIRST_LEVEL, _SECOND_LEVEL = 3, 2


class Prefetcher:
    """It adds bases of its own to a kernel's loops, which move them by what it notes in `strides`."""

    def __init__(self, code: Code, kernel: Kernel, tiling: Tiling, strides: dict[Storage | None, Shape]) -> None:
        self._code, self._kernel, self._tiling, self._strides = code, kernel, tiling, strides
        self._across: list[tuple[Storage, int, int]] = []
        # An address that goes through the weights, and how far a turn goes through a tile's list of addresses.
        self._sweep = Storage(0, UINT8)
        self._pace: Value | None = None

    def start_kernel(self, bases: Mapping[Storage, Value]) -> dict[Storage, Value]:
        """Weights that come in panels are asked for a block ahead, or the block's first tile would wait for them."""
        kernel, tiling = self._kernel, self._tiling
        weights = next((x.access for x in kernel.body if x.op == "load" and x.number == IN_PANELS and not x.args), None)
        if not (weights and weights.storage) or math.prod(kernel.extents) > _MOST_REUSE * kernel.footprint(weights):
            return {}
        strides, itemsize = [0] * len(kernel.extents), weights.storage.dtype.itemsize
        left = block = kernel.footprint(weights) * itemsize
        for axis in takewhile(weights.strides.__getitem__, tiling.order):
            block //= 1 if axis == tiling.vector_axis else kernel.extents[axis]
        for axis in (*tiling.order, *range(len(kernel.outer), len(strides))):
            strides[axis] = ceil_div(left, kernel.extents[axis])
            left = strides[axis] * min(tiling.tile[axis], kernel.extents[axis])
        self._strides[self._sweep] = tuple(strides)
        return {self._sweep: self._code.offset(bases[weights.storage], "i8", weights.offset * itemsize + block)}

    def start_tile(self, sizes: Shape, bases: Mapping[Storage, Value], taken: Iterable[Value]) -> dict[Storage, Value]:
        """Write the tile's list of addresses. `taken` has the turns that each inner axis will take."""
        code, kernel, along = self._code, self._kernel, self._tiling.vector_axis
        own = {self._sweep: bases[self._sweep]} if self._sweep in bases else {}
        self._across, count, turns = [], 0, math.prod(kernel.inner)
        is_long = kernel.factors and math.prod(kernel.extents) >= _LEAST_TERMS
        if is_long and along is not None and along < len(kernel.outer):
            for storage, offsets in [*self._of_epilogue(sizes, along), *self._of_rows(sizes, along)]:
                if offsets := offsets[: min(_LONGEST_LIST, turns) - count]:
                    addresses = code.offset(bases[storage], "i8", vector(offsets, "i64"))
                    code.do(f"store {addresses}, {code.offset(self._list, 'ptr', count)}, align 8")
                    count += len(offsets)
        self._pace = reduce(partial(code.binary, "udiv"), taken, word(count << _FRACTION_BITS)) if count else None
        return own

    def turn(self, bases: Mapping[Storage, Value], cursor: Value) -> Value:
        """`cursor` starts at 0 for each tile. Gives that of the next turn."""
        code = self._code
        if self._pace:
            index = code.binary("lshr", cursor, _FRACTION_BITS)
            _prefetch(code, code.field(self._list, index, "ptr"), _SECOND_LEVEL)
        if self._sweep in bases:
            _prefetch(code, bases[self._sweep], _SECOND_LEVEL)
        for storage, offset, cache in self._across:
            _prefetch(code, code.offset(bases[storage], "i8", offset * storage.dtype.itemsize), cache)
        return code.binary("add", cursor, self._pace) if self._pace else cursor

    @cached_property
    def _list(self) -> Value:
        return self._code.local("ptr", _LONGEST_LIST)

    def _of_epilogue(self, sizes: Sequence[int], along: int) -> Iterator[tuple[Storage, list[int]]]:
        """Nothing waits for a lone store. A short sum is over before its lines come, so it asks for the next tile's."""
        body, is_short = self._kernel.body, math.prod(self._kernel.inner) <= _SHORT_SUM
        epilogue = map(body.__getitem__, self._kernel.epilogue)
        # A position, as dropout has, is a number and no address.
        direct = (each.access for each in epilogue if each.row is None and each.op != "position")
        accesses = [x for x in direct if x and x.strides[along] == 1 and sum(map(bool, x.strides)) > 1]
        for access in dict.fromkeys(accesses) if len(accesses) > 1 else ():
            if storage := access.storage:
                wanted = access._replace(offset=access.offset + is_short * self._to_next_tile(access))
                yield storage, sorted(_lines(wanted, storage, sizes))

    def _of_rows(self, sizes: Sequence[int], along: int) -> Iterator[tuple[Storage, list[int]]]:
        """Of the factor that is read one number at a time. Across its rows, each turn asks for a later turn's line."""
        kernel = self._kernel
        for access in kernel.factor_accesses:
            assert access.storage
            storage = access.storage
            if access.strides[along] or kernel.footprint(access) * storage.dtype.itemsize < _LEAST_BYTES:
                continue
            if access.strides[-1] * storage.dtype.itemsize >= _LINE_BYTES:
                last = access.bounds(sizes)[1]
                self._across.append((storage, last + self._some_turns_on(access), _FIRST_LEVEL))
                if sums_batch_last(kernel):
                    # Taps come back to a line many times, but the first to meet it would wait for another core's cache.
                    self._across.append((storage, last + _LINE_BYTES // storage.dtype.itemsize, _SECOND_LEVEL))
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
        rows = (axis for axis in self._tiling.order[::-1] if axis != self._tiling.vector_axis)
        steps = (tile[axis] * access.strides[axis] for axis in rows if extents[axis] > tile[axis])
        return next(filter(None, steps), 0)


def _lines(access: Access, storage: Storage, extents: Sequence[int]) -> list[int]:
    """Their offsets in bytes. The starts of all rows come first, since the processor foresees their ends."""
    size = storage.dtype.itemsize
    moving = [(extent, stride * size) for extent, stride in zip(extents, access.strides, strict=True) if stride]
    steps = [[*range(0, extent * step, step * ceil_div(_LINE_BYTES, abs(step)))] for extent, step in moving]
    if any(step > _LINE_BYTES and step % _LINE_BYTES for _, step in moving):
        # A row that starts within a line reaches into one more.
        steps = [[*each, (extent - 1) * step] for each, (extent, step) in zip(steps, moving, strict=True)]
    return list(
        dict.fromkeys(access.offset * size + sum(each) for each in islice(product(*steps[::-1]), 2 * _LONGEST_LIST))
    )


def _prefetch(code: Code, address: Value, cache: int) -> None:
    """No address is wrong here: one beyond the process's memory is ignored."""
    code.intrinsic("prefetch.p0", "void", 0, address, *(literal(each, "i32") for each in (0, cache, 1)))
