"""Checks of the arguments that several layers share."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

PADDING_WORDS = ("valid", "same")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_shape(given: Any) -> bool:
    """One or more integers or Nones, of any value."""
    return isinstance(given, list | tuple) and bool(given) and all(size is None or is_integer(size) for size in given)


def are_sizes(given: Iterable[Any]) -> bool:
    """Each is positive, or None."""
    return all(size is None or (is_integer(size) and size > 0) for size in given)


def integer(layer: object, name: str, value: Any) -> int:
    if not is_integer(value):
        raise TypeError(f"{type(layer).__name__} needs an integer for {name}, but got {value!r}.")
    return int(value)


def number(layer: object, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        limits = f" from {low} to {high}" if high < math.inf else f" of {low} or more" if low > -math.inf else ""
        raise ValueError(f"{type(layer).__name__} needs a number{limits} for {name}, but got {value!r}.")
    return float(value)


def positive_integer(layer: object, name: str, value: Any) -> int:
    if not is_integer(value) or value < 1:
        raise ValueError(f"{type(layer).__name__} needs a positive integer for {name}, but got {value!r}.")
    return int(value)


def sizes_per_axis(layer: object, name: str, value: Any, rank: int) -> tuple[int, ...]:
    sizes = value if isinstance(value, Sequence) else [value] * rank
    if len(sizes) != rank:
        raise ValueError(f"{type(layer).__name__} needs one integer or {rank} for {name}, but got {value!r}.")
    return tuple(positive_integer(layer, name, size) for size in sizes)


def widths_per_axis(layer: object, name: str, value: Any, rank: int, words: Sequence[str] = ()) -> Any:
    """One of `words` in lower case, or one width or one (before, after) pair for each axis."""
    if isinstance(value, str) and value.lower() in words:
        return value.lower()
    widths = value if isinstance(value, list | tuple) else [value] * rank
    pairs = [width if isinstance(width, list | tuple) else (width, width) for width in widths]
    whole = all(len(pair) == 2 and all(is_integer(n) and n >= 0 for n in pair) for pair in pairs)
    if len(pairs) != rank or not whole:
        listed = ", ".join(f'"{word}"' for word in words)
        wanted = f"{listed} or integers" if words else f"a width of 0 or more, {rank} widths or {rank} pairs"
        raise ValueError(f"{type(layer).__name__} needs {wanted} for {name}, but got {value!r}.")
    return tuple(int(before) if before == after else (int(before), int(after)) for before, after in pairs)


def checked_padding(layer: object, value: Any, rank: int, words: Sequence[str] = PADDING_WORDS) -> Any:
    return widths_per_axis(layer, "padding", value, rank, words)


def one_of(layer: object, name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{type(layer).__name__} has no {name} {value!r}. Choose from: {listed}.")
