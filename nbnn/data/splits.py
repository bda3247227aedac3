"""Chooses the rows to validate on, from the data alone, so that any two models are judged on the same ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nbnn.data import lazy_rows, row_orders, windows
from nbnn.data.arrays import check_row_counts
from nbnn.data.pictures import Pictures
from nbnn.errors import DataError
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array

Kind = Literal["stratified", "random", "end", "windows"]

_WORDS = {
    "stratified": "at random, stratified by the targets",
    "random": "at random",
    "end": "from the end",
    "windows": "from the end, since the rows are overlapping windows",
}
# Keeps this stream apart from the others that are drawn from one seed.
_SPLIT_STREAM = 1


@dataclass(frozen=True, eq=False)
class Split:
    """The rows that `validation_split` held out, and how it chose them."""

    kind: Kind
    share: float
    training_rows: Array
    validation_rows: Array
    gap: int = 0
    """How many windows between the two are left out, so that no value is on both sides."""
    seed: int = 0
    """Of a random split whose rows are computed. Only runs from files of version 1 have another."""

    def __post_init__(self) -> None:
        for rows in (self.training_rows, self.validation_rows):
            if not row_orders.is_computed(rows):
                rows.flags.writeable = False

    def __str__(self) -> str:
        gap = f", after a gap of {self.gap:,}" * bool(self.gap)
        return f"{len(self.validation_rows):,} rows held out {_WORDS[self.kind]}{gap}"

    def __repr__(self) -> str:
        return f"<Split: {self}>"


def split_of(inputs: Sequence[Array], targets: Sequence[Array], share: float, shuffle: bool) -> Split:
    if not (count := len(inputs[0]) if inputs else 0):
        raise DataError("The inputs have no rows.")
    check_row_counts(inputs, ["the first input", *["another"] * len(inputs[1:])])
    targets = [each for each in targets if len(each) == count]  # Their own check names the output.
    held_out = _held_out(count, share)
    # Pictures are no windows, and a search would decode them all.
    searched = [each for each in inputs if not isinstance(getattr(each, "stored", None), Pictures)]
    if searched and (series := windows.series_in(searched, targets, may_be_shuffled=shuffle)):
        if held_out + series.gap >= count:
            raise DataError(
                f"The rows are overlapping windows of a series, so {series.gap:,} must lie between training and "
                f"validation. With validation_split={share} of {count:,} rows, none is left to train on.\n"
                "Hold out less, or give validation_data."
            )
        return from_the_end("windows", series.order, share, series.gap)
    if not shuffle:
        return from_the_end("end", row_orders.all_rows(count), share)
    if count > row_orders.MOST_LISTED_ROWS:
        return at_random(count, share, 0)
    order = row_orders.shuffled(row_orders.all_rows(count), [0, 0, _SPLIT_STREAM])
    if (classes := _classes_in(targets)) is None:
        return holding_out("random", count, share, order[:held_out])
    return holding_out("stratified", count, share, _in_turns(classes, order, share))


def _held_out(count: int, share: float) -> int:
    if (held_out := max(round(count * share), 1)) >= count:
        raise DataError(f"validation_split={share} of {count} row(s) leaves none to train on.")
    return held_out


def from_the_end(kind: Kind, rows: Array, share: float, gap: int = 0) -> Split:
    first = len(rows) - _held_out(len(rows), share)
    sides = row_orders.stretch_of(rows, 0, first - gap), row_orders.stretch_of(rows, first, len(rows))
    return Split(kind, share, *sides, gap)


def at_random(count: int, share: float, seed: int) -> Split:
    """Of rows that are too many to list."""
    rows, held_out = row_orders.shuffled(row_orders.all_rows(count), [seed, 0, _SPLIT_STREAM]), _held_out(count, share)
    sides = row_orders.stretch_of(rows, held_out, count), row_orders.stretch_of(rows, 0, held_out)
    return Split("random", share, *sides, seed=seed)


def holding_out(kind: Kind, count: int, share: float, rows: Array) -> Split:
    chosen = np.zeros(count, bool)
    chosen[rows] = True
    return Split(kind, share, np.flatnonzero(~chosen).astype(INT32), np.flatnonzero(chosen).astype(INT32))


def _in_turns(classes: Array, order: Array, share: float) -> Array:
    """The first rows of each class in that order, in proportion. How the classes are numbered plays no part."""
    # Those too rare to be due a row take turns together, or no rare value would ever be validated on.
    sizes = np.bincount(classes)
    groups = np.where(sizes * share < 0.5, 0, np.arange(len(sizes)) + 1).astype(np.min_scalar_type(len(sizes)))
    sizes, held_out = np.bincount(groups, sizes), _held_out(len(classes), share)
    # The beginning of the order mostly has enough of each class.
    for rows in (order[:end] for end in (held_out * 5 // 4, len(order))):
        met = groups[classes[rows]]
        counts, by_class, ranks = np.bincount(met, minlength=len(sizes)), met.argsort(kind="stable"), np.empty(len(met))
        ranks[by_class] = np.arange(len(met)) - (np.cumsum(counts) - counts)[met[by_class]]
        turns = (ranks + 0.5) / sizes[met] + (ranks == sizes[met] - 1)
        chosen = turns.argsort(kind="stable")[:held_out]
        if (counts + 0.5 > turns[chosen[-1]] * sizes).all():
            break
    return np.asarray(rows[chosen])


def _classes_in(targets: Sequence[Array]) -> Array | None:
    """A number for each combination of labels, as long as most of those occur more than once."""
    joint: Array | None = None
    for labels in (each for each in map(_numbered, targets) if each is not None):
        both = labels if joint is None else np.unique(joint * len(labels) + labels, return_inverse=True)[1]
        joint = both if 0 < both.max() < len(both) // 2 else joint
    return joint


def _numbered(targets: Array) -> Array | None:
    """For texts, whole numbers, and rows of two values, as one-hot ones are."""
    width = math.prod(targets.shape[1:])
    if width == 1:
        return _numbered_labels(targets[:].ravel())
    if width not in targets.shape[1:] or targets.dtype.kind not in "fiub":
        return None
    values, packed = np.empty(0, targets.dtype), []
    for part in (targets[rows].reshape(-1, width) for rows in (slice(1), *lazy_rows.slices_of([targets]))):
        if len(values := np.union1d(values, part[~np.isin(part, values)])) > 2:
            return None
        packed.append(np.packbits(part == targets[:1].flat[0], axis=1))
    rows = np.ascontiguousarray(np.concatenate(packed[1:]))
    return np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_inverse=True)[1]


def _numbered_labels(labels: Array) -> Array | None:
    if labels.dtype.kind not in "fiub":
        texts = list(map(str, labels.tolist()))
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        return np.fromiter(map(numbers.get, texts), int, len(texts))
    for part in (labels[:100], labels):
        if part.dtype.kind == "f" and (part != part.round()).any() and len(np.unique(part)) != 2:
            return None
    if 0 <= labels.min() <= labels.max() < len(labels) and ((whole := labels.astype(int, copy=False)) == labels).all():
        return np.asarray((np.cumsum(np.bincount(whole) > 0) - 1)[whole])  # With no sorting.
    return np.unique(labels, return_inverse=True)[1]
