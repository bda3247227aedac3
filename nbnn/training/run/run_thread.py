"""The thread of a run, and the way in which commands get in between its steps."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, Protocol

from nbnn.backends.device import StopFlag
from nbnn.process import exit
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.states import StateMachine

# Jupyter kills a kernel that takes 2.5 seconds to shut down.
_SECONDS_FOR_A_CALLBACK = 1.0


class Work(Protocol):
    def advance(self) -> None:
        """Called again and again while the run is running."""

    def give_up(self, error: BaseException) -> None:
        """Called with what `advance` has raised."""


class RunThread:
    """It lives for as long as the state machine is active, and sleeps unless that is running."""

    def __init__(self, states: StateMachine) -> None:
        self._states = states
        self.flag = StopFlag()
        """Ends the step range under way after its present step."""
        self.activity: Literal["compiling", "playing", "calling back"] | None = None
        self._commands_waiting = 0
        self._thread: threading.Thread | None = None

    @property
    def is_started(self) -> bool:
        return self._thread is not None

    def start(self, work: Work) -> None:
        """Called with the scheduler's lock. A thread that has not yet seen the run end goes on with its own work."""
        if self._thread is None:
            thread = threading.Thread(target=self._live, args=[work], name=f"nbnn {self._states.name}", daemon=True)
            thread.start()
            self._thread = thread

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """For a command: end the step range under way, and keep the thread from beginning another."""
        with SCHEDULER.changing():
            self._commands_waiting += 1
            try:
                self.flag.set()
                SCHEDULER.condition.wait_for(lambda: self.activity != "playing")
                yield
            finally:
                self._commands_waiting -= 1

    def begin_range(self, is_ready: Callable[[], bool]) -> bool:
        """Commands go first. Return whether steps may then be played, until `end_range`."""
        with SCHEDULER.lock:
            SCHEDULER.condition.wait_for(lambda: not self._commands_waiting)
            if not (self._states.state == "running" and is_ready()):
                return False
            self.flag.clear()
            self.activity = "playing"
            return True

    def end_range(self) -> None:
        with SCHEDULER.lock:
            self.activity = None
            if self._commands_waiting:
                SCHEDULER.condition.notify_all()

    def join(self) -> None:
        """It may still be compiling after the run has ended.

        A callback may never return, so only a script, which waits for all of its work, waits long for one.
        """
        while (thread := self._thread) is not None and thread.is_alive():
            is_overdue = time.monotonic() - self._states.since > _SECONDS_FOR_A_CALLBACK
            if self.activity == "calling back" and is_overdue and not exit.should_wait():
                return
            thread.join(_SECONDS_FOR_A_CALLBACK / 10)

    def forget(self) -> None:
        """In a forked process, which does not have the thread."""
        self._thread, self.activity, self._commands_waiting = None, None, 0

    def _live(self, work: Work) -> None:
        while self._wait_until_running():
            try:
                work.advance()
            except BaseException as error:
                work.give_up(error)
        del work  # The traceback of a failure keeps this frame, which must not keep the run's data.

    def _wait_until_running(self) -> bool:
        with SCHEDULER.lock:
            SCHEDULER.condition.wait_for(lambda: self._states.state not in ("queued", "paused"))
            if self._states.state != "running":
                self._thread = None
            return self._states.state == "running"
