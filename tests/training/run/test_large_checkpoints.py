"""Every checkpoint counts as large here. What comes of a run must be what it is with them in memory."""

import errno
import gc
import os
import sys
import tracemalloc

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import nbnn
from nbnn.training.run import training_loop
from nbnn.training.step import checkpoints, disk_arrays, pace
from tests.api.samples import assert_same_run, full_run


@pytest.fixture
def make_large(monkeypatch, tmp_path):
    def make():
        monkeypatch.setattr(nbnn.settings, "cache_folder", tmp_path)
        monkeypatch.setattr(checkpoints, "MOST_BYTES_IN_MEMORY", 0)
        monkeypatch.setattr(disk_arrays, "_BYTES_LEFT_FREE", 0)
        monkeypatch.setattr(pace, "_FASTEST_GROWTH", 1)
        monkeypatch.setattr(training_loop, "_LATEST_CHECKPOINT", 0)

    return make


def places(run):
    return {isinstance(each.values, disk_arrays.DiskValues) for each in run._loop.checkpoints.kept[:-1]}


def test_rewind_fork_extend_and_save_give_the_same_bits(make_large, tmp_path):
    want = full_run(steps=20).wait()
    make_large()

    run = full_run(steps=12).wait()
    weights = run.model.get_params()
    snapshot = run.snapshot()
    run.extend(steps=8).wait()

    assert places(run) == {True}
    assert_same_run(run, want)
    assert_same_run(run.fork(5), want)
    run.rewind(7)
    run.resume()
    assert_same_run(run, want)
    for name, value in snapshot.get_params().items():
        assert_array_equal(value, weights[name])
    want.save(tmp_path / "want.nbnn")
    run.save(tmp_path / "got.nbnn")
    got, wanted = (load_file(tmp_path / name) for name in ("got.nbnn", "want.nbnn"))
    assert got.keys() == wanted.keys()
    for name in got:
        assert_array_equal(got[name], wanted[name])


def test_callbacks_see_the_present_weights_whether_or_not_earlier_ones_looked(make_large):
    def seen_at(steps):
        seen = []
        run = full_run(steps=40, callbacks=[lambda run: run.step in steps and seen.append(run.model.get_weights())])
        seen.append(run.wait().model.get_weights())
        assert len(seen) == 3
        return [each for weights in seen for each in weights]

    want = seen_at({6, 15})
    make_large()

    for got, wanted in zip(seen_at({6, 15}), want, strict=True):
        assert_array_equal(got, wanted)


@pytest.mark.parametrize("fault", ["nearly full", "full"])
def test_a_full_disk_leaves_them_in_memory(make_large, monkeypatch, fault):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    want = full_run(steps=12).wait()
    make_large()
    monkeypatch.setattr(*(os, "fsync", full) if fault == "full" else (disk_arrays, "_BYTES_LEFT_FREE", 2**60))

    run = full_run(steps=12).wait()

    assert places(run) == {False}
    assert_same_run(run.fork(5), want)


def test_a_run_that_diverges_at_once_gives_the_first_weights_back(make_large):
    make_large()
    model = nbnn.Sequential([nbnn.Input((2,)), nbnn.layers.Dense(3)])
    want = model.get_params()

    with pytest.raises(nbnn.TrainingError, match="started from"):
        model.fit(np.full((4, 2), 1e30), np.ones((4, 3)), loss="mse", steps=5).wait()

    for name, value in model.get_params().items():
        assert_array_equal(value, want[name])


@pytest.mark.skipif(sys.platform != "linux", reason="it lists the open files")
def test_the_files_have_no_name_and_go_with_the_run(make_large, tmp_path):
    def files():
        links = (os.path.realpath(f"/proc/self/fd/{each}") for each in range(psutil.Process().num_fds() + 64))
        return [each for each in links if each.startswith(str(tmp_path))]

    make_large()
    run = full_run(steps=6).wait()
    run.join()
    assert files()
    assert {each.name for each in tmp_path.iterdir()} <= {"kernels"}

    del run
    gc.collect()

    assert not files()


def test_training_with_adam_keeps_three_copies_of_the_weights_and_allocates_four(make_large):
    make_large()
    x = np.ones((2, 512), np.float32)
    model = nbnn.Sequential([nbnn.Input((512,)), *(nbnn.layers.Dense(512) for _ in range(12))], device="cpu")
    model.clone().fit(x, x, loss="mse", batch_size=2).wait()
    tracemalloc.start()
    try:
        model.fit(x, x, loss="mse", batch_size=2, steps=4).wait()
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    # The moments are allocated beside the model's own copy, though the system gives them no page until that has gone.
    assert held < 3.4 * 12 * 2**20
    assert peak < 5 * 12 * 2**20


@pytest.mark.parametrize("shape", [(), (5,), (3, 1, 4), (1500, 1501)])
def test_an_array_comes_back_whatever_its_layout(shape):
    array = np.random.default_rng(0).random(shape, np.float32)
    arrays = [np.asarray(each) for each in (array > 0.5, array, array.T, np.broadcast_to(array, (2, *shape)))]

    for stored, want in zip(disk_arrays.written(arrays), arrays, strict=True):
        assert_array_equal(stored.read(), want, strict=True)


@pytest.mark.parametrize(("bytes_a_second", "is_early"), [(1e15, True), (1, False)])
def test_the_first_checkpoint_waits_as_long_as_its_size_asks(monkeypatch, bytes_a_second, is_early):
    monkeypatch.setattr(pace, "_FASTEST_GROWTH", 1)
    monkeypatch.setattr(training_loop, "_SOONEST_CHECKPOINT", 0)
    monkeypatch.setattr(training_loop, "_CHECKPOINT_SHARE", 1)
    monkeypatch.setattr(training_loop, "_CHECKPOINT_BYTES_A_SECOND", bytes_a_second)

    run = full_run(steps=12).wait()

    assert any(0 < each.step < 12 for each in run._loop.checkpoints.kept) == is_early
