"""Takes a recipe through its timetable, a range of steps at a time, and brings the weights back if it diverges."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from nbnn.backends.device import Buffer, Device, StopFlag
from nbnn.errors import DataError, DeviceError, DivergenceError, NbnnError, TrainingError
from nbnn.graph.node import Array, Node
from nbnn.network.parameter import Parameter
from nbnn.process.collector import collector_paused
from nbnn.runtime.store import Values, assign_values, present_values
from nbnn.training.run.best import BestEpoch
from nbnn.training.run.changes import Change, Settings
from nbnn.training.run.history import History
from nbnn.training.run.placement import Placement
from nbnn.training.run.prepared_run import Past
from nbnn.training.run.recovery import Recovery
from nbnn.training.step import divergence
from nbnn.training.step.checkpoints import Checkpoint, Checkpoints, all_finite, bytes_in, on_disk
from nbnn.training.step.disk_arrays import DiskValues
from nbnn.training.step.engine import Engine
from nbnn.training.step.fed_engine import FedEngine, source_feeds
from nbnn.training.step.feeds import SourceFeed
from nbnn.training.step.health import Moment
from nbnn.training.step.pace import Pace
from nbnn.training.step.programs import Problem, StepGraph
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.replay import Replay
from nbnn.training.step.timetable import TRAINING, VALIDATION, Batch

# A checkpoint is due once a hundred times its own cost has passed, within these limits in seconds.
_CHECKPOINT_SHARE, _SOONEST_CHECKPOINT, _LATEST_CHECKPOINT = 0.01, 2.0, 300.0
_CHECKPOINT_BYTES_A_SECOND = 1e9
_NO_STEP = -1


class TrainingLoop:
    """Its caller lets one thread in at a time. Only `compile_next` and spare engines may overlap with the rest."""

    def __init__(self, recipe: Recipe, graph: StepGraph, past: Past, placement: Placement) -> None:
        self.recipe, self._graph, self.placement = recipe, graph, placement
        self.pace = Pace(is_remote=placement.cluster is not None)
        self.record, self.log = past.record, past.log
        self.first_step, self.epochs_called_back = past.first_step, past.epochs_called_back
        self.best = BestEpoch(past.record, past.first_step)
        self.generation = 0
        """Rises with each rewind."""
        self.divergence: divergence.Divergence | None = None
        self.has_values = False
        """Whether it has had its turn, before which it has only what the model holds."""
        self.first_values: Values = {}
        """Of the trained parameters, when its first turn came."""
        self.checkpoints = Checkpoints(self.trained)
        self.checkpoints.kept = list(past.checkpoints)
        self._opened: Engine | None = None
        self._on_host: Checkpoint | None = past.checkpoints[-1] if past.checkpoints else Checkpoint(_NO_STEP, {}, None)
        """The present state, whenever the device does not have it."""
        self._checkpoint_due = 0.0
        self._open_sources()

    def _open_sources(self) -> None:
        """At the batch that comes after the present step."""
        self._sources = source_feeds(self.recipe)
        if feed := self._sources.get(TRAINING):
            feed.skip(self.record.step % self.record.timetable.training.batches)

    @property
    def trained(self) -> Sequence[Parameter]:
        return self._graph.trained

    @property
    def is_open(self) -> bool:
        """While its state is on the host, it can go on with other workers than those that it had."""
        opened = self._opened
        return opened is not None and not (opened.store.device.is_lost and self._on_host is not None)

    @property
    def _engine(self) -> Engine:
        assert self._opened is not None
        return self._opened

    def _open(self, device: Device) -> None:
        with suppress(DeviceError):
            self._opened = self._new_engine(device, None, self._sources)
            return
        # The device has no room for the data. Any other fault shows again.
        self._graph.feed_all()
        self._opened = self._new_engine(device, None, self._sources)

    def _new_engine(
        self, device: Device, data: Mapping[Node, Buffer] | None, sources: Mapping[bool, SourceFeed]
    ) -> Engine:
        if device.is_remote:
            self._graph.feed_only_what_is_refused(device)
        if self._graph.fed:
            return FedEngine(device, self.recipe, self._graph, data, sources, self.placement.compiler_lock)
        return Engine(device, self.recipe, self._graph, data)

    def rest(self) -> None:
        """Stop reading ahead."""
        for feed in self._sources.values():
            feed.rest()
        if self._opened is not None:
            self._opened.rest()

    @property
    def is_starved(self) -> bool:
        """Whether the last range of steps failed for want of data, before its first step."""
        return isinstance(self._opened, FedEngine) and self._opened.is_starved

    def close(self, values: Values) -> None:
        """Give up the device's memory. Only `go_back` makes it ready to play again."""
        self.rest()
        self._on_host, self._opened = Checkpoint(_NO_STEP, values, None), None

    def shed(self) -> None:
        """Give up the device's memory, and the checkpoints that a replay can do without."""
        self.keep_checkpoint()
        step, kept = self.record.step, self.checkpoints
        kept.kept = [*kept.needed_for(step), *(each for each in kept.kept if each.step == step)]
        self._on_host, self._opened = self._present(), None

    def _move_to_disk(self) -> None:
        """Large checkpoints that came in memory. Their weights leave the model too, until somebody asks for them."""
        for checkpoint in self.checkpoints.kept:
            if (moved := on_disk(checkpoint, self.trained)) is None:
                continue
            self.checkpoints.kept = [moved if each is checkpoint else each for each in self.checkpoints.kept]
            assert isinstance(moved.values, DiskValues)
            holder = DiskValues({each: moved.values.entries[each] for each in self.trained})
            if not isinstance(self.first_values, DiskValues) and all(
                value is checkpoint.values[each] for each, value in self.first_values.items()
            ):
                self.first_values = holder
            for parameter in self.trained:
                if parameter.latest is checkpoint.values[parameter]:
                    parameter.latest = holder

    def come_home(self) -> None:
        """Before a rest: a cluster may be gone by the time that the state is wanted."""
        if self.placement.cluster is not None and self._on_host is None:
            self._on_host = self._present()
            self.checkpoints.add(self._on_host)

    def fall_back(self) -> None:
        """To the latest state that is on the host, since the device's is lost."""
        if self.checkpoints.kept and self._on_host is None:
            sound = (each for each in reversed(self.checkpoints.kept) if all_finite(each.values))
            self.go_back(next(sound, self.checkpoints.kept[0]))
        self.rest()
        self._open_sources()

    def start_from(self, values: Values) -> bool:
        """Return whether these are other weights than those at which it had stopped."""
        self.pace.rest()
        self.has_values = True
        self.first_values = self.first_values or {each: values[each] for each in self.trained}
        if not self.checkpoints.kept:
            self._on_host = Checkpoint(0, values, None)
            self.checkpoints.add(self._on_host)
        elif not self.has(values):
            self._jump_to(values)
            return True
        return False

    def has(self, values: Values) -> bool:
        """Whether these are its present weights."""
        own = self._values(self._graph.parameters)
        return own.keys() == values.keys() and all(
            value is values[parameter] or value.tobytes() == values[parameter].tobytes()
            for parameter, value in own.items()
        )

    def _jump_to(self, values: Values) -> None:
        """Go on from other weights, with the optimizer's state as it is."""
        self.keep_checkpoint()
        step, _, slots, _ = self._present()
        if slots is not None:
            listed = zip(self._graph.slots, slots, strict=True)
            slots = [np.zeros_like(array) if slot.follows_weights else array for slot, array in listed]
        self._on_host = Checkpoint(step, values, slots, is_jump=True)
        self.checkpoints.add(self._on_host)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on from the weights of an earlier step."""
        self._jump_to(checkpoint.values)
        self.note({"weights_of_step": checkpoint.step}, f"Restored the weights of step {checkpoint.step:,}")

    def go_back(self, checkpoint: Checkpoint) -> None:
        """Forget all that came after it."""
        left_at, step, record = self.record.step, checkpoint.step, self.record
        # The run keeps its length, so an extension that is forgotten has to be told again.
        extended = any("total_steps" in each.settings for each in self.log.made if each.step > step)
        with record.lock:
            self._on_host, self.divergence, self.log = checkpoint, None, self.log.until(step)
            record.forget_after(step)
            self.generation += 1
        self.checkpoints.kept = self.checkpoints.leading_to(step)
        self.checkpoints.add(checkpoint)
        self.pace.rest()
        self.epochs_called_back = min(self.epochs_called_back, record.epoch)
        self.note({"total_steps": record.total_steps} if extended else {}, f"Rewound from step {left_at:,}")

    def note(self, settings: Settings, description: str) -> None:
        self.log.note(Change(self.record.step, settings, description))

    def set_hyperparameter(self, name: str, value: float) -> None:
        self.note({name: value}, f"{name.replace('_', ' ').capitalize()} {value:.4g}")

    def end_at(self, steps: int, wanted_epochs: int | None = None) -> None:
        self.record.end_at(steps, wanted_epochs)
        self.epochs_called_back = min(self.epochs_called_back, self.record.epoch)
        self.note({"total_steps": steps}, f"Extended to step {steps:,}")

    def curves(self, start: int = 0, first_epoch: int = 0, *, until: int | None = None) -> History:
        feed, record = self._sources.get(TRAINING), self.record if until is None else self.record.until(until)
        by_step = feed is not None and feed.is_one_shot and not record.timetable.validation.rows
        return record.curves(start, first_epoch, by_step=by_step)

    def publish(self) -> None:
        """Give the model the present weights."""
        assign_values(self._values(self.trained))

    def lend(self) -> Callable[[], None]:
        """Give the model the present weights, until the result is called. Large ones are copied only on demand."""
        if self._on_host is not None or not self._engine.is_large:
            self.publish()
            return lambda: None
        store, earlier = self._engine.store, {each: each.latest for each in self.trained}
        store.publish(self.trained)

        def take_back() -> None:
            with store.lock:
                is_unread = all(each.latest is store for each in earlier)
                for parameter, latest in earlier.items():
                    parameter.latest = latest if is_unread else parameter.value

        return take_back

    def latest_values(self) -> Values:
        return self._values(self._graph.parameters) if self.has_values else present_values(self._graph.parameters)

    def _values(self, parameters: Sequence[Parameter]) -> Values:
        if self._on_host is None:
            return self._engine.store.read(parameters)
        return {each: self._on_host.values[each] for each in parameters if each in self._on_host.values}

    def moment(self) -> Moment:
        step = self.record.step
        return Moment(step, self.latest_values(), self._present().slots, self.log.after(step))

    def learning_rate(self, step: int) -> float:
        """That of the step after `step`, as the run is set now. NaN if its step has none."""
        setting, done = self.log.after(self.record.step).get("learning_rate"), step - self.recipe.optimizer_start
        return math.nan if setting is None else self.recipe.step.value_of("learning_rate", setting, max(done, 0))

    def keep_checkpoint(self) -> None:
        kept = self.checkpoints.kept
        if kept and kept[-1].step < self.record.step and self._on_host is None:
            self.checkpoints.add(self._engine.checkpoint(self.record.step))

    def protect_best(self, step_to_restore: int | None) -> None:
        """Keep that step's checkpoint. A source cannot be replayed, so its best epoch's is kept in any case."""
        keeps_best = step_to_restore is None and not self.recipe.training.is_replayable
        self.checkpoints.best_step = self.best.step if keeps_best else step_to_restore
        if self.checkpoints.best_step == self.record.step:
            self.keep_checkpoint()

    def way_to(self, step: int) -> Replay:
        """To the state that training reached at that step."""
        if step == self.record.step:
            self.keep_checkpoint()
        if not (leading := self.checkpoints.leading_to(step)):
            raise TrainingError(f"Step {step:,} is out of reach: the run has no checkpoint before it.")
        return Replay(leading[-1], self.log.between(leading[-1].step, step), self.record.timetable)

    def reach(self, replay: Replay, name: str) -> Checkpoint:
        """On buffers of its own, so that the run may go on meanwhile."""
        if not replay.ranges:
            return replay.start._replace(is_jump=False)
        self.require_replayable(name, f"its weights at step {replay.step:,} are out of reach")
        return replay.play(self.spare_engine(), self.placement.compiler_lock)

    def spare_engine(self) -> Engine:
        """It shares only the data with the run's own."""
        with self.placement.compiler_lock:
            opened, device = self._opened, self.placement.device()
            return self._new_engine(device, opened.data if opened and opened.store.device is device else None, {})

    def require_replayable(self, name: str, consequence: str) -> None:
        if not self.recipe.training.is_replayable:
            raise TrainingError(
                f'The run "{name}" trains on a source of batches, which cannot be replayed exactly, so {consequence}.\n'
                "snapshot() and best() give its weights to fit again. "
                "A run on arrays or memory maps can rewind and fork."
            )

    def past(self) -> Past | None:
        """All that it takes to go on from the present step. None if other weights have just taken that step's place."""
        replay = self.way_to(self.record.step)
        return None if replay.ranges else self.past_to(replay.start)

    def past_to(self, state: Checkpoint) -> Past:
        step = state.step
        checkpoints = [*self.checkpoints.needed_for(step), state]
        return Past(
            self.record.until(step), self.log.until(step), checkpoints, self.first_step, self.epochs_called_back
        )

    def uncompiled_batch(self) -> Batch | None:
        """The next batch, if it has no program yet."""
        batch = self._engine.upcoming(self.record.timetable, self.record.position)
        return None if batch is None or self._engine.has_compiled(batch) else batch

    def compile_next(self) -> None:
        with self.placement.compiler_lock, collector_paused():
            if not self.is_open:
                self._open(self.placement.device())
            if batch := self.uncompiled_batch():
                self._engine.compile(batch)
                self.pace.rest()

    def play(self, flag: StopFlag, boundary: int) -> None:
        """Play one range of steps, up to a position at most. If it diverges, restore good weights and raise."""
        record, timetable = self.record, self.record.timetable
        if self._on_host is not None:
            self._engine.write(self._on_host)
            self._on_host = None
            self._move_to_disk()
        self._keep_checkpoint_if_due()
        start, first_step = record.position, record.step
        if timetable.is_streamed and not start % timetable.period:
            self.keep_checkpoint()
        began = time.perf_counter()
        if not timetable.is_counted and start == first_step < timetable.steps:
            # The guess must not end the range, nor the epoch.
            timetable = timetable.with_epochs_of(start + self.pace.batches + 1, is_counted=False)
            boundary = min(self.log.next_planned() or timetable.steps, timetable.steps)
        stop = min(start + self.pace.batches, boundary)
        end, training = timetable.end_of_pass(start)
        whole = self.recipe.step.measures.whole_columns(training)
        # A range must not run past the end of a pass that is to be judged.
        limit = min(stop, end) if whole or self.recipe.step.measures.whole_columns(not training) else stop
        rows = self._engine.play(timetable, start, limit, self.log.after(first_step), flag)
        if (
            whole
            and start + len(rows) == end
            and (timetable.is_counted if training else VALIDATION not in self._sources)
        ):
            rows[-1, whole] = self._engine.judge(training, self.placement.compiler_lock)
        # Python's own sum keeps the GIL, which NumPy would give up.
        if not math.isfinite(sum(rows[:, 0].tolist())):
            if not timetable.is_counted:
                record.timetable = timetable
            if problem := self._engine.problem():
                raise self._refused(rows, problem)
            self._find_divergence(rows)
        with record.lock:
            record.append(rows)
            if not timetable.is_counted and training:
                self._count_batches(whole)
        examples = timetable.rows_before(timetable.step_at(start + len(rows))) - timetable.rows_before(first_step)
        self.pace.note(began, len(rows), int(rows[:, -1].sum()) if timetable.is_streamed and training else examples)

    def _count_batches(self, whole: list[int]) -> None:
        """In a source's first pass: keep the guess at its length ahead of the run, or settle it."""
        record, has_ended = self.record, self._sources[TRAINING].has_ended
        old, steps = record.timetable, record.position
        if not steps:
            if has_ended:
                self._sources[TRAINING].begin_again()
            return
        batches = steps if has_ended else max(old.training.batches, steps + 1)
        record.timetable = old.with_epochs_of(batches, is_counted=has_ended)
        if whole and (has_ended or steps == record.timetable.steps):
            record.amend(whole, self._engine.judge(TRAINING, self.placement.compiler_lock))

    def wind_up(self, *, may_close: bool) -> None:
        """Check the weights, since the last step's update has no later loss to give it away.

        A large engine leaves its own arrays as the last checkpoint, which saves a copy of each.
        """
        if self._on_host is not None:
            return
        # Of a source's batches, only the engine knows what a metric of the whole epoch needs.
        has_tally = self._sources and self.recipe.step.measures.whole_columns(TRAINING)
        last = self._engine.peek(self.record.step) if may_close and self._engine.is_large and not has_tally else None
        if not all_finite(last.values if last else self._values(self.trained), self.trained):
            raise self._diverged(f"The weights were no longer finite after step {self.record.step:,}", 1)
        if last:
            self.rest()
            self.checkpoints.add(last)
            self._on_host, self._opened = last, None

    def _present(self) -> Checkpoint:
        return self._on_host or self._engine.read(self.record.step)

    def _keep_checkpoint_if_due(self) -> None:
        if (began := time.perf_counter()) >= self._checkpoint_due:
            self.keep_checkpoint()
            # At the start there is one already, so its time says nothing of the next one's.
            cost = max(time.perf_counter() - began, bytes_in(self._engine.state) / _CHECKPOINT_BYTES_A_SECOND)
            self._checkpoint_due = began + min(max(cost / _CHECKPOINT_SHARE, _SOONEST_CHECKPOINT), _LATEST_CHECKPOINT)

    def _find_divergence(self, rows: Array) -> None:
        """Only a training loss ends a run: a validation loss may overflow while training goes well."""
        timetable, start = self.record.timetable, self.record.position
        for place in np.flatnonzero(~np.isfinite(rows[:, 0])).tolist():
            if timetable.step_at(start + place + 1) > timetable.step_at(start + place):
                self.record.append(rows[: place + 1])
                raise self._diverged(f"The loss became {rows[place, 0]} at step {self.record.step:,}", 2)

    def _refused(self, rows: Array, problem: Problem) -> DataError:
        """Go back to before the batch in which a check failed."""
        timetable, start = self.record.timetable, self.record.position
        spoilt = np.flatnonzero(np.isnan(rows[:, 0])).tolist()
        failed = next(place for place in spoilt if timetable.end_of_pass(start + place)[1] == problem.training)
        self.record.append(rows[:failed])
        step = kept = self.record.step
        if timetable.step_at(start + len(rows)) > step:
            self._on_host = self._recovery().last_finite(self.checkpoints.kept, step)
            kept = self._on_host.step
        when = f"At step {step + 1:,}" if problem.training else f"In the validation after step {step:,}"
        return DataError(f"{when}: {problem.message}\n{_weights_after(kept)}")

    def _recovery(self) -> Recovery:
        timetable = self.record.timetable
        return Recovery(self.recipe, self._graph, self._engine, timetable, self.log, self.placement.compiler_lock)

    def _diverged(self, problem: str, steps_back: int) -> DivergenceError:
        step, network, recovery = self.record.step, self.recipe.objective.network, self._recovery()
        self._on_host = good = recovery.last_finite(self.checkpoints.kept, step - steps_back)
        layer = None
        # The good weights matter more than the culprit, whose search compiles a program and needs memory.
        with suppress(NbnnError, MemoryError), self.placement.compiler_lock:
            if self.recipe.training.is_replayable:
                layer = recovery.culprit(good, is_bad_itself=steps_back == 2 and good.step == step - 1)
        name = None if layer is None else network.wiring.names[layer]
        self.divergence = divergence.Divergence(step, layer, name)
        culprit = "" if name is None else f' The first layer to go wrong was "{name}".'
        return DivergenceError(problem, f"{_weights_after(good.step)}{culprit}\n{recovery.remedy(good)}")


def _weights_after(step: int) -> str:
    return "The model has the weights " + (f"after step {step:,}." if step else "that the run started from.")
