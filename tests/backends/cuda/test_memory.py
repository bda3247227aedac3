"""GPU memory: what goes back to the driver, what is refused, and where training data lies."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn.backends import selection
from nbnn.errors import DeviceError
from nbnn.graph.dtype import UINT8
from nbnn.graph.node import variable
from tests.backends.cuda.mock_runtime import mocked_cupy, shim_device
from tests.backends.cuda.test_sharing import fail_for_memory, model_of, trained
from tests.support import compute

MB = 2**20


@pytest.fixture
def small_gpu(runtime, monkeypatch):
    """With 64 MB free."""
    mocked_cupy().get_default_memory_pool().free_all_blocks()
    device, runtime.capacity = shim_device(), runtime.used_bytes + 64 * MB
    monkeypatch.setattr(selection, "_open", lambda name: device)
    return device


def free_bytes(runtime):
    return runtime.capacity - runtime.used_bytes


def test_dropped_memory_goes_back_at_once_and_in_one_piece(small_gpu, runtime):
    small_gpu.zeros((40 * MB,), UINT8)
    assert free_bytes(runtime) == 64 * MB

    held = [small_gpu.zeros((size * MB,), UINT8) for size in (2, 60)]

    assert free_bytes(runtime) == 64 * MB - sum(each.array.nbytes for each in held)


def test_few_small_blocks_are_kept_and_they_come_back_as_zeros(small_gpu, runtime):
    [small_gpu.upload(np.ones(MB, UINT8)) for _ in range(60)]
    runtime.calls.clear()

    assert free_bytes(runtime) == 32 * MB
    assert not small_gpu.zeros((MB - 5,), UINT8).read().any() and not runtime.calls["cudaMalloc"]


def test_what_nbnn_and_cupy_only_keep_makes_way(small_gpu):
    [small_gpu.zeros((MB,), UINT8) for _ in range(20)]
    mocked_cupy().empty(30 * MB, UINT8)

    assert small_gpu.zeros((60 * MB,), UINT8).shape == (60 * MB,)


@pytest.mark.parametrize("spills", [False, True])
def test_after_running_out_of_memory_a_smaller_batch_works(small_gpu, runtime, spills):
    def total(batch):
        x = variable((batch, 8))
        return compute(small_gpu, [(x @ x.T).sum()], {x: np.ones(x.shape)})

    runtime.spills = spills
    with pytest.raises(DeviceError, match=r"(?s)out of memory\. Try a smaller batch.*100 MB are needed"):
        total(5000)

    assert total(10) == [800]


def test_a_run_that_ran_out_of_memory_keeps_only_small_blocks(small_gpu, runtime):
    runtime.capacity += 1000 * MB

    error = fail_for_memory(model_of(2**16, 3))
    gc.collect()

    assert type(error) is nbnn.TrainingError
    assert free_bytes(runtime) + sum(size * len(x) for size, x in small_gpu._allocator._kept.items()) == 1064 * MB


def test_data_that_would_leave_too_little_room_is_fed_with_the_same_results(small_gpu, runtime):
    x = np.random.default_rng(0).standard_normal((2 * MB, 5), np.float32)
    runtime.spills, runs = True, []
    for _ in range(2):
        runs.append(trained(model_of(9, 3), x, np.arange(len(x)) % 3, steps=3))
        runs[-1].wait()
        runtime.capacity += 1000 * MB

    assert [bool(run._loop._graph.fed) for run in runs] == [True, False]
    assert_array_equal(*(run.history["step_loss"] for run in runs))


def test_an_array_on_the_gpu_is_read_where_it_lies_unless_it_is_misaligned(small_gpu):
    values = np.arange(12, dtype=np.float32)
    array = mocked_cupy().asarray(values)

    assert small_gpu.borrow(array).array is array
    moved = small_gpu.borrow(array[1:])
    assert moved.array.data.ptr % 16 == 0
    assert_array_equal(moved.read(), values[1:])
