"""Finds out whether rows are overlapping windows of a series, by their values.

They are if a value at one place of a row turns up at another place of the next row, far more often than chance
allows. That holds for any stride, order of axes and number of series, and for lags among a table's columns.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple
from zlib import crc32

import numpy as np

from nbnn.data import row_orders
from nbnn.graph.node import Array

# Unrelated rows pass for windows with a probability below 2 to the minus this.
_CERTAIN_BITS = 24
_LEAST_PAIRS, _MOST_PAIRS, _SAMPLED_VALUES = 24, 96, 2**20
_LEAST_PROBES, _COMPARED_PLACES = 4, 2**14
_ANGLE_STEPS = 2048
_LONGEST_CYCLE, _FEW_VALUES = 64, 8

View = Callable[[Array], Array]
"""For some rows, a matrix of numbers in which the overlap would show as equal values."""


class Series(NamedTuple):
    order: Array
    """All rows, in the order of time."""
    gap: int
    """How many of the following windows share values with one."""


def series_in(inputs: Sequence[Array], targets: Sequence[Array], *, may_be_shuffled: bool) -> Series | None:
    arrays, rows = [*inputs, *targets], row_orders.all_rows(len(inputs[0]))
    with np.errstate(all="ignore"):
        if gap := _gap(arrays, rows):
            return Series(rows, gap)
    return None


def _gap(arrays: Sequence[Array], order: Array) -> int:
    width = sum(math.prod(each.shape[1:]) for each in arrays)
    if width < 2:
        return 0
    count = min(max(_SAMPLED_VALUES // width, _LEAST_PAIRS), _MOST_PAIRS)
    gap = 0
    for view, unseen in _views(arrays, order):
        overlaps = partial(_overlaps, view, len(order) - 2, count)
        if overlaps(1):
            beyond = next(lag for lag in (2**power for power in range(1, 64)) if lag > width or not overlaps(lag))
            lags = range(beyond // 2 + 1, min(beyond, width + 1))
            gap = max(gap, beyond // 2 + bisect_left(lags, True, key=lambda lag: not overlaps(lag)) + unseen)
            if not unseen:
                break
    return gap


def _views(arrays: Sequence[Array], order: Array) -> Iterator[tuple[View, int]]:
    """Each with the number of steps by which it cannot see the ends of a window."""

    def values(places: Array, chosen: Sequence[Array] = arrays) -> Array:
        return np.hstack([_numbers(each[order[places]]).reshape(len(places), -1) for each in chosen])

    def along_rows(places: Array) -> Array:
        return _angles(*(values(places + step, floats) for step in range(3)))

    def along(array: Array, axis: int, places: Array) -> Array:
        rows = np.moveaxis(_numbers(array[order[places]]), axis, 1)
        return _angles(rows[:, :-2], rows[:, 1:-1], rows[:, 2:]).reshape(len(places), -1)

    yield values, 0
    if floats := [each for each in arrays if each.dtype.kind == "f"]:
        # Each column may have been scaled by itself, or each window.
        yield along_rows, 0
        yield from ((partial(along, x, axis), 2) for x in floats for axis in range(1, x.ndim) if x.shape[axis] > 3)


def _numbers(values: Array) -> Array:
    if values.dtype.kind in "fiub":
        # The inputs and the targets may be of two precisions.
        return values.astype(np.float32 if values.dtype.kind == "f" else float)
    return np.array([crc32(ascii(each).encode()) for each in values.flat], float).reshape(values.shape)


def _angles(first: Array, second: Array, third: Array) -> Array:
    """What is left of three values if an offset and a positive factor do not count."""
    return np.asarray(np.round(np.arctan2(third - second, second - first) * _ANGLE_STEPS))


def _overlaps(view: View, rows: int, count: int, lag: int) -> bool:
    """Whether rows that lie `lag` apart share values."""
    if rows - lag < 2:
        return False
    places = np.sort(row_orders.shuffled(row_orders.all_rows(rows - lag), [0])[:count])
    earlier, later = view(places), view(places + lag)
    (varying,) = np.nonzero((earlier != later).mean(0) > 0.1)
    most = max(_COMPARED_PLACES // earlier.shape[1], _LEAST_PROBES)
    probes = varying[np.linspace(0, len(varying) - 1, min(most, len(varying))).astype(int)]
    needed = _CERTAIN_BITS + math.log2(max(len(probes), 1) * earlier.shape[1])
    found = [probe for probe in probes if _evidence(earlier, earlier[:, probe], later[:, probe]) > needed]
    return bool(found) and not all(map(_is_cycle, view(np.arange(min(rows, 2 * _LONGEST_CYCLE)))[:, found].T))


def _evidence(earlier: Array, before: Array, after: Array) -> float:
    """In bits, that the values `after` stood in some other column of the earlier rows. It is a ratio of likelihoods.

    A value that has stayed in its own column says nothing, and a common one says little.
    """
    hits, has_moved = earlier == after[:, None], before != after
    misses, telling = len(after) - hits.sum(0), hits[has_moved].sum(0)
    if not (likely := telling >= 2 * misses).any():
        return 0
    bits = np.log2(0.75 / (after == after[:, None]).mean(0).clip(1 / len(after)) + 0.25) * has_moved
    return float((bits @ hits[:, likely] - 2 * misses[likely]).max())


def _is_cycle(column: Array) -> bool:
    """Classes or weekdays that take turns move from one indicator to the next, too."""
    periods = range(1, len(column) // 2 + 1)
    return len(np.unique(column)) < _FEW_VALUES and any((column[each:] == column[:-each]).all() for each in periods)
