"""One layer that turns a table as it comes into features."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from nbnn.data import frames
from nbnn.data.adaptive import Reader
from nbnn.data.arrays import exact_numbers
from nbnn.data.batches import Signature
from nbnn.errors import DataError, ShapeError
from nbnn.graph import ops
from nbnn.graph.build_context import building
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import Array, Node
from nbnn.layers.table.column_kinds import MISSING, PERIODS, UNKNOWN, Category, Date, Ignored, Kind, Number, kind_from
from nbnn.layers.table.column_survey import FEW_FIGURES, kind_of
from nbnn.layers.table.normalization import Standardizing, centred, deviation, nested, restored, shrunk
from nbnn.network.inputs import Input
from nbnn.network.tensor import Tensor

K = TypeVar("K", bound=Kind)

GAP = -3e38
"""Stands for a missing number, since a NaN among a model's inputs is a mistake."""


class TableEncoder(Standardizing, Reader):
    """Makes features of a table's numbers, dates and categories, with values missing or not. See its `summary`.

    `columns` is a table, or a dict that has None for each column of numbers and a list for each of categories.
    `types` overrules what it makes of a table's columns, by name: "number", "one_hot", "embedding", "ignored", or
    the format of dates, such as "%d/%m/%Y". A missing number counts as the mean, and an unknown category sets nothing.
    The statistics come from `adapt`, or else from the training rows of the first `fit`.
    """

    columns: Any
    offset: Any = None
    types: Any = None

    data_settings = ("columns",)

    def __post_init__(self) -> None:
        given, types = self.columns, {str(name): each for name, each in (self.types or {}).items()}
        if (table := _table_in(given)) is not None:
            frames.refuse_repeats(names := frames.names_of(table))
            if unknown := types.keys() - names:
                raise DataError(f"types names {frames.listed(unknown)}, but the columns are {frames.listed(names)}.")
            given = {name: _surveyed(table, place, types.get(name)).stored() for place, name in enumerate(names)}
        elif types:
            raise TypeError("TableEncoder takes types only with a table.")
        if not (isinstance(given, Mapping) and given):
            raise TypeError(f"TableEncoder takes a frame with columns, or a dict of them, but got {given!r:.80}.")
        self.columns, self.types = {str(name): kind_from(name, each).stored() for name, each in given.items()}, None
        if len(self._of(Ignored)) == len(self.columns):
            raise DataError("TableEncoder would leave out every column.\n" + "\n".join(self.notes))
        if self.offset is not None:
            self.offset = nested(np.asarray(self.offset, float))

    def _start(self) -> None:
        super()._start()
        self._parsed: tuple[Any, dict[str, Kind]] = (None, {})

    @property
    def _kinds(self) -> dict[str, Kind]:
        if self._parsed[0] is not self.columns:
            self._parsed = (self.columns, {name: kind_from(name, each) for name, each in self.columns.items()})
        return self._parsed[1]

    def _of(self, kind: type[K]) -> dict[str, K]:
        return {name: each for name, each in self._kinds.items() if isinstance(each, kind)}

    @property
    def column_names(self) -> list[str]:
        return list(self.columns)

    @property
    def unread_columns(self) -> list[str]:
        return list(self._of(Ignored))

    @property
    def encoded_columns(self) -> list[str]:
        """In the order of its input: the numbers and dates, the categories, and those that it leaves out."""
        return [*self._of(Number), *self._of(Category), *self._of(Ignored)]

    @property
    def feature_names(self) -> list[str]:
        """Of its outputs."""
        names = list(self._of(Number))
        for name, kind in self._of(Category).items():
            names += [f"{name}[{n}]" for n in range(kind.embedding)] or [f"{name}={x}" for x in kind.categories]
        cycles = ((name, cycle) for name, kind in self._of(Date).items() for cycle in kind.cycles)
        names += [f"{name}: {wave} of {cycle}" for name, cycle in cycles for wave in ("sine", "cosine")]
        return names + [f"{name} is missing" for name in self.encoded_columns if self._kinds[name].gaps]

    @property
    def account(self) -> dict[str, str]:
        """By column, what it makes of it, in words."""
        return {
            name: kind.account + "; a feature marks its gaps" * kind.gaps + f": {kind.note}" * bool(kind.note)
            for name, kind in self._kinds.items()
        }

    def summary(self) -> None:
        """Print its `account`."""
        width = max(map(len, self.columns))
        print("\n".join(f"{name:{width}}  {text}" for name, text in self.account.items()))

    @property
    def notes(self) -> list[str]:
        return [
            f'TableEncoder leaves out the column "{name}": {kind.note}. To use it, name it in types=.'
            if isinstance(kind, Ignored)
            else f'TableEncoder uses the column "{name}", but {kind.note}. To leave it out, give types='
            f'{{"{name}": "ignored"}}.'
            for name, kind in self._kinds.items()
            if kind.note
        ]

    @property
    def mixes_features(self) -> bool:
        return False

    def read(self, given: Any, label: str) -> Array:
        values = self.values_in(given, label)
        if (offset := self._offset) is not None:
            values = values.astype(np.float64, copy=False)
            values[:, : len(offset)] = shrunk(values[:, : len(offset)], offset)
        return np.where(gaps, GAP, values) if (gaps := np.isnan(values)).any() else values

    def shown(self, row: Array, place: int) -> str:
        """In words, a value of a row that `read` gave."""
        value, kind = float(row[place]), self._kinds[self.encoded_columns[place]]
        if isinstance(kind, Category):
            return {MISSING: "missing", UNKNOWN: "unknown"}.get(int(value)) or str(kind.categories[int(value)])
        if value < GAP / 2:
            return "missing"
        value = value if self._offset is None else restored(value, float(self._offset[place]))
        if isinstance(kind, Date):
            return str(np.datetime64(round(value * 1440), "m").astype("M8[m]" if "day" in kind.cycles else "M8[D]"))
        return f"{value:.6g}"

    @property
    def _offset(self) -> Array | None:
        """An edit of the columns may have left it unfit."""
        offset = super()._offset
        return offset if offset is not None and offset.shape == (len(self._of(Number)),) else None

    def values_in(self, given: Any, label: str) -> Array:
        """A value for each of `encoded_columns`: a number, days since 1970, NaN, or a category's place in its list."""
        if not frames.is_frame(given) and (row := frames.named_row(given)).keys() & self.columns.keys():
            given = Signature().framed([row])
        if not frames.is_frame(given):
            raise DataError(
                f"TableEncoder needs a frame or records for {label}, but got {type(given).__name__}.\n"
                "Make one with pd.DataFrame(rows, columns=...)."
            )
        frame = frames.selected(given, self.column_names, label, self.unread_columns)
        places = {name: place for place, name in enumerate(self.columns)}

        def read(kinds: Mapping[str, Kind]) -> list[Array]:
            columns = frames.columns_of(frame.at([places[name] for name in kinds]))
            return [kind.read(column, label) for kind, column in zip(kinds.values(), columns, strict=True)]

        numbers = self._of(Number)
        plain = frames.at_once(frame.at([places[name] for name in numbers])) if numbers and not self._of(Date) else None
        parts = [*(read(numbers) if plain is None else [plain]), *read(self._of(Category))]
        values = np.column_stack(parts + [np.zeros(len(frame))] * len(self.unread_columns))
        exact_numbers(values if plain is not None else np.nan_to_num(values), 2, label)
        return values

    @property
    def is_adapted(self) -> bool:
        return super().is_adapted or not self._of(Number)

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        """The categories stay as they are."""
        if count := len(self._of(Number)):
            self._measure((part[:, :count] for part in parts), [1], has_gaps=True)

    def declared_inputs(self) -> list[Tensor]:
        return [Input((len(self.columns),))]

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if not (inputs[0].layer.is_input and inputs[0].dtype == FLOAT32.name):
            raise ShapeError(f"reads a frame, so it comes first.\nCall it on nbnn.Input(({len(self.columns)},)).")

    def build(self, x: Node) -> Node:
        if x.shape[1:] != (len(self.columns),):
            raise ShapeError(f"has {len(self.columns)} columns.\nCall it on nbnn.Input(({len(self.columns)},)).")
        numbers, parts, waves, marks = self._of(Number), [], list[Node](), []
        if count := len(numbers):
            mean, variance = self._statistics([count])
            is_present, difference = x[:, :count] > GAP / 2, centred(x[:, :count], mean, self._offset)
            parts.append(ops.where(is_present, difference / deviation(variance), 0))
            for place, kind in enumerate(numbers.values()):
                one = slice(place, place + 1)
                if cycles := getattr(kind, "cycles", ()):
                    waves += _waves(difference[:, one] + mean[one], is_present[:, one], cycles)
                marks += [ops.logical_not(is_present[:, one])] if kind.gaps else []
        for place, category in enumerate(self._of(Category).values(), start=count):
            with building(wraps=True):  # The host has numbered the categories, which spares a check.
                parts.append(self._features_of(x[:, place].astype(INT32), category, place))
            marks += [ops.equal(x[:, place : place + 1], MISSING)] if category.gaps else []
        return ops.concatenate([*parts, *waves, *(each.astype(FLOAT32) for each in marks)], -1)

    def _features_of(self, numbers: Node, kind: Category, place: int) -> Node:
        if not kind.embedding:
            return ops.one_hot(numbers, len(kind.categories))
        table = self.param(f"embedding{place}", (len(kind.categories), kind.embedding), "random_uniform")
        return ops.where(numbers[:, None] >= 0, ops.take(table, numbers, from_end=False), 0)


def _waves(days: Node, is_present: Node, cycles: Sequence[str]) -> Iterator[Node]:
    for cycle in cycles:
        turns = ops.where(is_present, days, 0) / PERIODS[cycle]
        angle = (turns - ops.floor(turns)) * math.tau
        yield from (ops.where(is_present, wave(angle), 0) for wave in (ops.sin, ops.cos))


def _surveyed(table: frames.Frame, place: int, wanted: str | None) -> Kind:
    """A column that is to be ignored may hold anything."""
    return Ignored() if wanted == "ignored" else kind_of(frames.columns_of(table.at([place]))[0], wanted)


def _table_in(given: Any) -> frames.Frame | None:
    """A dict of lists is a table if they could not be categories: for a repeat, a gap, a date or many fractions."""
    if isinstance(given, Mapping):
        if not frames.lists_columns(given) or all(isinstance(each, tuple) for each in given.values()):
            return None
        table = frames.opened(given)
        return None if all(map(_lists_categories, frames.columns_of(table))) else table
    given = Signature().framed(given)
    return frames.opened(given) if frames.is_frame(given) else None


def _lists_categories(column: frames.Column) -> bool:
    values = column.values.tolist()
    if column.missing.any() or column.values.dtype.kind in "mM" or len(set(values)) < len(values):
        return False
    are_plain = all(isinstance(each, str | int | float) for each in values)
    return are_plain and sum(isinstance(each, float) and each % 1 != 0 for each in values) <= FEW_FIGURES
