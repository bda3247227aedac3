"""A run: training that goes on in the background, and can be watched and steered."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

from nbnn import display
from nbnn.api import forks
from nbnn.api.clones import clone_network, seed_sample
from nbnn.api.report import Report, report_on
from nbnn.display import Displayable
from nbnn.errors import TrainingError
from nbnn.graph.node import Array
from nbnn.training.run.callbacks import Callbacks, EarlyStopping, Mode
from nbnn.training.run.health_watch import Watch
from nbnn.training.run.history import History
from nbnn.training.run.job import ACTIVE, State
from nbnn.training.run.run_code import code_of
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.steering import Steering
from nbnn.training.run.training_loop import Past
from nbnn.training.settings import checked_number
from nbnn.training.step.health import Health
from nbnn.training.step.recipe import Recipe

if TYPE_CHECKING:
    from nbnn.api.model import Model

Callback = Callable[["Run"], object] | EarlyStopping


@dataclass(frozen=True)
class Progress:
    """A run at one moment."""

    state: State
    step: int
    total_steps: int
    epoch: int
    """How many have finished."""
    epochs: int
    steps_per_epoch: int
    step_shift: int
    """In a fork with another batch size: how many more steps the earlier epochs took than they would now."""
    examples_per_second: float | None
    seconds_left: float | None
    compiling: bool
    device: str
    device_reason: str
    error: str | None
    behind: Run | None
    """The run that it is queued behind."""
    log: str
    """What its callbacks have printed."""


class Run(Steering, Displayable):
    """What `fit` returns."""

    def __init__(self, model: Model, recipe: Recipe, past: Past, name: str, callbacks: Callbacks) -> None:
        super().__init__(recipe, past, model.device, name, callbacks)
        self.model = model
        self.parent: Run | None = None
        """For a fork, the run that it branched from."""
        self.forks: list[Run] = []
        """Those that branched from it, oldest first."""
        self._forks = 0
        self._watch = Watch(recipe)
        display.report_run(self)

    def progress(self) -> Progress:
        """Where it stands, without waiting."""
        state, record, pace, choice = self._state, self._record, self._course.pace, self._choice
        timetable, ahead = record.timetable, SCHEDULER.ahead_of(self)
        source = self._recipe.training.source
        hint = source.hint if source else 0
        is_known = not (timetable.wanted_epochs and record.step >= hint)
        is_open_ended = not (timetable.is_counted or timetable.wanted_epochs or hint)
        return Progress(
            state=state,
            step=record.step,
            total_steps=self.total_steps,
            epoch=record.epoch,
            epochs=1 if is_open_ended else timetable.epochs,
            steps_per_epoch=timetable.training.batches - (not timetable.is_counted) or 1,
            step_shift=timetable.shift,
            examples_per_second=pace.examples_per_second,
            seconds_left=pace.seconds_for(timetable.end - record.position) if state in ACTIVE and is_known else None,
            compiling=state == "running" and (self._compiling or choice is None),
            device=choice.device.description if choice else self._device_name,
            device_reason=choice.reason if choice else "not opened yet",
            error=self._error,
            behind=cast(Run, ahead[-1]) if ahead else None,
            log=self._printed.text,
        )

    def wait(self) -> Self:
        """Return once it has ended. If it failed and no call has said so yet, raise TrainingError."""
        SCHEDULER.refuse_in_callback("wait for a run")
        self._go_on_after_rewind()
        SCHEDULER.wait(lambda job: job is self, "wait for the end")
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self._ended().__await__()

    async def _ended(self) -> Self:
        import asyncio

        SCHEDULER.refuse_in_callback("wait for a run")
        self._go_on_after_rewind()
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            # The loop may have closed since the signal listed its listeners.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(changed.set)

        disconnect = self.changed.connect(wake)
        try:
            while self._state in ACTIVE:
                await changed.wait()
                changed.clear()
        finally:
            disconnect()
        SCHEDULER.report_failure(lambda job: job is self)
        return self

    @property
    def history(self) -> History:
        """Waits for the run. "loss" has a value for each step, and "val_loss" and the rest one for each epoch."""
        SCHEDULER.wait(lambda job: job is self, None)
        return self.curves()

    def snapshot(self) -> Model:
        """An independent model with the weights of the latest step, and the history so far as its `history`."""
        self.require_unedited("give a snapshot")
        with self._between_steps():
            values, history = self._values(), self.curves()
        model = clone_network(cast("Model", self._network), values)
        model.history = history
        return model

    def best(self, monitor: str | None = None, *, mode: Mode = "auto") -> Model:
        """An independent model with the weights of the best epoch so far: by default by val_loss, or else by loss."""
        self.require_unedited("give its best weights")
        step, values = self._best_values(monitor, mode)
        model = clone_network(cast("Model", self._network), values)
        model.history = self._record.until(step).curves()
        return model

    def restore_best(self) -> Self:
        """Stop, and give the model the weights of `best_step`. Unlike a rewind, it keeps the history."""
        SCHEDULER.refuse_in_callback("restore the best weights")
        while True:
            with self._between_steps():
                self._require_restorable()
                generation = self.generation
            step, values = self._best_values(None, "auto")
            with self._between_steps():
                if (generation, step) == (self.generation, self.best_step) and self._state not in ACTIVE:
                    self._require_restorable()
                    if not self._course.has(values):
                        self._course.jump_to(values)
                        self._note({"weights_of_step": step}, f"Restored the weights of step {step:,}")
                        self._publish()
                        self._bequeath(self._state)
                    return self
            # Only now, so that a run without a best epoch goes on. A better one may have ended meanwhile.
            self.stop()

    def _require_restorable(self) -> None:
        if self._state == "failed":
            raise TrainingError(f'The run "{self.name}" failed. rewind(run.best_step) goes back to its best weights.')
        self._require_rewindable()

    def fork(self, step: int | None = None, **settings: Any) -> Run:
        """Start a run from the state after `step` steps, by default the latest. It trains its own copy of the model.

        It takes `learning_rate`, `optimizer`, `batch_size`, `seed`, `changes`, `callbacks` and `name`. `epochs` or
        `steps` count from the fork; without them it ends where this run does.
        """
        return forks.fork(self, step, settings)

    def retry(self, step: int, learning_rate: float) -> Self:
        """Rewind to `step`, and go on from there at another rate: the way out of a divergence."""
        rate = checked_number("learning_rate", learning_rate)
        self._require_replayable("it cannot be rewound")
        was_running = self._state == "running"
        self.pause()
        try:
            self.rewind(step)
        except BaseException:
            if was_running and self._state == "paused":
                self.resume()
            raise
        with self._between_steps():
            # One of them may be what made it diverge.
            self._course.log.drop_rates_planned_after(step)
        self.learning_rate = rate
        self.resume()
        return self

    def to_code(self) -> str:
        """Python that repeats it bit for bit, with every change that was made by hand or by a callback."""
        with self._between_steps():
            account, is_active, step = self._account(self._state), self._state in ACTIVE, self.step
        drawn = seed_sample(self._network)
        note = f"The run was at step {step:,}, so later changes are not in it." if is_active else ""
        if not self._outline.still_holds() or self._find_frozen_layers() != self._frozen_layers:
            note = "`model` must be as it was before its layers were edited, frozen or thawed."
        return code_of(account, self._network, drawn, note, self._recipe)

    def report(self, output: str | None = None) -> Report | None:
        """How the latest weights do on the validation rows, or else on some of the training rows.

        It is about one output, by default the first. None if that is neither a classifier nor a regression.
        """
        if self._recipe.reported_on.source:
            raise TrainingError("A report needs rows to go back to. Give fit validation_data=(x, y), as arrays.")
        model = self.snapshot()
        model.initialize()
        return report_on(model, self._recipe, len(model.history["loss"]), output)

    def plot(self) -> Any:
        """Its curves so far, as a matplotlib figure."""
        return display.plot_run(self)

    def _write_graph(self, constants: dict[str, Array]) -> Any:
        return cast("Model", self._network)._config_with(constants)

    def watch(self) -> Callable[[], None]:
        """Sample its health now and then, until each function that `watch` has returned has been called."""
        return self._watch.start(self)

    def health(self) -> Health | None:
        """The latest sample, without waiting."""
        return self._watch.latest

    def inspect(self) -> Health:
        """Take a sample of its health now, with the weights of the latest step."""
        return self._watch.sample(self)

    def __repr__(self) -> str:
        now = self.progress()
        parts = [f"step {now.step:,} of {now.total_steps:,}", f"epoch {now.epoch} of {now.epochs}"]
        curves = self.latest_curves()
        parts += [f"{name} {curves[name][-1]:.4g}" for name in curves if len(curves[name]) and "epoch_" not in name]
        if now.behind is not None:
            parts.append(f'behind "{now.behind.name}"')
        if now.error:
            parts.append(now.error.splitlines()[0])
        return f'<Run "{self.name}" {now.state}: {", ".join(parts)}>'


def runs() -> list[Run]:
    """The queued, running and paused runs, oldest first; then the ended ones that something still refers to."""
    return cast(list[Run], SCHEDULER.jobs())
