"""Lists of rows that are too long to store, so each entry is computed when it is asked for."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array
from nbnn.graph.shapes import ceil_div

MOST_LISTED_ROWS = 2**22
_ROUNDS = 4


class ComputedRows:
    """Indexed like a vector of row numbers, by a slice or by an array."""

    def __init__(self, count: int, at: Callable[[Array], Array]) -> None:
        self._count, self._at = count, at

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, places: Any) -> Array:
        return self._at(np.arange(*places.indices(self._count)) if isinstance(places, slice) else places).astype(INT32)


def all_rows(count: int) -> Array:
    return cast(Array, ComputedRows(count, np.asarray)) if count > MOST_LISTED_ROWS else np.arange(count, dtype=INT32)


def is_computed(rows: Any) -> bool:
    return isinstance(rows, ComputedRows)


def stretch_of(rows: Array, start: int, stop: int) -> Array:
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
