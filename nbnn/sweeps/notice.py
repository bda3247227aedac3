"""Tells the user that a call waits for a sweep, in a notebook's cell or in a terminal."""

import sys
import time
from collections.abc import Callable

from nbnn.process.console import CellLine, in_notebook, is_seen

_SECONDS_BETWEEN, _SECONDS_BETWEEN_IN_FILES = 0.5, 10.0


class Notice:
    """Shows nothing of a short wait, nor from other threads, whose output could land in any cell."""

    def __init__(self) -> None:
        self._is_seen = is_seen()
        self._due = time.monotonic() + _SECONDS_BETWEEN
        self._line = CellLine()
        self._width = 0

    def show(self, words: Callable[[], str]) -> None:
        if not self._is_seen or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _SECONDS_BETWEEN
        if in_notebook():
            self._line.show(f"{words()} Interrupting this cell does not harm the sweep.")
        elif sys.stderr.isatty():
            self._overwrite(words())
        else:
            self._due += _SECONDS_BETWEEN_IN_FILES
            print(words(), file=sys.stderr)

    def close(self) -> None:
        self._line.clear()
        if self._width:
            self._overwrite("")

    def _overwrite(self, line: str) -> None:
        print(line.ljust(self._width), end="\r", file=sys.stderr, flush=True)
        self._width = len(line)
