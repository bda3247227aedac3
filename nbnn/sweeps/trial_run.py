"""The run of a trial, which trains one rung at a time: from one epoch limit to the next."""

import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Literal, NamedTuple

from nbnn.api.run import Run
from nbnn.errors import NbnnError
from nbnn.formats.native.nbnn_file import keys_of, parameters_by_key
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import Array
from nbnn.process.locks import new_lock
from nbnn.runtime.store import assign_values
from nbnn.sweeps.study import Prepared
from nbnn.training.run import stored_run, worker
from nbnn.training.run.changes import ChangeLog
from nbnn.training.run.history import History
from nbnn.training.run.placement import Placement
from nbnn.training.run.scheduler import SCHEDULER, Failure

_SECONDS_BETWEEN_REPORTS = 0.5
_UNKNOWN_BYTES = 2**17
# A trial that waits its turn finds in the cache the kernels that it has in common with the one before.
_compiling = new_lock()

Ending = Literal["waiting", "finished", "stopped", "halted", "diverged", "failed"]
"""A halted trial was cut short by the end of its sweep or of its worker, and a stopped one by hand."""
EpochReport = Callable[[int, dict[str, list[float]]], None]
"""Takes the place of an epoch, and the measures from that one on."""


class SavedTrial(NamedTuple):
    """A trial at the end of a rung, as a run's file would hold it."""

    document: stored_run.Document
    arrays: dict[str, Array]

    @property
    def step(self) -> int:
        return int(self.document["checkpoints"][-1]["step"])

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    error: str | None = None
    details: str | None = None
    history: History = field(default_factory=History)
    weights: list[Array | None] | None = None
    """In the order of `all_parameters`."""
    weights_step: int = 0
    saved: SavedTrial | None = None


def failure(error: BaseException) -> Outcome:
    text = str(error) if isinstance(error, NbnnError) else f"{type(error).__name__}: {error}"
    return Outcome("failed", text, "".join(traceback.format_exception(error)))


def by_epoch(history: History) -> dict[str, list[float]]:
    return {name: values.tolist() for name, values in history.items()}


class RunOfTrial(Run):
    """Views list its sweep in its place."""


class TrialRun:
    """Its run has the trial's full length, and so the rates and the order of rows of a `fit` that never halts."""

    def __init__(self, trial: Prepared, saved: SavedTrial | None, threads: int | None) -> None:
        model, prepared = trial
        self._keys = stored_run.StateKeys(parameters_by_key(keys_of(model)), prepared.recipe)
        self._plan, self.threads = prepared.past.log.plan, threads
        self._order_size = prepared.graph.order.size
        if saved is not None:
            prepared = replace(prepared, past=stored_run.read_past(*saved, prepared.recipe, self._keys))
            assign_values(prepared.past.checkpoints[-1].values)
        self._model = model
        self._run = RunOfTrial(model, prepared, Placement(model.device, threads, _compiling), saves=False)
        self._controller, self._loop = self._run._controller, self._run._loop

    @property
    def step(self) -> int:
        return self._run.step

    def train(self, share: float, report: EpochReport, halted: threading.Event) -> Outcome:
        """Until that share of its epochs is done."""
        timetable, log = self._loop.record.timetable, self._loop.log
        limit = ceil(timetable.epochs * share) * timetable.training.batches
        plan = self._plan | ({limit: {"stop": True}} if limit < timetable.steps else {})
        # Without the stop at the last limit, which would give EarlyStopping its patience back.
        self._loop.log = ChangeLog(log.first, plan, made=log.made).until(self.step)
        try:
            self._follow(report, halted)
        finally:
            self._run.stop()
            self._run.join()
            SCHEDULER.forget(self._controller)
            failed = SCHEDULER.take_failure(self._controller)
        outcome = self._failure(failed) if self._run.state == "failed" else self._outcome(limit)
        return replace(outcome, ending="halted") if outcome.ending == "stopped" and halted.is_set() else outcome

    def footprint(self) -> int:
        """Roughly the bytes that it holds. Gradients, optimizer state and checkpoints multiply each part."""
        model, timetable = self._model, self._loop.record.timetable
        rows, costs = 3 * timetable.training.size + timetable.validation.size, model.costs().values()
        activations = sum(_UNKNOWN_BYTES if each.activation_bytes is None else each.activation_bytes for each in costs)
        return 8 * FLOAT32.itemsize * model.count_params() + rows * activations + 3 * self._order_size * INT32.itemsize

    def _follow(self, report: EpochReport, halted: threading.Event) -> None:
        ended, told, states = threading.Event(), self._loop.record.epoch, self._controller.states
        disconnect = self._run.changed.connect(lambda: None if states.is_active else ended.set())
        with SCHEDULER.changing():
            worker.launch(self._controller)
        while not (ended.wait(_SECONDS_BETWEEN_REPORTS) or halted.is_set()):
            if (epochs := by_epoch(self._run.curves(self.step, told)))["loss"]:
                report(told, epochs)
                told += len(epochs["loss"])
        disconnect()

    def _failure(self, failed: Failure | None) -> Outcome:
        history, cause = self._run.curves(), None if failed is None else failed.error.__cause__
        if failed and failed.divergence:
            # The error's own advice is about rewinding, which a trial does not offer.
            error = f"{failed.divergence.problem}. Lower the learning rate, or scale the data."
            return Outcome("diverged", error, None, history)
        return Outcome(
            "failed", self._controller.states.error, None if cause is None else failure(cause).details, history
        )

    def _outcome(self, limit: int) -> Outcome:
        cause = self._controller.states.stop_cause
        waits = cause == "plan" and self.step == limit
        history, step, values = self._run.curves(), self._step_of_weights(), self._loop.latest_values()
        if step == self.step and len(ends := history["epoch_step"]) and ends[-1] < step:
            # Stopped within an epoch, it goes back to the weights that its score was measured with.
            step = int(ends[-1])
            values = self._loop.reach(self._loop.way_to(step), self._run.name).values
        return Outcome(
            "waiting" if waits else "stopped" if cause == "command" else "finished",
            history=history,
            weights=[values.get(each) for each in self._model.all_parameters()],
            weights_step=step,
            saved=self._saved() if waits else None,
        )

    def _step_of_weights(self) -> int:
        restored = (each.settings.get("weights_of_step") for each in self._run.changes if each.step == self.step)
        return next((step for step in restored if step is not None), self.step)

    def _saved(self) -> SavedTrial | None:
        if (past := self._loop.past()) is None:
            return None
        if not (self._plan or self._controller.stopper):  # Then nothing will ask for earlier weights.
            past = past._replace(checkpoints=past.checkpoints[-1:])
        document, arrays = stored_run.write_past(past, self._keys)
        return SavedTrial(document, {key: each.make() for key, each in arrays.items()})
