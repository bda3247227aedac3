"""Memory maps that workers open for themselves, by the path that the kernel has."""

import zlib
from typing import Any, NamedTuple, Self

import numpy as np

from nbnn.data.lazy_rows import LazyRows, slices_of
from nbnn.data.memory_maps import place_in_file, unmapped
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape


class SharedFile(NamedTuple):
    path: str
    offset: int
    shape: Shape
    dtype: str
    checksum: int
    """Another machine may have another file under that name."""

    @classmethod
    def of(cls, rows: LazyRows) -> Self | None:
        """If programs can read the file as it is. Workers check no values, so this checks every row, once."""
        stored = rows.stored
        if not (place := place_in_file(stored)) or (stored.dtype, stored.size) != (rows.dtype, np.prod(rows.shape)):
            return None
        if all(rows[part].tobytes() == unmapped(stored[part]).tobytes() for part in slices_of([rows])):
            return cls(*place, rows.shape, rows.dtype.name, _checksum(stored))
        return None

    def opened(self) -> Array | None:
        try:
            array = np.memmap(self.path, np.dtype(self.dtype), "r", self.offset, self.shape)
        except (OSError, ValueError):
            return None
        return array if _checksum(array) == self.checksum else None


def _checksum(array: Any) -> int:
    checksum = 0
    for part in slices_of([array]):
        checksum = zlib.crc32(unmapped(array[part]).tobytes(), checksum)
    return checksum
