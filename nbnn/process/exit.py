"""What becomes of work in the background when Python exits.

A script that runs to its last line waits for it. `sys.exit`, a crash and the end of an interactive session stop it.
"""

import atexit
import opcode
import os
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Protocol

from nbnn.process import console, fork

_FAILED, _INTERRUPTED = 1, 130


class Background(Protocol):
    """All work of one kind, such as the runs."""

    def wait_for_all(self) -> None: ...

    def stop_all(self) -> list[str]:
        """End what is left, and its threads. Gives a sentence for each piece of work that this cut short."""

    def take_failures(self) -> Iterable[BaseException]:
        """The errors of this process that no call has raised."""


_kinds: list[Background] = []
_script: FrameType | None = None
_status = 0


def register(kind: Background) -> None:
    """The last to register is the first to end, since it may stand on the others, as sweeps do on runs."""
    _kinds.insert(0, kind)


@cache
def watch() -> None:
    """Call it when work starts."""
    global _script
    _script = _script_frame() or (None if fork.is_multiprocessing_child() else _script)
    try:
        # The hook of concurrent.futures. Unlike atexit's, it runs while threads can start and nothing is torn down.
        threading._register_atexit(_after_main_thread)  # type: ignore[attr-defined]
    except RuntimeError:  # The main thread has ended already.
        atexit.register(_after_all_threads)


def should_wait() -> bool:
    return not (console.is_interactive() or _was_cut_short() or _status == _INTERRUPTED)


def _script_frame() -> FrameType | None:
    """The main thread's outermost frame, or in a child of multiprocessing that of `run`. None after the script."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and (caller := frame.f_back) and caller.f_code.co_qualname != "BaseProcess._bootstrap":
        frame = caller
    return None if frame and frame.f_code.co_qualname == "_shutdown" else frame


def _was_cut_short() -> bool:
    """Exit handlers are not told of a SystemExit. But a frame that an exception has left did not end at a return."""
    if _script is None:
        return False
    return not opcode.opname[_script.f_code.co_code[_script.f_lasti]].startswith("RETURN_")


def _other_threads() -> list[threading.Thread]:
    ours = (threading.current_thread(), threading.main_thread())
    return [thread for thread in threading.enumerate() if thread.is_alive() and not (thread.daemon or thread in ours)]


def _after_main_thread() -> None:
    _end_work()
    # Other threads may yet see a failure, or start more work.
    if not _other_threads():
        _report_failures()
    # Only now, so that it comes before all other handlers.
    atexit.register(_after_all_threads)
    if fork.is_multiprocessing_child():
        # It may call no handlers, but it does wait for threads. If none can start, it is one that calls them.
        with suppress(RuntimeError):
            threading.Thread(target=_after_threads_of_child, name="nbnn exit").start()


def _after_threads_of_child() -> None:
    while others := _other_threads():
        others[0].join()
    _after_all_threads()


def _after_all_threads() -> None:
    _end_work()
    _report_failures()
    if _status:
        _exit_with(_status)


def _end_work() -> None:
    global _status
    for kind in _kinds:
        try:
            if should_wait():
                kind.wait_for_all()
        except KeyboardInterrupt:
            _status = _INTERRUPTED
        for sentence in kind.stop_all():
            # After a crash, its traceback should stay the last thing on the screen.
            if not (console.is_interactive() or hasattr(sys, "last_value")):
                print(sentence, "To let it finish, call its wait() first.", file=sys.stderr)


def _report_failures() -> None:
    global _status
    for error in [error for kind in _kinds for error in kind.take_failures()]:
        if not console.is_interactive():
            traceback.print_exception(error)
            _status = _status or _FAILED


def _exit_with(status: int) -> None:
    """A handler sets the status by ending the process. So it runs the others first, unless they are a parent's."""
    if not fork.is_multiprocessing_child():
        atexit.unregister(_after_all_threads)
        atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()
    os._exit(status)


def _start_afresh() -> None:
    global _script, _status
    _script, _status = None, 0
    watch.cache_clear()


# Already now, since a thread may start the first work after the script has ended.
_script = _script_frame()
fork.in_child(_start_afresh)
