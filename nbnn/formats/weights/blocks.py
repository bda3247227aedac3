"""Reads runs of values from a file, straight into their arrays."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbnn.memory import require_room
from nbnn.process.collector import Ballast

_CONVERTED = 1 << 16  # values at a time, so that no conversion needs a second whole array
_PIECE = 1 << 23  # bytes between chances for an interrupt, which a checksum still finds in the cache
_SLAB = 1 << 26  # bytes, and so the most that a smaller array keeps alive
_LEAST_IN_SLAB = 1 << 16
_ALIGNMENT = 16
_SLABS = Ballast()


@dataclass(frozen=True)
class Block:
    """A run of values in the file."""

    offset: int
    shape: tuple[int, ...]
    dtype: str
    nbytes: int


class BlockReader:
    """`blocks` are all that will be read. Faults are ValueErrors, for the caller to place.

    It hands out memory from large allocations. Those get huge pages, and page faults are most of the time of a read.
    """

    def __init__(self, file: BufferedIOBase, blocks: Iterable[Block]) -> None:
        self._file, self._free = file, np.empty(0, np.uint8)
        self._left = sum(block.nbytes * (2 if block.dtype == "bfloat16" else 1) for block in blocks)
        if self._left >= _LEAST_IN_SLAB:
            _SLABS.shed()
        require_room(self._left, f"the arrays of {getattr(file, 'name', 'a pickle')}")

    def read(self, block: Block, show: Callable[[memoryview], None] = lambda piece: None) -> NDArray[Any]:
        """`show` is given the bytes as they arrive."""
        self._file.seek(block.offset)
        if block.dtype == "bfloat16":
            return self._read_bfloat16(block.shape)
        array = self._empty(block)
        raw = array.reshape(-1).view(np.uint8)
        for start in range(0, raw.size, _PIECE):
            piece = raw[start : start + _PIECE]
            self._fill(piece)
            if block.dtype == "bool":
                np.minimum(piece, 1, out=piece)  # NumPy's logic assumes that true is exactly 1.
            show(piece.data)
        return array

    def _empty(self, block: Block) -> NDArray[Any]:
        dtype, nbytes = np.dtype(block.dtype).newbyteorder("<"), block.nbytes
        if nbytes < _LEAST_IN_SLAB:
            return np.empty(block.shape, dtype)
        if nbytes > len(self._free):
            self._free = np.empty(max(nbytes, min(self._left, _SLAB)), np.uint8)
            _SLABS.add(self._free)
        taken, self._free = self._free[:nbytes], self._free[nbytes + -nbytes % _ALIGNMENT :]
        self._left -= nbytes
        return taken.view(dtype).reshape(block.shape)

    def _read_bfloat16(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """A bfloat16 is the upper half of a float32."""
        array = np.zeros(shape, "<f4")
        upper_halves = array.reshape(-1).view("<u2")[1::2]
        for start in range(0, array.size, _CONVERTED):
            piece = np.empty(min(_CONVERTED, array.size - start), "<u2")
            self._fill(piece)
            upper_halves[start : start + _CONVERTED] = piece
        return array

    def _fill(self, vector: NDArray[Any]) -> None:
        if self._file.readinto(vector.data) != vector.nbytes:
            raise ValueError("the file shrank while it was being read")
