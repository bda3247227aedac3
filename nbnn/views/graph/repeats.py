"""Finds the stretches of a sequence in which one pattern comes several times in a row."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LONGEST_PATTERN = 256


class Repeat(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times


def find_repeats(tokens: Sequence[Hashable], awkwardness: Callable[[int], Any]) -> list[Repeat]:
    """In order. They do not overlap, and the longer one wins.

    `abcabcabc` also repeats `bca`, so a pattern starts at the place of lowest `awkwardness`.
    """
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(token, len(numbers)) for token in tokens])
    candidates = [
        (start - stop, period, start, stop)
        for period in range(1, min(_LONGEST_PATTERN, len(codes) // 2) + 1)
        for start, stop in _periodic_spans(codes, period)
    ]
    free = np.ones(len(codes), bool)
    found = []
    for _, period, start, stop in sorted(candidates):
        for first, last in _true_spans(free[start:stop], 2 * period):
            begin = min(range(start + first, start + first + period), key=awkwardness)
            repeat = Repeat(begin, period, (start + last - begin) // period)
            if repeat.times > 1:
                free[begin : repeat.stop] = False
                found.append(repeat)
    return sorted(found)


def _periodic_spans(codes: NDArray[np.int_], period: int) -> Iterator[tuple[int, int]]:
    for start, stop in _true_spans(codes[period:] == codes[:-period], period):
        yield start, stop + period


def _true_spans(flags: NDArray[np.bool_], least: int) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return map(tuple, edges[edges[:, 1] - edges[:, 0] >= least].tolist())
