"""Samples a run's health while somebody watches, as often as a small share of the run's time allows."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from nbnn.errors import TrainingError
from nbnn.network.trace import STRUCTURE
from nbnn.process.locks import new_lock
from nbnn.training.run.controller import Controller
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.step.health import Health, Probe
from nbnn.training.step.recipe import Recipe

_log = logging.getLogger("nbnn")

_MOST_ROWS = 256
_SHARE = 0.02
# Until the time for compiling has been made up, samples get less, so that they still come.
_SHARE_IN_DEBT = 0.005
_SHORTEST_GAP = 0.25


class Pacer:
    """Says when the next sample is due, in seconds of any one clock."""

    def __init__(self) -> None:
        self.due = self._debt = 0.0

    def note(self, now: float, sampling: float, compiling: float) -> None:
        self._debt += compiling
        gap = max(sampling / (_SHARE_IN_DEBT if self._debt > 0 else _SHARE), _SHORTEST_GAP)
        self._debt = max(self._debt + sampling - gap * _SHARE, 0)
        self.due = now + gap


class Watch:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        # Spread out, since data often comes sorted.
        rows = recipe.training.rows
        chosen = rows[np.linspace(0, len(rows) - 1, min(recipe.batch_size, len(rows), _MOST_ROWS)).astype(int)]
        self._batch = [np.asarray(array[chosen]) for array in recipe.training.arrays]
        self._probe: Probe | None = None
        self._pacer, self._lock = Pacer(), new_lock()
        self.latest: Health | None = None

    def start(self, run: Controller) -> Callable[[], None]:
        """Each watcher listens for the ends of step ranges. The first to hear one takes the sample, if it is due."""
        listening = [run.changed.connect(lambda: self._sample_if_due(run))]

        def stop() -> None:
            while listening:
                listening.pop()()

        return stop

    def _sample_if_due(self, run: Controller) -> None:
        has_news = run.step not in (0, self.latest and self.latest.step)
        # On the run's own thread the sample delays the next steps by just the time that is measured.
        if has_news and SCHEDULER.inside is run and run.state == "running" and time.monotonic() >= self._pacer.due:
            self._pacer.due = math.inf  # It stays so after an error, which is then logged only once.
            if self._probe is not None:
                self.sample(run)
                return
            # No daemon: a thread that is compiling while the interpreter is torn down would crash it.
            with suppress(RuntimeError):  # Python is shutting down.
                threading.Thread(target=self._sample_apart, args=[run], name="nbnn watching", daemon=False).start()

    def _sample_apart(self, run: Controller) -> None:
        """The first sample has to compile, and the run goes on meanwhile."""
        try:
            with suppress(TrainingError):  # The run has ended, and its model was edited.
                self.sample(run)
        except Exception:
            _log.exception('The run "%s" cannot be watched.', run.name)

    def sample(self, run: Controller) -> Health:
        run.guard.require_unedited(run.name, "be inspected")
        asked = time.monotonic()
        with self._lock:
            probe = self._probe = self._probe or self._compile(run)
        began = time.monotonic()
        # Outside its own lock, for which the run's thread may be waiting.
        with run.thread.between_steps():
            moment = run.loop.moment()
        with self._lock:
            health = probe.measure(moment)
            now = time.monotonic()
            self._pacer.note(now, now - began, began - asked)
            if self.latest is None or run.step < self.latest.step or self.latest.step <= health.step:
                self.latest = health
        return health

    def _compile(self, run: Controller) -> Probe:
        with run.placement.compiler_lock:
            with STRUCTURE:
                run.guard.require_unedited(run.name, "be inspected")
                probe = Probe(self._recipe, self._batch)
            probe.open(run.placement.own_device(), list(run.used))
        return probe
