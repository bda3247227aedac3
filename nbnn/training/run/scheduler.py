"""Orders the runs that share parameters, and makes other calls wait for them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from nbnn.backends.compiler_locks import IN_LLVM, KERNEL_CACHE
from nbnn.errors import TrainingError
from nbnn.graph.node import topological
from nbnn.network.parameter import Parameter
from nbnn.process import console, exit, fork, interrupts
from nbnn.process.locks import new_lock

if TYPE_CHECKING:
    from nbnn.training.run.job import Job

_REDRAW_SECONDS = 0.25


class Reach(NamedTuple):
    """The parameters of a run that nothing refers to any more."""

    trained: frozenset[Parameter]
    used: frozenset[Parameter]


Concern = Callable[["Job | Reach"], bool]


class Failure:
    """It does not keep its run, or a cell that is run again with a new model would leave the old data behind."""

    def __init__(self, job: Job, error: TrainingError, cancelled: Collection[Job]) -> None:
        self.job, self.error, self.process = weakref.ref(job), error, job.process
        self._affected = [(weakref.ref(each), Reach(each.trained, each.used)) for each in (job, *cancelled)]

    def bears_on(self, concerns: Concern) -> bool:
        return any(concerns(job() or reach) for job, reach in self._affected)


class Scheduler:
    """One lock guards the states of all runs. Its lists are replaced, never changed, so reading them needs none."""

    def __init__(self) -> None:
        self.lock = new_lock()
        self.condition = threading.Condition(self.lock)
        """Its methods are Python code that an interrupt can break: for the threads of runs, and within `changing`."""
        self.active: list[Job] = []
        """The queued, running and paused runs, oldest first."""
        self.unreported: list[Failure] = []
        """Those whose error no call has raised yet."""
        self._all: list[weakref.ref[Job]] = []
        self._changed: set[Job] = set()
        self._thread = threading.local()
        self._sleepers: set[SimpleQueue[None]] = set()

    def jobs(self) -> list[Job]:
        """The active runs, then those that have ended and that something still refers to."""
        active = self.active
        return active + [job for ref in self._all if (job := ref()) is not None and job not in active]

    def forget(self, job: Job) -> None:
        """Take a run that has ended out of `jobs`, with any failure of its own."""
        with self.lock:
            self._all = [each for each in self._all if each() is not job]
            self.unreported = [each for each in self.unreported if each.job() is not job]

    def touching(self, parameters: Collection[Parameter]) -> list[Job]:
        return [job for job in self.active if not job.used.isdisjoint(parameters)]

    def ahead_of(self, job: Job) -> list[Job]:
        """The active runs that have to end before it can start."""
        active = self.active
        return [other for other in active[: active.index(job)] if other.conflicts_with(job)] if job in active else []

    @property
    def inside(self) -> Job | None:
        """The run whose thread this is, as it is in a callback."""
        return getattr(self._thread, "job", None)

    def adopt_thread(self, job: Job) -> None:
        self._thread.job = job

    def refuse_in_callback(self, action: str) -> None:
        if self.inside is not None:
            raise TrainingError(f"A callback cannot {action}: it runs in the middle of a run. Do that after the run.")

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock. Afterwards, start the runs whose turn has come, and tell the listeners of all that changed.

        Interrupts are put off until that is done.
        """
        changed: set[Job] = set()
        with interrupts.deferred():
            try:
                with self.lock:
                    try:
                        yield
                    finally:
                        for job in self.active:
                            if job.state == "queued" and not self.ahead_of(job):
                                job.take_turn()
                        changed, self._changed = self._changed, set()
                        self.condition.notify_all()
            finally:
                # Listeners may take locks of their own.
                for job in changed:
                    job.changed.emit()

    def note_change(self, job: Job) -> None:
        """Queued runs count as changed too, since what they are behind may have."""
        self._changed.update([job], (other for other in self.active if other.state == "queued"))

    def enqueue(self, job: Job) -> None:
        for parameter in job.used:
            parameter.keeper = self
        self._all = [ref for ref in self._all if ref() not in (None, job)] + [weakref.ref(job)]
        self.active = [*self.active, job]

    def remove(self, job: Job) -> None:
        self.active = [other for other in self.active if other is not job]
        for sleeper in list(self._sleepers):
            sleeper.put(None)

    def waiting_for(self, job: Job) -> list[Job]:
        """The runs that are queued behind it, at any distance."""
        return [other for other in self.active if other is not job and job in self._with_those_ahead([other])]

    def _with_those_ahead(self, jobs: Collection[Job]) -> list[Job]:
        return topological(jobs, self.ahead_of)

    def settle(self, parameters: Collection[Parameter], *, write: bool) -> None:
        """Reading waits for the runs that train the parameters, and writing for all that use them."""
        if self.active or self.unreported:
            self.wait(
                lambda job: not (job.used if write else job.trained).isdisjoint(parameters),
                "change the weights" if write else None,
            )

    def wait(self, concerns: Concern, action: str | None) -> None:
        """Wait for the active runs that `concerns` picks, then raise a failure that bears on them.

        `action` names what the caller is about to do. None means reading, which callbacks and pauses allow.
        """
        with self.lock:
            jobs = [job for job in self.active if concerns(job)]
            if jobs and action:
                self.refuse_in_callback(action)
            if (own := self.inside) is not None:
                # Only for older runs: those can never be waiting for this one.
                older = self.active[: self.active.index(own)] if own in self.active else []
                jobs = [job for job in jobs if job in older]
            paused = [job for job in self._with_those_ahead(jobs) if job.state == "paused"]
            if paused and (action or any(job.state == "queued" for job in jobs)):
                raise _held_by_pause(paused[0], action)
        for job in paused:
            notice = f'The run "{job.name}" is paused, so this uses it as it is at step {job.step:,}.'
            console.say_once(notice, weakref.ref(job))
        self.wait_until_ended([job for job in jobs if job not in paused])
        if own is None:
            self.report_failure(concerns)

    def wait_until_ended(self, jobs: Collection[Job], *, through_pauses: bool = True) -> None:
        if not jobs:
            return
        display, shown = console.waiting(), None
        sleeper: SimpleQueue[None] = SimpleQueue()
        try:
            self._sleepers.add(sleeper)
            while holding := self._holding_up(jobs):
                if holding[0].state == "paused" and not through_pauses:
                    break
                if shown not in (None, holding[0]):
                    display.show(_awaited(shown))
                display.show(_awaited(shown := holding[0]))
                with suppress(Empty):
                    sleeper.get(timeout=_REDRAW_SECONDS)
            if shown is not None:
                display.show(_awaited(shown))
        finally:
            self._sleepers.discard(sleeper)
            display.close()

    def _holding_up(self, jobs: Collection[Job]) -> list[Job]:
        with self.lock:
            return self._with_those_ahead([job for job in jobs if job in self.active])

    def wait_for_all(self) -> None:
        """At exit, when nobody is left to resume a paused run."""
        while active := self.active:
            for job in active:
                if job.state == "paused":
                    job.stop()
            self.wait_until_ended(active[:1], through_pauses=False)

    def stop_all(self) -> list[str]:
        stopped = self.active
        for job in reversed(stopped):
            job.stop()
        # A thread that is in native code while the interpreter is torn down would crash it.
        for job in self.jobs():
            if job not in self.active:
                job.join()
        return [
            f'The exit stopped the run "{job.name}" at step {job.step:,} of {job.total_steps:,}.'
            for job in stopped
            if job.state == "stopped"
        ]

    def take_failures(self) -> list[TrainingError]:
        failed, self.unreported = self.unreported, []
        return [failure.error for failure in failed if failure.process == os.getpid()]

    def compiler_locks(self) -> list[threading.RLock]:
        return [*(job.compiler_lock for job in self.jobs()), KERNEL_CACHE, IN_LLVM]

    def forget_parents_runs(self) -> None:
        """In a forked process, which has none of their threads."""
        for job in self.jobs():
            job.lose_thread()
        self.active, self._changed, self._sleepers = [], set(), set()
        self.condition, self._thread = threading.Condition(self.lock), threading.local()

    def report_failure(self, concerns: Concern) -> None:
        """Raise the error of a failed run that `concerns` picks, or that cancelled one, unless it was raised before."""
        with self.lock:
            for failure in self.unreported:
                if failure.bears_on(concerns):
                    self.unreported = [other for other in self.unreported if other is not failure]
                    raise failure.error


def _awaited(job: Job) -> console.Awaited:
    latest = {name: values[-1] for name, values in job.latest_curves().items() if len(values)}
    if "epoch_loss" in latest:
        latest["loss"] = latest.pop("epoch_loss")
        del latest["epoch_step"]
    figures = ", ".join(f"{name}={value:.4g}" for name, value in latest.items())
    return console.Awaited("run", job.name, job.state, "step", job.step, job.total_steps, figures)


def _held_by_pause(job: Job, action: str | None) -> TrainingError:
    if action:
        problem = f'Cannot {action} while the run "{job.name}" is paused.'
    else:
        problem = f'A run is queued behind the paused run "{job.name}", so this call would wait for ever.'
    return TrainingError(
        f"{problem}\nCall resume() or stop() on it first; nbnn.runs() lists it. Its snapshot() is an independent model."
    )


SCHEDULER = Scheduler()

exit.register(SCHEDULER)
# A child would find the compiler and its imports half way through their work, and locked.
fork.wait_for(SCHEDULER.compiler_locks)
fork.in_child(SCHEDULER.forget_parents_runs)
