"""Takes a recipe through its timetable, one tape at a time, and brings the weights back if it diverges."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbnn.backends.device import Device, StopFlag
from nbnn.errors import TrainingError
from nbnn.graph.node import Array
from nbnn.layers.parameter import Parameter
from nbnn.runtime.store import Values
from nbnn.training.engine import Engine
from nbnn.training.pace import Pace
from nbnn.training.recipe import Recipe
from nbnn.training.record import Record
from nbnn.training.step import StepGraph
from nbnn.training.timetable import Batch

# A checkpoint is due once a hundred times its own cost has passed, within these limits in seconds.
_CHECKPOINT_SHARE, _SOONEST_CHECKPOINT, _LATEST_CHECKPOINT = 0.01, 2.0, 30.0


class Checkpoint(NamedTuple):
    step: int
    values: Values
    optimizer_state: Sequence[Array] | None
    learning_rate: float
    """Holds until the next checkpoint."""


class Course:
    """Its caller lets one thread in at a time. Only `open` and `compile` may overlap with the reading of values."""

    def __init__(self, recipe: Recipe, record: Record) -> None:
        self.pace = Pace()
        self._recipe: Recipe | None = recipe
        self._record, self._graph = record, StepGraph(recipe, record.timetable)
        self.trained = self._graph.trained
        self._opened: Engine | None = None
        self._on_host: Values | None = {}
        """The values of all parameters, whenever the device does not have the present ones."""
        self._checkpoints: list[Checkpoint] = []
        self._checkpoint_due = 0.0

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    @property
    def _engine(self) -> Engine:
        assert self._opened is not None
        return self._opened

    def open(self, device: Device) -> None:
        assert self._recipe is not None
        self._opened = Engine(device, self._recipe, self._graph)

    def close(self, values: Values) -> None:
        """Give up the data and the device's memory, for good."""
        self._on_host, self._recipe, self._opened, self._checkpoints = values, None, None, []

    def start_from(self, values: Values) -> None:
        self._on_host, self._checkpoints = values, []
        self.pace.rest()

    def values(self, parameters: Sequence[Parameter]) -> Values:
        if self._on_host is None:
            return self._engine.store.read(parameters)
        return {parameter: self._on_host[parameter] for parameter in parameters}

    def optimizer_state(self) -> dict[Parameter, list[Array]] | None:
        """None while it has no device."""
        if self._opened is None:
            return None
        arrays = iter(self._opened.read_optimizer_state())
        return {parameter: [next(arrays) for _ in nodes] for parameter, nodes in self._graph.optimizer_state.items()}

    def uncompiled_batch(self) -> Batch | None:
        """The next batch, if it has no program yet."""
        position = self._record.position
        upcoming = self._record.timetable.between(position, position + 1)
        return next((batch for batch, _ in upcoming if not self._engine.has_compiled(batch)), None)

    def compile(self, batch: Batch) -> None:
        self._engine.compile(batch)
        self.pace.rest()

    def play(self, learning_rate: float, flag: StopFlag, *, within_epoch: bool) -> None:
        """Play one tape. If its loss stops being finite, restore the last good weights and raise TrainingError."""
        record, timetable = self._record, self._record.timetable
        if self._on_host is not None:
            self._engine.store.write(self._on_host)
            self._on_host = None
        self._keep_checkpoint(learning_rate)
        start, first_step = record.position, record.step
        stop = start + self.pace.batches
        if within_epoch:
            stop = min(stop, (start // timetable.period + 1) * timetable.period)
        began = time.perf_counter()
        rows = self._engine.play(timetable, start, stop, learning_rate, flag)
        # Python's own sum keeps the GIL, which NumPy would give up.
        if not math.isfinite(sum(rows[:, 0].tolist())):
            self._find_divergence(rows)
        record.append(rows)
        self.pace.note(began, len(rows), timetable.rows_before(record.step) - timetable.rows_before(first_step))

    def check_weights(self) -> None:
        """The last step's update has no later loss to give it away."""
        if self._on_host is None and not _all_finite(self.values(self.trained)):
            raise self._diverged(f"The weights were no longer finite after step {self._record.step:,}", 1)

    def _keep_checkpoint(self, learning_rate: float) -> None:
        began, step = time.perf_counter(), self._record.step
        if self._checkpoints and began < self._checkpoint_due and learning_rate == self._checkpoints[-1].learning_rate:
            return
        state = self._engine.read_optimizer_state() if step else None
        latest = Checkpoint(step, self.values(self.trained), state, learning_rate)
        # The latest may already hold the weights that are about to fail, so one earlier is kept, and the first.
        earlier = [each for each in self._checkpoints if each.step < step]
        self._checkpoints = [*earlier[:1], *earlier[1:][-1:], latest]
        cost = time.perf_counter() - began
        self._checkpoint_due = began + min(max(cost / _CHECKPOINT_SHARE, _SOONEST_CHECKPOINT), _LATEST_CHECKPOINT)

    def _find_divergence(self, rows: Array) -> None:
        """Only a training loss ends a run: a validation loss may overflow while training goes well."""
        timetable, start = self._record.timetable, self._record.position
        for place in np.flatnonzero(~np.isfinite(rows[:, 0])).tolist():
            if timetable.step_at(start + place + 1) > timetable.step_at(start + place):
                self._record.append(rows[: place + 1])
                raise self._diverged(f"The loss became {rows[place, 0]} at step {self._record.step:,}", 2)

    def _diverged(self, problem: str, steps_back: int) -> TrainingError:
        step = self._go_back(self._record.step - steps_back)
        kept = f"after step {step:,}" if step else "that the run started from"
        return TrainingError(f"{problem}. The model has the weights {kept}.\n{self._remedy()}")

    def _remedy(self) -> str:
        """Weights that are not finite even after going back were so from the start."""
        assert self._recipe is not None
        named, values = self._recipe.objective.network.named_parameters(), self.values(self._graph.parameters)
        if broken := [f'"{name}"' for name, each in named.items() if not np.isfinite(values[each.parameter]).all()]:
            others = f" and {len(broken) - 1} more" if broken[1:] else ""
            return f"Before the run, {broken[0]}{others} already held NaN or infinity. Load other weights, or reset()."
        return "Lower the learning rate, or scale the data."

    def _go_back(self, step: int) -> int:
        """Restore the weights after `step` if they are finite, or else a checkpoint's. Return the step they are of."""
        usable = [each for each in self._checkpoints if each.step <= step] or self._checkpoints[:1]
        if step > usable[-1].step:
            self._replay(usable[-1], step)
            if _all_finite(self.values(self.trained)):
                return step
        checkpoint = next((each for each in reversed(usable) if _all_finite(each.values)), usable[0])
        self._engine.store.write(checkpoint.values)
        return checkpoint.step

    def _replay(self, checkpoint: Checkpoint, step: int) -> None:
        engine, timetable = self._engine, self._record.timetable
        engine.store.write(checkpoint.values)
        engine.write_optimizer_state(checkpoint.optimizer_state)
        position, stop = timetable.position_of(checkpoint.step), timetable.position_of(step - 1) + 1
        while position < stop:
            position += len(engine.play(timetable, position, stop, checkpoint.learning_rate))


def _all_finite(values: Values) -> bool:
    return all(np.isfinite(value).all() for value in values.values())
