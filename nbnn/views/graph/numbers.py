"""Numbers in few characters, since a box has little room."""

import math
from collections.abc import Sequence


def brief(value: float) -> str:
    """Two figures: 0.31, 12, 4.5e-4."""
    if not math.isfinite(value):
        return str(value).replace("nan", "NaN")
    if value == 0 or 0.01 <= abs(value) < 1000:
        return f"{value:.2g}" if abs(value) < 10 else f"{value:.0f}"
    figures, exponent = f"{value:.1e}".split("e")
    return f"{figures}e{int(exponent)}"


def amount(value: float) -> str:
    return _in_units(value, ("", " k", " M", " G", " T"))


def memory(size: float) -> str:
    return _in_units(size, (" B", " kB", " MB", " GB", " TB"))


def duration(seconds: float) -> str:
    return _in_units(seconds * 1e9, (" ns", " µs", " ms", " s"))


def _in_units(value: float, units: Sequence[str]) -> str:
    """Each unit is a thousand of the one before."""
    power = sum(value >= 999.5 * 1000**each for each in range(len(units) - 1))
    return f"{value / 1000**power:.3g}{units[power]}"
