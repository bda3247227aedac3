"""The run of a trial, which trains a leg at a time: from one cut to the next."""

import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from math import ceil
from typing import Any, Literal, NamedTuple

from nbnn import display
from nbnn.api.run import Run
from nbnn.backends.device import Device
from nbnn.backends.selection import choose
from nbnn.errors import NbnnError
from nbnn.formats.native.nbnn_file import keys_of, parameters_by_key
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import Array
from nbnn.process.locks import new_lock
from nbnn.runtime.store import assign_values
from nbnn.sweeps.study import Prepared
from nbnn.training.run import stored_run
from nbnn.training.run.autosave import Saver
from nbnn.training.run.changes import STOPPED_AS_PLANNED, STOPPED_BY_HAND, ChangeLog
from nbnn.training.run.history import History
from nbnn.training.run.job import ACTIVE
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.training_loop import Past

_SECONDS_BETWEEN_REPORTS = 0.5
_UNKNOWN_BYTES = 2**17
# A trial that waits its turn finds in the cache the kernels that it has in common with the one before.
_compiling = new_lock()

Ending = Literal["waiting", "finished", "stopped", "halted", "diverged", "failed"]
"""A halted leg was cut short by the end of its sweep or of its worker, and a stopped one by hand."""
EpochReport = Callable[[int, dict[str, list[float]]], None]
"""Takes the place of an epoch, and the measures from that one on."""


class Bookmark(NamedTuple):
    """A trial at a cut, as a run's file would hold it."""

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
    bookmark: Bookmark | None = None


def failure(error: BaseException) -> Outcome:
    text = str(error) if isinstance(error, NbnnError) else f"{type(error).__name__}: {error}"
    return Outcome("failed", text, "".join(traceback.format_exception(error)))


def by_epoch(history: dict[str, Array]) -> dict[str, list[float]]:
    """Here "loss" is the mean of an epoch."""
    epochs = {name: values.tolist() for name, values in history.items() if name not in ("loss", "epoch_step")}
    return {"loss": epochs.pop("epoch_loss"), **epochs} if epochs else {}


class _Unsaved(Saver):
    def is_due(self, position: int) -> bool:
        return False


class TrialRun(Run):
    """It has the trial's full length, and so the rates and the order of rows of a `fit` that is never cut."""

    def __init__(self, prepared: Prepared, bookmark: Bookmark | None, name: str, threads: int | None) -> None:
        model, recipe, past, callbacks = prepared
        self._keys = stored_run.StateKeys(parameters_by_key(keys_of(model)), recipe)
        self._plan = past.log.plan
        if bookmark is not None:
            past = stored_run.read_past(*bookmark, recipe, self._keys)
            assign_values(past.checkpoints[-1].values)
        with display.unlisted_runs():
            super().__init__(model, recipe, past, name, callbacks)
        self._saver = _Unsaved(recipe, name, self._printed.warn)
        self.threads = threads
        self._cause: BaseException | None = None

    def train(self, share: float, report: EpochReport, halted: threading.Event) -> Outcome:
        """Until that share of its epochs is done."""
        timetable, log = self._record.timetable, self._course.log
        cut = ceil(timetable.epochs * share) * timetable.training.batches
        plan = self._plan | ({cut: {"stop": True}} if cut < timetable.steps else {})
        # Without the stop at the last cut, which would give EarlyStopping its patience back.
        self._course.log = ChangeLog(log.first_rate, plan, made=log.made).until(self.step)
        try:
            self._follow(report, halted)
        finally:
            self.stop()
            self.join()
            SCHEDULER.forget(self)
        outcome = self._outcome(cut)
        return replace(outcome, ending="halted") if outcome.ending == "stopped" and halted.is_set() else outcome

    def footprint(self) -> int:
        """Roughly the bytes that it holds. Gradients, optimizer state and checkpoints multiply each part."""
        timetable, costs = self._record.timetable, self.model.costs().values()
        rows = 3 * timetable.training.size + timetable.validation.size
        order = 3 * self._course._graph.order.size * INT32.itemsize
        activations = sum(_UNKNOWN_BYTES if each.activation_bytes is None else each.activation_bytes for each in costs)
        return 8 * FLOAT32.itemsize * self.model.count_params() + rows * activations + order

    def _follow(self, report: EpochReport, halted: threading.Event) -> None:
        ended, told = threading.Event(), self._record.epoch
        disconnect = self.changed.connect(lambda: None if self.state in ACTIVE else ended.set())
        self.launch()
        while not (ended.wait(_SECONDS_BETWEEN_REPORTS) or halted.is_set()):
            if (epochs := by_epoch(self.curves(self.step, told)))["loss"]:
                report(told, epochs)
                told += len(epochs["loss"])
        disconnect()

    def _outcome(self, cut: int) -> Outcome:
        history = self.curves()
        if self.state == "failed":
            if self.divergence is None:
                return Outcome(
                    "failed", self._error, None if self._cause is None else failure(self._cause).details, history
                )
            # The rest is about the model's weights and about rewinding, which a trial does not offer.
            problem = str(self._error).split(". ")[0]
            return Outcome("diverged", f"{problem}. Lower the learning rate, or scale the data.", None, history)
        log = self._course.log
        reason = log.made[-1].description if self.state == "stopped" else None
        at_cut = reason == STOPPED_AS_PLANNED and self.step == cut
        return Outcome(
            "waiting" if at_cut else "stopped" if reason == STOPPED_BY_HAND else "finished",
            history=history,
            weights=[each.value for each in self.model.all_parameters()],
            weights_step=self._step_of_weights(),
            bookmark=self._bookmark() if at_cut else None,
        )

    def _step_of_weights(self) -> int:
        restored = (each.settings.get("weights_of_step") for each in self.changes if each.step == self.step)
        return next((step for step in restored if step is not None), self.step)

    def _bookmark(self) -> Bookmark:
        step, course = self.step, self._course
        present = course.way_to(step).start
        earlier = course.checkpoints.needed_for(step) if self._plan or self._stopper else []
        past = Past(self._record, course.log.until(step), [*earlier, present], 0, self._epochs_called_back)
        document, arrays = stored_run.write_past(past, self._keys)
        return Bookmark(document, {key: each.make() for key, each in arrays.items()})

    def _keep_failure(self, cause: BaseException | None, cancelled: Any) -> None:
        self._cause = cause

    def _compile(self) -> None:
        with _compiling:
            super()._compile()

    def _device(self) -> Device:
        if self._choice is None:
            choice = choose(self._device_name)
            narrows = self.threads is not None and choice.device.name == "cpu"
            self._choice = choice._replace(device=_narrowed(choice.device, self.threads)) if narrows else choice
        return self._choice.device


@cache
def _narrowed(cpu: Any, threads: int) -> Any:
    """The CPU with fewer threads to share out, and with the kernels that it has compiled."""
    return cpu.with_threads(min(threads, cpu.threads))
