"""A run: training that goes on in the background, and can be watched and steered."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

from nbnn.api.cloning import clone_network
from nbnn.display import Displayable
from nbnn.graph.node import Array
from nbnn.training.health import Health
from nbnn.training.job import ACTIVE, Job, State
from nbnn.training.recipe import Recipe
from nbnn.training.scheduler import SCHEDULER
from nbnn.training.timetable import Timetable
from nbnn.training.watching import Watch

if TYPE_CHECKING:
    from nbnn.api.model import Model

Callback = Callable[["Run"], object]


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


class Run(Job, Displayable):
    """What `fit` returns."""

    def __init__(
        self, model: Model, recipe: Recipe, timetable: Timetable, name: str, callbacks: Sequence[Callback]
    ) -> None:
        super().__init__(recipe, timetable, model.device, name, callbacks)
        self.model = model
        self._watch = Watch(recipe)

    def progress(self) -> Progress:
        """Where it stands, without waiting."""
        state, record, pace, choice = self._state, self._record, self._course.pace, self._choice
        timetable, ahead = record.timetable, SCHEDULER.ahead_of(self)
        return Progress(
            state=state,
            step=record.step,
            total_steps=timetable.steps,
            epoch=record.epoch,
            epochs=timetable.epochs,
            steps_per_epoch=timetable.training.batches,
            examples_per_second=pace.examples_per_second,
            seconds_left=pace.seconds_for(timetable.end - record.position) if state in ACTIVE else None,
            compiling=state == "running" and (self._compiling or choice is None),
            device=choice.device.description if choice else self._device_name,
            device_reason=choice.reason if choice else "not opened yet",
            error=self._error,
            behind=cast(Run, ahead[-1]) if ahead else None,
            log=self._log,
        )

    def wait(self) -> Self:
        """Return once it has ended. If it failed and no call has said so yet, raise TrainingError."""
        SCHEDULER.refuse_in_callback("wait for a run")
        SCHEDULER.wait(lambda job: job is self, "wait for the end")
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self._ended().__await__()

    async def _ended(self) -> Self:
        import asyncio

        SCHEDULER.refuse_in_callback("wait for a run")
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
    def history(self) -> dict[str, Array]:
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
        curves = self.curves(now.step - 1)
        parts += [f"{name} {curves[name][-1]:.4g}" for name in curves if len(curves[name]) and "epoch_" not in name]
        if now.behind is not None:
            parts.append(f'behind "{now.behind.name}"')
        if now.error:
            parts.append(now.error.splitlines()[0])
        return f'<Run "{self.name}" {now.state}: {", ".join(parts)}>'


def runs() -> list[Run]:
    """The queued, running and paused runs, oldest first; then the ended ones that something still refers to."""
    return cast(list[Run], SCHEDULER.jobs())
