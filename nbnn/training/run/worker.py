"""The thread of a run: it plays tapes, and between them calls back, applies changes and saves."""

import sys
from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from nbnn.backends.device import Device
from nbnn.backends.selection import choose
from nbnn.errors import TrainingError
from nbnn.graph.node import Array
from nbnn.process.console import in_notebook
from nbnn.process.stdout import printing_to
from nbnn.training.run.autosave import Saver
from nbnn.training.run.best import BestEpoch
from nbnn.training.run.callbacks import Callbacks, EarlyStopping
from nbnn.training.run.changes import STOPPED_AS_PLANNED, Change
from nbnn.training.run.early_stopping import Stopper
from nbnn.training.run.job import ACTIVE, Job, State
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.stored_run import encoded
from nbnn.training.run.training_loop import Past
from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.replay import Replay

_LONGEST_LOG = 100_000


class Worker(Job):
    def __init__(self, recipe: Recipe, past: Past, device: str, name: str, callbacks: Callbacks) -> None:
        super().__init__(recipe, past, device, name)
        self._callbacks = callbacks.functions
        self._stopper = self._stopper_for(callbacks.early_stopping)
        self._printed = _Log()
        self._saver = Saver(recipe, name, self._printed.warn)

    @property
    def saved_to(self) -> Path | None:
        """The file that `nbnn.resume` takes, once the run has lasted long enough to be saved."""
        return self._saver.saved_to

    @cached_property
    def _best(self) -> BestEpoch:
        return BestEpoch(self._record, self.first_step)

    def take_turn(self) -> None:
        super().take_turn()
        self._saver.start_clock(self._record.position)

    def join(self) -> None:
        super().join()
        self._saver.join()

    def shed_memory(self) -> None:
        """If it has ended, keep only what it takes to rewind, fork or extend it."""
        with SCHEDULER.lock:
            if self._state in ("finished", "stopped") and self._thread is None:
                self._course.shed()

    @abstractmethod
    def _write_graph(self, constants: dict[str, Array]) -> Any:
        """The config of its model."""

    def _stopper_for(self, rule: EarlyStopping | None) -> Stopper | None:
        return None if rule is None else Stopper(rule, self._record, self.first_step)

    def _reach(self, replay: Replay) -> Checkpoint:
        """Slow, so it is called without the lock."""
        if not replay.rates:
            return replay.start._replace(is_jump=False)
        if self._recipe.training.source:
            raise self._cannot_replay(f"its weights at step {replay.step:,} are out of reach")
        return self._course.play_apart(replay, self._device())

    def _cannot_replay(self, consequence: str) -> TrainingError:
        return TrainingError(
            f'The run "{self.name}" trains on a source of batches, which cannot be replayed exactly, '
            f"so {consequence}.\n"
            "snapshot() and best() give its weights to fit again. A run on arrays or memory maps can rewind and fork."
        )

    def _device(self) -> Device:
        with self.compiler_lock:
            self._choice = self._choice or choose(self._device_name)
        return self._choice.device

    def _work(self) -> None:
        SCHEDULER.adopt_thread(self)
        while self._wait_until_running():
            try:
                self._advance()
            except BaseException as error:
                self._give_up(error)
        del self  # The traceback of a failure keeps this frame, which must not keep the run's data.

    def _give_up(self, error: BaseException) -> None:
        with SCHEDULER.changing():
            # After any other error, the device may be further than the history.
            is_intact = self._calling_back or (self._playing and self._course.is_starved)
            self._playing = self._calling_back = self._compiling = self._stop_asked = False
            if self._state in ("running", "paused"):
                with suppress(Exception):
                    if is_intact:
                        self._save("failed")
                self._fail(error)
            else:
                self._printed.write(f"After the run was stopped, {type(error).__name__}: {error}\n")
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
        if self._owes_callbacks():
            self._call_back()
        elif self._saver.is_due(record.position):
            self._save_in_passing()
        elif self._due_change() is not None:
            self._apply_change()
        elif record.position == record.timetable.end:
            with SCHEDULER.changing():
                if self._state == "running" and self._is_free() and record.position == record.timetable.end:
                    self._end("finished")
        elif not course.is_open or course.uncompiled_batch():
            self._compile()
        else:
            self._play()

    def _owes_callbacks(self) -> bool:
        return bool(self._callbacks) and self._epochs_called_back < self._record.epoch

    def _is_free(self) -> bool:
        """Whether nothing has to be done before the next batch."""
        return not self._owes_callbacks() and self._due_change() is None

    def _compile(self) -> None:
        self._compiling = True
        device = self._device()
        self.changed.emit()
        with self.compiler_lock:
            if not self._course.is_open:
                self._course.open(device)
            if batch := self._course.uncompiled_batch():
                self._course.compile(batch)
        self._compiling = False

    def _play(self) -> None:
        with SCHEDULER.lock:
            SCHEDULER.condition.wait_for(lambda: not self._interrupters)
            if not (self._state == "running" and self._course.is_open and self._is_free()):
                return
            self._flag.clear()
            self._playing = True
        self._course.checkpoints.best_step = None if self._stopper is None else self._stopper.step_to_restore()
        if self._recipe.training.source and self._course.checkpoints.best_step is None:
            self._course.checkpoints.best_step = (best := self._best.so_far()) and best.step
        if self._course.checkpoints.best_step == self.step:
            self._course.keep_checkpoint()
        if self._record.position < (boundary := self._next_boundary()):
            self._course.play(self._flag, boundary)
        with SCHEDULER.lock:
            self._playing = False
            if self._interrupters:
                SCHEDULER.condition.notify_all()
        self.changed.emit()

    def _next_boundary(self) -> int:
        """The position at which Python has to look in again."""
        timetable, planned = self._record.timetable, self._course.log.next_planned()
        boundary = timetable.boundary_of(timetable.steps if planned is None else min(planned, timetable.steps))
        if self._callbacks or self._stopper is not None:
            return min(boundary, (self._record.position // timetable.period + 1) * timetable.period)
        return boundary

    def _due_change(self) -> Change | None:
        """What the plan, or else the rule for stopping early, asks for here."""
        with SCHEDULER.lock:
            record, log = self._record, self._course.log
            if (step := log.next_planned()) == record.step and record.position == record.timetable.boundary_of(step):
                return Change(step, log.planned_at(step), STOPPED_AS_PLANNED)
            return None if self._stopper is None else self._stopper.verdict(log)

    def _apply_change(self) -> None:
        with SCHEDULER.lock:
            if self._state != "running" or (change := self._due_change()) is None:
                return
            generation, source = self.generation, change.settings.get("weights_of_step")
            replay = None if source is None else self._course.way_to(source)
        restored = None if replay is None else self._reach(replay)
        with SCHEDULER.changing():
            if (self._state, self.generation, self._due_change()) != ("running", generation, change):
                return
            settings = change.settings
            if restored is not None:
                self._course.jump_to(restored.values)
                self._note({"weights_of_step": source}, f"Restored the weights of step {source:,}")
            if "learning_rate" in settings:
                self._set_rate(settings["learning_rate"])
            if settings.get("total_steps", self.total_steps) != self.total_steps:
                self._end_at(settings["total_steps"])
            self._course.log.pass_step(change.step)
            if settings.get("stop"):
                self._stop(change.description)

    def _call_back(self) -> None:
        with SCHEDULER.lock:
            if self._state != "running" or not self._owes_callbacks():
                return
            self._publish()
            self._epochs_called_back, self._calling_back = self._record.epoch, True
        with printing_to(self._printed.write):
            for callback in self._callbacks:
                callback(self)
        with SCHEDULER.changing():
            stop, self._stop_asked, self._calling_back = self._stop_asked, False, False
            SCHEDULER.note_change(self)
            if stop and self._state in ACTIVE:
                self._stop("Stopped by a callback")

    def _save_in_passing(self) -> None:
        if not self._saver.has_begun:
            self._saver.begin(self._write_graph)
        with SCHEDULER.lock:
            if self._state == "running":
                self._save("running")

    def _save(self, state: State) -> None:
        if not self._saver.has_begun:
            return
        step, course = self.step, self._course
        self._saver.start_clock(self._record.position)
        if (replay := course.way_to(step)).rates:
            return  # Other weights have just been put in the place of that step's, so the last file has to do.
        record = self._record.until(step)
        checkpoints = [*course.checkpoints.needed_for(step), replay.start]
        past = Past(record, course.log.until(step), checkpoints, self.first_step, self._epochs_called_back)
        particulars = {
            "state": state,
            "device": self._device_name,
            "early_stopping": encoded(self._stopper and self._stopper.rule),
            "has_callbacks": bool(self._callbacks),
            "from_seed": self.lineage.drawn is not None,
            "is_fork": self.lineage.forked_at is not None or self._arguments is None,
        }
        self._saver.save(past, particulars)


class _Log:
    """The end of what a run's callbacks have printed, and of what the run had to say itself."""

    def __init__(self) -> None:
        self.text = ""

    def write(self, text: str) -> None:
        self.text = (self.text + text)[-_LONGEST_LOG:]

    def warn(self, text: str) -> None:
        """A script has no view to show it in."""
        self.write(text)
        if not in_notebook():
            print(text, end="", file=sys.stderr)
