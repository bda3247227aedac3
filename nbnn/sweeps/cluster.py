"""A Dask cluster as the place where trials train.

The study travels as a worker plugin, which the scheduler hands once to each worker, also to one that joins or restarts.
A trial's state comes home after each rung. So no worker is the only holder of anything.
"""

import threading
from concurrent.futures import Future
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask
import distributed

from nbnn.cluster.tenancy import Tenancy
from nbnn.sweeps.study import Study
from nbnn.sweeps.trial_run import Outcome, failure
from nbnn.sweeps.trial_runner import Report, Task, TrialRunner


class Cluster:
    def __init__(self, study: Study, workers: int | None, client: Any) -> None:
        self._tenancy = Tenancy(client, "sweep")
        self._client, self._workers, self._name = client, workers, self._tenancy.name
        try:
            self._delivery: _Delivery | None = _Delivery(cloudpickle.dumps(study))
        except Exception as error:
            raise TypeError(
                f"build and the arguments of fit cannot be sent to the cluster: {error}\n"
                "Make what cannot be pickled inside build."
            ) from error

    def open(self, report: Report) -> None:
        self._tenancy.begin(report)
        self._tenancy.deliver(self._delivery)
        self._delivery, self._executor = None, self._client.get_executor(pure=False)

    def slots(self) -> int:
        self._tenancy.require_client()
        threads: int = sum(self._client.nthreads().values())
        return min(threads, self._workers or threads)

    def submit(self, task: Task) -> Future[Outcome]:
        # Dask's advice is to leave large values on workers, where they would be lost with them.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            future: Future[Outcome] = self._executor.submit(partial(train_trial, self._name, task))
        return future

    def close(self) -> None:
        self._tenancy.end()


class _Delivery(distributed.WorkerPlugin):
    """It is unpacked by the first trial, so that a missing import fails trials, and does not keep a worker down."""

    def __init__(self, packed: bytes) -> None:
        self._contents: bytes | TrialRunner = packed

    def setup(self, worker: Any) -> None:
        self._halted, self._lock = threading.Event(), threading.Lock()

    def teardown(self, worker: Any) -> None:
        self._halted.set()

    def runner(self, cores: int, report: Report) -> TrialRunner:
        with self._lock:
            if isinstance(self._contents, bytes):
                self._contents = TrialRunner(cloudpickle.loads(self._contents), cores, report, self._halted)
            return self._contents


def train_trial(name: str, task: Task) -> Outcome:
    """On a worker, whose own number of threads is its share of the cores."""
    worker: Any = distributed.get_worker()
    delivery: _Delivery | None = worker.plugins.get(name)
    if delivery is None:
        return Outcome("halted")
    try:
        runner = delivery.runner(worker.state.nthreads, lambda *news: worker.log_event(name, news))
    except Exception as error:
        return failure(error)
    return runner.train(task)
