"""Callbacks that hand a run's measures to TensorBoard and MLflow. Their libraries load when one is made."""

import re
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from nbnn.formats.atomic import FilePath
from nbnn.process.locks import new_lock
from nbnn.training.run.history import History
from nbnn.training.run.states import ACTIVE
from nbnn.training.settings import checked_count

_choosing = new_lock()


class Point(NamedTuple):
    name: str
    value: float
    step: int
    """The number of the epoch or the step, from 1."""


@dataclass
class _Log:
    """The curves of one run, as far as they are written."""

    name: str
    place: str
    epochs: int = 0
    steps: int = 0
    last_epoch: str = ""
    unfollow: Callable[[], None] = lambda: None


class Logger(ABC):
    """A run that does not go on from where a log ends, as after a rewind or a fork, gets a new log of all its history.

    Neither library can take back a point, so this is how each curve stays that of one line of training.
    """

    def __init__(self, every_steps: int | None) -> None:
        self._every_steps = every_steps
        self._logs: list[_Log] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_logs": []}

    def __call__(self, run: Any) -> None:
        with _choosing:
            log, history = self._log_for(run)
            points = list(self._points(history, log))
            log.epochs, log.steps = log.epochs + len(history["epoch_step"]), log.steps + len(history.step_loss)
            log.last_epoch = _epoch_as_text(history, -1)
        self._write(log.place, points)
        log.unfollow()
        log.unfollow = run.changed.connect(partial(self._end_with, log, weakref.ref(run)))
        if run.step == run.total_steps:  # Whoever waits for the run may wake before its listeners hear of the end.
            self._end(log.place, "finished")

    def _log_for(self, run: Any) -> tuple[_Log, History]:
        """With the history that it lacks."""
        for log in (each for each in reversed(self._logs) if each.name == run.name):
            known = run.curves(run.step, log.epochs - 1)
            if len(known["epoch_step"]) > 1 and _epoch_as_text(known, 0) == log.last_epoch:
                return log, run.curves(log.steps, log.epochs)
        self._logs.append(_Log(run.name, self._begin(run)))
        return self._logs[-1], run.curves()

    def _points(self, history: History, log: _Log) -> Iterator[Point]:
        for name, values in history.by_epoch.items():
            yield from (Point(name, value, epoch) for epoch, value in enumerate(values.tolist(), log.epochs + 1))
        if every := self._every_steps:
            for place in range(-(log.steps + 1) % every, len(history.step_loss), every):
                yield Point("step_loss", float(history.step_loss[place]), log.steps + place + 1)

    def _end_with(self, log: _Log, followed: Callable[[], Any]) -> None:
        if (run := followed()) is not None and (state := run.state) not in ACTIVE:
            self._end(log.place, state)

    @abstractmethod
    def _begin(self, run: Any) -> str:
        """Make a new place to write to."""

    @abstractmethod
    def _write(self, place: str, points: list[Point]) -> None: ...

    def _end(self, place: str, state: str) -> None:  # noqa: B027
        pass


def _epoch_as_text(history: History, place: int) -> str:
    """In which NaN equals NaN."""
    return repr([values[place].item() for values in (history["epoch_step"], *history.by_epoch.values())])


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        extra = name.partition(".")[0]
        raise ModuleNotFoundError(f'This callback needs {extra}: pip install "nbnn[{extra}]".') from error


class TensorBoard(Logger):
    """Writes each run's measures, after each epoch, to a folder of its name in `log_dir`.

    `update_freq` is "epoch", or else "batch" or a number of steps: then "step_loss" is written too.
    """

    def __init__(self, log_dir: FilePath = "logs", update_freq: str | int = "epoch") -> None:
        steps = {"epoch": None, "batch": 1}.get(update_freq, update_freq)  # type: ignore[arg-type]
        super().__init__(None if steps is None else checked_count("update_freq", steps))
        _library("tensorboard.summary.writer.record_writer")
        self.log_dir = Path(log_dir).expanduser().absolute()
        self.log_dir.mkdir(parents=True, exist_ok=True)

    def _begin(self, run: Any) -> str:
        stem = re.sub(r"[^\w.]+", "-", run.name).strip("-.")[:80] or "run"
        for number in count(1):
            folder = self.log_dir / (stem if number == 1 else f"{stem} ({number})")
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                continue
            break
        path = str(folder / f"events.out.tfevents.{int(time.time())}.nbnn")
        self._append(path, [{"file_version": "brain.Event:2"}])
        return path

    def _write(self, place: str, points: list[Point]) -> None:
        events = [{"step": x.step, "summary": {"value": [{"tag": x.name, "simple_value": x.value}]}} for x in points]
        self._append(place, events)

    @staticmethod
    def _append(path: str, events: list[Any]) -> None:
        """No file or thread stays open between epochs, so there is nothing to close."""
        event = _library("tensorboard.compat.proto.event_pb2").Event
        with Path(path).open("ab") as file:
            writer = _library("tensorboard.summary.writer.record_writer").RecordWriter(file)
            for fields in events:
                writer.write(event(wall_time=time.time(), **fields).SerializeToString())


class MLflow(Logger):
    """Logs each run's settings and, after each epoch, its measures, as an MLflow run of its name.

    If it is made while an MLflow run is active, the first run logs to that one, and later ones are nested in it.
    The tracking URI and the experiment are by default MLflow's present ones. `log_every_n_steps` adds "step_loss".
    """

    def __init__(
        self, tracking_uri: FilePath | None = None, experiment: str | None = None, log_every_n_steps: int | None = None
    ) -> None:
        super().__init__(None if log_every_n_steps is None else checked_count("log_every_n_steps", log_every_n_steps))
        mlflow = _library("mlflow")
        self.tracking_uri = str(tracking_uri or mlflow.get_tracking_uri())
        client, is_present_store = self._client(), self.tracking_uri == mlflow.get_tracking_uri()
        # MLflow keeps the active run for each thread, and a run calls back on its own.
        active = mlflow.active_run() if is_present_store and experiment is None else None
        self._parent: str | None = active and active.info.run_id
        if active:
            self._experiment = active.info.experiment_id
        elif experiment is None and is_present_store:
            self._experiment = mlflow.tracking.fluent._get_experiment_id()
        else:
            found = client.get_experiment_by_name(name := experiment or "Default")
            self._experiment = found.experiment_id if found else client.create_experiment(name)

    def _client(self) -> Any:
        return _library("mlflow").MlflowClient(self.tracking_uri)

    def _begin(self, run: Any) -> str:
        client, place = self._client(), self._parent
        if place is None or self._logs or client.get_run(place).data.params.keys() & {"nbnn.run"}:
            tags = {"mlflow.parentRunId": place} if place else {}
            place = client.create_run(self._experiment, tags=tags, run_name=run.name).info.run_id
        # Under a prefix, since MLflow refuses another value for a parameter that the user has logged.
        settings = {"run": run.name, "optimizer": run.optimizer, "seed": run.seed, "total_steps": run.total_steps}
        param = _library("mlflow.entities").Param
        client.log_batch(place, params=[param(f"nbnn.{key}", str(value)) for key, value in settings.items()])
        return str(place)

    def _write(self, place: str, points: list[Point]) -> None:
        metric, now = _library("mlflow.entities").Metric, int(time.time() * 1000)
        metrics = [metric(re.sub(r"[^\w\-. ]", "_", x.name), x.value, now, x.step) for x in points]
        self._client().log_batch(place, metrics=metrics)

    def _end(self, place: str, state: str) -> None:
        """The active run is the user's to end."""
        if place != self._parent:
            self._client().set_terminated(place, "FAILED" if state == "failed" else "FINISHED")
