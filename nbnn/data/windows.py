"""Finds out whether rows are overlapping windows of a series, by their values.

They are if a value at one place of a row turns up at another place of the next row, far more often than chance
allows. That holds for any stride, order of axes and number of series, and for lags among a table's columns.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from nbnn.data import row_orders
from nbnn.data.shuffled_windows import Series, angles, as_comparable, hashes, in_line
from nbnn.graph.node import Array

# Unrelated rows pass for windows with a probability below 2 to the minus this.
_CERTAIN_BITS = 24
_LEAST_PAIRS, _MOST_PAIRS, _SAMPLED_VALUES = 24, 96, 2**20
_LEAST_PROBES, _COMPARED_PLACES = 4, 2**14
_LONGEST_CYCLE, _FEW_VALUES = 64, 8
_WIDEST_TABLE, _LAGGED_VALUES, _RUN = 128, 2**15, 16

View = Callable[[Array], Array]
"""For some rows, a matrix of numbers in which the overlap would show as equal values."""


def series_in(inputs: Sequence[Array], targets: Sequence[Array], *, may_be_shuffled: bool) -> Series | None:
    arrays, rows = [*inputs, *targets], row_orders.all_rows(len(inputs[0]))
    with np.errstate(all="ignore"):
        if gap := _gap(arrays, rows):
            return Series(rows, gap)
        if not may_be_shuffled or len(rows) > row_orders.MOST_LISTED_ROWS:
            return None
        axes = ((x, axis) for x in inputs for axis in range(1, x.ndim) if x.shape[axis] > 2 and all(x.shape))
        if (found := next(filter(None, (in_line(*each) for each in axes)), None)) is None:
            return None
        order = found.order[::-1].copy() if _runs_backwards(inputs, targets, found.order) else found.order
        return Series(order, max(found.gap, _gap(arrays, order)))


def _values(arrays: Sequence[Array], rows: Array) -> Array:
    return np.hstack([as_comparable(each[rows]).reshape(len(rows), -1) for each in arrays])


def _runs_backwards(inputs: Sequence[Array], targets: Sequence[Array], order: Array) -> bool:
    """As with the columns lag 1, lag 2 and so on. A target turns up among the inputs of later rows."""
    if not targets:
        return False
    x, y = _values(inputs, order[:_MOST_PAIRS]), _values(targets, order[:_MOST_PAIRS])[:, -1:]
    return bool((x[:-1] == y[1:]).any(1).sum() > 2 * (x[1:] == y[:-1]).any(1).sum() + _FEW_VALUES)


def _gap(arrays: Sequence[Array], order: Array) -> int:
    width = sum(math.prod(each.shape[1:]) for each in arrays)
    if width < 2:
        return 0
    count = min(max(_SAMPLED_VALUES // width, _LEAST_PAIRS), _MOST_PAIRS)
    gap = 0
    if width <= _WIDEST_TABLE:
        gap = _longest_lag(_values(arrays, order[: _LAGGED_VALUES // max(width, 16)]), len(order) // 5)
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
        return _values(chosen, order[places])

    def along_rows(places: Array) -> Array:
        return angles(*(values(places + step, floats) for step in range(3)))

    def along(array: Array, axis: int, places: Array) -> Array:
        rows = np.moveaxis(as_comparable(array[order[places]]), axis, 1)
        return angles(rows[:, :-2], rows[:, 1:-1], rows[:, 2:]).reshape(len(places), -1)

    yield values, 0
    if floats := [each for each in arrays if each.dtype.kind == "f"]:
        # Each column may have been scaled by itself, or each window.
        yield along_rows, 0
        yield from ((partial(along, x, axis), 2) for x in floats for axis in range(1, x.ndim) if x.shape[axis] > 3)


def _longest_lag(block: Array, most: int) -> int:
    """By how many rows one column repeats another. Lags such as 1, 7 and 28 leave no chain to follow."""
    if len(block) < 2 * _RUN:
        return 0
    runs, lags = hashes(block.T, _RUN).T, [0]
    for column, head in enumerate(block[:_RUN].T):
        rows, others = np.nonzero(runs == runs[0, column])
        # A cycle, an indicator or a counter matches other columns for no such reason.
        is_plain = len(set(head)) < 4 or np.ptp(np.diff(head)) < 1e-3 * np.ptp(head) or (others == column).sum() > 1
        pairs = zip(rows.tolist(), others, strict=True) if not is_plain else ()
        lags += [lag for lag, at in pairs if 0 < lag < most and (block[lag:, at] == block[:-lag, column]).mean() > 0.9]
    return max(lags)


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
