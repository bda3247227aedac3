"""A run's state machine, and the thread that drives it."""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self

from nbnn.backends.device import StopFlag
from nbnn.backends.selection import Choice, choose
from nbnn.errors import NbnnError, TrainingError
from nbnn.events import Signal
from nbnn.graph.node import Array
from nbnn.layers.outline import Outline
from nbnn.runtime.locks import new_lock
from nbnn.runtime.store import Values, present_values
from nbnn.training import shutdown
from nbnn.training.course import Course
from nbnn.training.health import Moment
from nbnn.training.printing import printing_to
from nbnn.training.recipe import Recipe, steps_for
from nbnn.training.record import Record
from nbnn.training.scheduler import SCHEDULER
from nbnn.training.schedules import Schedule
from nbnn.training.settings import checked_number
from nbnn.training.step import FOLLOW_SCHEDULE
from nbnn.training.timetable import Timetable

State = Literal["queued", "running", "paused", "finished", "stopped", "failed"]
ACTIVE: tuple[State, ...] = ("queued", "running", "paused")

_LONGEST_LOG = 100_000


class Job:
    """Commands come from any thread, and act between two steps. The scheduler's lock guards all of its state."""

    def __init__(
        self, recipe: Recipe, timetable: Timetable, device: str, name: str, callbacks: Sequence[Callable[[Any], object]]
    ) -> None:
        self.name, self.seed, self.optimizer = name, recipe.seed, recipe.optimizer
        self.changed = Signal()
        """Emitted from any thread, after each tape and each change of state."""
        self._network = network = recipe.objective.network
        self._record = Record(recipe.objective.names, timetable)
        self._course = Course(recipe, self._record)
        self.trained, self.used = frozenset(self._course.trained), frozenset(network.all_parameters())
        self.cancelled: list[Job] = []
        """The runs that were queued behind it when it failed."""
        self.process = os.getpid()
        """The one that last trained it."""
        self.compiler_lock = new_lock()
        self._frozen_layers, self._outline = self._find_frozen_layers(), Outline(network)
        rate = recipe.optimizer.learning_rate
        self._learning_rate = FOLLOW_SCHEDULE if isinstance(rate, Schedule) else float(rate)
        self._device_name, self._callbacks = device, callbacks
        self._choice: Choice | None = None
        self._state: State = "queued"
        self._started_from: Values | None = None
        self._has_values = self._compiling = self._playing = self._calling_back = self._stop_asked = False
        self._interrupters = self._epochs_called_back = 0
        self._flag = StopFlag()
        self._thread: threading.Thread | None = None
        self._error: str | None = None
        self._cause: BaseException | None = None
        self._log = ""

    @property
    def state(self) -> State:
        return self._state

    @property
    def step(self) -> int:
        """How many steps it has taken."""
        return self._record.step

    @property
    def total_steps(self) -> int:
        return self._record.timetable.steps

    def curves(self, start: int = 0) -> dict[str, Array]:
        """The history so far, without waiting. "loss" begins at step `start`; the values of epochs are all there."""
        return self._record.curves(start)

    @property
    def learning_rate(self) -> float:
        """That of the next step. Setting it takes effect from that step, and ends a schedule."""
        schedule = self.optimizer.learning_rate
        if isinstance(schedule, Schedule) and self._learning_rate == FOLLOW_SCHEDULE:
            return schedule(self.step)
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        rate = checked_number("learning_rate", value)
        with self._between_steps():
            self._learning_rate = rate
            SCHEDULER.note_change(self)

    def pause(self) -> None:
        """Hold after the present step. The model then has that step's weights."""
        with self._between_steps():
            if self._state == "queued":
                raise TrainingError(f'The run "{self.name}" is queued, so it has nothing to pause. It can be stopped.')
            if self._state == "running":
                self._publish()
                self._become("paused")

    def resume(self) -> None:
        with SCHEDULER.changing():
            if self._state in ("stopped", "failed"):
                raise TrainingError(f'The run "{self.name}" has {self._state}. Use extend() or fit() to train on.')
            if self._state == "paused":
                self._course.pace.rest()
                self._become("running")

    def stop(self) -> None:
        """End after the present step, keeping the weights."""
        with self._between_steps():
            if self._calling_back and SCHEDULER.inside is self:
                # Whoever waits for the run must not go on while its callbacks are still at work.
                self._stop_asked = True
            elif self._state in ACTIVE:
                self._end("stopped")

    def extend(self, epochs: int | None = None, *, steps: int | None = None) -> Self:
        """Train on, with the same optimizer state and order of data. A run that has ended goes on from its step."""
        with self._between_steps():
            ended = self._state not in ACTIVE
            if self._state == "failed":
                raise TrainingError(f'The run "{self.name}" failed, and cannot be extended. Call fit() again.')
            if ended:
                SCHEDULER.refuse_in_callback("restart a run")
                self.require_unedited("be extended")
                if self._find_frozen_layers() != self._frozen_layers:
                    raise TrainingError(f'Layers were frozen or thawed since the run "{self.name}". Call fit() again.')
            per_epoch = self._record.timetable.training.batches
            self._record.end_at(steps_for(epochs, steps, per_epoch, after=self.step if ended else self.total_steps))
            self._epochs_called_back = min(self._epochs_called_back, self._record.epoch)
            SCHEDULER.note_change(self)
            if ended:
                self._enqueue()
        return self

    def replace_previous(self) -> None:
        """Stop the run that this one is queued behind, and start from the weights that that one started from."""
        if not (ahead := SCHEDULER.ahead_of(self)):
            raise TrainingError(f'The run "{self.name}" is {self._state}, and no longer queued behind another.')
        previous = ahead[-1]
        with previous._between_steps():
            if self._state != "queued":
                raise TrainingError(f'The run "{previous.name}" has ended meanwhile, and its weights were kept.')
            if previous._state in ACTIVE:
                had_begun = previous._state != "queued"
                previous._end("stopped")
                if had_begun and previous._started_from is not None:
                    _assign(previous._started_from)

    def launch(self) -> None:
        with SCHEDULER.changing():
            self._enqueue()

    def require_unedited(self, action: str) -> None:
        if not self._outline.still_holds():
            raise TrainingError(
                f'The model was edited after the run "{self.name}", so the run cannot {action}.\n'
                "Call fit() again, or undo() the edits."
            )

    def latest_values(self) -> Values:
        with self._between_steps():
            return self._values()

    def moment(self) -> Moment:
        """Its weights and optimizer state after the latest step."""
        with self._between_steps():
            return Moment(self.step, self._values(), self._course.optimizer_state(), self.learning_rate)

    def conflicts_with(self, other: Job) -> bool:
        return not (self.trained.isdisjoint(other.used) and other.trained.isdisjoint(self.used))

    def take_turn(self) -> None:
        """Called by the scheduler, once no run is ahead of it."""
        self._course.start_from(present_values(self.used))
        self._has_values = True
        self._started_from = self._started_from or present_values(self.trained)
        self._become("running")

    def failure(self) -> TrainingError:
        error = TrainingError(f'The run "{self.name}" failed. {self._error}')
        error.__cause__ = self._cause
        return error

    def join(self) -> None:
        """Wait for its thread, which may still be compiling after the run has ended."""
        if (thread := self._thread) is not None:
            thread.join()

    def lose_thread(self) -> None:
        """In a forked process. Unless the model has the run's weights, the next call that needs them is told."""
        if self._state == "paused" or (self._state == "running" and SCHEDULER.inside is self):
            self._state = "stopped"
        elif self._state in ACTIVE:
            self._state, self._has_values = "failed", False
            self._error = "It goes on in the process that this one was forked from.\nCall run.wait() before forking."
            SCHEDULER.unreported = [*SCHEDULER.unreported, self]
        self._thread, self._interrupters = None, 0
        self._playing = self._calling_back = self._compiling = self._stop_asked = False

    def _find_frozen_layers(self) -> list[object]:
        return [layer for layer in self._network.all_layers() if not layer.trainable]

    def _become(self, state: State) -> None:
        self._state = state
        SCHEDULER.note_change(self)

    def _enqueue(self) -> None:
        self._network.initialize()
        shutdown.watch_exit()
        if self._thread is None:
            thread = threading.Thread(target=self._work, name=f"nbnn {self.name}", daemon=True)
            thread.start()
            self._thread = thread
        self._error, self.process = None, os.getpid()
        SCHEDULER.enqueue(self)
        self._become("queued")

    @contextmanager
    def _between_steps(self) -> Iterator[None]:
        """Cut the tape short, and keep the run's thread from starting another."""
        with SCHEDULER.changing():
            self._interrupters += 1
            try:
                self._flag.set()
                SCHEDULER.condition.wait_for(lambda: not self._playing)
                yield
            finally:
                self._interrupters -= 1

    def _values(self) -> Values:
        """Those of the last step taken. Before its first turn, a run has only what the model holds."""
        return self._course.values(list(self.used)) if self._has_values else present_values(self.used)

    def _publish(self) -> None:
        _assign(self._course.values(self._course.trained))

    def _end(self, state: State) -> None:
        if self._state != "queued":
            try:
                self._course.check_weights()
            except TrainingError as error:
                self._fail(error)
                return
            self._publish()
        self._become(state)
        SCHEDULER.remove(self)

    def _fail(self, error: BaseException) -> None:
        ours = isinstance(error, NbnnError)
        self._error = str(error) if ours else f"At step {self.step:,}, {type(error).__name__}: {error}"
        self._cause = None if type(error) is TrainingError else error
        # The frames of the traceback would keep the device's memory.
        traceback.clear_frames(error.__traceback__)
        try:
            self._publish()
        except Exception as broken:
            self._error += f"\nThe weights could not be read back, so the model keeps its earlier ones: {broken}"
        self._course.close(present_values(self.used))
        self.cancelled = SCHEDULER.waiting_for(self)
        SCHEDULER.unreported = [*SCHEDULER.unreported, self]
        self._become("failed")
        SCHEDULER.remove(self)
        for job in self.cancelled:
            job._error = f'Cancelled, because the run "{self.name}" failed.'
            job._end("stopped")

    def _work(self) -> None:
        SCHEDULER.adopt_thread(self)
        while self._wait_until_running():
            try:
                self._advance()
            except BaseException as error:
                self._give_up(error)

    def _give_up(self, error: BaseException) -> None:
        with SCHEDULER.changing():
            self._playing = self._calling_back = self._compiling = self._stop_asked = False
            if self._state in ("running", "paused"):
                self._fail(error)
            else:
                self._write_log(f"After the run was stopped, {type(error).__name__}: {error}\n")
                SCHEDULER.note_change(self)

    def _wait_until_running(self) -> bool:
        with SCHEDULER.lock:
            SCHEDULER.condition.wait_for(lambda: self._state not in ("queued", "paused"))
            if self._state != "running":
                self._thread = None
            return self._state == "running"

    def _advance(self) -> None:
        """Do the one thing that is next. Slow work holds no lock, so each case checks the state again."""
        course, record = self._course, self._record
        if self._callbacks and self._epochs_called_back < record.epoch:
            self._call_back()
        elif record.position == record.timetable.end:
            with SCHEDULER.changing():
                if self._state == "running" and record.position == record.timetable.end:
                    self._end("finished")
        elif not course.is_open or course.uncompiled_batch():
            self._compile()
        else:
            self._play()

    def _compile(self) -> None:
        self._compiling = True
        with self.compiler_lock:
            self._choice = self._choice or choose(self._device_name)
        self.changed.emit()
        with self.compiler_lock:
            if not self._course.is_open:
                self._course.open(self._choice.device)
            if batch := self._course.uncompiled_batch():
                self._course.compile(batch)
        self._compiling = False

    def _play(self) -> None:
        with SCHEDULER.lock:
            SCHEDULER.condition.wait_for(lambda: not self._interrupters)
            if self._state != "running":
                return
            self._flag.clear()
            self._playing = True
        self._course.play(self._learning_rate, self._flag, within_epoch=bool(self._callbacks))
        with SCHEDULER.lock:
            self._playing = False
            if self._interrupters:
                SCHEDULER.condition.notify_all()
        self.changed.emit()

    def _call_back(self) -> None:
        with SCHEDULER.lock:
            if self._state != "running":
                return
            self._publish()
            self._epochs_called_back, self._calling_back = self._record.epoch, True
        with printing_to(self._write_log):
            for callback in self._callbacks:
                callback(self)
        with SCHEDULER.changing():
            stop, self._stop_asked, self._calling_back = self._stop_asked, False, False
            SCHEDULER.note_change(self)
            if stop and self._state in ACTIVE:
                self._end("stopped")

    def _write_log(self, text: str) -> None:
        self._log = (self._log + text)[-_LONGEST_LOG:]


def _assign(values: Values) -> None:
    for parameter, value in values.items():
        parameter.value = value
