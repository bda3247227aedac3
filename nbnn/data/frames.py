"""Reads pandas frames and series without importing pandas, and names the column in which something is wrong."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nbnn.errors import DataError
from nbnn.graph.node import Array

_MOST_LISTED = 12


def is_frame(given: Any) -> bool:
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def is_table(given: Any) -> bool:
    """A frame or a series."""
    return is_frame(given) or ("pandas" in sys.modules and isinstance(given, sys.modules["pandas"].Series))


def listed(names: Iterable[Any]) -> str:
    shown = [f'"{name}"' for name in names]
    return ", ".join(shown[:_MOST_LISTED]) + f" and {len(shown) - _MOST_LISTED} more" * (len(shown) > _MOST_LISTED)


def names_of(frame: Any) -> list[str]:
    return [str(name) for name in frame.columns.tolist()]


def selected(frame: Any, wanted: Sequence[str], label: str) -> Any:
    """Those columns, in that order. A frame whose columns are only numbered counts as an array."""
    names = names_of(frame)
    if names == list(wanted) or (len(names) == len(wanted) and _is_unnamed(frame) and set(names) != set(wanted)):
        return frame
    counts = Counter(names)
    if missing := [name for name in wanted if not counts[name]]:
        raise DataError(
            f"The frame lacks the column{'s' * bool(missing[1:])} {listed(missing)}, which the model needs for {label}."
            f" It has {listed(names)}.\nAdd or rename them. To go by position instead, pass frame.to_numpy()."
        )
    refuse_repeats(name for name in names if counts[name] > 1 and name in wanted)
    places = {name: place for place, name in enumerate(names)}
    return frame.iloc[:, [places[name] for name in wanted]]


def _is_unnamed(frame: Any) -> bool:
    return not any(isinstance(name, str | tuple) for name in frame.columns.tolist())


def refuse_repeats(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"The frame has more than one column named {listed(repeated)}.\nRename or drop the others.")


def columns_of(table: Any) -> list[Any]:
    return [column for _, column in table.items()] if is_frame(table) else [table]


def title(column: Any, label: str) -> str:
    return f"The column for {label}" if column.name is None else f'The column "{column.name}" of {label}'


def refuse_missing(table: Any, label: str) -> None:
    if not table.isna().to_numpy().any():
        return
    column, *others = (each for each in columns_of(table) if each.isna().any())
    rows = np.flatnonzero(column.isna().to_numpy())
    more = f" Values are missing in {listed(each.name for each in others)} too." if others else ""
    raise DataError(
        f"{title(column, label)} has {len(rows):,} missing value{'s' * (len(rows) > 1)} (NaN), first in row {rows[0]}."
        f"{more}\nDrop those rows with df.dropna(), fill them in with df.fillna(...), or drop the column."
    )


def values_of(table: Any, label: str) -> Array:
    """Of any type, with none missing."""
    refuse_missing(table, label)
    values: Array = table.to_numpy()
    return values


def numbers_of(table: Any, label: str) -> Array:
    values = table.to_numpy()
    if values.dtype.kind in "iub" or (values.dtype.kind == "f" and np.isfinite(values).all()):
        return np.asarray(values)
    refuse_missing(table, label)
    return np.column_stack([_numbers(column, label) for column in columns_of(table)]).reshape(table.shape)


def _numbers(column: Any, label: str) -> Array:
    values: Array = column.to_numpy()
    if values.dtype.kind not in "fiub":
        if texts := [(row, each) for row, each in enumerate(values.tolist()) if isinstance(each, str)]:
            row, text = next((each for each in texts if not reads_as_number(each[1])), texts[0])
            raise DataError(
                f"{title(column, label)} holds text, such as {text!r:.80} in row {row}, where numbers are needed.\n"
                "Drop the column, or convert it with pd.to_numeric. If it holds categories, start the model with "
                'layers.TableEncoder(frame), or use pd.get_dummies. Class labels need loss="cross_entropy".'
            )
        try:
            values = values.astype(float, casting="unsafe" if values.dtype == object else "safe")
        except (TypeError, ValueError):
            raise DataError(
                f"{title(column, label)} has the type {column.dtype}, where numbers are needed.\n"
                "Drop the column, or make numbers of it, such as column.dt.year for dates."
            ) from None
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


def refuse_other_order(first: Any, second: Any, label: str) -> None:
    """Rows pair by position. With the same index in another order, nothing tells whether that is what was meant."""
    mine, theirs = first.index, second.index
    if len(mine) == len(theirs) and not mine.equals(theirs) and mine.isin(theirs).all() and theirs.isin(mine).all():
        raise DataError(
            f"The index of {label} has the same rows as that of the inputs, but in another order.\n"
            "To pair rows by index, pass it with .loc[x.index]. To pair them by position, pass it with .to_numpy()."
        )
