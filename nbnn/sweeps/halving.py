"""Successive halving: all trials train up to a rung's epoch limit, and the better half goes on to the next rung.

Trials are dropped only when all have reached the limit, so no decision depends on which was quicker.
"""

import math
import threading
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbnn.events import Signal
from nbnn.sweeps.pools import Pool
from nbnn.sweeps.trial import UNDECIDED, Trial
from nbnn.sweeps.trial_run import Outcome, SavedTrial, by_epoch
from nbnn.sweeps.trial_runner import Task

MOST_SAVED_BYTES = 2**29
_MOST_HALVINGS, _FEWEST_FINALISTS = 3, 2
_LOST_AGAIN = "Its worker was lost again and again. The trial may need more memory than a worker has."
_POLL_SECONDS, _SECONDS_TO_HAND_IN = 0.25, 30.0


class Result(NamedTuple):
    trial: Trial
    outcome: Outcome


def shares_for(trials: int, epochs: int) -> list[float]:
    """The share of its epochs that a trial has done at the end of each rung."""
    halvings = 0
    while halvings < _MOST_HALVINGS and trials > _FEWEST_FINALISTS * 2**halvings and epochs >= 2 ** (halvings + 1):
        halvings += 1
    return [0.5**left for left in range(halvings, -1, -1)]


class Halving:
    """One thread plays it. Others may read `trials`, whose items are replaced and never changed."""

    def __init__(self, trials: list[Trial], shares: list[float], monitor: str, sign: int) -> None:
        self.trials, self.shares, self.monitor, self.sign = trials, shares, monitor, sign
        self.changed = Signal()
        self.round, self.slots, self._in_round = 0, 1, len(trials)
        self.halted = threading.Event()
        self.best: Result | None = None
        """Of the trials that have finished. No other's weights are kept."""
        self._leader: Result | None = None
        """Of those that have reached an epoch limit, in case the sweep is stopped."""
        self._saved: dict[int, SavedTrial] = {}
        self._lock = threading.Lock()

    def share_done(self) -> float:
        """Roughly, taking all rounds to be equally long."""
        left = sum(trial.state in ("queued", "running") for trial in self.trials)
        return (self.round + 1 - min(left / max(self._in_round, 1), 1)) / len(self.shares)

    def play(self, pool: Pool) -> None:
        try:
            pool.open(self._note_epochs)
            contenders = list(range(len(self.trials)))
            for place, share in enumerate(self.shares):
                self.round, self._in_round = place, len(contenders)
                going_on = math.ceil(len(contenders) / 2)
                self._train(pool, contenders, share, going_on)
                if self.halted.is_set():
                    break
                waiting = self._best_first("waiting")
                contenders = waiting[:going_on]
                for number in waiting[going_on:]:
                    self._saved.pop(number, None)
                    self._update(number, state="dropped")
            # All that were preferred to them have broken down since.
            while self.best is None and not self.halted.is_set() and (dropped := self._best_first("dropped")):
                self._train(pool, dropped[:_FEWEST_FINALISTS], 1, 0)
        finally:
            if self.halted.is_set():
                self.best = self._better(self.best, self._leader)
            self._saved, self._leader = {}, None
            for trial in self.trials:
                if trial.state in UNDECIDED:
                    has_begun = trial.state != "queued" or trial.epochs
                    self._update(trial.number, state="stopped" if has_begun else "skipped")
            pool.close()

    def _train(self, pool: Pool, numbers: list[int], share: float, going_on: int) -> None:
        for number in numbers:
            self._update(number, state="queued")
        queue, suspects = deque(numbers), deque[int]()
        running: dict[Future[Outcome], int] = {}
        retried: set[int] = set()
        while (queue or suspects or running) and not self.halted.is_set():
            if (slots := pool.slots()) != self.slots:
                self.slots = slots
                self.changed.emit()
            # A lost trial is tried once more with no other beside it, since that one may be what kills workers.
            while len(running) < slots and (queue or (suspects and not running)):
                crowded = len(numbers) >= slots > 1
                number = (queue or suspects).popleft()
                self._update(number, state="running")
                begun = frozenset([*self._saved, *running.values()])
                running[pool.submit(Task(number, share, self._saved.get(number), crowded, begun))] = number
            if not running:
                self.halted.wait(_POLL_SECONDS)
            # No variable may keep a future that is done: if its worker died, Dask would compute it again.
            ended = {
                running.pop(each): _outcome_of(each) for each in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done
            }
            for number, outcome in ended.items():
                if outcome.ending != "halted":
                    self._take(number, outcome, going_on)
                elif number in retried:
                    self._take(number, replace(outcome, ending="failed", error=_LOST_AGAIN, weights=None), going_on)
                else:
                    retried.add(number)
                    suspects.append(number)
                    self._update(number, state="queued")
        if running:
            self._call_in(pool, running)

    def _call_in(self, pool: Pool, running: dict[Future[Outcome], int]) -> None:
        pool.close()
        deadline = time.monotonic() + _SECONDS_TO_HAND_IN
        while wait(running, _POLL_SECONDS).not_done and pool.slots() and time.monotonic() < deadline:
            pass
        for future, number in running.items():
            if not future.cancel():
                self._take(number, _outcome_of(future), 0)

    def _take(self, number: int, outcome: Outcome, going_on: int) -> None:
        self._saved.pop(number, None)
        state = "stopped" if outcome.ending == "halted" else outcome.ending
        changes: dict[str, Any] = {"state": state, "error": outcome.error, "traceback": outcome.details}
        if (history := by_epoch(outcome.history)).get("loss"):
            steps = outcome.history["epoch_step"]
            epoch = max(int(np.searchsorted(steps, outcome.weights_step, "right")) - 1, 0) if outcome.weights else -1
            changes |= self._results(history, epoch)
            if outcome.weights is not None and changes["score"] is None:
                changes |= self._without_score(changes["measures"])
        self._update(number, **changes)
        trial = self.trials[number]
        if trial.score is None or outcome.weights is None or not history.get("loss"):
            return
        if trial.state == "waiting" and outcome.saved is not None:
            self._keep_saved(number, outcome.saved, going_on)
        entry = Result(trial, replace(outcome, saved=None))
        if trial.state == "finished":
            self.best = self._better(self.best, entry)
        else:
            self._leader = self._better(self._leader, entry)

    def _without_score(self, measures: dict[str, float]) -> dict[str, Any]:
        if self.monitor in measures:
            return {"state": "diverged", "error": f"Its {self.monitor} became {measures[self.monitor]}."}
        return {"state": "failed", "error": f"It measures no {self.monitor}. It has: {', '.join(measures)}."}

    def _keep_saved(self, number: int, saved: SavedTrial, going_on: int) -> None:
        """Only of those that may yet go on, and as many as fit. One that lacks it trains again from the start."""
        self._saved[number] = saved
        waiting = [each for each in self._saved if self.trials[each].state == "waiting"]
        waiting.sort(key=lambda each: self._place(self.trials[each]))
        sizes = [self._saved[each].bytes for each in waiting]
        fitting = int(np.searchsorted(np.cumsum(sizes), MOST_SAVED_BYTES, "right"))
        for each in waiting[min(max(fitting, _FEWEST_FINALISTS), going_on) :]:
            del self._saved[each]

    def _better(self, *entries: Result | None) -> Result | None:
        return min(filter(None, entries), key=lambda entry: self._place(entry.trial), default=None)

    def _best_first(self, state: str) -> list[int]:
        return [
            trial.number for trial in sorted((each for each in self.trials if each.state == state), key=self._place)
        ]

    def _place(self, trial: Trial) -> tuple[float, int]:
        return math.inf if trial.score is None else self.sign * trial.score, trial.number

    def _results(self, history: dict[str, list[float]], epoch: int) -> dict[str, Any]:
        measures = {name: values[epoch] for name, values in history.items()}
        score = measures.get(self.monitor, math.nan)
        return {"history": history, "measures": measures, "score": score if math.isfinite(score) else None}

    def _note_epochs(self, number: int, first: int, epochs: dict[str, list[float]]) -> None:
        """From any thread, and perhaps late or twice."""
        with self._lock:
            trial = self.trials[number]
            if trial.state != "running" or not first <= trial.epochs < first + len(epochs["loss"]):
                return
            history = {name: [*trial.history.get(name, [])[:first], *values] for name, values in epochs.items()}
            self.trials[number] = replace(trial, **self._results(history, -1))
        self.changed.emit()

    def _update(self, number: int, **changes: Any) -> None:
        with self._lock:
            self.trials[number] = replace(self.trials[number], **changes)
        self.changed.emit()


def _outcome_of(future: Future[Outcome]) -> Outcome:
    if future.cancelled():
        return Outcome("halted")
    return future.result() if (error := future.exception()) is None else Outcome("halted", details=repr(error))
