import os
import signal
import threading
from collections import Counter

import numpy as np
import pytest
from distributed import Client, LocalCluster

import nbnn
from nbnn import layers as L
from tests.browser.lab import eventually
from tests.support import ROOT
from tests.sweeps.studies import FIT, RATES, assert_same_sweep, data, linear


@pytest.fixture(scope="module")
def client():
    settings = {"env": {"PYTHONPATH": str(ROOT), "NBNN_THREADS": "8"}}
    # Even without a dashboard the scheduler has an HTTP server, which would take a fixed port.
    settings |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        yield client


def test_a_killed_worker_costs_its_running_leg_and_each_worker_gets_the_data_once(client, tmp_path):
    def note(file, text):
        with (tmp_path / file).open("a") as lines:
            lines.write(f"{text}\n")

    def arrive(rows):
        note("arrivals", os.getpid())
        return np.frombuffer(rows, np.float32).reshape(-1, 4)

    class Counted(np.ndarray):
        def __reduce_ex__(self, protocol):
            return arrive, (self.tobytes(),)

    class Scaled(nbnn.Layer):
        def build(self, x):
            return x * self.param("scale", (x.shape[-1],), "ones")

    def build():
        return nbnn.Sequential([nbnn.Input((4,)), Scaled(), L.Dense(1)], device="cpu")

    def kill_once(run):
        note("epochs", f"{run.learning_rate} {run.step}")
        note("devices", run.progress().device.split(", ")[1])
        # After a rung, so that the worker has trained trials to their end and holds their state.
        if (run.learning_rate, run.step) == (0.1, 24) and not (tmp_path / "killed").exists():
            note("killed", os.getpid())
            os.kill(os.getpid(), signal.SIGKILL)

    def lines(file):
        return (tmp_path / file).read_text().splitlines()

    x, y = data()
    first_workers = set(client.run(os.getpid).values())

    sweep = nbnn.sweep(build, RATES, x.view(Counted), y, **FIT, seed=0, callbacks=kill_once, client=client)

    assert_same_sweep(sweep, nbnn.sweep(build, RATES, x, y, **FIT, seed=0))
    assert int(*lines("killed")) in first_workers
    assert {epoch for epoch, count in Counter(lines("epochs")).items() if count > 1} == {"0.1 20", "0.1 24"}
    assert set(Counter(lines("arrivals")).values()) == {1}
    assert set(lines("devices")) == {"1 thread"}
    assert not any(client.run(lambda dask_worker: [n for n in dask_worker.plugins if "nbnn" in n]).values())


def test_it_outlives_every_worker_that_had_the_data_and_can_be_stopped(client):
    client.wait_for_workers(2)
    sweep = nbnn.sweep(linear, RATES, *data(), loss="mse", epochs=10**6, seed=0, client=client)
    eventually(lambda: all(trial.epochs for trial in sweep.standings()[:2]))

    for process in client.run(os.getpid).values():
        os.kill(process, signal.SIGKILL)
    reached = max(trial.epochs for trial in sweep.standings())
    eventually(lambda: sweep.standings()[0].epochs > 2 * reached + 100)
    sweep.stop()

    assert (sweep.state, sweep.best_trial.state) == ("stopped", "stopped")
    assert sweep.best_model.evaluate(*data())["loss"] < linear(0).evaluate(*data(), loss="mse")["loss"]


def test_what_cannot_travel_raises_at_once(client):
    lock = threading.Lock()

    with pytest.raises(TypeError, match=r"(?s)cannot be sent to the cluster.*lock.*inside build"):
        nbnn.sweep(lambda: lock and linear(), RATES, *data(), loss="mse", client=client)


def test_a_model_made_outside_build_travels(client):
    base = linear()
    here, there = (nbnn.sweep(lambda: base, RATES, *data(), **FIT, client=each).wait() for each in (None, client))

    assert_same_sweep(here, there)


def test_closing_the_client_fails_the_sweep(client):
    with Client(client.scheduler.address, set_as_default=False) as other:
        sweep = nbnn.sweep(linear, RATES, *data(), loss="mse", epochs=10**6, client=other)
        eventually(lambda: sweep.standings()[0].epochs)

    with pytest.raises(nbnn.TrainingError, match="client is closed"):
        sweep.wait()
    eventually(lambda: not any(client.run(lambda: len(nbnn.runs())).values()))
