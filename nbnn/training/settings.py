"""Checks of the numbers that steer training."""

import math
from numbers import Integral, Real
from typing import Any

# Devices count steps in an int32.
MOST_STEPS = 2**31 - 1


def checked_number(name: str, value: Any, below: float = math.inf) -> float:
    """A number from 0 up to, but not including, `below`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below}"
        raise ValueError(f"{name} must be a finite number, at least 0{limit}, but got {value!r}.")
    return float(value)


def checked_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer, {least} or more, but got {value!r}.")
    return int(value)
