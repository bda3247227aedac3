"""Reads dates, of any library or as text, as days since 1970. A time without a zone counts as UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from nbnn.graph.node import Array

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_SEPARATED = re.compile(r"\d{1,4}([/.-])\d{1,2}\1\d{1,4}")
_ORDERS = ("Ymd", "dmY", "mdY", "dmy", "mdy", "ymd")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_EPOCH, _DAY = np.datetime64(0, "D"), np.timedelta64(1, "D")


def days_of(values: Array) -> Array:
    """Of NumPy's dates. NaT gives NaN."""
    return np.asarray((values - _EPOCH) / _DAY)


def day_of(value: Any, text_format: str | None = None) -> float | None:
    """None if it is no date. Text may have that format of `strptime`, or else that of ISO 8601."""
    if isinstance(value, np.datetime64):
        return float(days_of(np.asarray(value)))
    if isinstance(value, str):
        value = _parsed(value.strip(), text_format)
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp() / 86_400
    return float((value - date(1970, 1, 1)).days) if isinstance(value, date) else None


def _parsed(text: str, text_format: str | None) -> datetime | None:
    with suppress(ValueError):
        if text_format:
            return datetime.strptime(text, text_format)
    with suppress(ValueError):
        if _ISO.match(text):
            return datetime.fromisoformat(text)
    return None


def formats_of(texts: Sequence[str]) -> list[str]:
    """Those that read all of the texts. More than one means that nothing tells the day from the month."""
    if not (found := _SEPARATED.match(texts[0].strip())):
        return []
    candidates = (found[1].join(f"%{part}" for part in order) + time for order in _ORDERS for time in _TIMES)
    return [each for each in candidates if all(_parsed(text.strip(), each) for text in texts)]
