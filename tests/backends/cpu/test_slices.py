import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.schedule import schedule
from nbnn.backends.cpu.slices import cycles_on, in_slices
from nbnn.backends.cpu.target import host
from nbnn.compiler.plan import plan
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from tests.support import compute


def dense(x, first, second):
    """Its weights are cut into panels."""
    hidden = ops.tanh((x - x.mean(-1, keepdims=True)) @ first)
    return hidden @ second


def convolutions(x, first, second):
    """Their gradients are partial sums."""
    return ops.conv(ops.relu(ops.conv(x, first, padding=1)), second, padding=1)


MODELS = [(dense, [(2, 250, 200), (200, 900), (900, 200)]), (convolutions, [(4, 44, 44, 32), *[(3, 3, 32, 32)] * 2])]


@pytest.mark.parametrize(("model", "shapes"), MODELS)
def test_a_small_batch_is_shared_among_many_threads_with_the_same_bits(model, shapes):
    random = np.random.default_rng(0)
    values = {variable(shape): random.standard_normal(shape, np.float32) / 8 for shape in shapes}
    y = model(*values)
    outputs = [y, *gradients([(y, y)], list(values))]
    phases = schedule(plan([Assignment(variable(each.shape), each) for each in outputs]), host())

    alone, together = (compute(CpuDevice(threads=threads), outputs, values) for threads in (1, 16))

    for got, want in zip(together, alone, strict=True):
        assert_array_equal(got, want)
    assert cycles_on(16, in_slices(phases, host(), 16)) < cycles_on(1, phases) / 10
    assert in_slices(phases, host(), 1) == phases
