"""What becomes of runs when Python exits."""

import atexit
import os
import sys
import threading
import traceback
from functools import cache

from nbnn.training import console
from nbnn.training.scheduler import SCHEDULER


@cache
def watch_exit() -> None:
    # The hook of concurrent.futures. Unlike atexit's, it runs while threads can start and nothing is torn down.
    threading._register_atexit(_finish_runs)  # type: ignore[attr-defined]


def _finish_runs() -> None:
    """A script that came to its end waits for its runs. One that crashed, and an interactive session, stop them."""
    interactive, crashed = console.is_interactive(), hasattr(sys, "last_value")
    try:
        if not (interactive or crashed):
            _wait_for_unpaused()
    except KeyboardInterrupt:
        atexit.register(_exit_with, 130)
    finally:
        for job in reversed(SCHEDULER.active):
            job.stop()
        # A thread that is in native code while the interpreter is torn down would crash it.
        for job in SCHEDULER.jobs():
            job.join()
    if SCHEDULER.unreported and not interactive:
        for job in SCHEDULER.unreported:
            traceback.print_exception(job.failure())
        atexit.register(_exit_with, 1)


def _wait_for_unpaused() -> None:
    while active := SCHEDULER.active:
        for job in active:
            if job.state == "paused":
                job.stop()
        SCHEDULER.wait_until_ended(active[:1], through_pauses=False)


def _exit_with(status: int) -> None:
    """An exit handler can set the status only by ending the process, so it runs the other handlers first."""
    atexit.unregister(_exit_with)
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()
    os._exit(status)
