"""Arrays, lists and frames that lie in memory, or on a GPU."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self, cast

import numpy as np

from nbnn.data import frames, lazy_rows, splits
from nbnn.data.arrays import as_rows
from nbnn.data.batches import Parts, Signature
from nbnn.data.dataset import Dataset
from nbnn.data.entries import is_named
from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import INT32
from nbnn.graph.gpu_arrays import is_on_gpu, on_host
from nbnn.graph.node import Array


class InMemory(Dataset):
    is_resident = is_replayable = True

    def __init__(self, given: Parts, signature: Signature) -> None:
        super().__init__(given)
        self._signature = signature

    @classmethod
    def of(cls, arrays: list[Array]) -> Self:
        """Of arrays that are checked already. There may be none."""
        return cls(Parts(None), Signature())._with(arrays=arrays, _rows=None if arrays else np.empty(0, INT32))

    def owned(self) -> Self:
        return self._with(first=Parts(None), arrays=list(map(_owned, self.arrays)))

    def parts(self, batch_size: int | None = None) -> Iterator[list[Array]]:
        yield list(map(on_host, self.arrays))

    def survey(self, purpose: str = "", remedy: str = "", most_bytes: float = math.inf) -> Iterator[list[Array]]:
        return self.read(self.rows)

    def split(self, share: float, *, shuffle: bool) -> splits.Split:
        """From the data as it was given, so that no model has a say in it."""
        x, y, _ = self.first
        inputs = _plain_arrays(x, len(self._signature.inputs), "the inputs")
        return splits.split_of(inputs, _plain_arrays(y, len(self._signature.outputs), "the targets"), share, shuffle)


def _owned(array: Array) -> Array:
    """In C order."""
    if lazy_rows.is_lazy(array):
        return array
    if is_on_gpu(array):
        # Reading its first row waits for the copy, which a run's own stream would not do.
        return cast(Array, lazy_rows.LazyRows(array.copy(), np.asarray))
    # The user's own arrays arrive as views, so one that owns its data was made by a conversion.
    is_usable = array.flags.owndata and array.flags.c_contiguous and array.flags.aligned
    return np.asarray(array) if is_usable else np.array(array, order="C")


def _plain_arrays(given: Any, expected: int, label: str) -> list[Array]:
    """All that it holds, indexed by row. What is wrong with them is for a check to say, in the model's terms."""
    if isinstance(given, Mapping):
        given = list(given.values())
    elif not (isinstance(given, list | tuple) and given and (expected > 1 or _lists_one_array(given))):
        given = [given]
    arrays: list[Array] = []
    for each in (each[1] if is_named(each) else each for each in given if each is not None):
        try:
            if frames.is_table(each):
                arrays += frames.arrays_of(each)
            else:
                rows = each if lazy_rows.is_large(each) else as_rows(each, 1, label)
                arrays.append(cast(Array, lazy_rows.LazyRows(rows, np.asarray)) if len(rows[:1]) else rows)
        except (DataError, ShapeError):
            if label == "the inputs":
                raise
    return arrays


def _lists_one_array(given: Any) -> bool:
    return len(given) == 1 and bool(frames.rank_of(given[0]))
