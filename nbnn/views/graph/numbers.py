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


def precise(value: float, spread: float) -> str:
    """With three figures, and more where values that differ by a hundredth of `spread` would look alike."""
    if value == 0 or not math.isfinite(value):
        return brief(value)
    size = math.floor(math.log10(abs(value)))
    finer = size - math.floor(math.log10(spread)) if 0 < spread < math.inf else 3
    figures = min(3 + max(finer, 0), 17)
    if -4 <= size < 9:
        return f"{value:,.{max(figures, size + 1)}g}"
    digits, exponent = f"{value:.{figures - 1}e}".split("e")
    return f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"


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
