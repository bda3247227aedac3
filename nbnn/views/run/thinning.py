"""Keeps a curve of any length in a bounded number of rows, without losing its spikes."""

import numpy as np
from numpy.typing import ArrayLike

from nbnn.graph.node import Array

MOST_BUCKETS = 512

_STEPS, _LOW, _HIGH, _TOTAL, _COUNT = range(5)


class ThinCurve:
    """Points fall into buckets of equal width, which doubles when there are too many.

    The latest point stays out of the buckets, so that the curve always ends on its true value.
    """

    def __init__(self) -> None:
        self.count = 0
        self._width = 1
        self._buckets = np.empty((0, 5))
        self._latest = np.empty((0, 2))

    def extend(self, steps: ArrayLike, values: ArrayLike) -> int:
        """Add points, and return the first row that changed."""
        points = np.concatenate([self._latest, np.column_stack([steps, values])])
        bucketed = self.count - len(self._latest)
        self.count = bucketed + len(points)
        (at, value), self._latest = points[:-1].T, points[-1:].copy()
        first_changed = bucketed // self._width
        while self.count - 1 > MOST_BUCKETS * self._width:
            self._width *= 2
            first_changed = 0
        # Whatever changes is regrouped, each old bucket or new point going where its first point belongs.
        parts = np.concatenate(
            [self._buckets[first_changed:], np.column_stack([at, value, value, value, np.ones_like(at)])]
        )
        if len(parts):
            places = (np.cumsum(parts[:, _COUNT]) - parts[:, _COUNT]).astype(np.int64) // self._width
            merged = _merged(parts, np.flatnonzero(np.diff(places, prepend=-1)))
            self._buckets = np.concatenate([self._buckets[:first_changed], merged])
        return first_changed

    def rows(self, offset: int = 0) -> Array:
        """(step, low, high, mean) for each bucket from `offset` on, and then for the latest point."""
        buckets = self._buckets[offset:]
        rows = buckets[:, :_COUNT].copy()
        rows[:, [_STEPS, _TOTAL]] /= buckets[:, [_COUNT]]
        return np.concatenate([rows, self._latest[:, [0, 1, 1, 1]]]).astype("<f4")


def _merged(parts: Array, starts: Array) -> Array:
    """A NaN makes a gap in the mean, but leaves the range of the other points."""
    with np.errstate(invalid="ignore"):
        merged: Array = np.add.reduceat(parts, starts)
    merged[:, _LOW] = np.fmin.reduceat(parts[:, _LOW], starts)
    merged[:, _HIGH] = np.fmax.reduceat(parts[:, _HIGH], starts)
    return merged
