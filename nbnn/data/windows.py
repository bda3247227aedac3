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

from nbnn.data import lazy_rows, row_orders
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array

# Unrelated rows pass for windows with a probability below 2 to the minus this.
_CERTAIN_BITS = 24
_LEAST_PAIRS, _MOST_PAIRS, _SAMPLED_VALUES = 24, 96, 2**20
_LEAST_PROBES, _COMPARED_PLACES = 4, 2**14
_ANGLE_STEPS = 2048
_LONGEST_CYCLE, _FEW_VALUES = 64, 8
_LONGEST_HEAD, _LEAST_LINKS = 32, 8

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
        if not may_be_shuffled or len(rows) > row_orders.MOST_LISTED_ROWS:
            return None
        axes = ((x, axis) for x in inputs for axis in range(1, x.ndim) if x.shape[axis] > 3)
        return next(filter(None, (_in_order(*each) for each in axes)), None)


def _in_order(array: Array, axis: int) -> Series | None:
    """Windows that were shuffled, or that take turns with those of other series, are put in line by their values."""
    steps, count = array.shape[axis], len(array)
    line = (slice(None), *(slice(2 * _LONGEST_HEAD) if each == axis else 0 for each in range(1, array.ndim)))

    def links_among(rows: Array) -> tuple[Array, Array]:
        return _links(np.concatenate([_numbers(array[part][line]) for part in lazy_rows.parts_of(rows, [array])]))

    # Among so many rows, dozens would overlap.
    sample = np.sort(row_orders.shuffled(np.arange(count), [0])[: 6 * math.isqrt(count)])
    if np.count_nonzero(links_among(sample)[1]) < _LEAST_LINKS:
        return None
    following, shifts = links_among(np.arange(count))
    if np.count_nonzero(shifts) < count / 2:
        return None
    order: dict[int, None] = {}
    successors = np.where(shifts, following, -1).tolist()
    for row in (*np.setdiff1d(np.arange(count), following[shifts > 0]).tolist(), *range(count)):
        while row >= 0 and row not in order:
            order[row], row = None, successors[row]
    rows = np.array(list(order), INT32)
    starts = np.cumsum([0, *np.where(shifts, shifts, steps)[rows[:-1]]])
    return Series(rows, int((np.searchsorted(starts, starts + steps) - np.arange(count)).max()) - 1)


def _links(lines: Array) -> tuple[Array, Array]:
    """For each line, the one that begins soonest within it and agrees from there on, and that shift, or 0."""
    (count, steps), length = lines.shape, lines.shape[1] // 2
    factors = np.random.SeedSequence(0).generate_state(length, np.uint64)
    bits = (lines.astype(float) + 0.0).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    heads, owners = np.unique(bits[:, :length] @ factors, return_index=True)
    following, shifts = np.zeros(count, int), np.zeros(count, int)
    # Where many lines begin alike, or few beginnings are possible, others would agree by chance.
    are_telling = len(heads) > 0.95 * count and len(np.unique(lines[:_MOST_PAIRS])) ** length > 100 * count
    for shift in range(1, steps - length + 1) if are_telling else ():
        (rows,) = np.nonzero(shifts == 0)
        hashes = bits[rows, shift : shift + length] @ factors
        places = np.searchsorted(heads, hashes).clip(max=len(heads) - 1)
        rows, others = rows[heads[places] == hashes], owners[places[heads[places] == hashes]]
        agree = (lines[rows, shift:] == lines[others, :-shift]).all(1) & (rows != others)
        following[rows[agree]], shifts[rows[agree]] = others[agree], shift
    return following, shifts


def _gap(arrays: Sequence[Array], order: Array) -> int:
    width = sum(math.prod(each.shape[1:]) for each in arrays)
    if width < 2:
        return 0
    count = min(max(_SAMPLED_VALUES // width, _LEAST_PAIRS), _MOST_PAIRS)
    gap = 0
    for view, unseen in _views(arrays, order):
        overlap = partial(_overlap, view, len(order) - 2, count)
        if chain := overlap(1):
            # A target may lie further ahead, with no values in between to lead to it. A cycle has no end.
            further = range(0) if overlap(2 * chain + 2) else range(chain + 1, 2 * chain + 2)
            seen = chain + bisect_left(further, True, key=lambda lag: not overlap(lag))
            gap = seen + unseen if seen > gap else gap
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


def _overlap(view: View, rows: int, count: int, lag: int) -> int:
    """In how many rows a value goes on to turn up, if they lie `lag` apart."""
    if rows - lag < _FEW_VALUES:
        return 0
    places = np.sort(row_orders.shuffled(row_orders.all_rows(rows - lag), [0])[:count])
    earlier, later = view(places), view(places + lag)
    (varying,) = np.nonzero((earlier != later).mean(0) > 0.1)
    most = max(_COMPARED_PLACES // earlier.shape[1], _LEAST_PROBES)
    probes = varying[np.linspace(0, len(varying) - 1, min(most, len(varying))).astype(int)]
    needed = _CERTAIN_BITS + math.log2(max(len(probes), 1) * earlier.shape[1])
    found = [each for each in probes if _origin(earlier, later, each, needed) is not None]
    if not found or all(map(_is_cycle, view(np.arange(min(rows, 2 * _LONGEST_CYCLE)))[:, found].T)):
        return 0

    def chain(column: int | None) -> int:
        """The series is certain by now, so less evidence will do."""
        met = set()
        while column is not None and column not in met:
            met.add(column)
            column = _origin(earlier, later, column, needed / 3)
        return len(met) - (column is None)

    return max(chain(found[0]), chain(found[-1]))


def _origin(earlier: Array, later: Array, column: int, needed: float) -> int | None:
    """The other column in which the values of this one stood, if a ratio of likelihoods says so by `needed` bits.

    A value that has stayed in its own column says nothing, and a common one says little.
    """
    after = later[:, column]
    hits, has_moved = earlier == after[:, None], earlier[:, column] != after
    misses = len(after) - hits.sum(0)
    if not len(likely := np.flatnonzero(hits[has_moved].sum(0) >= 2 * misses)):
        return None
    bits = np.log2(0.75 / (after == after[:, None]).mean(0).clip(1 / len(after)) + 0.25) * has_moved
    evidence = bits @ hits[:, likely] - 2 * misses[likely]
    # In a periodic series several agree, of which the nearest is the step.
    best = likely[evidence >= max(evidence.max(), needed)]
    return int(best[abs(best - column).argmin()]) if len(best) else None


def _is_cycle(column: Array) -> bool:
    """Classes or weekdays that take turns move from one indicator to the next, too."""
    periods = range(1, len(column) // 2 + 1)
    return len(np.unique(column)) < _FEW_VALUES and any((column[each:] == column[:-each]).all() for each in periods)
