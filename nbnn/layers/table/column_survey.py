"""Tells the kind of a column from its values. Where they could mean two things, it asks."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbnn.data import dates, frames
from nbnn.errors import DataError
from nbnn.graph.node import Array
from nbnn.layers.table.column_kinds import PERIODS, Category, Date, Ignored, Kind, Number, is_gap_mark, spelling

_LABEL = "the frame"
_MOST_ONE_HOT, _MOST_CATEGORIES = 32, 100_000
# Text with more different values than this, in more than half of its rows, is taken for names and not for categories.
_FEW_VALUES = 50
# More different texts than this that are all digits, but for signs and a short unit, are taken for quantities.
FEW_FIGURES = 12
_FIGURE = re.compile(r"\W*\d[\d\W]*(?:[eE][+-]?\d+|[^\W\d]{1,3}\W*)?")
_LEAST_NUMBERED_ROWS, _MOST_RESTARTS = 30, 4
_NAME_OF_A_COUNTER = re.compile(r"(row|sample|record|serial|case|s) ?(number|num|no|nr)")
_NAME_OF_AN_ID = re.compile(
    r"(.* )?(id|uid|rowid)|(row |sample )?(index|idx)|row ?(names?)?|(unnamed|index level)( \d+)?|no|nr|"
)


def kind_of(column: frames.Column, wanted: str | None = None) -> Kind:
    """`wanted` is the user's word for it."""
    if wanted in ("one_hot", "embedding"):
        return _category(column, wanted == "embedding")
    if wanted == "number":
        return _measured(Number(), column)[0]
    if wanted is not None:
        if "%" not in str(wanted):
            raise ValueError(
                f'The type of "{column.name}" must be "number", "one_hot", "embedding", "ignored" or the format of '
                f'its dates, such as "%d/%m/%Y", but is {wanted!r:.80}.'
            )
        return _date(column, wanted)
    if column.categories:
        return _category(column)
    present = column.values[~column.missing]
    if present.dtype == object and not all(issubclass(each, Hashable) for each in set(map(type, present))):
        nested = next(each for each in present if not isinstance(each, Hashable))
        raise DataError(
            f'The column "{column.name}" holds {nested!r:.80}, where one value for each row is needed.\n'
            f'Spread it over several columns, or leave it out with types={{"{column.name}": "ignored"}}.'
        )
    values = list(dict.fromkeys(present.tolist())) if present.dtype.kind in "OUST" else list(present[:1])
    if not (filled := [each for each in values if not is_gap_mark(each)]):
        return _category(column) if len(values) > 1 else Ignored(note="it is empty")
    if all(dates.day_of(each) is not None for each in filled):
        return _date(column, None)
    return _of_text(column, values, filled) if any(isinstance(each, str) for each in filled) else _number(column)


def _measured(kind: Number, column: frames.Column) -> tuple[Number, Array]:
    """With the values that are present."""
    missing = np.isnan(values := kind.read(column, _LABEL))
    return replace(kind, gaps=bool(missing.any())), values[~missing]


def _date(column: frames.Column, text_format: str | None) -> Kind:
    kind, days = _measured(Date(format=text_format), column)
    steps = np.diff(np.unique(days))
    cycles = (name for name, period in PERIODS.items() if steps.sum() > period and steps.min() < 0.9 * period)
    return Date(gaps=kind.gaps, cycles=tuple(cycles), format=text_format)


def _number(column: frames.Column) -> Kind:
    """A counter may be a real quantity, such as a year, so it is only left out if its name agrees."""
    kind, values = _measured(Number(), column)
    if kind.gaps or len(values) < _LEAST_NUMBERED_ROWS or (values % 1).any():
        return kind
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name))).strip().lower()
    repeats = np.unique(values, return_counts=True)[1].max() - 1
    restarts = int((np.diff(values) != 1).sum())
    counts = restarts <= min(_MOST_RESTARTS, len(values) // _LEAST_NUMBERED_ROWS - 1)
    # Once rows are shuffled, a counter that began again in each group shows only in how seldom its values repeat.
    is_counter = _NAME_OF_A_COUNTER.fullmatch(words) and repeats <= _MOST_RESTARTS
    if is_counter or (_NAME_OF_AN_ID.fullmatch(words) and (counts or not repeats)):
        return Ignored(note="it only numbers the rows")
    # Shuffled or split, the numbers of rows still differ, and lie closer together than chance allows.
    is_dense = not repeats and len(values) ** 2 > _LEAST_NUMBERED_ROWS * np.ptp(values)
    if counts or (is_dense and np.ptp(values) < 4 * len(values)):
        return Number(note="it seems only to number the rows, so a model can learn their order from it")
    return kind


def _of_text(column: frames.Column, values: Sequence[Any], filled: Sequence[Any]) -> Kind:
    """`values` are the different ones, and `filled` those of them that mark no gap."""
    texts = list(map(str, filled))
    words = [each for each in texts if not frames.reads_as_number(each)]
    if words and len(words) <= FEW_FIGURES and len(texts) > 4 * len(words):
        raise DataError(
            f'The column "{column.name}" holds numbers, but also the text {words[0]!r:.80}.\nConvert it with '
            'pd.to_numeric(column, errors="coerce"), or with .astype("category") if these are categories.'
        )
    # Digits alone may be codes that were made text on purpose. A mark for gaps or a fraction shows that they are not.
    has_marks, is_many = len(filled) < len(values), len(texts) > FEW_FIGURES
    has_fractions = any("." in each for each in texts)
    is_padded = any(re.match(r"0\d", each) for each in texts)
    if not (words or is_padded) and ((has_marks and len(texts) > 3) or (is_many and has_fractions)):
        return _number(column)
    if is_many and (formats := dates.formats_of(texts)):
        if formats[1:]:
            raise DataError(
                f'The column "{column.name}" has dates such as {texts[0]!r:.80}, which could be {" or ".join(formats)}.'
                f'\nSay which, as in types={{"{column.name}": "{formats[0]}"}}.'
            )
        return _date(column, formats[0])
    figures = [each for each in texts if _FIGURE.fullmatch(each)]
    if len(figures) > max(FEW_FIGURES, 0.9 * len(texts)):
        raise DataError(
            f'The column "{column.name}" holds numbers or dates as text, such as {figures[0]!r:.80}.\nConvert it with '
            "pd.to_numeric, or read the file with decimal=, thousands= or parse_dates=. If these are categories, use "
            '.astype("category").'
        )
    counts = Counter(column.values[~column.missing].tolist() if len(texts) > _FEW_VALUES else ())
    rows = sum(counts[each] for each in filled)
    if len(texts) > max(_FEW_VALUES, rows // 2):
        return Ignored(note=f"its {len(texts):,} different texts in {rows:,} rows are names or notes, not categories")
    spellings: dict[str, Any] = {}
    for each in (each for each in filled if isinstance(each, str)):
        if (other := spellings.setdefault(spelling(each), each)) != each:
            raise DataError(
                f'The column "{column.name}" has both {other!r:.80} and {each!r:.80}.\nSpell them alike, for example '
                'with .str.strip().str.lower(). If they are two categories, use .astype("category").'
            )
    return _category(column)


def _category(column: frames.Column, is_embedded: bool | None = None) -> Kind:
    if column.categories:
        known = column.categories()
    else:
        commonest = Counter(column.values[~column.missing].tolist()).most_common(_MOST_CATEGORIES)
        known = sorted((each for each, _ in commonest), key=lambda x: (0, x) if frames.is_real(x) else (1, str(x)))
    is_embedded = len(known) > _MOST_ONE_HOT if is_embedded is None else is_embedded
    width = min(max(math.isqrt(len(known)), 8), 32) * is_embedded
    return Category(categories=tuple(known), embedding=width, gaps=bool(column.missing.any()))
