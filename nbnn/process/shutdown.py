"""What becomes of runs when Python exits."""

import atexit
import os
import sys
import threading
import traceback
from functools import cache

from nbnn.process import console
from nbnn.training.run.scheduler import SCHEDULER

_INTERRUPTED = 130

_status = 0


@cache
def watch_exit() -> None:
    try:
        # The hook of concurrent.futures. Unlike atexit's, it runs while threads can start and nothing is torn down.
        threading._register_atexit(_after_main_thread)  # type: ignore[attr-defined]
    except RuntimeError:  # The main thread has ended already.
        atexit.register(_after_all_threads)


def _after_main_thread() -> None:
    _finish_runs()
    # Other threads may yet see a failure, or start more runs.
    if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
        _report_failures()
    # Only now, so that it comes before all other handlers.
    atexit.register(_after_all_threads)


def _after_all_threads() -> None:
    _finish_runs()
    _report_failures()
    if _status:
        _exit_with(_status)


def should_wait() -> bool:
    """A script that came to its end waits for its work. One that crashed, and an interactive session, stop it."""
    return not (console.is_interactive() or hasattr(sys, "last_value") or _status == _INTERRUPTED)


def note_failure(*, is_interrupt: bool = False) -> None:
    """For the status that Python exits with."""
    global _status
    _status = _INTERRUPTED if is_interrupt else _status or 1


def _finish_runs() -> None:
    waits = should_wait()
    try:
        if waits:
            _wait_for_unpaused()
    except KeyboardInterrupt:
        waits = False
        note_failure(is_interrupt=True)
    for job in () if waits else reversed(SCHEDULER.active):
        job.stop()
    # A thread that is in native code while the interpreter is torn down would crash it.
    for job in SCHEDULER.jobs():
        if job not in SCHEDULER.active:
            job.join()


def _report_failures() -> None:
    failed, SCHEDULER.unreported = SCHEDULER.unreported, []
    for failure in failed:
        if failure.process == os.getpid() and not console.is_interactive():
            traceback.print_exception(failure.error)
            note_failure()


def _wait_for_unpaused() -> None:
    while active := SCHEDULER.active:
        for job in active:
            if job.state == "paused":
                job.stop()
        SCHEDULER.wait_until_ended(active[:1], through_pauses=False)


def _exit_with(status: int) -> None:
    """An exit handler can set the status only by ending the process, so it runs the other handlers first."""
    atexit.unregister(_after_all_threads)
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()
    os._exit(status)
