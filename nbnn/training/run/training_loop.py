"""Takes a recipe through its timetable, one tape at a time, and brings the weights back if it diverges."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nbnn.backends.device import Buffer, Device, StopFlag
from nbnn.errors import DeviceError, NbnnError, TrainingError
from nbnn.graph.node import Array, Node
from nbnn.network.parameter import Parameter
from nbnn.runtime.store import Values
from nbnn.training.optimizers.schedules import Schedule
from nbnn.training.run.changes import ChangeLog, Plan
from nbnn.training.run.record import Record
from nbnn.training.run.recovery import Recovery
from nbnn.training.step import divergence
from nbnn.training.step.checkpoints import Checkpoint, Checkpoints, all_finite
from nbnn.training.step.engine import Engine
from nbnn.training.step.fed_engine import FedEngine, source_feeds
from nbnn.training.step.feeds import SourceFeed
from nbnn.training.step.pace import Pace
from nbnn.training.step.programs import FOLLOW_SCHEDULE, StepGraph
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.replay import Replay
from nbnn.training.step.timetable import TRAINING, VALIDATION, Batch, Timetable

# A checkpoint is due once a hundred times its own cost has passed, within these limits in seconds.
_CHECKPOINT_SHARE, _SOONEST_CHECKPOINT, _LATEST_CHECKPOINT = 0.01, 2.0, 30.0
_NO_STEP = -1


class Past(NamedTuple):
    """What a run starts with. Only a fork and a resumed run have been anywhere yet."""

    record: Record
    log: ChangeLog
    checkpoints: Sequence[Checkpoint] = ()
    """The last is the present state."""
    first_step: int = 0
    epochs_called_back: int = 0

    @classmethod
    def empty(cls, recipe: Recipe, timetable: Timetable, plan: Plan) -> Past:
        log = ChangeLog(rate_setting(recipe.optimizer.learning_rate), plan)
        return cls(Record(recipe.objective, timetable), log)


def rate_setting(learning_rate: float | Schedule) -> float:
    """What the device is given."""
    return FOLLOW_SCHEDULE if isinstance(learning_rate, Schedule) else float(learning_rate)


class Course:
    """Its caller lets one thread in at a time. Only `open`, `compile` and `play_apart` may overlap with the rest."""

    def __init__(self, recipe: Recipe, past: Past, compiler_lock: threading.RLock) -> None:
        self.pace, self.log = Pace(), past.log
        self.divergence: divergence.Divergence | None = None
        self._recipe, self._record, self._compiler_lock = recipe, past.record, compiler_lock
        self._graph = StepGraph(recipe, past.record.timetable)
        self.trained = self._graph.trained
        self.checkpoints = Checkpoints(self.trained)
        self.checkpoints.kept = list(past.checkpoints)
        self._opened: Engine | None = None
        self._on_host: Checkpoint | None = past.checkpoints[-1] if past.checkpoints else Checkpoint(_NO_STEP, {}, None)
        """The present state, whenever the device does not have it."""
        self._checkpoint_due = 0.0
        self._sources = source_feeds(recipe)
        if feed := self._sources.get(TRAINING):
            feed.taken = 0 if feed.is_one_shot else past.record.step % past.record.timetable.training.batches

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    @property
    def _engine(self) -> Engine:
        assert self._opened is not None
        return self._opened

    def open(self, device: Device) -> None:
        with suppress(DeviceError):
            self._opened = self._new_engine(device, None, self._sources)
            return
        # The device has no room for the data. Any other fault shows again.
        self._graph.feed_all()
        self._opened = self._new_engine(device, None, self._sources)

    def _new_engine(
        self, device: Device, data: Mapping[Node, Buffer] | None, sources: Mapping[bool, SourceFeed]
    ) -> Engine:
        if self._graph.fed:
            return FedEngine(device, self._recipe, self._graph, data, sources, self._compiler_lock)
        return Engine(device, self._recipe, self._graph, data)

    def rest(self) -> None:
        """Stop reading ahead."""
        for feed in self._sources.values():
            feed.rest()
        if self._opened is not None:
            self._opened.rest()

    @property
    def is_starved(self) -> bool:
        """Whether the last tape failed for want of data, before its first step."""
        return isinstance(self._opened, FedEngine) and self._opened.is_starved

    def close(self, values: Values) -> None:
        """Give up the device's memory. Only `go_back` makes it ready to play again."""
        self.rest()
        self._on_host, self._opened = Checkpoint(_NO_STEP, values, None), None

    def shed(self) -> None:
        """Give up the device's memory, and the checkpoints that a replay can do without."""
        self.keep_checkpoint()
        step, kept = self._record.step, self.checkpoints
        kept.kept = [*kept.needed_for(step), *(each for each in kept.kept if each.step == step)]
        self._on_host, self._opened = self._present(), None

    def start_from(self, values: Values) -> bool:
        """Return whether these are other weights than those at which it had stopped."""
        self.pace.rest()
        if not self.checkpoints.kept:
            self._on_host = Checkpoint(0, values, None)
            self.checkpoints.add(self._on_host)
        elif not self.has(values):
            self.jump_to(values)
            return True
        return False

    def has(self, values: Values) -> bool:
        """Whether these are its present weights."""
        own = self.values(self._graph.parameters)
        return own.keys() == values.keys() and all(
            value is values[parameter] or value.tobytes() == values[parameter].tobytes()
            for parameter, value in own.items()
        )

    def jump_to(self, values: Values) -> None:
        """Go on from other weights, with the optimizer's state as it is."""
        self.keep_checkpoint()
        self._on_host = self._present()._replace(values=values, is_jump=True)
        self.checkpoints.add(self._on_host)

    def go_back(self, checkpoint: Checkpoint) -> None:
        """Forget all that came after it."""
        self._on_host, self.divergence, self.log = checkpoint, None, self.log.until(checkpoint.step)
        self._record.forget_after(checkpoint.step)
        self.checkpoints.kept = self.checkpoints.leading_to(checkpoint.step)
        self.checkpoints.add(checkpoint)
        self.pace.rest()

    def values(self, parameters: Sequence[Parameter]) -> Values:
        if self._on_host is None:
            return self._engine.store.read(parameters)
        return {each: self._on_host.values[each] for each in parameters if each in self._on_host.values}

    def optimizer_state(self) -> dict[Parameter, list[Array]] | None:
        """None before the first step, and after a failure."""
        if (state := self._present().optimizer_state) is None:
            return None
        arrays = iter(state)
        return {parameter: [next(arrays) for _ in nodes] for parameter, nodes in self._graph.optimizer_state.items()}

    def rate(self, setting: float, step: int) -> float:
        """That of the step after `step`."""
        schedule = self._recipe.optimizer.learning_rate
        if isinstance(schedule, Schedule) and setting == FOLLOW_SCHEDULE:
            return schedule(step - self._recipe.optimizer_start)
        return setting

    def keep_checkpoint(self) -> None:
        kept = self.checkpoints.kept
        if kept and kept[-1].step < self._record.step and self._on_host is None:
            self.checkpoints.add(self._present())

    def way_to(self, step: int) -> Replay:
        """To the state that training reached at that step."""
        if step == self._record.step:
            self.keep_checkpoint()
        if not (leading := self.checkpoints.leading_to(step)):
            raise TrainingError(f"Step {step:,} is out of reach: the run has no checkpoint before it.")
        return Replay(leading[-1], self.log.rates_between(leading[-1].step, step), self._record.timetable)

    def play_apart(self, replay: Replay, device: Device) -> Checkpoint:
        """On buffers of its own, so that the run may go on meanwhile."""
        with self._compiler_lock:
            opened = self._opened
            engine = self._new_engine(device, opened.data if opened else None, {})
        return replay.play(engine, self._compiler_lock)

    def uncompiled_batch(self) -> Batch | None:
        """The next batch, if it has no program yet."""
        batch = self._engine.upcoming(self._record.timetable, self._record.position)
        return None if batch is None or self._engine.has_compiled(batch) else batch

    def compile(self, batch: Batch) -> None:
        self._engine.compile(batch)
        self.pace.rest()

    def play(self, flag: StopFlag, boundary: int) -> None:
        """Play one tape, up to a position at most. If it diverges, restore good weights and raise TrainingError."""
        record, timetable = self._record, self._record.timetable
        if self._on_host is not None:
            self._engine.write(self._on_host)
            self._on_host = None
        self._keep_checkpoint_if_due()
        start, first_step = record.position, record.step
        if timetable.is_streamed and not start % timetable.period:
            self.keep_checkpoint()
        began = time.perf_counter()
        if not timetable.is_counted and start == first_step < timetable.steps:
            # The guess must not end the tape, nor the epoch.
            timetable = timetable.with_epochs_of(start + self.pace.batches + 1, is_counted=False)
            boundary = min(self.log.next_planned() or timetable.steps, timetable.steps)
        stop = min(start + self.pace.batches, boundary)
        whole, (end, training) = self._recipe.objective.whole_columns, timetable.end_of_pass(start)
        rows = self._engine.play(
            timetable, start, min(stop, end) if whole else stop, self.log.next_rate(first_step), flag
        )
        if (
            whole
            and start + len(rows) == end
            and (timetable.is_counted if training else VALIDATION not in self._sources)
        ):
            rows[-1, whole] = self._engine.judge(training, self._compiler_lock)
        # Python's own sum keeps the GIL, which NumPy would give up.
        if not math.isfinite(sum(rows[:, 0].tolist())):
            if not timetable.is_counted:
                record.timetable = timetable
            self._find_divergence(rows)
        with record.lock:
            record.append(rows)
            if not timetable.is_counted and training:
                self._count_batches(whole)
        examples = timetable.rows_before(timetable.step_at(start + len(rows))) - timetable.rows_before(first_step)
        self.pace.note(began, len(rows), int(rows[:, -1].sum()) if timetable.is_streamed and training else examples)

    def _count_batches(self, whole: list[int]) -> None:
        """In a source's first pass: keep the guess at its length ahead of the run, or settle it."""
        record, has_ended = self._record, self._sources[TRAINING].has_ended
        old, steps = record.timetable, record.position
        if not steps:
            if has_ended:
                self._sources[TRAINING].begin_again()
            return
        batches = steps if has_ended else max(old.training.batches, steps + 1)
        record.timetable = old.with_epochs_of(batches, is_counted=has_ended)
        if whole and (has_ended or steps == record.timetable.steps):
            record.amend(whole, self._engine.judge(TRAINING, self._compiler_lock))

    def check_weights(self) -> None:
        """The last step's update has no later loss to give it away."""
        if self._on_host is None and not all_finite(self.values(self.trained)):
            raise self._diverged(f"The weights were no longer finite after step {self._record.step:,}", 1)

    def _present(self) -> Checkpoint:
        return self._on_host or self._engine.read(self._record.step)

    def _keep_checkpoint_if_due(self) -> None:
        if (began := time.perf_counter()) >= self._checkpoint_due:
            self.keep_checkpoint()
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
        step, network = self._record.step, self._recipe.objective.network
        timetable = self._record.timetable
        recovery = Recovery(self._recipe, self._graph, self._engine, timetable, self.log, self._compiler_lock)
        self._on_host = good = recovery.last_finite(self.checkpoints.kept, step - steps_back)
        layer = None
        # The good weights matter more than the culprit, whose search compiles a program and needs memory.
        with suppress(NbnnError, MemoryError), self._compiler_lock:
            if not self._recipe.training.source:
                layer = recovery.culprit(good, is_bad_itself=steps_back == 2 and good.step == step - 1)
        name = None if layer is None else network.wiring.names[layer]
        rate = self.rate(self.log.next_rate(step), max(step - 1, self._recipe.optimizer_start))
        self.divergence = divergence.Divergence(step, layer, name, float(f"{rate / divergence.RATE_DIVISOR:.3g}"))
        kept = f"after step {good.step:,}" if good.step else "that the run started from"
        culprit = "" if name is None else f' The first layer to go wrong was "{name}".'
        return TrainingError(f"{problem}. The model has the weights {kept}.{culprit}\n{recovery.remedy(good)}")
