"""The examples that a run trains and validates on: their split, their order and their fingerprint."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count as counting
from typing import Any, cast

import numpy as np

from nbnn.backends.transfers import is_on_gpu
from nbnn.data import on_disk, row_orders
from nbnn.data.checks import Checker
from nbnn.data.sources import Source
from nbnn.errors import DataError
from nbnn.graph.dtype import INT32, UINT8
from nbnn.graph.node import Array
from nbnn.training.objective.objective import Objective

# Keep the streams that are drawn from one seed apart. The parameters' streams have no such third entry.
_SPLIT_STREAM, _SHUFFLE_STREAM = 1, 2
_SAMPLED_PIECES = 64
# Epochs are shuffled and uploaded in blocks of about this many rows, so that short epochs need no Python between them.
_BLOCK_ROWS = 2**20

SAMPLED = "sampled "
"""Begins a fingerprint that some rows stand for."""


def _owned(array: Array) -> Array:
    """The array in C order, safe from the user's later changes. A memory map that programs can read stays in place."""
    if on_disk.is_lazy(array):
        return array
    if is_on_gpu(array):
        return cast(Array, on_disk.LazyRows(array.copy(), np.asarray))
    mapped = isinstance(array, np.memmap) and array.filename is not None
    # The user's own arrays arrive as views, so one that owns its data was made by a conversion.
    usable = (mapped or array.flags.owndata) and array.flags.c_contiguous and array.flags.aligned
    return np.asarray(array) if usable else np.array(array, order="C")


def _is_on_disk(array: Any) -> bool:
    return isinstance(array, on_disk.LazyRows) and not is_on_gpu(array.stored)


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of arrays: those for the inputs, then those for the targets."""

    arrays: list[Array]
    rows: Array
    source: Source | None = None
    """Where all batches come from, if the arrays hold only the first."""

    @classmethod
    def copied_from(cls, arrays: list[Array], source: Source | None = None) -> "Examples":
        count = len(arrays[0])
        rows = row_orders.all_rows(count) if any(map(_is_on_disk, arrays)) else np.arange(count, dtype=INT32)
        return cls([_owned(array) for array in arrays], rows, source)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_on_disk(self) -> bool:
        return any(map(_is_on_disk, self.arrays))

    @property
    def epochs_in_block(self) -> int:
        return max(_BLOCK_ROWS // len(self), 1)

    def parts_at(self, place: int, objective: Objective, most_batches: int | None) -> Iterator[Array]:
        """All rows of one array, a part at a time."""
        if self.source is None:
            return (self.arrays[place][rows] for rows in on_disk.parts_of(self.rows, self.arrays[place : place + 1]))
        batches = self.source.survey(most_batches, 'class_weight="balanced"', "give the weight of each class")
        return (arrays[place] for arrays in map(Checker(objective), batches))

    def with_wide_labels(self, places: Iterable[int]) -> "Examples":
        """Class numbers at those places of `arrays` as int32, though they are kept as bytes."""
        arrays = list(self.arrays)
        for place in (each for each in places if arrays[each].dtype == UINT8):
            arrays[place] = cast(Array, on_disk.LazyRows(arrays[place], partial(np.asarray, dtype=INT32)))
        return replace(self, arrays=arrays)

    def identity(self, stored: str | None = None, *, is_sampled: bool = False) -> str:
        """What a run's file knows its data by. If it is to be compared with a `stored` one, it is of that kind."""
        if self.source is not None:
            return "source"
        if not (is_sampled if stored is None else stored.startswith(SAMPLED)):
            return self.fingerprint()
        rows = row_orders.spread(row_orders.all_rows(len(self.arrays[0])), _SAMPLED_PIECES)
        sample = Examples([np.ascontiguousarray(array[rows]) for array in self.arrays], rows)
        return f"{SAMPLED}{len(self.arrays[0])} {sample.fingerprint()}"

    def fingerprint(self, most_bytes: float = math.inf) -> str:
        """A hash of the whole arrays. Of one that is larger than `most_bytes`, evenly spread pieces stand for it."""
        if most_bytes < math.inf and any(map(on_disk.is_lazy, self.arrays)):
            return self.identity(SAMPLED)
        digest = hashlib.sha256()
        for array in self.arrays:
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            if on_disk.is_lazy(array):
                for rows in on_disk.slices_of([array]):
                    digest.update(array[rows].tobytes())
                continue
            data = array.reshape(-1).view(np.uint8)
            stride = len(data) if len(data) <= most_bytes else len(data) // _SAMPLED_PIECES
            length = len(data) if len(data) <= most_bytes else int(most_bytes) // _SAMPLED_PIECES
            for start in range(0, len(data), max(stride, 1)):
                digest.update(data[start : start + length].data)
        return digest.hexdigest()

    def split(self, share: float, seed: int) -> tuple["Examples", "Examples"]:
        """Those to train on, and a random `share` to validate on. A larger share holds every smaller one."""
        held_out = max(round(len(self) * share), 1)
        if held_out >= len(self):
            raise DataError(f"validation_split={share} of {len(self)} row(s) leaves none to train on.")
        if row_orders.is_computed(self.rows):
            rows = row_orders.shuffled(self.rows, [seed, 0, _SPLIT_STREAM])
            sides = (row_orders.stretch_of(rows, held_out, len(rows)), row_orders.stretch_of(rows, 0, held_out))
            return Examples(self.arrays, sides[0]), Examples(self.arrays, sides[1])
        return self.holding_out(np.random.default_rng([seed, 0, _SPLIT_STREAM]).permutation(self.rows)[:held_out])

    def holding_out(self, rows: Array) -> tuple["Examples", "Examples"]:
        """All other rows of the arrays, and those."""
        chosen = np.zeros(len(self.arrays[0]), bool)
        chosen[rows] = True
        others, held_out = (Examples(self.arrays, np.flatnonzero(each).astype(INT32)) for each in (~chosen, chosen))
        return others, held_out

    def orders_from(self, epoch: int, seed: int) -> Iterator[Array]:
        """The order of the rows in each epoch from that one on."""
        if row_orders.is_computed(self.rows):
            yield from (row_orders.shuffled(self.rows, [seed, each, _SHUFFLE_STREAM]) for each in counting(epoch))
        first, skipped = divmod(epoch, self.epochs_in_block)
        for block in counting(first):
            listed = np.empty((self.epochs_in_block, len(self)), INT32)
            self.shuffle_into(listed, seed, block)
            yield from listed[skipped * (block == first) :]

    def shuffle_into(self, listed: Array, seed: int, block: int) -> None:
        """Fill each row of `listed` with one epoch's order. Further rows would not change those before them."""
        random = np.random.default_rng([seed, block, _SHUFFLE_STREAM])
        random.permuted(np.broadcast_to(self.rows, listed.shape), axis=1, out=listed)
