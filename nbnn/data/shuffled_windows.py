"""Puts windows of a series back in line, by their values, after they were shuffled or thinned out.

Each is stood for by one line of numbers along its steps. A window follows another if it begins within that one's line.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nbnn.data import lazy_rows, row_orders
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array

_LONGEST_LINE, _LEAST_LINKS, _FEW_ROWS = 64, 8, 96
# Rounding to float32 moves an angle by less than a step. They are hashed in cells of several.
_ANGLE_STEPS, _CELL = 2048, 32


class Series(NamedTuple):
    order: Array
    """All rows, in the order of time."""
    gap: int
    """How many of the following windows share values with one."""


def as_comparable(values: Array) -> Array:
    if values.dtype.kind in "fiub":
        # The inputs and the targets may be of two precisions.
        return values.astype(np.float32 if values.dtype.kind == "f" else float)
    return np.array([crc32(ascii(each).encode()) for each in values.flat], float).reshape(values.shape)


def angles(first: Array, second: Array, third: Array) -> Array:
    """What is left of three values if an offset and a positive factor do not count."""
    return np.asarray(np.round(np.arctan2(third - second, second - first) * _ANGLE_STEPS))


def in_line(array: Array, axis: int) -> Series | None:
    """If its rows are windows with their steps along that axis."""
    count = len(array)
    # Among so many rows, dozens would overlap.
    rows = np.sort(row_orders.shuffled(row_orders.all_rows(count), [0])[: 6 * math.isqrt(count)])
    lines_of = partial(_lines, array, axis, _line_among(_by_step(array[rows[:_FEW_ROWS]], axis)))
    sample = lines_of(rows)
    views = _views(sample, array.dtype.kind == "f")
    found = ((view, is_exact, *_window_columns(view(sample), is_exact)) for view, is_exact in views)
    view, is_exact, columns, links = max(found, key=lambda each: each[-1])
    if links < _LEAST_LINKS:
        return None
    following, shifts = _links(view(lines_of(np.arange(count)))[:, columns], is_exact)
    steps = columns.stop - columns.start + 2 * (not is_exact) + array.shape[axis] - sample.shape[1]
    return _chained(following, shifts, steps) if np.count_nonzero(shifts) >= count / 2 else None


def _by_step(rows: Array, axis: int) -> Array:
    """By row, step and feature."""
    steps = np.moveaxis(rows, axis, 1)[:, :_LONGEST_LINE]
    return steps.reshape(*steps.shape[:2], -1)


def _line_among(rows: Array) -> Callable[[Array], Array]:
    """The feature that changes most often along the steps, or of one-hot steps the place of the 1."""
    if rows.shape[2] > 1 and rows.dtype.kind in "fiub" and (np.count_nonzero(rows, axis=2) <= 1).all():
        return lambda each: each.argmax(2)
    feature = np.count_nonzero(rows[:, 1:] != rows[:, :-1], axis=(0, 1)).argmax()
    return lambda each: each[:, :, feature]


def _lines(array: Array, axis: int, line: Callable[[Array], Array], rows: Array) -> Array:
    parts = lazy_rows.parts_of(rows, [array])
    return np.concatenate([as_comparable(line(_by_step(array[part], axis))) for part in parts]).astype(float)


def _views(sample: Array, may_be_scaled: bool) -> Iterator[tuple[Callable[[Array], Array], bool]]:
    """The lines as they are, and as they compare if each window or each column was scaled by itself."""

    def along(lines: Array) -> Array:
        return angles(lines[:, :-2], lines[:, 1:-1], lines[:, 2:])

    yield np.asarray, True
    if may_be_scaled and sample.shape[1] > 4:
        yield along, False
        if (scales := _column_scales(sample)) is not None:
            columns, factors, offsets = scales
            yield lambda lines: along(lines[:, columns] * factors + offsets), False


def _longest_run(flags: Array, more: int) -> slice:
    """Of true ones, with so many more at its end."""
    runs = [list(places) for flag, places in groupby(range(len(flags)), flags.__getitem__) if flag]
    run = max(runs, key=len, default=[0, -1])
    return slice(run[0], run[-1] + 1 + more)


def _column_scales(sample: Array) -> tuple[slice, Array, Array] | None:
    """Puts columns on one scale. Each was scaled almost like the next, so the likest rows tell the exact relation."""
    scores = (sample - sample.mean(0)) / sample.std(0)
    alike = np.nan_to_num(scores.T @ scores / len(scores))
    # In flattened windows of several features, the next step of one lies some columns on.
    stride = max(range(1, len(alike) // 5 + 1), key=lambda each: alike.diagonal(each).mean())
    run = _longest_run(alike.diagonal(stride)[::stride] > 0.5, 1)
    columns = slice(run.start * stride, run.stop * stride, stride)
    if (lines := sample[:, columns]).shape[1] < 5 or len(lines) < _LEAST_LINKS:
        return None
    scores = scores[:, columns][:, :16].astype(np.float32)
    earlier, later = (np.diff(each, prepend=np.float32(0)) for each in (scores[:, 1:], scores[:, :-1]))
    parts = np.array_split(earlier, len(earlier) // 256 + 1)
    nearest = np.concatenate([(np.square(later).sum(1) - 2 * part @ later.T).argmin(1) for part in parts])
    distances = np.where(nearest == np.arange(len(lines)), np.inf, np.square(earlier - later[nearest]).sum(1))
    rows = distances.argsort()[:_LEAST_LINKS]
    mine, theirs = lines[rows, 1:], lines[nearest[rows], :-1]
    # Medians, since a few of the pairs may be alike by chance.
    rises, runs = theirs[:, None] - theirs, mine[:, None] - mine
    slopes = np.median(np.where(runs == 0, 1, rises / runs)[np.triu_indices(len(rows), 1)], 0)
    factors = np.cumprod([1, *slopes])
    return columns, factors, np.cumsum([0, *np.median(theirs - slopes * mine, 0) * factors[:-1]])


def hashes(lines: Array, length: int) -> Array:
    """Of each piece of so many values in each line."""
    bits = np.add(lines, 0.0, dtype=float).view(np.uint64)  # Adding turns -0 into 0.
    factors = np.random.SeedSequence(0).generate_state(length, np.uint64)
    return np.asarray(sliding_window_view(bits ^ bits >> np.uint64(32), length, axis=1) @ factors)


def _window_columns(lines: Array, is_exact: bool) -> tuple[slice, int]:
    """With the number of links in them. Unlike features beside it, pieces of a window turn up in other columns."""
    count, steps = lines.shape
    length = 2 if steps < 8 or (is_exact and len(np.unique(lines[:, steps // 2])) > 0.9 * count) else 4
    pieces = np.sort(hashes(lines, length).T)
    is_first = np.diff(pieces, prepend=np.uint64(0)) != 0
    order = (distinct := pieces[is_first]).argsort()
    (places,) = np.nonzero(np.diff(distinct[order]) == 0)
    shared = np.bincount(np.nonzero(is_first)[0][order[np.append(places, places + 1)]], minlength=len(pieces))
    run = _longest_run((shared >= _LEAST_LINKS / 2) & (is_first.mean(1) > 0.5), length - 1)
    tried = [slice(0, steps)] * (len(places) >= _LEAST_LINKS) + [run] * (length < run.stop - run.start < steps)
    # The blank margins of images would all lead to the same few lines.
    links = ((each, *_links(lines[:, each], is_exact)) for each in tried)
    found = ((each, len(np.unique(following[shifts > 0]))) for each, following, shifts in links)
    return max(found, key=lambda each: each[1], default=(run, 0))


def _links(lines: Array, is_exact: bool) -> tuple[Array, Array]:
    """For each line, the one that begins soonest within it and agrees from there on, and that shift, or 0."""
    count, steps = lines.shape
    following, shifts = np.arange(count), np.zeros(count, int)
    # An angle at the edge of a cell lies in the middle of one of the second grid.
    for keys in [lines] if is_exact else (lines // _CELL, (lines + _CELL / 2) // _CELL):
        if not (length := _telling_length(keys, max(steps // 2, 2 if is_exact else 3))):
            break
        heads, owners = np.unique(hashes(keys[:, :length], length), return_index=True)
        for shift in range(1, steps - length + 1):
            (rows,) = np.nonzero(shifts == 0)
            wanted = hashes(keys[rows, shift : shift + length], length)[:, 0]
            places = np.searchsorted(heads, wanted).clip(max=len(heads) - 1)
            rows, others = rows[heads[places] == wanted], owners[places[heads[places] == wanted]]
            is_near = abs(lines[rows, shift:] - lines[others, :-shift]) <= (0 if is_exact else 2)
            agree = (is_near.mean(1) > (0.999 if is_exact else 0.85)) & (rows != others)
            following[rows[agree]], shifts[rows[agree]] = others[agree], shift
    return following, shifts


def _telling_length(lines: Array, half: int) -> int:
    """Of the beginnings that tell lines apart. Where many begin alike, or few are possible, others agree by chance."""
    count = len(lines)
    values = len(np.unique(lines[: math.isqrt(100 * count), :half]))
    for length, least in ((2, count), (half, 0.95 * count)):
        if values**length > 100 * count and len(np.unique(hashes(lines[:, :length], length))) >= least:
            return length
    return 0


def _chained(following: Array, shifts: Array, steps: int) -> Series:
    """Each row lies so many steps before the last of its chain. The chains come one after another."""
    for _ in range(len(following).bit_length()):
        following, shifts = following[following], shifts + shifts[following]
    starts = following * (shifts.max() + steps) - shifts
    order = starts.argsort(kind="stable")
    overlapping = np.searchsorted(starts[order], starts[order] + steps) - np.arange(len(order))
    return Series(order.astype(INT32), int(overlapping.max()) - 1)
