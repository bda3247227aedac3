"""The one interface to data of every kind. `fit`, `evaluate`, `predict` and `adapt` know nothing else of it."""

import copy
import hashlib
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from nbnn.data import lazy_rows, row_orders
from nbnn.data.batches import Parts
from nbnn.data.splits import Split
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.node import Array

_SAMPLED_ROWS = 64

Check = Callable[[Parts], list[Array]]
"""Turns rows as the user has them into arrays for a program, or raises DataError."""


class Checksum(NamedTuple):
    value: str
    is_whole: bool
    """Otherwise two data sets that have it may still differ."""


class Dataset(ABC):
    """Opened by `kinds.open_dataset`, and then `checked`. No method changes it: each gives another."""

    is_resident: bool
    """Whether all of it lies in memory, and so can lie on a device. Any other is fed in blocks."""
    is_replayable: bool
    """Whether any row can be read again."""
    batches_hint = 0
    """How many batches it says that it has, if it cuts them itself."""

    arrays: list[Array]
    """Once it is checked: for the inputs, the targets and the weights. Unless it is replayable, of its first batch."""

    def __init__(self, first: Parts) -> None:
        self.first = first
        """As the user has it: all rows, or the first batch."""
        self.arrays = []
        self._rows: Array | None = None

    @property
    def rows(self) -> Array:
        """Those of `arrays` that belong to it."""
        if self._rows is None:
            self._rows = self.with_rows(row_orders.all_rows(len(self.arrays[0]))).rows
        return self._rows

    def with_rows(self, rows: Array, *, as_they_are: bool = False) -> Self:
        """It shares the arrays. Beside data in memory there is room to list the rows, which shuffles them faster."""
        return self._with(_rows=np.array(rows) if self.is_resident and not as_they_are else rows)

    def __len__(self) -> int:
        return len(self.rows)

    def checked(self, check: Check) -> Self:
        """What lies in memory is checked now, and the rest as it is read."""
        return self._with(arrays=check(self.first))

    def owned(self) -> Self:
        """For a run: safe from all that the user does later."""
        return self

    @abstractmethod
    def parts(self, batch_size: int | None = None) -> Iterator[list[Array]]:
        """One pass through all that was given, in order and on the host."""

    @abstractmethod
    def survey(self, purpose: str, remedy: str, most_bytes: float = math.inf) -> Iterator[list[Array]]:
        """A pass through its own rows before training, in parts of a bounded size.

        Of a file, so many bytes stand for all. An iterator has no pass to spare, and raises with the two texts.
        """

    def survey_of(self, place: int, purpose: str, remedy: str) -> Iterator[Array]:
        """Of one of `arrays`. The others are not read, unless they come in the same batches."""
        if self.is_replayable:
            return (part for (part,) in self._with(arrays=[self.arrays[place]]).survey(purpose, remedy))
        return (arrays[place] for arrays in self.survey(purpose, remedy))

    @abstractmethod
    def split(self, share: float, *, shuffle: bool) -> Split:
        """Which rows to validate on."""

    def fingerprint(self) -> str:
        """A hash of all of `arrays`, wherever they lie."""
        digest = hashlib.sha256()
        for array in self.arrays:
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            for part in lazy_rows.slices_of([array]):
                digest.update(_bytes_of(array[part]))
        return digest.hexdigest()

    def checksum(self) -> Checksum:
        """Quick. Of an array that is not in the host's memory, rows from all over it stand in."""
        value, is_whole = 0, self.is_replayable
        for array in self.arrays:
            value = zlib.crc32(f"{array.dtype.name}{array.shape}".encode(), value)
            stride = math.ceil(len(array) / _SAMPLED_ROWS) if lazy_rows.is_lazy(array) else 1
            value, is_whole = zlib.crc32(_bytes_of(array[::stride]), value), is_whole and stride == 1
        return Checksum(f"{value:08x}", is_whole)

    def read(self, rows: Array) -> Iterator[list[Array]]:
        """Those rows of `arrays`, on the host, in parts of a bounded size."""
        for part in lazy_rows.parts_of(rows, self.arrays):
            yield [np.asarray(on_host(each[part])) for each in self.arrays]

    def reads(self, given: Any) -> bool:
        """Whether it goes through this very object."""
        return False

    def _with(self, **changes: Any) -> Self:
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin


def _bytes_of(rows: Array) -> memoryview:
    return np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
