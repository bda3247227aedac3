"""Tells the user that a call is waiting, in a notebook's cell or in a terminal."""

import sys
import threading
import time
from typing import Any, NamedTuple

from nbnn.offers.names import running_shell
from nbnn.process import fork

# A shorter wait is over before the notice could be read.
_NOTICE_DELAY = 0.5
_BAR_INTERVAL_IN_FILES = 10.0

_last_said: object = None


def in_notebook() -> bool:
    return getattr(running_shell(), "kernel", None) is not None


def is_interactive() -> bool:
    """A child that was forked from a session has its shell, but nobody at it."""
    return (running_shell() is not None or hasattr(sys, "ps1")) and not fork.is_multiprocessing_child()


def say_once(text: str, about: object) -> None:
    """Not again and again from a loop in one cell."""
    global _last_said
    said = (text, about, getattr(running_shell(), "execution_count", None))
    if said != _last_said:
        _last_said = said
        print(text, file=sys.stderr)


class Awaited(NamedTuple):
    """How the work stands that a call waits for."""

    kind: str
    name: str
    state: str
    unit: str
    done: int
    total: int
    figures: str = ""


class Waiting:
    """Shows nothing."""

    def show(self, work: Awaited) -> None:
        """Called a few times a second, and once more when the work has ended."""

    def close(self) -> None:
        pass


class _CellNotice(Waiting):
    """A line among the cell's outputs, which is written over and at last left empty."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._output: Any = None

    def show(self, work: Awaited) -> None:
        if time.monotonic() - self._began >= _NOTICE_DELAY:
            self._write(
                f'Waiting for the {work.kind} "{work.name}": {work.state}, at {work.unit} {work.done:,} of '
                f"{work.total:,}. Interrupting this cell does not harm the {work.kind}."
            )

    def close(self) -> None:
        if self._output is not None:
            self._write("")

    def _write(self, text: str) -> None:
        if self._output is None:
            self._output = sys.modules["IPython.display"].display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._output.update({"text/plain": text}, raw=True)


class _ProgressBar(Waiting):
    def __init__(self) -> None:
        self._bar: Any = None
        self._name = ""  # A bar that TQDM_DISABLE has turned off keeps no name.

    def show(self, work: Awaited) -> None:
        if self._bar is None or self._name != work.name or work.done < self._bar.n:
            from tqdm import tqdm

            self.close()
            self._name = work.name
            interval = 0 if sys.stderr.isatty() else _BAR_INTERVAL_IN_FILES
            self._bar = tqdm(
                desc=work.name, total=work.total, initial=work.done, unit=work.unit, mininterval=interval, miniters=0
            )
        self._bar.total = work.total
        self._bar.set_postfix_str(work.figures, refresh=False)
        self._bar.update(work.done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def waiting() -> Waiting:
    # What other threads than the main one print could land in any cell.
    if threading.current_thread() is not threading.main_thread() or sys.stderr is None:
        return Waiting()
    return _CellNotice() if in_notebook() else _ProgressBar()
