"""The comparison's widget, and the part of it that a sweep's shares."""

import threading
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Protocol

import traitlets

from nbnn.api.comparison import Comparison
from nbnn.events import Signal
from nbnn.graph.node import Array
from nbnn.training.run.states import ACTIVE
from nbnn.views.comparison.overlay import Overlay
from nbnn.views.messages import Command, Outcome
from nbnn.views.run.curves import as_detail
from nbnn.views.run.throttle import Throttle
from nbnn.views.still import Still
from nbnn.views.view import View

# Each message holds every curve of every run.
_SECONDS_BETWEEN_MESSAGES = 1.0


class Curved(Protocol):
    """Many curves, as of each call."""

    def message(self) -> Mapping[str, Any]: ...

    def between(self, first: int, last: int) -> dict[str, Array]: ...

    def still(self) -> Still: ...


class Following(View):
    """Sends all of its curves again after any of the signals, but not too often."""

    slow_commands = frozenset({"zoom"})

    compared = traitlets.Dict().tag(sync=True)

    def __init__(self, source: Curved, signals: Iterable[Signal]) -> None:
        self._source = source
        self._lock = threading.RLock()
        self._throttle = Throttle(self._update, _SECONDS_BETWEEN_MESSAGES)
        self._disconnects = [signal.connect(self._throttle.poke) for signal in signals]
        super().__init__(compared=source.message())
        self._throttle.start()

    def still(self) -> Still:
        with self._lock:
            return self._source.still()

    def perform(self, command: Command) -> Outcome:
        if command["kind"] != "zoom":
            return super().perform(command)
        return as_detail(self._source.between(command["first"], command["last"]))

    def close(self) -> None:
        with self._lock:
            while self._disconnects:
                self._disconnects.pop()()
            self._throttle.close()
            super().close()

    def _update(self) -> None:
        with self._lock:
            if self.comm is None:
                return
            self.compared = dict(self._source.message())
        self.still_changed.emit()


class ComparisonView(Following):
    """It follows the runs that are still active."""

    bundle = "comparison"

    def __init__(self, comparison: Comparison) -> None:
        self._runs = comparison.runs
        self._edition_at_rest: Hashable = None
        super().__init__(Overlay(comparison), [run.changed for run in self._runs])

    def edition(self) -> Hashable:
        if any(run.state in ACTIVE for run in self._runs):
            return self._edition_at_rest
        self._edition_at_rest = tuple((run.step, run.generation, run.weights_step) for run in self._runs)
        return self._edition_at_rest
