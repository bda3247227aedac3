"""Orders the runs that share parameters, and makes other calls wait for them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from nbnn.backends.compiler_locks import IN_LLVM, KERNEL_CACHE
from nbnn.errors import DivergenceError, TrainingError
from nbnn.events import Signal
from nbnn.graph.node import topological
from nbnn.network.parameter import Parameter
from nbnn.process import console, exit, fork, interrupts
from nbnn.process.locks import new_lock
from nbnn.training.run.placement import Placement
from nbnn.training.run.states import State

_REDRAW_SECONDS = 0.25


class Scheduled(Protocol):
    """A run, as far as the scheduler knows it."""

    trained: frozenset[Parameter]
    used: frozenset[Parameter]
    changed: Signal
    placement: Placement
    handle: weakref.ref[Any]

    @property
    def name(self) -> str: ...
    @property
    def state(self) -> State: ...
    def awaited(self) -> console.Awaited: ...
    def take_turn(self) -> None: ...
    def stop(self) -> None: ...
    def join(self) -> None: ...
    def lose_thread(self) -> None: ...


R = TypeVar("R", bound=Scheduled)


class Reach(NamedTuple):
    """The parameters of a run that nothing refers to any more."""

    trained: frozenset[Parameter]
    used: frozenset[Parameter]


Concern = Callable[["Scheduled | Reach"], bool]


class Failure:
    """It does not keep its run, or a cell that is run again with a new model would leave the old data behind."""

    def __init__(self, run: Scheduled, text: str, cause: BaseException | None, cancelled: Collection[Scheduled]):
        """Without a cause, the run was lost in a fork, which is no failure of this process."""
        self.run, self.process = weakref.ref(run), None if cause is None else os.getpid()
        self.error = TrainingError(f'The run "{run.name}" failed. {text}')
        self.error.__cause__ = None if type(cause) in (TrainingError, DivergenceError) else cause
        # Without the traceback, some of whose frames are still at work and refer to the run.
        self.divergence = cause.with_traceback(None) if isinstance(cause, DivergenceError) else None
        self._affected = [(weakref.ref(each), Reach(each.trained, each.used)) for each in (run, *cancelled)]

    def bears_on(self, concerns: Concern) -> bool:
        return any(concerns(run() or reach) for run, reach in self._affected)


class Scheduler(Generic[R]):
    """One lock guards the states of all runs. Its lists are replaced, never changed, so reading them needs none."""

    def __init__(self) -> None:
        self.lock = new_lock()
        self.condition = threading.Condition(self.lock)
        """Its methods are Python code that an interrupt can break: for the threads of runs, and within `changing`."""
        self.active: list[R] = []
        """The queued, running and paused runs, oldest first."""
        self.unreported: list[Failure] = []
        """Those whose error no call has raised yet."""
        self._all: list[weakref.ref[R]] = []
        self._changed: dict[R, object] = {}
        """With their handles, which may have no other owner by the time that listeners ask for them."""
        self._thread = threading.local()
        self._sleepers: set[SimpleQueue[None]] = set()

    def runs(self) -> list[R]:
        """The active runs, then those that have ended and that something still refers to."""
        active = self.active
        return active + [run for ref in self._all if (run := ref()) is not None and run not in active]

    def forget(self, run: R) -> None:
        """Take a run that has ended out of `runs`."""
        with self.lock:
            self._all = [each for each in self._all if each() is not run]

    def keep_failure(self, failure: Failure) -> None:
        self.unreported = [*self.unreported, failure]

    def take_failure(self, run: R) -> Failure | None:
        """Its own, if no call has raised that yet. None will after this."""
        with self.lock:
            own = next((each for each in self.unreported if each.run() is run), None)
            self.unreported = [each for each in self.unreported if each.run() is not run]
        return own

    def touching(self, parameters: Collection[Parameter]) -> list[R]:
        return [run for run in self.active if not run.used.isdisjoint(parameters)]

    def ahead_of(self, run: R) -> list[R]:
        """The active runs that have to end before it can start."""
        active = self.active
        return [other for other in active[: active.index(run)] if _conflict(other, run)] if run in active else []

    def in_conflict_with(self, run: R) -> list[R]:
        return [other for other in self.active if _conflict(other, run)]

    @property
    def inside(self) -> R | None:
        """The run whose thread this is, as it is in a callback."""
        return getattr(self._thread, "run", None)

    def adopt_thread(self, run: R) -> None:
        self._thread.run = run

    def refuse_in_callback(self, action: str) -> None:
        if self.inside is not None:
            raise TrainingError(f"A callback cannot {action}: it runs in the middle of a run. Do that after the run.")

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock. Afterwards, start the runs whose turn has come, and tell the listeners of all that changed.

        Interrupts are put off until that is done.
        """
        changed: dict[R, object] = {}
        with interrupts.deferred():
            try:
                with self.lock:
                    try:
                        yield
                    finally:
                        for run in self.active:
                            if run.state == "queued" and not self.ahead_of(run):
                                run.take_turn()
                        changed, self._changed = self._changed, {}
                        self.condition.notify_all()
            finally:
                # Listeners may take locks of their own.
                for run in changed:
                    run.changed.emit()

    def note_change(self, run: R) -> None:
        """Queued runs count as changed too, since what they are behind may have."""
        for each in (run, *(other for other in self.active if other.state == "queued")):
            self._changed[each] = each.handle()

    def enqueue(self, run: R) -> None:
        for parameter in run.used:
            parameter.keeper = self
        self._all = [ref for ref in self._all if ref() not in (None, run)] + [weakref.ref(run)]
        self.active = [*self.active, run]

    def remove(self, run: R) -> None:
        self.active = [other for other in self.active if other is not run]
        self.note_change(run)
        for sleeper in list(self._sleepers):
            sleeper.put(None)

    def waiting_for(self, run: R) -> list[R]:
        """The runs that are queued behind it, at any distance."""
        return [other for other in self.active if other is not run and run in self._with_those_ahead([other])]

    def _with_those_ahead(self, runs: Collection[R]) -> list[R]:
        return topological(runs, self.ahead_of)

    def settle(self, parameters: Collection[Parameter], *, write: bool) -> None:
        """Reading waits for the runs that train the parameters, and writing for all that use them."""
        if self.active or self.unreported:
            self.wait(
                lambda run: not (run.used if write else run.trained).isdisjoint(parameters),
                "change the weights" if write else None,
            )

    def wait(self, concerns: Concern, action: str | None) -> None:
        """Wait for the active runs that `concerns` picks, then raise a failure that bears on them.

        `action` names what the caller is about to do. None means reading, which callbacks and pauses allow.
        """
        with self.lock:
            runs = [run for run in self.active if concerns(run)]
            if runs and action:
                self.refuse_in_callback(action)
            if (own := self.inside) is not None:
                # Only for older runs: those can never be waiting for this one.
                older = self.active[: self.active.index(own)] if own in self.active else []
                runs = [run for run in runs if run in older]
            paused = [run for run in self._with_those_ahead(runs) if run.state == "paused"]
            if paused and (action or any(run.state == "queued" for run in runs)):
                raise _held_by_pause(paused[0], action)
        for run in paused:
            notice = f'The run "{run.name}" is paused, so this uses it as it is at step {run.awaited().done:,}.'
            console.say_once(notice, weakref.ref(run))
        self.wait_until_ended([run for run in runs if run not in paused])
        if own is None:
            self.report_failure(concerns)

    def wait_until_ended(self, runs: Collection[R], *, through_pauses: bool = True) -> None:
        if not runs:
            return
        display, shown = console.waiting(), None
        sleeper: SimpleQueue[None] = SimpleQueue()
        try:
            self._sleepers.add(sleeper)
            while holding := self._holding_up(runs):
                if holding[0].state == "paused" and not through_pauses:
                    break
                if shown not in (None, holding[0]):
                    display.show(shown.awaited())
                display.show((shown := holding[0]).awaited())
                with suppress(Empty):
                    sleeper.get(timeout=_REDRAW_SECONDS)
            if shown is not None:
                display.show(shown.awaited())
        finally:
            self._sleepers.discard(sleeper)
            display.close()

    async def until_ended(self, run: R) -> None:
        """Leaves the event loop free meanwhile. Then it raises the run's failure, as `wait` does."""
        import asyncio

        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            # The loop may have closed since the signal listed its listeners.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(changed.set)

        disconnect = run.changed.connect(wake)
        try:
            while run in self.active:
                await changed.wait()
                changed.clear()
        finally:
            disconnect()
        self.report_failure(lambda each: each is run)

    def _holding_up(self, runs: Collection[R]) -> list[R]:
        with self.lock:
            return self._with_those_ahead([run for run in runs if run in self.active])

    def wait_for_all(self) -> None:
        """At exit, when nobody is left to resume a paused run."""
        while active := self.active:
            for run in active:
                if run.state == "paused":
                    run.stop()
            self.wait_until_ended(active[:1], through_pauses=False)

    def stop_all(self) -> list[str]:
        stopped = self.active
        for run in reversed(stopped):
            run.stop()
        # A thread that is in native code while the interpreter is torn down would crash it.
        for run in self.runs():
            if run not in self.active:
                run.join()
        return [
            f'The exit stopped the run "{run.name}" at step {run.done:,} of {run.total:,}.'
            for run in (each.awaited() for each in stopped)
            if run.state == "stopped"
        ]

    def take_failures(self) -> list[TrainingError]:
        failed, self.unreported = self.unreported, []
        return [failure.error for failure in failed if failure.process == os.getpid()]

    def compiler_locks(self) -> list[threading.RLock]:
        return [*(run.placement.compiler_lock for run in self.runs()), KERNEL_CACHE, IN_LLVM]

    def forget_parents_runs(self) -> None:
        """In a forked process, which has none of their threads."""
        for run in self.runs():
            run.lose_thread()
        self.active, self._changed, self._sleepers = [], {}, set()
        self.condition, self._thread = threading.Condition(self.lock), threading.local()

    def report_failure(self, concerns: Concern) -> None:
        """Raise the error of a failed run that `concerns` picks, or that cancelled one, unless it was raised before."""
        with self.lock:
            for failure in self.unreported:
                if failure.bears_on(concerns):
                    self.unreported = [other for other in self.unreported if other is not failure]
                    raise failure.error


def _conflict(one: Scheduled, other: Scheduled) -> bool:
    return not (one.trained.isdisjoint(other.used) and other.trained.isdisjoint(one.used))


def _held_by_pause(run: Scheduled, action: str | None) -> TrainingError:
    if action:
        problem = f'Cannot {action} while the run "{run.name}" is paused.'
    else:
        problem = f'A run is queued behind the paused run "{run.name}", so this call would wait for ever.'
    return TrainingError(
        f"{problem}\nCall resume() or stop() on it first; nbnn.runs() lists it. Its snapshot() is an independent model."
    )


SCHEDULER: Scheduler[Any] = Scheduler()

exit.register(SCHEDULER)
# A child would find the compiler and its imports half way through their work, and locked.
fork.wait_for(SCHEDULER.compiler_locks)
fork.in_child(SCHEDULER.forget_parents_runs)
