"""Tells the user that a call waits for a sweep, in a notebook's cell or in a terminal."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from nbnn.training.console import in_notebook

_SECONDS_BETWEEN, _SECONDS_BETWEEN_IN_FILES = 0.5, 10.0


class Notice:
    """Shows nothing of a short wait, nor from other threads, whose output could land in any cell."""

    def __init__(self) -> None:
        self._is_seen = threading.current_thread() is threading.main_thread() and sys.stderr is not None
        self._due = time.monotonic() + _SECONDS_BETWEEN
        self._output: Any = None
        self._width = 0

    def show(self, words: Callable[[], str]) -> None:
        if not self._is_seen or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _SECONDS_BETWEEN
        if in_notebook():
            bundle = {"text/plain": f"{words()} Interrupting this cell does not harm the sweep."}
            if self._output is None:
                self._output = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
            else:
                self._output.update(bundle, raw=True)
        elif sys.stderr.isatty():
            self._overwrite(words())
        else:
            self._due += _SECONDS_BETWEEN_IN_FILES
            print(words(), file=sys.stderr)

    def close(self) -> None:
        if self._output is not None:
            self._output.update({"text/plain": ""}, raw=True)
        if self._width:
            self._overwrite("")

    def _overwrite(self, line: str) -> None:
        print(line.ljust(self._width), end="\r", file=sys.stderr, flush=True)
        self._width = len(line)
