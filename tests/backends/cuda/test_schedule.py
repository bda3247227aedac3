"""Kernels that share a launch: how few launches there are, and that no order of blocks or threads changes a bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.workloads import STANDARD
from nbnn.backends.cuda import chunks, gpu
from nbnn.backends.cuda.launches import module_source
from nbnn.backends.cuda.scalars import OPTIONS
from nbnn.backends.reference import ReferenceDevice
from nbnn.errors import DeviceError
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import full, variable
from nbnn.graph.normalization import normalize
from nbnn.graph.program import Assignment
from tests.backends.cpu.test_cpu_device import after
from tests.backends.cuda import shim
from tests.backends.cuda.count_launches import launches
from tests.backends.cuda.mock_runtime import shim_device
from tests.support import assert_close


def descent(shapes, loss_of):
    nodes = [variable(shape) for shape in shapes]
    slopes = gradients([(loss_of(*nodes), full((), 1))], nodes)
    random = np.random.default_rng(0)
    values = {node: random.standard_normal(node.shape, "f") * 0.3 for node in nodes}
    return [Assignment(node, node - slope) for node, slope in zip(nodes, slopes, strict=True)], values


def dense(rows):
    shapes = [(rows, 7), (7, 300), (300, 9), (9,)]
    return descent(shapes, lambda x, a, b, bias: -ops.log_softmax(ops.tanh(x @ a) @ b + bias)[:, 0].mean())


def normalized():
    def loss(x, kernel, gamma, beta):
        y = normalize(ops.conv(x, kernel, padding="same"), (0, 1, 2), 1e-3, gamma, beta).value
        return ops.tanh(ops.max_pool(y, 2)).mean()

    return descent([(6, 8, 8, 3), (3, 3, 3, 5), (5,), (5,)], loss)


def rows_that_meet():
    def loss(x):
        y = ops.softmax(x)
        z = ops.softmax(y[::-1] + y.T)
        shifted = ops.softmax(z[1:] * z[:-1])
        return (ops.take(shifted, ops.constant(np.arange(59) * 7 % 59)) * shifted).sum()

    return descent([(60, 60)], loss)


def recurrent(mixes_rows):
    def loss(x, weights):
        def step(state, row):
            return ops.tanh((state[::-1] if mixes_rows else state) @ weights + row)

        return ops.abs(ops.scan(step, [full((34, 70), 0)], [x])[0]).mean()

    return descent([(5, 34, 70), (70, 70)], loss)


PROGRAMS = {
    "a row a block": lambda: dense(13),
    "rows a block": lambda: dense(258),
    "normalized": normalized,
    "rows that meet": rows_that_meet,
    "loop": lambda: recurrent(mixes_rows=False),
    "loop whose rows meet": lambda: recurrent(mixes_rows=True),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_shared_launches_match_the_reference_in_any_order_and_without_races(cuda, monkeypatch, name):
    step = PROGRAMS[name]()
    backwards = after(cuda, 1, *step)
    monkeypatch.setattr(shim, "backwards", False)
    monkeypatch.setattr(shim, "seeks_races", True)

    for got, again, want in zip(backwards, after(cuda, 1, *step), after(ReferenceDevice(), 1, *step), strict=True):
        assert_close(got, want)
        assert_array_equal(got, again)


def test_a_chain_across_rows_that_meet_would_be_noticed(runtime, monkeypatch):
    monkeypatch.setattr(chunks, "stay_apart", lambda uses, count: True)
    monkeypatch.setattr(shim, "seeks_races", True)

    with pytest.raises(DeviceError, match="race between blocks"):
        after(shim_device(), 1, *rows_that_meet())


@pytest.mark.parametrize(("name", "most"), [("tabular", 2), ("mlp", 5), ("lenet", 13), ("convnet", 16)])
def test_a_training_step_takes_few_launches(name, most):
    assert len(launches(STANDARD[name].step_program())) <= most


def test_a_loop_is_one_launch_only_if_its_rows_stay_apart():
    def loops(mixes_rows):
        return sum(bool(strand.loop) for launch in launches(recurrent(mixes_rows)[0]) for strand in launch.strands)

    assert (loops(mixes_rows=False), loops(mixes_rows=True)) == (2, 0)


def test_a_wide_level_keeps_within_what_cuda_allows_a_kernel():
    shim.need_tools()
    tables = [variable((2000 + 64 * place,)) for place in range(60)]
    sums = [Assignment(variable(()), x.sum() + ops.max(x)) for x in tables]

    assert shim.nvrtc_log(module_source(launches(sums)), OPTIONS) == ""


def test_many_sums_of_one_array_keep_within_the_shared_memory_of_a_block():
    x = variable((64, 4096))

    found = launches([Assignment(variable(()), x[row].sum()) for row in range(64)])

    assert 0 < max(sum(each.shared_bytes for each in launch.routines) for launch in found) <= 48 * 1024


def test_modules_that_are_compiled_in_threads_work_together(runtime, monkeypatch):
    monkeypatch.setenv("NBNN_THREADS", "3")
    monkeypatch.setattr(gpu, "_LEAST_MODULE_CHARACTERS", 1)
    count, (program, values) = variable((), INT32), normalized()
    step = [*program, Assignment(count, count + 1)], values | {count: np.array(0, INT32)}

    for got, want in zip(after(shim_device(), 2, *step), after(ReferenceDevice(), 2, *step), strict=True):
        assert_close(got, want)
    assert len(runtime.sources) == 3
