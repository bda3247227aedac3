"""Reads columns by name, and names the column in which something is wrong.

A frame is one of pandas, of any library that narwhals knows, or a structured array. None of these is imported for it.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nbnn.data.memory_maps import unmapped
from nbnn.errors import DataError
from nbnn.graph.node import Array

_MOST_LISTED = 12
_NO_FRAMES = (list, tuple, dict, int, float, str, np.generic, type(None))
_NO_SERIES = (np.ndarray, *_NO_FRAMES)
_FRAME_METHODS = ("__array__", "__arrow_c_stream__", "__dataframe__", "collect")


class Column(NamedTuple):
    name: Any
    values: Array
    missing: Array
    dtype: Any
    """As its own library calls it."""
    categories: Callable[[], list[Any]] | None = None
    """For a column of a categorical type."""


@dataclass(frozen=True, eq=False)
class Frame:
    """Some columns of a user's frame or series. One that is not asked for is never converted."""

    native: Any
    labels: list[Any]
    """Of all the columns of `native`."""
    places: Sequence[int]
    read: Callable[[Any, int, Any], Column]

    @property
    def shape(self) -> tuple[int, ...]:
        rows = len(next(iter(self.native.values())) if isinstance(self.native, Mapping) else self.native)
        return (rows,) if _is_pandas(self.native, "Series") else (rows, len(self.places))

    def __len__(self) -> int:
        return self.shape[0]

    def at(self, places: Sequence[int]) -> "Frame":
        """Some of its columns."""
        return replace(self, places=[self.places[each] for each in places])


def _is_pandas(given: Any, kind: str = "DataFrame") -> bool:
    return isinstance(given, getattr(sys.modules.get("pandas"), kind, ()))


def is_frame(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.dtype.names is not None and given.ndim == 1
    if isinstance(given, _NO_FRAMES):
        return False
    if isinstance(given, Frame) or _is_pandas(given):
        return True
    has_columns = hasattr(type(given), "columns") or "columns" in getattr(given, "__dict__", ())
    is_structured = getattr(getattr(given, "dtype", None), "fields", None) is not None
    return is_structured or (has_columns and any(hasattr(type(given), each) for each in _FRAME_METHODS))


def is_table(given: Any) -> bool:
    """A frame, or a series of pandas. Other libraries' series are arrays."""
    return is_frame(given) or (not isinstance(given, _NO_SERIES) and _is_pandas(given, "Series"))


def rank_of(given: Any) -> int:
    """0 for a list, too."""
    if isinstance(given, np.ndarray | np.generic) and not given.dtype.names:
        return given.ndim
    if is_frame(given):
        return 2
    return getattr(given, "ndim", len(getattr(given, "shape", [0] * hasattr(type(given), "__array__"))))


def lists_columns(given: Any) -> bool:
    """Whether it is a dict that could be a frame."""
    if not (isinstance(given, Mapping) and given):
        return False
    are_flat = all(np.ndim(x[:1] if isinstance(x, list | tuple) else x) == 1 for x in given.values())
    return are_flat and len(set(map(len, given.values()))) == 1


def named_row(given: Any) -> dict[str, Any]:
    """By column, the values of a series, a dict, a named tuple or a record. Empty for anything else."""
    if type(given) in (np.ndarray, list, tuple):
        return {}
    if _is_pandas(given, "Series") or isinstance(given, Mapping):
        row = dict(given.items())
    else:
        names = given.dtype.names if isinstance(given, np.void) else getattr(given, "_fields", None)
        row = dict(zip(names, given, strict=True)) if names else {}
    is_flat = all(isinstance(name, str) and not isinstance(x, list) and not rank_of(x) for name, x in row.items())
    return row if is_flat else {}


def is_record(given: Any) -> bool:
    """Whether it is a dict with a single value for each column."""
    return (
        isinstance(given, Mapping)
        and not any(isinstance(each, tuple | Mapping) or hasattr(each, "__next__") for each in given.values())
        and bool(named_row(given))
    )


def opened(table: Any) -> Frame:
    """Also from a dict of columns."""
    if isinstance(table, Frame):
        return table
    read: Callable[[Any, int, Any], Column] = _plain_column
    if _is_pandas(table) or _is_pandas(table, "Series"):
        labels, read = table.columns.tolist() if table.ndim == 2 else [table.name], _pandas_column
    elif isinstance(table, Mapping) or getattr(getattr(table, "dtype", None), "names", None):
        labels = list(table if isinstance(table, Mapping) else table.dtype.names)
    else:
        import narwhals.stable.v2 as narwhals  # Only now, since it takes a while.

        is_struct_series = hasattr(type(table), "struct")
        table = narwhals.from_native(table.struct.unnest() if is_struct_series else table, pass_through=True)
        table = table.collect() if isinstance(table, narwhals.LazyFrame) else table
        labels = list(table.column_names if hasattr(table, "column_names") else table.columns)
        read = _narwhals_column if isinstance(table, narwhals.DataFrame) else read
    return Frame(table, labels, range(len(labels)), read)


def _pandas_column(table: Any, place: int, name: Any) -> Column:
    column = table.iloc[:, place] if table.ndim == 2 else table
    if column.dtype.name.startswith("period"):
        column = column.dt.to_timestamp()
    elif column.dtype.name == "category" and column.cat.categories.dtype.name.startswith("interval"):
        column = column.cat.rename_categories(str)  # As pd.cut gives them.
    categories = column.cat.categories.tolist if column.dtype.name == "category" else None
    return Column(name, column.to_numpy(), column.isna().to_numpy(), column.dtype, categories)


def _narwhals_column(frame: Any, place: int, name: Any) -> Column:
    column = frame.get_column(name)
    found = _column_of(name, column.to_numpy(), column.is_null().to_numpy())._replace(dtype=column.dtype)
    if hasattr(column.dtype, "categories"):
        return found._replace(categories=lambda: list(column.dtype.categories))
    is_categorical = type(column.dtype).__name__ == "Categorical"
    return found._replace(categories=lambda: sorted(set(found.values[~found.missing]))) if is_categorical else found


def _plain_column(table: Any, place: int, name: Any) -> Column:
    given = table[name] if hasattr(table, "__getitem__") else np.asarray(table)[:, place]
    if _is_pandas(given, "Series"):
        return _pandas_column(given, 0, name)
    values = unmapped(np.asarray(given))
    # NumPy would spell a NaN among texts as "nan".
    values = np.array(given, object) if isinstance(given, list | tuple) and values.dtype.kind == "U" else values
    return _column_of(name, values, np.ma.getmask(given))


def _column_of(name: Any, values: Array, masked: Any) -> Column:
    if values.ndim != 1:
        raise DataError(f'The column "{name}" holds arrays, where one value for each row is needed.')
    values = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    missing = np.fromiter(map(_is_missing, values), bool, len(values)) if values.dtype == object else values != values
    return Column(name, values, missing | masked, values.dtype)


def _is_missing(value: Any) -> bool:
    """None, NaN, NaT, or the NA of pandas, which compares as neither true nor false."""
    if isinstance(value, str):
        return False
    if value is None or type(value).__name__ == "NAType":
        return True
    return isinstance(differs := value != value, bool | np.bool_) and bool(differs)


def copied(table: Any) -> Any:
    """Arrow's tables cannot change."""
    if hasattr(type(table), "collect"):
        return opened(table)
    if isinstance(table, np.ndarray):
        table = unmapped(table)
    if isinstance(table, Frame) and isinstance(table.native, Mapping):
        return replace(table, native={name: copy(each) for name, each in table.native.items()})
    return table.copy() if hasattr(table, "copy") else table.clone() if hasattr(table, "clone") else table


def listed(names: Iterable[Any]) -> str:
    shown = [f'"{name}"' for name in names]
    return ", ".join(shown[:_MOST_LISTED]) + f" and {len(shown) - _MOST_LISTED} more" * (len(shown) > _MOST_LISTED)


def names_of(table: Any) -> list[str]:
    frame = opened(table)
    return [str(frame.labels[place]) for place in frame.places]


def selected(table: Any, wanted: Sequence[str], label: str, unread: Sequence[str] = ()) -> Frame:
    """Those columns, in that order. A frame whose columns are only numbered counts as an array.

    Those that are `unread` get a place even if it lacks them.
    """
    names = names_of(frame := opened(table))
    is_unnamed = not any(isinstance(each, str | tuple) for each in frame.labels)
    if names == list(wanted) or (len(names) == len(wanted) and is_unnamed and set(names) != set(wanted)):
        return frame
    if absent := [name for name in unread if name not in names]:
        added = range(len(frame.labels), len(frame.labels) + len(absent))
        frame = replace(frame, labels=[*frame.labels, *absent], places=[*frame.places, *added])
    present, names = names, names + absent
    counts = Counter(names)
    if missing := [name for name in wanted if not counts[name]]:
        raise DataError(
            f"The frame lacks the column{'s' * bool(missing[1:])} {listed(missing)}, which the model needs for {label}."
            f" It has {listed(present)}.\nAdd or rename them; a missing value is None. To go by position instead, "
            "pass frame.to_numpy()."
        )
    refuse_repeats(name for name in names if counts[name] > 1 and name in wanted)
    places = {name: place for place, name in enumerate(names)}
    return frame.at([places[name] for name in wanted])


def refuse_repeats(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"The frame has more than one column named {listed(repeated)}.\nRename or drop the others.")


def columns_of(table: Any) -> list[Column]:
    frame = opened(table)
    return [frame.read(frame.native, place, frame.labels[place]) for place in frame.places]


def title(column: Column, label: str) -> str:
    return f"The column for {label}" if column.name is None else f'The column "{column.name}" of {label}'


def whole_columns(table: Any, label: str) -> list[Column]:
    """With no value missing."""
    columns = columns_of(table)
    if not (faulty := [each for each in columns if each.missing.any()]):
        return columns
    rows = np.flatnonzero(faulty[0].missing)
    more = f" Values are missing in {listed(each.name for each in faulty[1:])} too." if faulty[1:] else ""
    raise DataError(
        f"{title(faulty[0], label)} has {len(rows):,} missing value{'s' * (len(rows) > 1)} (NaN), first in row "
        f"{rows[0]}.{more}\nDrop those rows with df.dropna(), fill them in with df.fillna(...), or drop the column."
    )


def at_once(frame: Frame) -> Array | None:
    """Plain numbers in a frame of pandas, which is slow to give its columns one by one."""
    if not _is_pandas(frame.native):
        return None
    chosen = frame.native if isinstance(frame.places, range) else frame.native.take(frame.places, axis=1)
    values: Array = chosen.to_numpy()
    return values if values.dtype.kind in "iub" or (values.dtype.kind == "f" and np.isfinite(values).all()) else None


def _joined(frame: Frame, columns: Sequence[Array]) -> Array:
    if len({each.dtype.kind in "fiub" for each in columns}) > 1:
        columns = [each.astype(object) for each in columns]
    return np.column_stack(columns).reshape(frame.shape) if columns else np.empty(frame.shape)


def values_of(table: Any, label: str) -> Array:
    """Of any type, with none missing."""
    values = at_once(frame := opened(table))
    return _joined(frame, [each.values for each in whole_columns(frame, label)]) if values is None else values


def numbers_of(table: Any, label: str) -> Array:
    values = at_once(frame := opened(table))
    return (
        _joined(frame, [numbers_in(each, label) for each in whole_columns(frame, label)]) if values is None else values
    )


def arrays_of(table: Any) -> list[Array]:
    """Unchecked: its numbers in one array, and each other column by itself."""
    if (values := at_once(frame := opened(table))) is not None:
        return [values]
    columns = []
    for place in frame.places:
        try:
            columns.append(frame.read(frame.native, place, frame.labels[place]).values)
        except DataError:  # The model may not need it.
            continue
    numbers = [each for each in columns if each.dtype.kind in "fiub"]
    return [np.column_stack(each) for each in [numbers] if each] + [x for x in columns if x.dtype.kind not in "fiub"]


def is_real(value: Any) -> bool:
    return isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def numbers_in(column: Column, label: str) -> Array:
    values = column.values
    if values.dtype.kind not in "fiub":
        if texts := [(row, each) for row, each in enumerate(values.tolist()) if isinstance(each, str)]:
            row, text = next((each for each in texts if not reads_as_number(each[1])), texts[0])
            raise DataError(
                f"{title(column, label)} holds text, such as {text!r:.80} in row {row}, where numbers are needed.\n"
                "Drop the column, or convert it with pd.to_numeric. If it holds categories, start the model with "
                'layers.TableEncoder(frame), or use pd.get_dummies. Class labels need loss="cross_entropy".'
            )
        if values.dtype != object or not all(map(is_real, values)):
            raise DataError(
                f"{title(column, label)} has the type {column.dtype}, where numbers are needed.\n"
                "Drop the column, or make numbers of it, such as column.dt.year for dates."
            )
        values = values.astype(float)
    if not (finite := np.isfinite(values)).all():
        raise DataError(
            f"{title(column, label)} has {values[finite.argmin()]} in row {finite.argmin()}, which is not finite.\n"
            "Drop that row, or replace the value."
        )
    return values


def reads_as_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def bytes_of(table: Any) -> int:
    """Roughly, for other libraries than pandas."""
    frame = opened(table)
    if _is_pandas(frame.native) or _is_pandas(frame.native, "Series"):
        return int(np.sum(frame.native.memory_usage(deep=True)))
    return 8 * len(frame) * len(frame.labels)


def refuse_other_order(tables: Iterable[tuple[Any, str]]) -> None:
    """Rows pair by position. With the same index in another order, nothing tells whether that is what was meant."""
    natives = ((each.native if isinstance(each, Frame) else each, label) for each, label in tables)
    indices = [(each.index, label) for each, label in natives if _is_pandas(each) or _is_pandas(each, "Series")]
    for theirs, label in indices[1:]:
        mine = indices[0][0]
        if len(mine) == len(theirs) and not mine.equals(theirs) and mine.isin(theirs).all() and theirs.isin(mine).all():
            raise DataError(
                f"The index of {label} has the same rows as that of {indices[0][1]}, but in another order.\n"
                "To pair rows by index, pass it with .loc[x.index]. To pair them by position, pass it with .to_numpy()."
            )
