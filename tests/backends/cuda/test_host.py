"""Buffers, compiling, capture, replay and stopping."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbnn.backends.cuda import replay
from nbnn.backends.cuda.device import CudaDevice
from nbnn.backends.device import StopFlag
from nbnn.backends.reference import ReferenceDevice
from nbnn.errors import DeviceError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from tests.backends.cpu.test_cpu_device import after, load
from tests.backends.cuda.stand_in import StandIn
from tests.support import compute


def counting():
    """A count of the runs, and a state in which any lost or repeated kernel shows."""
    count, state = variable((), INT32), variable((11,))
    program = [Assignment(count, count + 1), Assignment(state, state - ops.tanh(state.mean() - count) * 0.1)]
    return program, {count: np.array(0, INT32), state: np.linspace(-1, 1, 11, dtype=FLOAT32)}


def assert_as_after_plain_launches(device, buffers, runs):
    plain = load(device, *counting())[1]
    program, values = counting()
    for _ in range(runs):
        # A new executable has run too seldom to be captured.
        device.run([(device.compile(program, dict(zip(values, plain, strict=True))), 1)])
    assert buffers[0].read() == runs
    assert_array_equal(buffers[1].read(), plain[1].read())


@pytest.mark.parametrize(
    "values",
    [np.array(3, INT32), np.eye(3, dtype=bool), np.arange(6, dtype="u1").reshape(2, 3).T, np.zeros((0, 2), "f")],
)
def test_a_buffer_gives_back_what_was_written(cuda, values):
    assert_array_equal(cuda.upload(values).read(), values, strict=True)
    assert_array_equal(cuda.zeros(values.shape, values.dtype).read(), np.zeros_like(values), strict=True)


def test_a_buffer_that_does_not_fit_never_reaches_a_kernel(cuda):
    x = variable((100,))

    for wrong in (cuda.zeros((10,), FLOAT32), cuda.zeros((100,), INT32), ReferenceDevice().zeros((100,), FLOAT32)):
        with pytest.raises(ValueError, match="needs a buffer"):
            cuda.compile([Assignment(x, x + 1)], {x: wrong})


def test_replay_equals_plain_launches(cuda):
    executable, buffers = load(cuda, *counting())

    assert cuda.run([(executable, 77), (executable, 0), (executable, 23)]) == 100

    assert_as_after_plain_launches(cuda, buffers, 100)


def test_replay_sees_what_was_written_between_runs(cuda):
    executable, (count, _) = load(cuda, *counting())
    cuda.run([(executable, 50)])

    count.write(np.array(1000, INT32))
    cuda.run([(executable, 50)])

    assert count.read() == 1050


def test_an_empty_program_runs(cuda):
    assert cuda.run([(cuda.compile([], {}), 20)]) == 20


def test_threads_run_and_capture_side_by_side(cuda):
    [alone] = after(cuda, 300, *counting())[1:]

    with ThreadPoolExecutor(3) as pool:
        for count, state in pool.map(lambda _: after(cuda, 300, *counting()), range(3)):
            assert count == 300
            assert_array_equal(state, alone)


def test_a_stop_from_another_thread_leaves_an_exact_count(cuda):
    executable, (count, _) = load(cuda, *counting())
    stop = StopFlag()
    timer = threading.Timer(0.05, stop.set)

    timer.start()
    made = cuda.run([(executable, 10**9)], stop)
    timer.join()

    assert count.read() == made


def test_a_program_that_runs_twice_is_not_captured(cupy):
    after(CudaDevice(cupy), 2, *counting())

    assert cupy.calls["capture"] == 0


def test_launches_wait_less_for_the_gil_and_leave_its_interval_as_it_was(cupy):
    usual, seen = sys.getswitchinterval(), []
    cupy.on_call = lambda name: name == "kernel" and seen.append(sys.getswitchinterval())

    after(CudaDevice(cupy), 20, *counting())

    assert max(seen) < usual == sys.getswitchinterval()


def test_warm_commands_take_few_calls(cupy):
    device = CudaDevice(cupy)
    executable, _ = load(device, *counting())
    device.run([(executable, 1000), (executable, 1000)])
    device.run([(executable, 1000)])
    cupy.calls.clear()

    device.run([(executable, 1000)])

    assert set(cupy.calls) == {"graph", "wait"}
    assert cupy.calls.total() <= 8


@pytest.mark.parametrize(("call", "number"), [("kernel", 2), ("capture", 3), ("graph", 9), ("wait", 2)])
def test_a_stop_acts_before_the_next_launch(cupy, monkeypatch, call, number):
    monkeypatch.setattr(replay, "_HELPING_SECONDS", 1e-4)
    device, stop = CudaDevice(cupy), StopFlag()
    executable, buffers = load(device, *counting())
    cupy.calls.clear()
    later = []

    def watch(name):
        if stop.is_set():
            later.append(name)
        elif name == call and cupy.calls[call] == number:
            stop.set()

    cupy.on_call = watch
    made = device.run([(executable, 10**6)], stop)

    assert not {"graph", "capture"} & set(later)
    assert 0 < made < 200
    assert_as_after_plain_launches(device, buffers, made)


def test_a_broken_capture_is_tried_again(cupy):
    device = CudaDevice(cupy)
    executable, buffers = load(device, *counting())
    cupy.captures_to_break = 2

    device.run([(executable, 5)])

    assert (cupy.calls["capture"], cupy.calls["graph"]) == (3, 1)
    assert_as_after_plain_launches(device, buffers, 5)


def test_plain_launches_stand_in_until_captures_work_again(cupy):
    device = CudaDevice(cupy)
    executable, buffers = load(device, *counting())
    cupy.captures_to_break = 10**9

    device.run([(executable, 40)])

    assert (cupy.calls["capture"], cupy.calls["graph"]) == (3, 0)
    assert_as_after_plain_launches(device, buffers, 40)

    cupy.captures_to_break = 0
    device.run([(executable, 1500)])

    assert cupy.calls["graph"] > 0
    assert buffers[0].read() == 1540


def test_an_interrupt_during_a_capture_leaves_the_stream_usable(cupy):
    device = CudaDevice(cupy)
    executable, buffers = load(device, *counting())

    def interrupt(name):
        if name == "kernel" and cupy.calls["capture"]:
            cupy.on_call = lambda name: None
            raise KeyboardInterrupt

    cupy.on_call = interrupt
    with pytest.raises(KeyboardInterrupt):
        device.run([(executable, 100)])
    before = int(buffers[0].read())
    device.run([(executable, 10)])

    assert_as_after_plain_launches(device, buffers, before + 10)


def test_equal_kernels_are_compiled_once(cupy):
    device = CudaDevice(cupy)
    a, b, c = (variable((5, 5)) for _ in range(3))
    values = dict.fromkeys((a, b, c), np.eye(5))

    compute(device, [a @ b], values)
    compute(device, [c @ a], values)

    assert [module.count("__global__") for module in cupy.modules] == [1]


def test_after_running_out_of_memory_a_smaller_batch_works():
    device = CudaDevice(StandIn(memory=100_000))

    def total(batch):
        x = variable((batch, 8))
        return compute(device, [(x @ x.T).sum()], {x: np.ones(x.shape)})

    with pytest.raises(DeviceError, match=r"out of memory\. Try a smaller batch"):
        total(1000)
    with pytest.raises(DeviceError, match="out of memory"):
        device.zeros((10**6,), FLOAT32)

    assert total(10) == [800]


@pytest.mark.parametrize(("status", "message"), [(700, "failed: cudaErrorIllegalAddress"), (2, "is out of memory")])
def test_a_cuda_error_is_a_device_error(cupy, status, message):
    device = CudaDevice(cupy)
    executable, _ = load(device, *counting())

    def fail(name):
        if name == "wait":
            raise cupy.cuda.runtime.CUDARuntimeError(status)

    cupy.on_call = fail
    with pytest.raises(DeviceError, match=f"The GPU {message}"):
        device.run([(executable, 1)])
