"""What a `TableEncoder` can make of a column. Each kind reads it as one number for each row, and is stored as JSON."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date, datetime, time
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nbnn.data import dates, frames
from nbnn.errors import DataError
from nbnn.graph.node import Array

PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}
UNKNOWN, MISSING = -1, -2
"""In place of a category's number."""

_GAP_MARKS = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "."))


def is_gap_mark(value: Any) -> bool:
    """As files write a missing value, which not every library reads as one."""
    return isinstance(value, str) and value.strip().lower() in _GAP_MARKS


@dataclass(frozen=True, kw_only=True)
class Kind:
    gaps: bool = False
    """Whether a feature marks the rows in which it is missing."""
    note: str = ""
    """What the user should know about it."""

    name: ClassVar[str]

    def stored(self) -> Any:
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return {"type": self.name, **{name: getattr(self, name) for name in changed}}

    def read(self, column: frames.Column, label: str) -> Array:
        raise NotImplementedError

    @property
    def account(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Number(Kind):
    name = "number"

    def stored(self) -> Any:
        return None if self == Number() else super().stored()

    def read(self, column: frames.Column, label: str) -> Array:
        """NaN where it is missing. A duration or a time of day counts in seconds."""
        values, missing = column.values, column.missing
        if values.dtype.kind == "m":
            values = values / np.timedelta64(1, "s")
        elif values.dtype.kind in "OUT":
            missing = missing | np.fromiter(map(is_gap_mark, values.tolist()), bool, len(values))
            values = np.array(
                [0 if gap else _number(x) for x, gap in zip(values.tolist(), missing, strict=True)], object
            )
        filled = np.where(missing, 0, values) if values.dtype.kind in "fiub" else values
        return np.where(missing, np.nan, frames.numbers_in(column._replace(values=filled), label).astype(float))

    @property
    def account(self) -> str:
        return "number, standardized"


def _number(value: Any) -> Any:
    if isinstance(value, str):
        return float(value) if frames.reads_as_number(value) else value
    if isinstance(value, time):
        value = datetime.combine(date.min, value.replace(tzinfo=None)) - datetime.min
    return value.total_seconds() if hasattr(value, "total_seconds") else value


@dataclass(frozen=True, kw_only=True)
class Date(Number):
    cycles: tuple[str, ...] = ()
    """The periods within which its place becomes a sine and a cosine."""
    format: str | None = None

    name = "date"

    def read(self, column: frames.Column, label: str) -> Array:
        """In days since 1970."""
        if column.values.dtype.kind == "M":
            return np.where(column.missing, np.nan, dates.days_of(column.values))
        values = np.where(column.missing, "", column.values.astype(object)).tolist()
        days = {each: np.nan if is_gap_mark(each) else dates.day_of(each, self.format) for each in set(values)}
        if None in days.values():
            row = next(row for row, each in enumerate(values) if days[each] is None)
            raise DataError(
                f"{frames.title(column, label)} has {values[row]!r:.80} in row {row}, where a date is needed.\n"
                'Convert it with pd.to_datetime, or write it as "2024-12-31".'
            )
        return np.fromiter(map(days.get, values), float, len(values))

    @property
    def account(self) -> str:
        within = f", and its place in the {' and the '.join(self.cycles)}" * bool(self.cycles)
        return f"date{f' ({self.format})' * bool(self.format)}: the time, standardized{within}"


@dataclass(frozen=True, kw_only=True)
class Category(Kind):
    categories: tuple[Any, ...] = ()
    embedding: int = 0
    """The length of the vector that it learns for each category. With 0, they are one-hot."""

    name = "category"

    def stored(self) -> Any:
        return self.categories if self == Category(categories=self.categories) else super().stored()

    def read(self, column: frames.Column, label: str) -> Array:
        places, values = self._places, column.values[~column.missing].tolist()
        if others := [each for each in dict.fromkeys(values) if each not in places]:
            self._refuse_misspelt([x for x in others if not is_gap_mark(x)], frames.title(column, label))
            places = places | {each: MISSING if is_gap_mark(each) else UNKNOWN for each in others}
        # A library that read "NA" as text has made it a category, and the same gap may now come as a real one.
        gap = places.get("NA", places.get("", MISSING)) if not self.gaps else MISSING
        found = np.full(len(column.values), gap, float)
        found[~column.missing] = np.fromiter(map(places.get, values), float, len(values))
        return found

    @property
    def account(self) -> str:
        form = f"each a learned vector of {self.embedding}" if self.embedding else "one-hot"
        return f"{len(self.categories):,} categor{'ies' if self.categories[1:] else 'y'}, {form}"

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {each: place for place, each in enumerate(self.categories)}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {spelling(each): each for each in self.categories if isinstance(each, str)}

    def _refuse_misspelt(self, unknown: Sequence[Any], subject: str) -> None:
        """A category in another type, case or spacing would pass for a new one, and quietly set no feature."""
        for each in unknown:
            if not any(isinstance(known, str) == isinstance(each, str) for known in self.categories):
                raise DataError(
                    f"{subject} has {each!r:.80}, but its categories are like {self.categories[0]!r:.80}.\n"
                    "Convert it to their type."
                )
            if isinstance(each, str) and (meant := self._spellings.get(spelling(each))) is not None:
                raise DataError(
                    f"{subject} has {each!r:.80}, but the category is spelt {meant!r:.80}.\n"
                    "Spell it as in training, for example with .str.strip() or .replace(...)."
                )


def spelling(text: str) -> str:
    """Equal for texts that people take for the same. In short codes, such as "a" and "A", case counts."""
    plain = unicodedata.normalize("NFKC", text).strip()
    return plain.casefold() if len(plain) > 2 else plain


@dataclass(frozen=True, kw_only=True)
class Ignored(Kind):
    """Later frames need not have it."""

    name = "ignored"

    @property
    def account(self) -> str:
        return "left out"


_BY_NAME = {kind.name: kind for kind in (Number, Date, Category, Ignored)}


def kind_from(name: Any, stored: Any) -> Kind:
    """None stands for plain numbers, and a list for one-hot categories."""
    if stored is None:
        return Number()
    settings = dict(stored) if isinstance(stored, Mapping) else {"type": "category", "categories": stored}
    if (kind := _BY_NAME.get(settings.pop("type", None))) is None:
        raise DataError(f'The column "{name}" needs a "type" among {frames.listed(_BY_NAME)}, but has {stored!r:.80}.')
    if kind is Category:
        settings["categories"] = _checked(name, settings.get("categories", ()))
    if kind is Date:
        settings["cycles"] = tuple(settings.get("cycles", ()))
        if not set(settings["cycles"]) <= PERIODS.keys():
            raise DataError(f'The cycles of "{name}" must be among {frames.listed(PERIODS)}.')
    return kind(**settings)


def _checked(name: Any, categories: Any) -> tuple[Any, ...]:
    listed = tuple(each.item() if isinstance(each, np.generic) else each for each in categories)
    is_plain = all(isinstance(each, str | int | float) for each in listed)
    if isinstance(categories, str) or not (listed and is_plain and len(set(listed)) == len(listed)):
        raise DataError(
            f'The categories of "{name}" must be a list of different texts or numbers, but are {categories!r:.80}.\n'
            "Convert the column with .astype(str)."
        )
    return listed
