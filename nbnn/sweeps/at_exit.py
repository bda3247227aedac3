"""What becomes of sweeps when Python exits: the same as of runs."""

from __future__ import annotations

import threading
import traceback
from contextlib import suppress
from functools import cache
from os import getpid
from typing import TYPE_CHECKING

from nbnn.errors import TrainingError
from nbnn.process import shutdown

if TYPE_CHECKING:
    from nbnn.sweeps.sweep import Sweep

UNSETTLED: dict[Sweep, int] = {}
"""Those that are active, or whose failure no call has raised; each with its process."""


def watch(sweep: Sweep) -> None:
    UNSETTLED[sweep] = getpid()
    _watch_exit()


@cache
def _watch_exit() -> None:
    # The last to register is the first to be called: sweeps end while runs can start and executors take work.
    shutdown.watch_exit()
    with suppress(RuntimeError):  # The main thread has ended already.
        threading._register_atexit(_finish_sweeps)  # type: ignore[attr-defined]


def _finish_sweeps() -> None:
    for sweep in [each for each, process in list(UNSETTLED.items()) if process == getpid()]:
        try:
            if shutdown.should_wait():
                sweep.wait()
        except KeyboardInterrupt:
            shutdown.note_failure(is_interrupt=True)
        except TrainingError as error:
            traceback.print_exception(error)
            shutdown.note_failure()
        sweep.stop()
