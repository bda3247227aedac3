"""What the workers are sent, and which library they take. They are threads here."""

import ctypes
import sys
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.backends import selection
from nbnn.cluster import links, member
from nbnn.cluster.crew import PATIENCE, _Signs
from nbnn.cluster.shared_files import SharedFile
from nbnn.data import lazy_rows
from nbnn.views.run.status import status_of
from tests.backends.cuda import mock_runtime
from tests.cluster.problems import FIT, assert_alike, convnet, embedder, pictures, sentences
from tests.cluster.threads import Meeting, ThreadCrew, use_threads

X, Y = pictures()
SHORT = FIT | {"steps": 7}


@pytest.fixture(autouse=True)
def _threads(monkeypatch):
    use_threads(monkeypatch)
    monkeypatch.setattr(lazy_rows, "MOST_LOADED_BYTES", 1000)


def rows_sent(run):
    """How many pictures went to the workers as data, and whether any went in blocks."""
    orders = run._controller.placement.cluster.latest._crew.orders
    sent = {
        kind: [each[-1] for each in orders if each[0] == kind and each[-1].ndim == 4] for kind in ("receive", "write")
    }
    return sum(map(len, sent["receive"])), any(each.shape[1:] == X.shape[1:] for each in sent["write"])


def mapped(path, dtype=np.float32):
    np.save(path, np.concatenate([X[:3], X]).astype(dtype))
    return np.load(path, mmap_mode="r")[3:]


def test_arrays_are_sent_once_for_a_run_its_replays_and_its_forks():
    run = convnet().fit(X, Y, **SHORT, validation_split=0.2, client=2).wait()
    run.fork(3).wait()
    run.rewind(2).wait()

    assert rows_sent(run) == (len(X), False)


@pytest.mark.parametrize(
    ("dtype", "memory", "sent"),
    [("float32", 1000, (0, False)), ("float64", 2**30, (66, False)), ("float64", 1000, (0, True))],
)
def test_a_file_is_read_in_place_or_else_sent_once_or_else_fed(dtype, memory, sent, tmp_path, monkeypatch):
    monkeypatch.setattr(ThreadCrew, "memory", memory)
    x = mapped(tmp_path / "x.npy", dtype)

    run, alone = (convnet().fit(x, Y, **SHORT, validation_split=0.2, client=each) for each in (2, None))

    assert_alike(run, alone)
    assert rows_sent(run) == sent


def test_another_file_of_the_same_name_is_not_taken(tmp_path):
    x = mapped(tmp_path / "x.npy")
    np.save(tmp_path / "other.npy", np.zeros((69, *X.shape[1:]), np.float32))
    (tmp_path / "other.npy").replace(tmp_path / "x.npy")

    assert rows_sent(convnet().fit(x, Y, **SHORT, client=2).wait()) == (66, False)


def test_a_shared_file_is_checked(tmp_path):
    mapped(path := tmp_path / "x.npy")
    np.load(path, mmap_mode="r+")[44] = np.nan

    run = convnet().fit(np.load(path, mmap_mode="r")[3:], Y, **SHORT | {"batch_size": 4}, client=2)

    with pytest.raises(nbnn.TrainingError, match="Row 41"):
        run.wait()


def test_a_copy_of_a_shared_file_that_differs_in_one_row_is_not_taken(tmp_path):
    np.save(path := tmp_path / "x.npy", np.zeros((1000, 2), np.float32))
    here = SharedFile(str(path), 128, (1000, 2), "float32", zlib.crc32(bytes(8000)))
    assert here.opened() is not None

    np.load(path, mmap_mode="r+")[501] = 1

    assert here.opened() is None


def test_a_divergence_is_found_and_retried():
    run = convnet().fit(X, Y, **SHORT, changes={3: {"learning_rate": 1e38}}, client=2)

    with pytest.raises(nbnn.TrainingError, match="first layer to go wrong"):
        run.wait()
    assert_alike(run.retry(3, 0.001), convnet().fit(X, Y, **SHORT))


def test_a_model_that_the_workers_cannot_share_says_so():
    class Reversed(nbnn.Layer):
        def build(self, x):
            return nbnn.ops.flip(x, 0)

    def log(*layers):
        model = nbnn.Sequential([nbnn.Input(X.shape[1:]), *layers, L.Reshape((6, 12)), L.SimpleRNN(32), L.Dense(3)])
        return model.fit(X, Y, **FIT | {"steps": 1}, client=2).wait().progress().log

    assert "Each worker repeats" in log(Reversed())
    assert log() == ""


def test_the_view_shows_the_workers():
    status = status_of(convnet().fit(X, Y, **SHORT, client=2).wait(), [])

    assert status["workers"] == ["thread 0", "thread 1"]
    assert status["device"].startswith("2 \N{MULTIPLICATION SIGN} CPU, 1 thread")


def test_without_a_library_one_error_says_how_to_start_a_cluster(monkeypatch):
    monkeypatch.setattr(links, "has_gloo", lambda: False)

    with pytest.raises(nbnn.TrainingError, match=r"(?s)no library.*Install PyTorch.*mpiexec -n 2 dask-mpi"):
        convnet().fit(X, Y, **SHORT, client=2)


@pytest.mark.parametrize(
    ("ticks", "seen", "computes", "told"),
    [
        ((3, 3), (1, 1), True, "network"),
        ((3, 2), (1, 1), True, None),
        ((2, 2), (1, 1), True, None),
        ((2, 2), (1, 1), False, "worker a hangs"),
        ((3, 2), (1, 1), False, "worker b hangs"),
        ((3, 3), (1, 0), True, "worker b hangs"),
        (None, None, True, "scheduler"),
    ],
)
def test_a_slow_worker_is_told_from_a_silent_one_and_from_a_broken_network(ticks, seen, computes, told):
    signs, silence = _Signs(["a", "b"], PATIENCE), None
    for glance in range(int(4 * PATIENCE)):
        if ticks:
            workers = zip("ab", seen, ticks, strict=True)
            signs.note({name: (glance / 2 * (not beats), tick, glance * computes) for name, beats, tick in workers})
        silence = silence or signs.silence_after(0.5)

    assert told in silence if told else silence is None


# The table takes two sums a step, and one each for its weights and its two slots when they are read.
@pytest.mark.parametrize(("model", "data", "sums"), [(convnet, pictures, 3 * 4), (embedder, sentences, 3 * 2 + 3)])
def test_gpu_workers_on_the_shim_sum_by_nccl_between_their_kernels(model, data, sums, monkeypatch):
    """With CUDA's kernels on the shim, and a stand-in for NCCL, whose sums are over the shim's memory."""
    gpu, meetings = mock_runtime.shim_device(), {}

    class Communicator:
        def __init__(self, workers, identity, rank):
            self._meeting, self._rank = meetings[identity], rank
            self._meeting.join(workers)

        def allReduce(self, source, target, count, dtype, function, stream):
            assert (source, dtype, function) == (target, "float32", "sum")
            self._meeting.sum(self._rank, np.ctypeslib.as_array((ctypes.c_float * count).from_address(source)))

    def get_unique_id():
        meetings[b"id"] = Meeting()
        return b"id"

    nccl = SimpleNamespace(available=True, NCCL_FLOAT32="float32", NCCL_SUM="sum")
    nccl.NcclCommunicator, nccl.get_unique_id = Communicator, get_unique_id
    monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", nccl)
    monkeypatch.setattr(member, "choose", lambda name: selection.Choice(gpu, "under test"))
    settings = FIT | {"steps": 3}

    run = model("cuda").fit(*data(32), **settings, client=2)

    assert_alike(run, model().fit(*data(32), **settings))
    assert run.progress().device_reason.endswith("NCCL")
    assert len(meetings[b"id"].sizes) == sums
