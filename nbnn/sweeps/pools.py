"""Where trials train: what a sweep needs of such a place, and the threads of this process as one."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Protocol

from nbnn.backends.cpu.cores import usable_cores
from nbnn.backends.selection import choose
from nbnn.sweeps.study import Study
from nbnn.sweeps.trial_run import Outcome
from nbnn.sweeps.trial_runner import Report, Task, TrialRunner


class Pool(Protocol):
    """Only the sweep's own thread calls it, since any call may be slow."""

    def open(self, report: Report) -> None: ...

    def slots(self) -> int:
        """How many trials it can train at once, as of now."""

    def submit(self, task: Task) -> Future[Outcome]:
        """The future raises, or is cancelled, only if the place where it trained was lost."""

    def close(self) -> None:
        """Have running trials end early, and let go of the data. It may be called again."""


class Threads:
    def __init__(self, study: Study, workers: int | None, device: str) -> None:
        self._study, self._workers, self._device = study, workers, device
        self._halted = threading.Event()
        # It starts threads only as tasks need them.
        self._executor = ThreadPoolExecutor(workers or usable_cores(), "nbnn trial")

    def open(self, report: Report) -> None:
        self._cores = usable_cores() if choose(self._device).device.name == "cpu" else 1
        self._runner = TrialRunner(self._study, None, report, self._halted)

    def slots(self) -> int:
        return self._workers or self._cores

    def submit(self, task: Task) -> Future[Outcome]:
        if self.slots() < self._cores:
            task = replace(task, crowded=False)
        return self._executor.submit(self._runner.train, task)

    def close(self) -> None:
        self._halted.set()
        self._executor.shutdown()
