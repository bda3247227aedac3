"""The commands that take a run back to an earlier step, or find its best one."""

from typing import Self

from nbnn.errors import TrainingError
from nbnn.runtime.store import Values, present_values
from nbnn.training.run.best import BestEpoch
from nbnn.training.run.callbacks import EarlyStopping, Mode
from nbnn.training.run.job import ACTIVE
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.worker import Worker
from nbnn.training.settings import checked_count
from nbnn.training.step.checkpoints import Checkpoint, all_finite
from nbnn.training.step.replay import Replay


class Steering(Worker):
    """A replay holds no lock and changes nothing, so an interrupt during one leaves the run as it was."""

    @property
    def early_stopping(self) -> EarlyStopping | None:
        """The present rule for stopping early, or None."""
        stopper = self._stopper
        return None if stopper is None else stopper.rule

    def stop_early(
        self,
        monitor: str | None = "val_loss",
        patience: int = 3,
        *,
        min_delta: float = 0.0,
        mode: Mode = "auto",
        restore_best_weights: bool = True,
    ) -> Self:
        """Stop once `monitor` has not improved for `patience` epochs, those so far included. None drops the rule."""
        rule = None if monitor is None else EarlyStopping(monitor, min_delta, patience, mode, restore_best_weights)
        stopper = self._stopper_for(rule)
        with self._between_steps():
            self._stopper = stopper
            SCHEDULER.note_change(self)
        return self

    @property
    def best_step(self) -> int | None:
        """The end of the epoch with the lowest val_loss so far, or else with the lowest loss. It does not wait."""
        best = self._best.so_far()
        return None if best is None else best.step

    def rewind(self, step: int) -> Self:
        """Go back to the state after `step` steps, and forget what followed. Only a running run then goes on."""
        SCHEDULER.refuse_in_callback("rewind a run")
        self._require_replayable("it cannot be rewound")
        was_running = self._state == "running"
        while True:
            with self._between_steps():
                self._require_rewindable()
                generation, replay = self.generation, self._way_to(step)
            state = self._finite_state(replay)
            with self._between_steps():
                # After another rewind, the same step may have other weights.
                if generation == self.generation:
                    self._require_rewindable()
                    self._go_back(state, goes_on=was_running and self._state == "finished")
                    return self

    def _require_replayable(self, consequence: str) -> None:
        if self._recipe.training.source:
            raise self._cannot_replay(consequence)

    def _require_rewindable(self) -> None:
        if self._state == "queued" or not self._has_values:
            raise TrainingError(f'The run "{self.name}" is {self._state}, and has no step to go back to now.')
        if self._state in ACTIVE:
            return
        self._require_same_layers("be rewound")
        others = [job for job in SCHEDULER.active if job.conflicts_with(self)]
        if others or not self._course.has(present_values(self.used)):
            what = f'The run "{others[0].name}" is using' if others else "Something else has changed"
            raise TrainingError(
                f'{what} the weights since the run "{self.name}" ended, so it cannot be rewound.\n'
                "fork(step) goes on from any of its steps, with a copy of the model."
            )

    def _go_back(self, state: Checkpoint, *, goes_on: bool) -> None:
        left_at, made = self.step, self._course.log.made
        with self._record.lock:
            self._course.go_back(state)
            self.generation += 1
        self._epochs_called_back = min(self._epochs_called_back, self._record.epoch)
        # The run keeps its length, so an extension that is forgotten has to be told again.
        extended = any("total_steps" in each.settings for each in made if each.step > state.step)
        self._note({"total_steps": self.total_steps} if extended else {}, f"Rewound from step {left_at:,}")
        self._publish()
        if self._state not in ACTIVE:
            SCHEDULER.unreported = [each for each in SCHEDULER.unreported if each.job() is not self]
            self._enqueue()
            self._saver.start_clock(self._record.position)
            self._become("running" if goes_on else "paused")
            self._held_by_rewind = not goes_on

    def _way_to(self, step: int) -> Replay:
        if not self.first_step <= checked_count("step", step, least=0) <= self.step:
            before = " Earlier ones belong to its parent." if step < self.first_step else ""
            raise ValueError(
                f'The run "{self.name}" has the steps {self.first_step:,} to {self.step:,}, but got {step:,}.{before}'
            )
        if not self._course.checkpoints.kept:
            raise TrainingError(f'The run "{self.name}" has not begun, so it has no weights of its own yet.')
        return self._course.way_to(int(step))

    def _finite_state(self, replay: Replay) -> Checkpoint:
        state = self._reach(replay)
        if not all_finite({parameter: state.values[parameter] for parameter in self.trained}):
            raise TrainingError(f"The weights were no longer finite after step {state.step:,}. Choose an earlier one.")
        return state

    def _best_values(self, monitor: str | None, mode: Mode) -> tuple[int, Values]:
        usual = monitor is None and mode == "auto"
        follower = self._best if usual else BestEpoch(self._record, self.first_step, monitor, mode)
        with self._between_steps():
            if (best := follower.so_far()) is None:
                raise TrainingError(f'The run "{self.name}" has no best epoch yet. snapshot() gives its latest step.')
            replay = self._way_to(best.step)
        return best.step, self._finite_state(replay).values
