"""Tells the user that a call is waiting, in a notebook's cell or in a terminal."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nbnn.training.run.job import Job

# A shorter wait is over before the notice could be read.
_NOTICE_DELAY = 0.5
_BAR_INTERVAL_IN_FILES = 10.0

_last_said: object = None


def _shell() -> Any:
    module = sys.modules.get("IPython")
    return module and module.get_ipython()


def in_notebook() -> bool:
    return getattr(_shell(), "kernel", None) is not None


def is_interactive() -> bool:
    return _shell() is not None or hasattr(sys, "ps1")


def mention_pause(job: Job) -> None:
    """Say that a read sees a paused run, but not again and again from a loop in one cell."""
    global _last_said
    said = (weakref.ref(job), job.step, getattr(_shell(), "execution_count", None))
    if said != _last_said:
        _last_said = said
        print(f'The run "{job.name}" is paused, so this uses it as it is at step {job.step:,}.', file=sys.stderr)


class CellLine:
    """A line among a cell's outputs, which is written over and at last left empty."""

    def __init__(self) -> None:
        self._output: Any = None

    def show(self, text: str) -> None:
        if self._output is None:
            self._output = sys.modules["IPython.display"].display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._output.update({"text/plain": text}, raw=True)

    def clear(self) -> None:
        if self._output is not None:
            self.show("")


def is_seen() -> bool:
    """What other threads than the main one print could land in any cell."""
    return threading.current_thread() is threading.main_thread() and sys.stderr is not None


class Waiting:
    """Shows nothing."""

    def show(self, job: Job) -> None:
        """Called a few times a second, with the run that holds the call up."""

    def close(self) -> None:
        pass


class _CellNotice(Waiting):
    def __init__(self) -> None:
        self._began, self._line = time.monotonic(), CellLine()

    def show(self, job: Job) -> None:
        if time.monotonic() - self._began >= _NOTICE_DELAY:
            self._line.show(
                f'Waiting for the run "{job.name}": {job.state}, at step {job.step:,} of {job.total_steps:,}. '
                "Interrupting this cell does not harm the run."
            )

    def close(self) -> None:
        self._line.clear()


class _ProgressBar(Waiting):
    def __init__(self) -> None:
        self._job: Job | None = None
        self._bar: Any = None

    def show(self, job: Job) -> None:
        if job is not self._job:
            from tqdm import tqdm

            self.close()
            interval = 0 if sys.stderr.isatty() else _BAR_INTERVAL_IN_FILES
            self._bar = tqdm(
                desc=job.name, total=job.total_steps, initial=job.step, unit="step", mininterval=interval, miniters=0
            )
            self._job = job
        self._draw(job)

    def _draw(self, job: Job) -> None:
        step = job.step
        latest = {name: values[-1] for name, values in job.latest_curves().items() if len(values)}
        if "epoch_loss" in latest:
            latest["loss"] = latest.pop("epoch_loss")
            del latest["epoch_step"]
        self._bar.total = job.total_steps
        self._bar.set_postfix_str(", ".join(f"{name}={value:.4g}" for name, value in latest.items()), refresh=False)
        self._bar.update(step - self._bar.n)

    def close(self) -> None:
        job, self._job = self._job, None
        if job is not None:
            self._draw(job)
            self._bar.close()


def waiting() -> Waiting:
    if not is_seen():
        return Waiting()
    return _CellNotice() if in_notebook() else _ProgressBar()
