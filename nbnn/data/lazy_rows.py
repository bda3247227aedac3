"""Arrays that stay where they are, on disk or on a GPU. Their rows are converted and checked as they are read."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from nbnn.data import frames
from nbnn.data.memory_maps import MappedFile, is_mapped
from nbnn.data.row_stores import RowStore, SparseRows, is_sparse
from nbnn.errors import DataError
from nbnn.graph.gpu_arrays import is_on_gpu, on_host
from nbnn.graph.node import Array

MOST_LOADED_BYTES = 2**25
"""An array on disk that is no larger is copied and checked at once, like one in memory."""

PART_BYTES = 2**24
_WITNESS_ROWS = 4


def is_large(given: Any) -> bool:
    """Whether it is a store of rows, or a large memory map, or a large data set of h5py, zarr and the like."""
    if isinstance(given, RowStore):
        return True
    if isinstance(given, np.ndarray):
        is_mapped_and_large = given.nbytes > MOST_LOADED_BYTES and is_mapped(given)
        return is_mapped_and_large and not (isinstance(given, np.ma.MaskedArray) or frames.is_frame(given))
    if frames.is_table(given) or not isinstance(getattr(given, "dtype", None), np.dtype) or is_on_gpu(given):
        return False
    is_in_memory = hasattr(given, "__dlpack__") or is_sparse(given) or not hasattr(given, "__getitem__")
    return not is_in_memory and bool(math.prod(given.shape) * given.dtype.itemsize > MOST_LOADED_BYTES)


def with_sparse_rows(given: Any) -> Any:
    """A store for each sparse matrix that would be large if dense. It may be one array, or a dict or list of them."""
    if is_sparse(given):
        return SparseRows(given) if math.prod(given.shape) * given.dtype.itemsize > MOST_LOADED_BYTES else given
    if isinstance(given, Mapping) and any(map(is_sparse, given.values())):
        return {name: with_sparse_rows(each) for name, each in given.items()}
    is_list = isinstance(given, list | tuple) and given and hasattr(given[0], "shape")
    return list(map(with_sparse_rows, given)) if is_list and any(map(is_sparse, given)) else given


def holds_large(given: Any) -> bool:
    """It may be one array, or a dict or list of them. A list of rows holds none."""
    if isinstance(given, list | tuple):
        return bool(given) and hasattr(given[0], "shape") and any(map(is_large, given))
    return given is not None and any(map(is_large, given.values() if isinstance(given, Mapping) else [given]))


class LazyRows:
    """Indexed like the array that `convert` would make of the whole. Any thread may read it."""

    def __init__(self, stored: Any, convert: Callable[[Array], Array]) -> None:
        self.stored, self._convert = stored, convert
        self._file = MappedFile(stored) if is_mapped(stored) else None
        # Not every store has a time that tells of a change, so a few rows are read again each time.
        count = _WITNESS_ROWS * bool(self._file or (is_large(stored) and not isinstance(stored, RowStore)))
        self._witnesses = np.unique(np.linspace(0, stored.shape[0] - 1, count).astype(int))
        self._seen = _contents(self._read(self._witnesses)) if count else None
        first = self[:1]
        self.shape, self.dtype, self.ndim = (stored.shape[0], *first.shape[1:]), first.dtype, first.ndim

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self[rows : rows + 1][0]
        if self._seen is None:
            part, seen = self._read(rows), None
        elif isinstance(rows, slice):
            part, seen = self._read(rows), _contents(self._read(self._witnesses))
        else:
            both = self._read(np.concatenate([rows, self._witnesses]))
            part, seen = both[: len(rows)], _contents(both[len(rows) :])
        if seen != self._seen:
            raise DataError(
                "The data on disk was changed while it was in use.\nLeave it alone until the run ends, or pass a copy."
            )
        try:
            return self._convert(part)
        except DataError as error:
            numbers = range(self.stored.shape[0])[rows] if isinstance(rows, slice) else rows
            raise DataError(re.sub(r"^Row (\d+)", lambda row: f"Row {numbers[int(row[1])]}", str(error))) from None

    def _read(self, rows: Any) -> Any:
        if self._file:
            return self._file.read(rows)
        if isinstance(rows, slice) or isinstance(self.stored, np.ndarray | RowStore) or is_on_gpu(self.stored):
            return np.asanyarray(on_host(self.stored[rows]))
        rising, places = np.unique(rows, return_inverse=True)
        return np.asanyarray(self.stored[rising])[places]


def _contents(rows: Array) -> bytes | str:
    return repr(rows.tolist()) if rows.dtype.hasobject else rows.tobytes()


def converted(given: Any, convert: Callable[[Any], Array]) -> Array:
    """Now, or if it is large, as its rows are read."""
    return cast(Array, LazyRows(given, convert)) if is_large(given) else convert(given)


def is_lazy(array: Any) -> bool:
    return isinstance(array, LazyRows)


def row_bytes(arrays: Any) -> int:
    return sum(math.prod(each.shape[1:]) * each.dtype.itemsize for each in arrays) or 1


def parts_of(rows: Any, arrays: Any) -> Iterator[Array]:
    """`rows` in pieces, for each of which the arrays hold a bounded number of bytes."""
    size = max(PART_BYTES // row_bytes(arrays), 1)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def slices_of(arrays: Any, multiple: int = 1) -> Iterator[slice]:
    size = max(PART_BYTES // row_bytes(arrays) // multiple, 1) * multiple
    return (slice(start, start + size) for start in range(0, arrays[0].shape[0], size))
