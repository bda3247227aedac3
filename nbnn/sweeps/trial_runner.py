"""Does the tasks of a sweep in one process. What a task gives follows from it alone, so any worker may repeat it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from nbnn.sweeps.study import Study
from nbnn.sweeps.trial_run import Outcome, SavedTrial, TrialRun, failure

_MOST_RESTING, _MOST_RESTING_BYTES = 128, 2**28

Report = Callable[[int, int, dict[str, list[float]]], None]
"""Takes a trial's number, the place of an epoch, and the measures from that one on."""


@dataclass(frozen=True)
class Task:
    number: int
    share: float
    """Of its epochs, how many are done at the end."""
    saved: SavedTrial | None
    """Without one it starts afresh, which leads to the same bits."""
    crowded: bool
    """Whether there are trials enough to keep every core busy."""
    contenders: frozenset[int]
    """The trials that have begun, and may yet go on."""


class TrialRunner:
    """Small trials rest here between their rungs, since compiling them again would take longer than training them."""

    def __init__(self, study: Study, cores: int | None, report: Report, halted: threading.Event) -> None:
        """`cores` are those of this process, if it has only a share of the machine."""
        self._study, self._cores, self._report, self._halted = study, cores, report, halted
        self._resting: dict[int, tuple[TrialRun, int]] = {}
        self._lock = threading.Lock()

    def train(self, task: Task) -> Outcome:
        if self._halted.is_set():
            return Outcome("halted")
        try:
            run = self._run_for(task)
            outcome = run.train(task.share, partial(self._report, task.number), self._halted)
            if outcome.ending == "waiting":
                self._rest(task.number, run)
        except Exception as error:
            return failure(error)
        return outcome

    def _run_for(self, task: Task) -> TrialRun:
        with self._lock:
            run, _ = self._resting.pop(task.number, (None, 0))
            self._resting = {number: each for number, each in self._resting.items() if number in task.contenders}
        study, threads = self._study, 1 if task.crowded else self._cores
        if run and task.saved and (run.step, run.threads) == (task.saved.step, threads):
            return run
        return TrialRun(study.prepare(task.number), task.saved, threads)

    def _rest(self, number: int, run: TrialRun) -> None:
        size = run.footprint()
        with self._lock:
            taken = sum(each for _, each in self._resting.values())
            if len(self._resting) < _MOST_RESTING and taken + size <= _MOST_RESTING_BYTES:
                self._resting[number] = run, size
