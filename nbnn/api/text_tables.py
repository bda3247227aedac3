"""Tables of plain text, for the `repr` of comparisons and sweeps."""

from typing import Any

import numpy as np

_LONGEST_CELL = 40


def as_text(table: list[list[Any]]) -> str:
    cells = [list(map(_cell, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def cut_to(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _cell(value: Any) -> str:
    text = "-" if value is None else f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)
    return cut_to(text.replace("\n", " "), _LONGEST_CELL)
