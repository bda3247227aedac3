"""The types of MXNet's attributes, and how each is read from the text that symbol files hold."""

import math
import re
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin


class Within(NamedTuple):
    """Limits a number, or each number of a tuple."""

    low: float
    high: float = math.inf


Axes = tuple[int, ...]
Count = Annotated[int, Within(1)]
Sizes = Annotated[tuple[int, ...], Within(1)]
Widths = Annotated[tuple[int, ...], Within(0)]
NotNegative = Annotated[float, Within(0)]
Share = Annotated[float, Within(0, 1)]
FloatType = Literal["float16", "bfloat16", "float32", "float64"]
DataType = Literal[FloatType, "int8", "uint8", "int32", "int64", "bool"]

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def parse(text: str, kind: Any) -> Any:
    """The value that `text` spells, or a ValueError that says what was expected."""
    text, origin, parts = text.strip(), get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _limited(parse(text, parts[0]), parts[1])
    if origin in (Union, UnionType):
        return None if text == "None" else parse(text, next(each for each in parts if each is not NoneType))
    if origin is tuple:
        inner = text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
        items = inner.strip().removesuffix(",").split(",") if inner.strip() else []
        return tuple(parse(item, parts[0]) for item in items)
    if origin is Literal:
        value = parse(text, type(parts[0]))
        if value not in parts:
            raise ValueError(f"nbnn implements only {', '.join(map(str, parts))}")
        return value
    return _PLAIN[kind](text)


def _limited(value: Any, limits: Within) -> Any:
    if not all(limits.low <= each <= limits.high for each in (value if isinstance(value, tuple) else [value])):
        span = f"{limits.low} or more" if limits.high == math.inf else f"from {limits.low} to {limits.high}"
        raise ValueError(f"it must be {span}")
    return value


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("it must be True or False")
    return _BOOLEANS[text.lower()]


def _integer(text: str) -> int:
    # Python 2 wrote long integers as 3L.
    if not re.fullmatch(r"[+-]?[0-9]{1,10}L?", text):
        raise ValueError(f"{text!r} is not an integer of up to 10 digits")
    return int(text.removesuffix("L"))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None


_PLAIN: dict[type, Callable[[str], Any]] = {bool: _boolean, int: _integer, float: _number, str: str}
