"""With real worker processes."""

import os
import signal
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from distributed import Client

import nbnn
from nbnn.cluster import crew
from nbnn.cluster.member import Member
from tests.browser.lab import eventually
from tests.cluster.clusters import mpi_cluster, ordinary_cluster
from tests.cluster.problems import FIT, assert_alike, convnet, embedder, pictures, sentences

DATA = pictures()
VALIDATED = FIT | {"validation_data": pictures(21)}
ENDLESS = FIT | {"steps": 10**8}


@pytest.fixture(scope="module")
def gloo():
    with ordinary_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def mpi():
    with mpi_cluster(3) as client:
        yield client


def assert_same_bits(run, other):
    found, expected = (each.snapshot().get_params() for each in (run, other))
    assert all(np.array_equal(found[name], expected[name]) for name in expected)
    assert np.array_equal(run.curves().step_loss, other.curves().step_loss)


def under_way(client):
    """A run without end, past a checkpoint."""
    run = convnet().fit(*DATA, **ENDLESS, client=client)
    eventually(lambda: len(run._loop.checkpoints.kept) > 1 or run.state == "failed")
    return run


def a_worker(client):
    return max(client.run(os.getpid).items())


@contextmanager
def frozen(process, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(crew, "PATIENCE", 5.0)
        os.kill(process, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(process, signal.SIGCONT)


def assert_at_checkpoint(run):
    assert (run.state, len(run.curves().step_loss)) == ("failed", run.step)
    assert run.step == run._loop.checkpoints.kept[-1].step > 0
    values = run._loop.checkpoints.kept[-1].values
    assert all(np.array_equal(parameter.value, value) for parameter, value in values.items())


def go_on_from_checkpoint(run):
    assert_at_checkpoint(run)
    step = run.step
    run.resume()
    eventually(lambda: run.step > step)


@pytest.mark.parametrize(("cluster", "library", "workers"), [("gloo", "Gloo", 2), ("mpi", "MPI", 3)])
def test_50_steps_match_one_process_and_repeat_bit_for_bit(cluster, library, workers, request):
    client = request.getfixturevalue(cluster)

    run, again, alone = (convnet().fit(*DATA, **VALIDATED, client=each).wait() for each in (client, client, None))

    assert_alike(run, alone)
    assert_same_bits(run, again)
    progress = run.progress()
    assert (len(progress.workers), progress.device_reason.split()[-1]) == (workers, library)
    assert 0 < progress.exchange_share < 1
    assert "client=client" in run.to_code()
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = {each.laddr.ip for x in family for each in x.net_connections() if each.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}


@pytest.mark.parametrize("cluster", ["gloo", "mpi"])
def test_a_table_in_shards_matches_one_process(cluster, request):
    client, settings = request.getfixturevalue(cluster), FIT | {"steps": 7, "validation_data": sentences(16)}

    assert_alike(*(embedder().fit(*sentences(32), **settings, client=each) for each in (client, None)))


def test_pause_rewind_a_new_rate_and_a_fork(mpi):
    planned = convnet().fit(*DATA, **FIT, changes={23: {"learning_rate": 0.01}}, client=mpi).wait()
    run = convnet().fit(
        *DATA, **FIT, callbacks=lambda run: run.step == 40 and run.generation == 0 and run.pause(), client=mpi
    )
    eventually(lambda: run.state == "paused")

    fork = run.fork(23, learning_rate=0.01, callbacks=[])
    run.rewind(23)
    run.learning_rate = 0.01
    run.resume()

    assert_same_bits(run.wait(), planned)
    assert_same_bits(fork.wait(), planned)
    assert fork.progress().workers == run.progress().workers


def test_a_saved_run_goes_on_with_another_number_of_workers(mpi, gloo, tmp_path):
    first = convnet().fit(*DATA, **FIT, changes={17: {"stop": True}}, client=mpi).wait()
    first.save(path := tmp_path / "first.nbnn-run")

    assert_alike(nbnn.resume(path, *DATA, client=gloo), convnet().fit(*DATA, **FIT))


def test_stop_at_any_time(mpi):
    at_once = convnet().fit(*DATA, **ENDLESS, client=mpi)
    at_once.stop()
    run = convnet().fit(*DATA, **ENDLESS, client=mpi)
    eventually(lambda: run.step)
    run.stop()

    assert (at_once.state, run.state) == ("stopped", "stopped")
    assert_same_bits(run, convnet().fit(*DATA, **FIT | {"steps": run.step}, client=mpi).wait())


def test_a_run_outlives_its_client_and_the_workers_let_go_of_it(mpi):
    def tenants():
        return {x for names in mpi.run(lambda dask_worker: list(dask_worker.plugins)).values() for x in names}

    before = tenants()
    with Client(mpi.scheduler.address, set_as_default=False) as client:
        finished, endless = convnet().fit(*DATA, **FIT, client=client).wait(), under_way(client)

    with pytest.raises(nbnn.TrainingError, match="client was closed"):
        endless.wait()
    assert_at_checkpoint(endless)
    assert_alike(finished, convnet().fit(*DATA, **FIT))
    assert finished.inspect().step == 50
    eventually(lambda: tenants() <= before)


@pytest.mark.parametrize("cluster", ["gloo", "mpi"])
def test_stop_returns_while_a_worker_hangs_and_the_run_goes_on_without_it(cluster, request, monkeypatch):
    client = request.getfixturevalue(cluster)
    run, (address, process) = under_way(client), a_worker(client)

    with frozen(process, monkeypatch):
        run.stop()

        with pytest.raises(nbnn.TrainingError, match=f"The worker {address} hangs"):
            run.wait()
        go_on_from_checkpoint(run)
        assert set(run.progress().workers) == set(client.nthreads()) - {address}
    eventually(lambda: client.run_on_scheduler(crew._heartbeats, "")[address][0] < 1)


def test_a_killed_worker_is_named_and_its_successor_takes_part(gloo):
    run, (address, process) = under_way(gloo), a_worker(gloo)

    os.kill(process, signal.SIGKILL)

    with pytest.raises(nbnn.TrainingError, match=f"(?s)The worker {address} has died.*weights after step"):
        run.wait()
    gloo.wait_for_workers(2)
    go_on_from_checkpoint(run)
    assert len(set(run.progress().workers) - {address}) == 2


def test_a_killed_mpi_job_leaves_a_file_to_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    with mpi_cluster(2) as client:
        assert_alike(*(convnet().fit(*DATA, **VALIDATED, client=each) for each in (client, None)))
        run, (address, process) = under_way(client), a_worker(client)

        os.kill(process, signal.SIGKILL)

        with pytest.raises(nbnn.TrainingError, match=f"(?s)The worker {address} has died.*nbnn.resume"):
            run.wait()
    assert_at_checkpoint(run)
    resumed = nbnn.resume(run.saved_to, *DATA)
    eventually(lambda: resumed.step > run.step)
    assert np.array_equal(resumed.curves().step_loss[: run.step], run.curves().step_loss)


def upset(client, *, hangs=False):
    """The next steps of one worker, whose address it gives."""

    def once():
        def run(self, commands, usual=Member.run):
            Member.run = usual
            time.sleep(60 * hangs)
            raise MemoryError("no room")

        Member.run = run

    client.run(once, workers=[address := a_worker(client)[0]])
    return address


def test_the_error_of_one_worker_frees_the_others(mpi):
    with pytest.raises(nbnn.TrainingError, match=f"The worker {upset(mpi)} failed: MemoryError: no room"):
        convnet().fit(*DATA, **FIT, client=mpi).wait()


def test_a_worker_hangs_if_its_steps_do_although_its_heart_beats(mpi, monkeypatch):
    run = under_way(mpi)
    monkeypatch.setattr(crew, "PATIENCE", 4.0)

    with pytest.raises(nbnn.TrainingError, match=f"The worker {upset(mpi, hangs=True)} hangs: it computes nothing"):
        run.wait()
    assert_at_checkpoint(run)


def test_stop_returns_while_a_lone_worker_is_stuck_and_the_run_goes_on_with_it(monkeypatch):
    with ordinary_cluster(1) as client:
        run = under_way(client)
        with monkeypatch.context() as patch:
            patch.setattr(crew, "PATIENCE", 4.0)
            eventually(lambda step=run.step: run.step > step)
            address = upset(client, hangs=True)
            eventually(lambda: client.run(lambda: Member.run.__module__)[address] == Member.__module__)

            run.stop()

        with pytest.raises(nbnn.TrainingError, match=f"The worker {address} hangs: it computes nothing"):
            run.wait()
        go_on_from_checkpoint(run)
        run.stop()


def test_dasks_diagnostics_are_slowed_only_while_the_workers_train(gloo):
    def ticks():
        return set(gloo.run(lambda dask_worker: dask_worker.periodic_callbacks["tick"].callback_time).values())

    usual, run = ticks(), convnet().fit(*DATA, **ENDLESS, client=gloo)

    eventually(lambda: min(ticks()) > max(usual))
    run.stop()
    eventually(lambda: ticks() == usual)


def test_a_new_rate_outlasts_the_loss_of_a_worker(mpi):
    run = under_way(mpi)
    eventually(lambda: run.step > run._loop.checkpoints.kept[-1].step)

    run.learning_rate = 0.007
    upset(mpi)

    with pytest.raises(nbnn.TrainingError, match="no room"):
        run.wait()
    assert run.learning_rate == 0.007


def test_a_run_on_a_source_goes_on_at_the_batch_after_its_checkpoint(mpi):
    def batches():
        return ((DATA[0][start : start + 16], DATA[1][start : start + 16]) for start in range(0, 64, 16))

    settings = {"loss": "cross_entropy", "seed": 1, "validation_data": batches}
    run = convnet().fit(batches, **settings, steps=6, client=mpi).wait()
    upset(mpi)
    with pytest.raises(nbnn.TrainingError, match="weights after step 6"):
        run.extend(steps=8).wait()

    run.resume()

    assert_alike(run, convnet().fit(batches, **settings, steps=14))


def test_what_is_no_cluster_raises_in_fit():
    with pytest.raises(TypeError, match=r"client must be a dask\.distributed\.Client"):
        convnet().fit(*DATA, **FIT, client="tcp://127.0.0.1:8786")
    with ordinary_cluster(0) as client, pytest.raises(nbnn.TrainingError, match="has no workers"):
        convnet().fit(*DATA, **FIT, client=client)
