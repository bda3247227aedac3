"""A GPU that the user's own code uses too: its work, its arrays, and memory that runs out."""

import time

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import nbnn
from benchmarks.workloads import dense
from nbnn.backends import selection
from tests.support import assert_close

X = np.random.default_rng(0).standard_normal((16, 5), np.float32)
Y = np.arange(16) % 3


@pytest.fixture
def library(request, cuda):
    """The user's library, as a function that puts an array on the GPU and one that waits for the whole GPU."""
    if cuda.description == "CPU shim":
        pytest.skip("needs a real GPU")
    if request.param == "cupy":
        import cupy

        return cupy.asarray, cupy.cuda.runtime.deviceSynchronize
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch for CUDA")
    return lambda array: torch.from_numpy(array).cuda(), torch.cuda.synchronize


with_each_library = pytest.mark.parametrize("library", ["cupy", "torch"], indirect=True)
on_hardware = pytest.mark.parametrize("cuda", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)


@pytest.fixture
def new_model(cuda, monkeypatch):
    monkeypatch.setattr(selection, "_open", lambda name: cuda)
    return model_of


def model_of(*widths):
    x = nbnn.Input((5,))
    return nbnn.Model(x, dense(x, *widths), seed=0, device="cuda")


def trained(model, x=X, y=Y, **options):
    return model.fit(x, y, loss="cross_entropy", **{"batch_size": 4, "seed": 0} | options)


def test_a_whole_run_repeats_bit_for_bit(new_model):
    first, second = (trained(new_model(9, 3), steps=60).history["step_loss"] for _ in range(2))

    assert_array_equal(first, second)


@on_hardware
@with_each_library
def test_a_run_goes_on_beside_the_users_code(new_model, library):
    to_gpu, synchronize = library
    alone = trained(new_model(9, 3), steps=20_000).history["step_loss"]

    run = trained(new_model(9, 3), steps=20_000)
    while run.state in ("queued", "running"):
        assert float((to_gpu(np.ones(2**20, np.float32)) * 2).sum()) == 2**21
        # This would fail during a capture.
        synchronize()

    assert_array_equal(run.history["step_loss"], alone)


@on_hardware
@pytest.mark.parametrize("library", ["torch"], indirect=True)
def test_a_run_goes_on_beside_the_users_captures(new_model, library, cuda):
    x = library[0](np.ones(2**20, np.float32))
    alone = trained(new_model(9, 3), steps=20_000).history["step_loss"]

    run = trained(new_model(9, 3), steps=20_000)
    while run.state in ("queued", "running"):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            doubled = x * 2
            # Too large to be kept, so it is also freed during the capture.
            cuda.zeros((2**20,), X.dtype)
            time.sleep(0.01)
        graph.replay()
        assert float(doubled.sum()) == 2**21

    assert_array_equal(run.history["step_loss"], alone)


@on_hardware
@with_each_library
def test_arrays_on_the_gpu_are_predicted_there(new_model, library):
    import cupy

    model = new_model(9, 3)

    result = model.predict(library[0](X))

    assert isinstance(result, cupy.ndarray)
    assert_close(result.get(), model.predict(X))


@on_hardware
@with_each_library
def test_arrays_on_the_gpu_are_trained_on(new_model, library):
    run = trained(new_model(9, 3), *map(library[0], (X, Y)), steps=8)

    assert_array_equal(run.history["step_loss"], trained(new_model(9, 3), steps=8).history["step_loss"])


def fail_for_memory(model):
    """A hidden layer of a terabyte."""
    rows = 2**22
    with pytest.raises(nbnn.TrainingError, match=r"out of memory\. Try a smaller batch") as caught:
        trained(model, np.zeros((rows, 5), np.float32), np.zeros(rows, int), batch_size=rows, steps=1).wait()
    return caught.value


def test_after_running_out_of_memory_a_smaller_batch_trains(new_model):
    model = new_model(2**16, 3)

    error = fail_for_memory(model)

    assert isinstance(error.__cause__, nbnn.DeviceError)
    assert np.isfinite(trained(model, steps=1).history["step_loss"]).all()
