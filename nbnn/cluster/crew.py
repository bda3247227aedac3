"""The workers of a run. It gives all of them the same orders, and waits for none that has died or hangs."""

import asyncio
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import distributed
from distributed.metrics import time as dask_time

from nbnn.cluster.links import Word
from nbnn.cluster.member import Answer, Member, Order
from nbnn.cluster.tenancy import Tenancy
from nbnn.errors import WorkerError

T = TypeVar("T")
Heartbeats = dict[str, tuple[float, int, int]]
"""For each worker, the seconds since its last one, and the ticks of its link and its `_Berth.effort` then."""

PATIENCE = 15.0
"""A worker hangs if the scheduler has had no heartbeat from it for so many seconds."""
_GLANCE = 0.5
# After this share of the patience a worker is suspected. The rest lets it be heard, if the scheduler was held up too.
_SUSPECT = 0.8
# Until its first answer a worker is importing nbnn, which holds up its heartbeats, on a network drive for long.
_PATIENCE_AT_FIRST = 4
_QUIET_MILLISECONDS = 1000

_hung: set[str] = set()
"""Workers that have failed a run by their silence. Later runs go without them, until they are heard again."""


class Crew:
    """The workers that a client has now. Once one is lost, so is the crew."""

    def __init__(self, client: Any) -> None:
        self._tenancy = tenancy = Tenancy(client, "run")
        self.workers: list[str] = []
        self._fault: str | None = None
        self._has_answered = False
        self._complaints = complaints = list[tuple[str, str]]()
        self._latest: Future[Any] | None = None
        # No waiting in a finalizer, and none at exit, when the scheduler clears up after the client.
        self._disband = weakref.finalize(self, _in_background, tenancy.end)
        self._disband.atexit = False
        self._awaited(_in_background(partial(tenancy.begin, lambda *news: complaints.append(news))))
        heartbeats = self._awaited(_in_background(self._heartbeats))
        _hung.intersection_update(worker for worker, (silence, *_) in heartbeats.items() if silence > PATIENCE / 2)
        self.workers = sorted(heartbeats.keys() - _hung)
        if not self.workers:
            raise self.lost("The Dask cluster has no workers. Call client.wait_for_workers(n) first.")
        # It goes to those that hang too, so nobody waits for it here.
        _in_background(partial(tenancy.deliver, _Berth(tenancy.name)))

    @property
    def is_lost(self) -> bool:
        return bool(self._fault or self._first_gone() or self._tenancy.client.status != "running")

    def _first_gone(self) -> str | None:
        """MPI ends all workers after the first."""
        return next((worker for worker in self._tenancy.gone if worker in self.workers), None)

    def tell(self, orders: Sequence[Order]) -> Callable[[], list[Answer]]:
        """Orders arrive in the order of these calls. The function waits for the answers, and may be interrupted."""
        if self._fault:
            raise WorkerError(self._fault)
        earlier, name = self._latest, self._tenancy.name
        send = partial(self._tenancy.client.run, _obey, name, orders, workers=self.workers, on_error="return")
        sent = self._latest = _in_background(send, after=earlier)
        return partial(self._answers, sent)

    def _answers(self, sent: Future[dict[str, Any]]) -> list[Answer]:
        answers, self._has_answered = self._awaited(sent), True
        if failed := [(worker, _told(each)) for worker, each in answers.items() if isinstance(each, Exception)]:
            raise self._blame("The worker {} failed: {}".format(*(self._complaints or failed)[0]))
        return [Answer(*answers[worker]) for worker in self.workers]

    def _awaited(self, future: Future[T]) -> T:
        pulse, signs = None, _Signs(self.workers, PATIENCE * (1 if self._has_answered else _PATIENCE_AT_FIRST))
        while not wait([future], _GLANCE).done:
            if self._complaints:
                raise self._blame("The worker {} failed: {}".format(*self._complaints[0]))
            if self.is_lost:
                raise self._blame(self._fault or "")
            if pulse is None or pulse.done():
                if pulse is not None and not pulse.exception():
                    signs.note(pulse.result())
                pulse = _in_background(self._heartbeats)
            if silence := signs.silence_after(_GLANCE):
                raise self.lost(silence)
        if error := future.exception():
            raise self._blame(f"The cluster failed: {_told(error)}") from error
        return future.result()

    def _heartbeats(self) -> Heartbeats:
        found: Heartbeats = self._tenancy.client.run_on_scheduler(_heartbeats, self._tenancy.name)
        return found

    def _blame(self, otherwise: str) -> WorkerError:
        """When a worker dies, the others may complain before the scheduler has told of it."""
        if not self.is_lost:
            time.sleep(2 * _GLANCE)
        if worker := self._first_gone():
            return self.lost(f"The worker {worker} has died, or has left the cluster.")
        if self._tenancy.client.status != "running":
            return self.lost("The Dask client was closed, or has lost its scheduler.")
        return self.lost(otherwise)

    def lost(self, fault: str) -> WorkerError:
        """The other workers stop waiting for their sums, and let go of the run."""
        self._fault = self._fault or fault
        self._disband()
        return WorkerError(self._fault)


def _heartbeats(name: str, dask_scheduler: Any) -> Heartbeats:
    workers = dask_scheduler.workers.items()
    return {address: (dask_time() - each.last_seen, *each.metrics.get(name, (0, 0))) for address, each in workers}


class _Signs:
    """Of life, while one call is awaited: from the scheduler, from each worker, and from the sums between them."""

    def __init__(self, workers: Sequence[str], patience: float) -> None:
        self._workers, self._patience, self._latest = workers, patience, Heartbeats()
        self._unanswered = self._suspected = self._stuck = 0.0
        self._stalled: list[str] = []

    def note(self, heartbeats: Heartbeats) -> None:
        now, before = ({x: each.get(x, (0, 0, 0))[1:] for x in self._workers} for each in (heartbeats, self._latest))
        # Those in a sum wait for the others, who are only slow for as long as they compute.
        self._stalled = [worker for worker, (ticks, _) in now.items() if ticks % 2 == 0]
        has_moved = any(now[x][0] != before[x][0] for x in now) or any(now[x] != before[x] for x in self._stalled)
        if has_moved:
            self._stuck = 0.0
        self._unanswered, self._latest = 0.0, heartbeats

    def silence_after(self, seconds: float) -> str | None:
        """Time is counted in glances, so that a kernel that was itself held up blames nobody."""
        patience = self._patience
        silent = [worker for worker in self._workers if self._latest.get(worker, (0, 0))[0] > _SUSPECT * patience]
        self._unanswered, self._stuck = self._unanswered + seconds, self._stuck + seconds
        self._suspected = (self._suspected + seconds) * bool(silent)
        if self._unanswered > patience:
            return f"The Dask scheduler has not answered for {patience:.0f} seconds."
        if self._suspected > (1 - _SUSPECT) * patience:
            _hung.update(silent)
            return f"The worker {silent[0]} hangs: it has given no sign of life for {patience:.0f} seconds."
        if self._stuck > patience + 5 and self._stalled:
            return f"The worker {self._stalled[0]} hangs: it computes nothing, and may wait for a drive or the network."
        if self._stuck > patience + 5:
            return "All workers wait for each other's gradients, and none arrive. Check the network between them."
        return None


def _told(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _in_background(function: Callable[[], T], after: Future[Any] | None = None) -> Future[T]:
    """On a daemon thread, since a call to a cluster may never return."""
    future: Future[T] = Future()

    def work() -> None:
        wait([after] if after else [])
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    with suppress(RuntimeError):  # Python is shutting down.
        threading.Thread(target=work, name="nbnn cluster", daemon=True).start()
        return future
    future.set_exception(WorkerError("Python is shutting down."))
    return future


class _Berth(distributed.WorkerPlugin):
    """Keeps a member, and the thread on which it works. Dask's own stay free, as does the one that sends heartbeats."""

    def __init__(self, name: str) -> None:
        self._name = name

    def setup(self, worker: Any) -> None:
        self.member, self.thread = Member(worker), ThreadPoolExecutor(1, "nbnn run")
        self.effort: Callable[[], int] = time.monotonic_ns
        """It rises unless the thread is stuck within an order, as on a drive that does not answer."""
        # They come along with each heartbeat.
        worker.metrics[self._name] = lambda _: (int(self.member.link.words[Word.TICKS]), self.effort())

    def obey(self, orders: Sequence[Order]) -> Answer:
        # Compiling may wait for other threads.
        if sys.platform == "linux" and all(name != "compile" for name, *_ in orders):
            self.effort = partial(time.clock_gettime_ns, time.pthread_getcpuclockid(threading.get_ident()))
        else:
            self.effort = _seconds_of_other_threads
        try:
            return self.member.obey(orders)
        finally:
            self.effort = time.monotonic_ns

    def teardown(self, worker: Any) -> None:
        del worker.metrics[self._name]
        self.member.link.abort()
        self.thread.shutdown(wait=False, cancel_futures=True)


def _seconds_of_other_threads() -> int:
    """Than Dask's event loop, which asks. Whole ones, since Dask has more threads that never quite rest."""
    return int(time.process_time() - time.thread_time())


@contextmanager
def _undisturbed(worker: Any) -> Iterator[None]:
    """Dask's diagnostics wake a worker 150 times a second, and whatever holds up one worker holds up all."""
    timers = filter(None, map(worker.periodic_callbacks.get, ("tick", "profile", "monitor")))
    usual = {timer: timer.callback_time for timer in timers if timer.callback_time < _QUIET_MILLISECONDS}
    for timer in usual:
        timer.callback_time = _QUIET_MILLISECONDS
    try:
        yield
    finally:
        for timer, milliseconds in usual.items():
            timer.callback_time = milliseconds


async def _obey(name: str, orders: Sequence[Order], dask_worker: Any) -> tuple[Any, ...] | Exception:
    async with asyncio.timeout(PATIENCE * _PATIENCE_AT_FIRST):
        while name not in dask_worker.plugins:
            await asyncio.sleep(0.01)
    berth = dask_worker.plugins[name]
    try:
        with _undisturbed(dask_worker):
            return tuple(await asyncio.wrap_future(berth.thread.submit(berth.obey, orders)))
    except Exception as error:
        # At once, since the other workers may be waiting for this one, and the answers for them.
        dask_worker.log_event(name, (dask_worker.address, _told(error)))
        return error
