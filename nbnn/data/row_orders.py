"""Orders of rows. In one that is too long to store, each entry is computed when it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count as counting
from itertools import islice, repeat
from typing import Any, NamedTuple, cast

import numpy as np

from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array
from nbnn.graph.shapes import ceil_div

MOST_LISTED_ROWS = 2**22
_ROUNDS = 4
# Keeps this stream apart from the others that are drawn from one seed.
_SHUFFLE_STREAM = 2
# Epochs are shuffled and uploaded in blocks of about this many rows, so that short epochs need no Python between them.
_BLOCK_ROWS = 2**20


class ComputedRows:
    """Indexed like a vector of row numbers, by a slice or by an array."""

    def __init__(self, count: int, at: Callable[[Array], Array]) -> None:
        self._count, self._at = count, at

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, places: Any) -> Array:
        return self._at(np.arange(*places.indices(self._count)) if isinstance(places, slice) else places).astype(INT32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


def all_rows(count: int) -> Array:
    return cast(Array, ComputedRows(count, np.asarray)) if count > MOST_LISTED_ROWS else np.arange(count, dtype=INT32)


def is_computed(rows: Any) -> bool:
    return isinstance(rows, ComputedRows)


def stretch_of(rows: Array, start: int, stop: int) -> Array:
    if not is_computed(rows):
        return rows[start:stop]
    return cast(Array, ComputedRows(stop - start, lambda places: rows[places + start]))


def shuffled(rows: Array, seed: Sequence[int]) -> Array:
    """A Feistel network permutes the numbers below a power of 4. Those that land beyond the rows go through again."""
    count, half = len(rows), ((len(rows) - 1).bit_length() + 1) // 2 or 1
    keys = np.random.SeedSequence(seed).generate_state(_ROUNDS, np.uint64)

    def permuted(numbers: Array) -> Array:
        left, right = numbers >> half, numbers & (2**half - 1)
        for key in keys:
            mixed = (right ^ key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> 29) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ mixed >> (64 - half)
        joined: Array = left << half | right
        return joined

    def at(places: Array) -> Array:
        numbers = permuted(places.astype(np.uint64))
        while len(beyond := np.flatnonzero(numbers >= count)):
            numbers[beyond] = permuted(numbers[beyond])
        found: Array = rows[numbers.astype(np.int64)]
        return found

    return cast(Array, ComputedRows(count, at))


def spread(rows: Array, most: int) -> Array:
    """At most so many of them, evenly spaced."""
    return rows[:: ceil_div(len(rows), max(most, 1))]


class EpochOrders(NamedTuple):
    """The order of a run's training rows in each epoch."""

    rows: Array
    seed: int
    shuffle: bool

    @property
    def epochs_in_block(self) -> int:
        return max(_BLOCK_ROWS // len(self.rows), 1)

    def starting_at(self, epoch: int) -> Iterator[Array]:
        if not self.shuffle:
            yield from repeat(self.rows)
        if is_computed(self.rows):
            yield from (shuffled(self.rows, [self.seed, each, _SHUFFLE_STREAM]) for each in counting(epoch))
        first, skipped = divmod(epoch, self.epochs_in_block)
        for block in counting(first):
            self.fill(listed := np.empty((self.epochs_in_block, len(self.rows)), INT32), block)
            yield from listed[skipped * (block == first) :]

    def fill(self, listed: Array, block: int) -> None:
        """Each row of `listed` gets one epoch's order. Further rows would not change those before them."""
        listed[...] = self.rows
        if self.shuffle and is_computed(self.rows):
            listed[...] = [each[:] for each in islice(self.starting_at(block * self.epochs_in_block), len(listed))]
        elif self.shuffle:
            np.random.default_rng([self.seed, block, _SHUFFLE_STREAM]).permuted(listed, axis=1, out=listed)
