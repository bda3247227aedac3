"""Follows the runs that use a view's layers, and the one whose weights they were left with."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from nbnn.api.run import Run, runs, runs_using
from nbnn.errors import TrainingError
from nbnn.network.layer import Layer
from nbnn.network.parameter import Parameter
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.states import ACTIVE
from nbnn.training.step.health import Health
from nbnn.views.graph.measurements import Errand


def lock_reason(runs: list[Run]) -> str | None:
    return f"Locked while {runs[0].name} is {runs[0].state}." if runs else None


class Watcher:
    def __init__(self) -> None:
        self.locked: str | None = None
        self.health: Health | None = None
        """The latest sample. It outlasts its run, for as long as the layers have that run's weights."""
        self.source = ""
        """The name of that run."""
        self._parameters: set[Parameter] = set()
        self._stops: dict[Run, Callable[[], None]] = {}
        self._seen: list[weakref.ref[object]] | None = None
        self._ended: weakref.ref[Run] | None = None
        self._last_look: Errand[Health] | None = None

    @property
    def _ended_run(self) -> Run | None:
        return None if self._ended is None else self._ended()

    @property
    def knows_health(self) -> bool:
        """Whether there is a sample, or a run to take one of."""
        return self.health is not None or self._ended is not None

    @property
    def moment(self) -> str:
        """What the sample is of."""
        run, look = self._ended_run, self._last_look
        is_fallback = run is not None and run.divergence is not None and look is not None and look.result is not None
        step = f"step {self.health.step if self.health else 0:,}"
        return f"{self.source}, {f'its last finite weights before {step}' if is_fallback else step}"

    @property
    def excuse(self) -> str:
        """What to say while there is no sample."""
        return (self._last_look and self._last_look.error) or "Measuring…"

    def follow(self, layers: Iterable[Layer]) -> None:
        self._parameters = {parameter for layer in layers for parameter in layer.own_parameters.values()}
        self.health = self._seen = self._ended = self._last_look = None

    def poll(self) -> bool:
        """Whether anything has changed."""
        # Before the runs, so that new values are never taken for an outsider's while their run is still active.
        values = [each.latest for each in self._parameters if each.latest is not None]
        active = runs_using(self._parameters) if SCHEDULER.active else []
        before, health = (self.locked, self.knows_health, self.excuse), self.health
        for run in self._stops:
            if (latest := run.health()) is not None:
                self.health, self.source = latest, run.name
        if active:
            self._seen = self._ended = self._last_look = None
        elif self._seen is None or [id(each()) for each in self._seen] != list(map(id, values)):
            self._seen = list(map(weakref.ref, values))
            self._find_ended_run()
        elif self._ended_run is None:
            self._ended = None
        if self._last_look is not None and self._last_look.result is not None:
            self.health = self._last_look.result
        for run in self._stops.keys() - active:
            self._stops.pop(run)()
        self._stops |= {run: run.watch() for run in active if run not in self._stops}
        self.locked = lock_reason(active)
        return (self.locked, self.knows_health, self.excuse) != before or self.health is not health

    def take_last_look(self) -> None:
        """Begin to sample the weights that the run has left. A later `poll` brings the result."""
        if self._last_look is None and (run := self._ended_run) is not None:
            self._last_look = Errand(lambda: replace(run.inspect(), step=run.weights_step), lambda: None)

    def close(self) -> None:
        self.follow([])
        self.poll()

    def _find_ended_run(self) -> None:
        near = (run for run in reversed(runs()) if not run._controller.used.isdisjoint(self._parameters))
        run = next(filter(_has_left_the_weights, near), None)
        if run not in self._stops or run.name != self.source:
            self.health = None
        self._ended, self._last_look = None if run is None else weakref.ref(run), None
        if run is not None:
            self.source = run.name


def _has_left_the_weights(run: Run) -> bool:
    if run.state in ACTIVE or not run._loop.has_values:
        return False
    try:
        run._controller.guard.require_unedited(run.name, "be inspected")
    except TrainingError:
        return False
    # Unlike `value`, this fetches nothing from a device that another thread may be using.
    held = {each: each.latest for each in run._controller.used}
    return run._loop.has({each: value for each, value in held.items() if isinstance(value, np.ndarray)})
