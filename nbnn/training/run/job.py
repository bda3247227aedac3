"""A run's state machine, and the commands that move it."""

from __future__ import annotations

import os
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

from nbnn.backends.device import StopFlag
from nbnn.backends.selection import Choice
from nbnn.errors import NbnnError, TrainingError
from nbnn.events import Signal
from nbnn.graph.node import Array
from nbnn.network.outline import Outline
from nbnn.process import exit
from nbnn.process.locks import new_lock
from nbnn.runtime.store import Values, assign_values, present_values
from nbnn.training.run.changes import OUTSIDE_WEIGHTS, STOPPED_BY_HAND, Change, Plan, Settings
from nbnn.training.run.history import History
from nbnn.training.run.lineage import Account, Lineage, bequeath
from nbnn.training.run.run_code import fit_arguments, leg_of, plan_of
from nbnn.training.run.scheduler import SCHEDULER, Failure
from nbnn.training.run.training_loop import Course, Past
from nbnn.training.settings import checked_number
from nbnn.training.step.divergence import Divergence
from nbnn.training.step.health import Moment
from nbnn.training.step.recipe import Recipe, steps_for

State = Literal["queued", "running", "paused", "finished", "stopped", "failed"]
ACTIVE: tuple[State, ...] = ("queued", "running", "paused")

# Jupyter kills a kernel that takes 2.5 seconds to shut down.
_SECONDS_FOR_A_CALLBACK = 1.0


class Job(ABC):
    """Commands come from any thread, and act between two steps. The scheduler's lock guards all of its state."""

    def __init__(self, recipe: Recipe, past: Past, device: str, name: str) -> None:
        self.name, self.seed, self.optimizer = name, recipe.seed, recipe.optimizer
        self.first_step = past.first_step
        """For a fork, the step at which it left its parent."""
        self.generation = 0
        """Rises with each rewind, after which the history has to be read anew."""
        self.changed = Signal()
        """Emitted from any thread, after each tape and each change of state."""
        self._network = network = recipe.objective.network
        self.compiler_lock = new_lock()
        self._recipe, self._record, self._course = recipe, past.record, Course(recipe, past, self.compiler_lock)
        self.lineage = Lineage(recipe)
        self._arguments: dict[str, Any] | None = fit_arguments(recipe, name)
        """Those of the call that made it, but for its length and its changes. None if they are not known."""
        self.trained, self.used = frozenset(self._course.trained), frozenset(network.all_parameters())
        self.process = os.getpid()
        """The one that last trained it."""
        self._frozen_layers, self._outline = self._find_frozen_layers(), Outline(network)
        self._device_name = device
        self._choice: Choice | None = None
        self._state: State = "queued"
        self._state_since = time.monotonic()
        self._started_from: Values | None = None
        self._has_values = self._compiling = self._playing = self._calling_back = self._stop_asked = False
        self._held_by_rewind = False
        """Whether it is paused only because it was rewound after its end, and not because somebody asked."""
        self._interrupters, self._epochs_called_back = 0, past.epochs_called_back
        self._flag = StopFlag()
        self._thread: threading.Thread | None = None
        self._error: str | None = None

    @property
    def state(self) -> State:
        """One of queued, running, paused, finished, stopped and failed."""
        return self._state

    @property
    def step(self) -> int:
        """How many steps it has taken."""
        return self._record.step

    @property
    def total_steps(self) -> int:
        """For a source without a length, it grows until the first pass has ended."""
        timetable = self._record.timetable
        return max(timetable.steps - (timetable.wanted_epochs or 0), 1)

    def curves(self, start: int = 0, first_epoch: int = 0) -> History:
        """The history so far, without waiting. "loss" begins at step `start`, and the others at `first_epoch`."""
        return self._record.curves(start, first_epoch)

    def latest_curves(self) -> dict[str, Array]:
        """The last value of each, if it has any."""
        with self._record.lock:
            return self.curves(self.step - 1, self._record.epoch - 1)

    @property
    def changes(self) -> list[Change]:
        """The commands that have affected its result, in order. It does not wait."""
        log = self._course.log
        return [*log.inherited, *log.made]

    @property
    def divergence(self) -> Divergence | None:
        """Where it stopped being finite, if that is why it failed."""
        return self._course.divergence

    @property
    def learning_rate(self) -> float:
        """That of the next step. Setting it takes effect from that step, and ends a schedule."""
        step = self.step
        return self._course.rate(self._course.log.next_rate(step), step)

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        rate = checked_number("learning_rate", value)
        with self._between_steps():
            if rate != self._course.log.next_rate(self.step):
                self._set_rate(rate)

    def pause(self) -> None:
        """Hold after the present step. The model then has that step's weights."""
        with self._between_steps():
            if self._state == "queued":
                raise TrainingError(f'The run "{self.name}" is queued, so it has nothing to pause. It can be stopped.')
            if self._state == "running":
                self._publish()
                self._save("paused")
                self._become("paused")
            self._held_by_rewind = False

    def resume(self) -> None:
        """Go on after a pause."""
        with SCHEDULER.changing():
            if self._state in ("stopped", "failed"):
                ways = "extend()" if self._state == "stopped" else "rewind()"
                raise TrainingError(f'The run "{self.name}" has {self._state}. Use {ways} or fit() to train on.')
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
                self._stop(STOPPED_BY_HAND)

    def extend(self, epochs: int | None = None, *, steps: int | None = None) -> Self:
        """Train on, with the same optimizer state and order of data. A run that has ended goes on from its step."""
        with self._between_steps():
            ended = self._state not in ACTIVE
            if self._state == "failed":
                raise TrainingError(f'The run "{self.name}" failed, and cannot be extended. Rewind it, or fit() again.')
            if ended:
                SCHEDULER.refuse_in_callback("restart a run")
                self._require_same_layers("be extended")
            timetable = self._record.timetable
            end = steps_for(epochs, steps, timetable.training.batches, after=self.step if ended else self.total_steps)
            wanted = None if timetable.is_counted else self._epochs_after_extending(epochs, steps, ended)
            self._end_at(end, wanted)
            if ended:
                self._enqueue()
            self._go_on_after_rewind()
        return self

    def _epochs_after_extending(self, epochs: int | None, steps: int | None, ended: bool) -> int | None:
        """While the length of an epoch is unknown, epochs and steps do not add up."""
        wanted = self._record.timetable.wanted_epochs
        if steps is None and wanted:
            return (0 if ended else wanted) + (epochs or 1)
        if steps is not None and (ended or not wanted):
            return None
        raise TrainingError(
            f'The run "{self.name}" has not been through its source yet, so the steps of an epoch are unknown.\n'
            f"Use extend({'epochs' if wanted else 'steps'}=...)."
        )

    def reads(self, source: object) -> bool:
        return any(
            each.source and each.source.given is source for each in (self._recipe.training, self._recipe.validation)
        )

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
                previous._stop("Replaced by a later run")
                if had_begun and previous._started_from is not None:
                    assign_values(previous._started_from)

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
        values = present_values(self.used)
        if not self._course.checkpoints.kept:
            self.lineage.begin(values)
        if self._course.start_from(values):
            self._note({OUTSIDE_WEIGHTS: True}, "Went on from weights that were set meanwhile")
        self._has_values = True
        self._started_from = self._started_from or present_values(self.trained)
        self._become("running")

    def join(self) -> None:
        """Wait for its thread, which may still be compiling after the run has ended.

        A callback may never return, so only a script, which waits for all of its work, waits long for one.
        """
        while (thread := self._thread) is not None and thread.is_alive():
            is_overdue = time.monotonic() - self._state_since > _SECONDS_FOR_A_CALLBACK
            if self._calling_back and is_overdue and not exit.should_wait():
                return
            thread.join(_SECONDS_FOR_A_CALLBACK / 10)

    def lose_thread(self) -> None:
        """In a forked process. Unless the model has the run's weights, the next call that needs them is told."""
        if self._state == "paused" or (self._state == "running" and SCHEDULER.inside is self):
            self._state = "stopped"
        elif self._state in ACTIVE:
            self._state, self._has_values = "failed", False
            self._error = "It goes on in the process that this one was forked from.\nCall run.wait() before forking."
            self._keep_failure(None, [])
        self._thread, self._interrupters = None, 0
        self._playing = self._calling_back = self._compiling = self._stop_asked = False

    def _go_on_after_rewind(self) -> None:
        with SCHEDULER.changing():
            if self._held_by_rewind:
                self.resume()

    def _find_frozen_layers(self) -> list[object]:
        return [layer for layer in self._network.all_layers() if not layer.trainable]

    def _require_same_layers(self, action: str) -> None:
        self.require_unedited(action)
        if self._find_frozen_layers() != self._frozen_layers:
            raise TrainingError(f'Layers were frozen or thawed since the run "{self.name}". Call fit() again.')

    def _note(self, settings: Settings, description: str) -> None:
        self._course.log.note(Change(self.step, settings, description))
        SCHEDULER.note_change(self)

    def _set_rate(self, rate: float) -> None:
        self._note({"learning_rate": rate}, f"Learning rate {rate:.4g}")

    def _end_at(self, steps: int, wanted_epochs: int | None = None) -> None:
        self._record.end_at(steps, wanted_epochs)
        self._epochs_called_back = min(self._epochs_called_back, self._record.epoch)
        self._note({"total_steps": steps}, f"Extended to step {steps:,}")

    def _stop(self, description: str) -> None:
        self._note({"stop": True}, description)
        self._end("stopped")

    def _become(self, state: State) -> None:
        self._state, self._state_since, self._held_by_rewind = state, time.monotonic(), False
        SCHEDULER.note_change(self)

    def _enqueue(self) -> None:
        self._network.initialize()
        exit.watch()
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
        assign_values(self._course.values(self._course.trained))

    def _end(self, state: State) -> None:
        if self._state != "queued":
            try:
                self._course.check_weights()
            except TrainingError as error:
                self._fail(error)
                return
            self._publish()
            self._save(state)
            self._bequeath(state)
        self._course.rest()
        self._become(state)
        SCHEDULER.remove(self)

    def _bequeath(self, state: State) -> None:
        if self.step > self.first_step:
            account, left = self._account(state), present_values(self.used)
            repeatable = state != "failed" and account.leg.obstacle is None
            bequeath(account, present_values(self._course.trained), left, can_be_repeated=repeatable)

    def _account(self, state: State) -> Account:
        """Of the run as it is now, and as it is planned to go on if it is active."""
        cut_short = state == "stopped" or (state == "failed" and self.divergence is None)
        plan = plan_of(self._course.log, goes_on=state in ACTIVE)
        if cut_short:
            plan.setdefault(self.step, {})["stop"] = True
        return self._account_with(plan, self.step, self.total_steps)

    def _account_with(self, plan: Plan, step: int, total_steps: int) -> Account:
        return self.lineage.account(self, step, leg_of(self._arguments, total_steps, self.first_step, plan))

    def _fail(self, error: BaseException) -> None:
        ours = isinstance(error, NbnnError)
        self._error = str(error) if ours else f"At step {self.step:,}, {type(error).__name__}: {error}"
        # The frames of the traceback would keep the device's memory.
        traceback.clear_frames(error.__traceback__)
        try:
            self._publish()
        except Exception as broken:
            self._error += f"\nThe weights could not be read back, so the model keeps its earlier ones: {broken}"
        self._course.close(present_values(self.used))
        self._bequeath("failed")
        cancelled = SCHEDULER.waiting_for(self)
        self._keep_failure(None if type(error) is TrainingError else error, cancelled)
        self._become("failed")
        SCHEDULER.remove(self)
        for job in cancelled:
            job._error = f'Cancelled, because the run "{self.name}" failed.'
            job._end("stopped")

    def _keep_failure(self, cause: BaseException | None, cancelled: list[Job]) -> None:
        error = TrainingError(f'The run "{self.name}" failed. {self._error}')
        error.__cause__ = cause
        SCHEDULER.unreported = [*SCHEDULER.unreported, Failure(self, error, cancelled)]

    @abstractmethod
    def _work(self) -> None:
        """What its thread does."""

    @abstractmethod
    def _save(self, state: State) -> None:
        """Keep its state on disk, if it has lasted long enough."""
