"""Reads the numbers that users type into views."""

import re
from collections.abc import Callable
from typing import TypeVar

Number = TypeVar("Number", int, float)


def parsed(text: str, kind: Callable[[str], Number], requirement: str) -> Number:
    try:
        return kind(text)
    except ValueError:
        raise ValueError(f"{requirement}, but got {text!r}.") from None


def typed_rate(text: str) -> float:
    return parsed(text, float, "The learning rate must be a number")


def typed_count(text: str, name: str) -> int:
    return parsed(text, _whole_number, f"{name} must be a whole number")


def _whole_number(text: str) -> int:
    """Views write thousands with commas, so they read them too. "1,5" is still a mistake."""
    return int(re.sub(r",(?=\d{3}\b)", "", text))
