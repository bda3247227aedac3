"""A run's state machine. It knows no model and no thread, and its caller lets one thread in at a time."""

import time
from typing import Literal

from nbnn.errors import TrainingError

State = Literal["queued", "running", "paused", "finished", "stopped", "failed"]
ACTIVE: tuple[State, ...] = ("queued", "running", "paused")

StopCause = Literal["command", "plan", "early stopping", "callback", "another run"]

_NEXT: dict[State, tuple[State, ...]] = {
    "queued": ("queued", "running", "stopped", "failed"),
    "running": ("paused", "finished", "stopped", "failed"),
    "paused": ("running", "stopped", "failed"),
    "finished": ("queued",),
    "stopped": ("queued",),
    "failed": ("queued",),
}


class StateMachine:
    """A command that makes no sense in the present state raises TrainingError. One that is met already does nothing."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.state: State = "queued"
        self.since = time.monotonic()
        self.error: str | None = None
        self.stop_cause: StopCause | None = None
        self.is_held_by_rewind = False
        """Whether it is paused only because it was rewound after its end, and not because somebody asked."""

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE

    def enqueue(self) -> None:
        self._become("queued")
        self.error = self.stop_cause = None

    def start(self) -> None:
        self._become("running")

    def pause(self, *, by_rewind: bool = False) -> None:
        if self.state == "queued":
            raise TrainingError(f'The run "{self.name}" is queued, so it has nothing to pause. It can be stopped.')
        if self.state == "running":
            self._become("paused")
        self.is_held_by_rewind = by_rewind

    def resume(self) -> None:
        if self.state in ("stopped", "failed"):
            way = "extend()" if self.state == "stopped" else "rewind()"
            raise TrainingError(f'The run "{self.name}" has {self.state}. Use {way} or fit() to train on.')
        if self.state == "paused":
            self._become("running")

    def finish(self) -> None:
        self._become("finished")

    def stop(self, cause: StopCause, error: str | None = None) -> None:
        if self.is_active:
            self.stop_cause, self.error = cause, error
            self._become("stopped")

    def fail(self, error: str) -> None:
        self.error = error
        self._become("failed")

    def _become(self, state: State) -> None:
        assert state in _NEXT[self.state], f"A run cannot go from {self.state} to {state}."
        self.state, self.since, self.is_held_by_rewind = state, time.monotonic(), False
