"""One layer that turns a frame of numbers and categories into features."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from nbnn.data import frames
from nbnn.data.adaptive import Reader
from nbnn.data.arrays import exact_numbers
from nbnn.errors import DataError, ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import Array, Node
from nbnn.layers.table.normalization import Standardizing, centred, deviation, nested, shrunk
from nbnn.network.inputs import Input
from nbnn.network.tensor import Tensor

# Text with more different values than this, in more than half of its rows, is taken for names and not for categories.
_FEW_VALUES = 50
_MOST_CATEGORIES = 5000
# More different texts than this that are all digits, but for signs and a short unit, are taken for quantities.
_FEW_FIGURES = 12
_FIGURE = re.compile(r"\W*\d[\d\W]*(?:[eE][+-]?\d+|[^\W\d]{1,3}\W*)?")


class TableEncoder(Standardizing, Reader):
    """Standardizes the number columns of a frame, and one-hot encodes its text and categorical columns.

    `columns` is a frame, or a dict that has None for each column of numbers and a list for each of categories.
    The features are the numbers and then the categories. A category that it does not know sets none of them.
    The statistics come from `adapt`, or else from the training rows of the first `fit`.
    """

    columns: Any
    offset: Any = None

    data_settings = ("columns",)

    def __post_init__(self) -> None:
        given = self.columns
        if frames.is_frame(given):
            frames.refuse_repeats(frames.names_of(given))
            given = {column.name: _categories_in(column) for column in frames.columns_of(given)}
        if not (isinstance(given, Mapping) and given):
            raise TypeError(f"TableEncoder takes a frame with columns, or a dict of them, but got {given!r:.80}.")
        self.columns = {str(name): None if each is None else _checked(name, each) for name, each in given.items()}
        if self.offset is not None:
            self.offset = nested(np.asarray(self.offset, float))

    @property
    def column_names(self) -> list[str]:
        return list(self.columns)

    @property
    def _numbers(self) -> list[str]:
        return [name for name, each in self.columns.items() if each is None]

    @property
    def _categories(self) -> dict[str, tuple[Any, ...]]:
        return {name: each for name, each in self.columns.items() if each is not None}

    @property
    def feature_names(self) -> list[str]:
        """Of its outputs."""
        return [*self._numbers, *(f"{name}={each}" for name, known in self._categories.items() for each in known)]

    def read(self, given: Any, label: str) -> Array:
        values = self.values_in(given, label)
        if (offset := self._offset) is not None:
            values = values.astype(np.float64, copy=False)
            values[:, : len(offset)] = shrunk(values[:, : len(offset)], offset)
        return values

    @property
    def _offset(self) -> Array | None:
        """An edit of the columns may have left it unfit."""
        return offset if (offset := super()._offset) is not None and offset.shape == (len(self._numbers),) else None

    def values_in(self, given: Any, label: str) -> Array:
        """The numbers, and then the place of each category in its list, or -1."""
        if not frames.is_frame(given):
            raise DataError(
                f"TableEncoder needs a frame for {label}, but got {type(given).__name__}.\n"
                "Make one with pd.DataFrame(rows, columns=...). For one row of a frame, use df.iloc[[row]]."
            )
        frame, kinds = frames.selected(given, self.column_names, label), list(self.columns.values())
        numbers = frame.at([place for place, known in enumerate(kinds) if known is None])
        texts = frame.at([place for place, known in enumerate(kinds) if known is not None])
        parts = [frames.numbers_of(numbers, label)] if numbers.places else []
        parts += map(partial(_places, label=label), frames.whole_columns(texts, label), self._categories.values())
        return exact_numbers(np.column_stack(parts), 2, label)

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        """The categories stay as they are."""
        if count := len(self._numbers):
            self._measure((part[:, :count] for part in parts), [1])

    def declared_inputs(self) -> list[Tensor]:
        return [Input((len(self.columns),))]

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if not (inputs[0].layer.is_input and inputs[0].dtype == FLOAT32.name):
            raise ShapeError(f"reads a frame, so it comes first.\nCall it on nbnn.Input(({len(self.columns)},)).")

    def build(self, x: Node) -> Node:
        if x.shape[1:] != (len(self.columns),):
            raise ShapeError(f"has {len(self.columns)} columns.\nCall it on nbnn.Input(({len(self.columns)},)).")
        parts = []
        if count := len(self._numbers):
            mean, variance = self._statistics([count])
            parts.append(centred(x[:, :count], mean, self._offset) / deviation(variance))
        for place, known in enumerate(self._categories.values(), start=count):
            parts.append(ops.one_hot(x[:, place].astype(INT32), len(known)))
        features: Node = ops.concatenate(parts, -1)
        return features


def _places(column: frames.Column, known: Sequence[Any], label: str) -> Array:
    places, values = {each: place for place, each in enumerate(known)}, column.values.tolist()
    if unknown := [each for each in dict.fromkeys(values) if each not in places]:
        _refuse_misspelt(unknown, known, frames.title(column, label))
    return np.fromiter(map(places.get, values, repeat(-1)), INT32, len(values))


def _refuse_misspelt(unknown: Sequence[Any], known: Sequence[Any], subject: str) -> None:
    """A category in another type, case or spacing would pass for a new one, and quietly set no feature."""
    kinds = {isinstance(each, str) for each in known}
    spellings = {_spelling(each): each for each in known if isinstance(each, str)}
    for each in unknown:
        if isinstance(each, str) not in kinds:
            raise DataError(
                f"{subject} has {each!r:.80}, but its categories are like {known[0]!r:.80}.\nConvert it to their type."
            )
        if isinstance(each, str) and (meant := spellings.get(_spelling(each))) is not None:
            raise DataError(
                f"{subject} has {each!r:.80}, but the category is spelt {meant!r:.80}.\n"
                "Spell it as in training, for example with .str.strip() or .replace(...)."
            )


def _spelling(text: str) -> str:
    """Equal for texts that people take for the same. In short codes, such as "a" and "A", case counts."""
    plain = unicodedata.normalize("NFKC", text).strip()
    return plain.casefold() if len(plain) > 2 else plain


def _categories_in(column: frames.Column) -> list[Any] | None:
    if column.categories:
        return column.categories()
    present = column.values[~column.missing]
    values = list(dict.fromkeys(present.tolist())) if present.dtype.kind in "OUST" else []
    if not any(isinstance(each, str) for each in values):
        frames.numbers_in(column._replace(values=present), "the frame")
        return None
    marks = [each for each in values if not frames.reads_as_number(str(each))]
    if marks and len(values) > 4 * len(marks):
        raise DataError(
            f'The column "{column.name}" holds numbers, but also the text {marks[0]!r:.80}.\nConvert it with '
            'pd.to_numeric(column, errors="coerce"), or with .astype("category") if these are categories.'
        )
    figures = [each for each in values if _FIGURE.fullmatch(str(each))]
    if len(figures) > max(_FEW_FIGURES, 0.8 * len(values)):
        raise DataError(
            f'The column "{column.name}" holds numbers or dates as text, such as {figures[0]!r:.80}.\nConvert it with '
            "pd.to_numeric, or read the file with decimal=, thousands= or parse_dates=. If these are categories, use "
            '.astype("category").'
        )
    if len(values) > min(max(_FEW_VALUES, len(present) // 2), _MOST_CATEGORIES):
        raise DataError(
            f'The text column "{column.name}" has {len(values):,} different values in {len(present):,} rows, too many '
            'for categories.\nDrop it, or give it a StringLookup and an Embedding. To insist, use .astype("category").'
        )
    spellings: dict[str, Any] = {}
    for each in (each for each in values if isinstance(each, str)):
        if (other := spellings.setdefault(_spelling(each), each)) != each:
            raise DataError(
                f'The column "{column.name}" has both {other!r:.80} and {each!r:.80}.\nSpell them alike, for example '
                'with .str.strip().str.lower(). If they are two categories, use .astype("category").'
            )
    return sorted(values, key=str)


def _checked(name: Any, categories: Any) -> tuple[Any, ...]:
    listed = tuple(each.item() if isinstance(each, np.generic) else each for each in categories)
    is_plain = all(isinstance(each, str | int | float) for each in listed)
    if isinstance(categories, str) or not (listed and is_plain and len(set(listed)) == len(listed)):
        raise DataError(
            f'The categories of "{name}" must be a list of different texts or numbers, but are {categories!r:.80}.\n'
            "Convert the column with .astype(str)."
        )
    return listed
