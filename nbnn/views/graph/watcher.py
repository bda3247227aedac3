"""Follows the runs that use a view's layers."""

from collections.abc import Callable, Iterable

from nbnn.api.run import Run, runs_using
from nbnn.network.layer import Layer
from nbnn.network.parameter import Parameter
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.step.health import Health


def lock_reason(runs: list[Run]) -> str | None:
    return f"Locked while {runs[0].name} is {runs[0].state}." if runs else None


class Watcher:
    def __init__(self) -> None:
        self.locked: str | None = None
        self.health: Health | None = None
        """The latest sample. It outlasts its run."""
        self.source = ""
        """The name of that run."""
        self._parameters: set[Parameter] = set()
        self._stops: dict[Run, Callable[[], None]] = {}

    def follow(self, layers: Iterable[Layer]) -> None:
        self._parameters = {parameter for layer in layers for parameter in layer.own_parameters.values()}

    def poll(self) -> bool:
        """Whether anything has changed."""
        runs = runs_using(self._parameters) if SCHEDULER.active else []
        locked, health = self.locked, self.health
        for run in self._stops:
            if (latest := run.health()) is not None:
                self.health, self.source = latest, run.name
        for run in self._stops.keys() - runs:
            self._stops.pop(run)()
        self._stops |= {run: run.watch() for run in runs if run not in self._stops}
        self.locked = lock_reason(runs)
        return self.locked != locked or self.health is not health

    def close(self) -> None:
        self.follow([])
        self.poll()
