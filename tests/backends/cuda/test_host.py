"""Buffers, compiling, replay and stopping."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbnn.backends.cuda import replay
from nbnn.backends.device import StopFlag
from nbnn.backends.reference import ReferenceDevice
from nbnn.errors import DeviceError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from tests.backends.cpu.test_cpu_device import after, load
from tests.backends.cuda.mock_runtime import shim_device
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
        # A new executable has run too seldom for a graph.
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


def test_threads_run_and_replay_side_by_side(cuda):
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


def test_a_program_that_runs_twice_gets_no_graph(runtime):
    after(shim_device(), 2, *counting())

    assert runtime.calls["cuLaunchKernel"] and not runtime.calls["cuGraphCreate"]


def test_graphs_are_built_without_capture_from_one_node_for_each_launch_and_go_with_their_program(runtime):
    """The mock has no functions for capturing, so they would fail."""
    device = shim_device()
    executable, buffers = load(device, *counting())
    device.run([(executable, 1)])
    launches = runtime.calls["cuLaunchKernel"]

    device.run([(executable, 199)])
    del executable

    calls = runtime.calls
    assert (calls["cuGraphAddKernelNode"], calls["cuLaunchKernel"]) == (launches, 4 * launches)
    assert calls["cuGraphDestroy"] == calls["cuGraphCreate"]
    assert calls["cuGraphExecDestroy"] == calls["cuGraphInstantiate"] > 1
    assert_as_after_plain_launches(device, buffers, 200)


def test_a_capture_of_the_users_neither_fails_a_run_nor_is_spoilt(runtime):
    device = shim_device()
    runtime.user_captures = True

    count, _ = after(device, 40, *counting())
    device.zeros((2**20,), FLOAT32)

    assert (count, runtime.spoilt_capture) == (40, False)
    assert runtime.calls["cudaFree"] and runtime.calls["cuGraphExecDestroy"]
    # This thread has its own mode back.
    with pytest.raises(RuntimeError, match="CaptureUnsupported"):
        sys.modules["cupy"].cuda.Memory(8)


def test_launches_wait_less_for_the_gil_and_leave_its_interval_as_it_was(runtime):
    usual, seen = sys.getswitchinterval(), []
    hurried = ("cuLaunchKernel", "cuGraphAddKernelNode", "cuGraphAddChildGraphNode")
    runtime.on_call = lambda name: name in hurried and seen.append(sys.getswitchinterval())

    after(shim_device(), 20, *counting())

    assert max(seen) < usual == sys.getswitchinterval()


def test_warm_commands_take_few_calls(runtime):
    device = shim_device()
    executable, _ = load(device, *counting())
    device.run([(executable, 1000), (executable, 1000)])
    device.run([(executable, 1000)])
    runtime.calls.clear()

    device.run([(executable, 1000)])

    assert not {"cuLaunchKernel", "cuGraphCreate", "cudaMalloc"} & set(runtime.calls)
    assert runtime.calls["cuGraphLaunch"] + runtime.calls["cudaStreamSynchronize"] <= 8


@pytest.mark.parametrize(
    ("call", "number"),
    [("cuLaunchKernel", 2), ("cuGraphAddChildGraphNode", 5), ("cuGraphLaunch", 9), ("cudaEventSynchronize", 2)],
)
def test_a_stop_acts_before_the_next_launch(runtime, monkeypatch, call, number):
    monkeypatch.setattr(replay, "_HELPING_SECONDS", 1e-4)
    device, stop = shim_device(), StopFlag()
    executable, buffers = load(device, *counting())
    runtime.calls.clear()
    later = []

    def watch(name):
        if stop.is_set():
            later.append(name)
        elif name == call and runtime.calls[call] == number:
            stop.set()

    runtime.on_call = watch
    made = device.run([(executable, 10**6)], stop)

    assert not {"cuGraphLaunch", "cuGraphAddChildGraphNode"} & set(later)
    assert 0 < made < 200
    assert_as_after_plain_launches(device, buffers, made)


def test_an_interrupt_while_a_graph_is_built_leaves_no_half_of_it(runtime, monkeypatch):
    device = shim_device()
    executable, buffers = load(device, *counting())

    def interrupt(graph, call):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(replay.Graph, "add_call", interrupt)
    with pytest.raises(KeyboardInterrupt):
        device.run([(executable, 100)])
    before = int(buffers[0].read())
    device.run([(executable, 10)])

    assert_as_after_plain_launches(device, buffers, before + 10)


def test_equal_kernels_are_compiled_once(runtime):
    device = shim_device()
    a, b, c = (variable((5, 5)) for _ in range(3))
    values = dict.fromkeys((a, b, c), np.eye(5))

    compute(device, [a @ b], values)
    compute(device, [c @ a], values)

    assert [module.count("__global__") for module in runtime.sources] == [1]


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        ("cudaStreamSynchronize", 700, "failed: cudaErrorIllegalAddress"),
        ("cudaStreamSynchronize", 2, "is out of memory"),
        ("cuGraphLaunch", 700, "failed: CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("cuGraphInstantiate", 2, "is out of memory"),
    ],
)
def test_a_cuda_error_is_a_device_error(runtime, call, status, message):
    device = shim_device()
    executable, _ = load(device, *counting())
    runtime.on_call = lambda name: status * (name == call)

    with pytest.raises(DeviceError, match=f"The GPU {message}"):
        device.run([(executable, 9)])
