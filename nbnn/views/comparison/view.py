"""The comparison's widget."""

import threading
from collections.abc import Hashable

import traitlets

from nbnn.api.comparing import Comparison
from nbnn.training.job import ACTIVE
from nbnn.views.comparison.overlay import Overlay
from nbnn.views.messages import Command, Outcome
from nbnn.views.run.curves import as_detail
from nbnn.views.run.throttle import Throttle
from nbnn.views.still import Still
from nbnn.views.view import View

# Each message holds every curve of every run.
_SECONDS_BETWEEN_MESSAGES = 1.0


def comparison_still(comparison: Comparison) -> Still:
    (overlay := Overlay(comparison)).read()
    return overlay.still()


class ComparisonView(View):
    """It follows the runs that are still active."""

    bundle = "comparison"
    slow_commands = frozenset({"zoom"})

    compared = traitlets.Dict().tag(sync=True)

    def __init__(self, comparison: Comparison) -> None:
        self._runs, self._overlay = comparison.runs, Overlay(comparison)
        self._edition_at_rest: Hashable = None
        self._lock = threading.RLock()
        self._throttle = Throttle(self._update, _SECONDS_BETWEEN_MESSAGES)
        self._disconnects = [run.changed.connect(self._throttle.poke) for run in self._runs]
        self._overlay.read()
        super().__init__(compared=self._overlay.message())
        self._throttle.start()

    def still(self) -> Still:
        with self._lock:
            self._overlay.read()
            return self._overlay.still()

    def edition(self) -> Hashable:
        if any(run.state in ACTIVE for run in self._runs):
            return self._edition_at_rest
        self._edition_at_rest = tuple((run.step, run.generation) for run in self._runs)
        return self._edition_at_rest

    def perform(self, command: Command) -> Outcome:
        if command["kind"] != "zoom":
            return super().perform(command)
        return as_detail(self._overlay.between(command["first"], command["last"]))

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
            self._overlay.read()
            self.compared = dict(self._overlay.message())
        self.still_changed.emit()
