"""What assignments mean, and what the compiler makes of common steps."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbnn.backends.device import StopFlag
from nbnn.compiler.plan import plan
from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from tests.support import compute


def play(device, program, values, repeats=1):
    buffers = {node: device.upload(np.asarray(value, node.dtype)) for node, value in values.items()}
    assert device.run([(device.compile(program, buffers), repeats)]) == repeats
    return [buffer.read() for buffer in buffers.values()]


def test_assignments_act_at_once(device):
    a, b, c = (variable((40, 40)) for _ in range(3))
    start = np.arange(1600.0).reshape(40, 40)
    program = [Assignment(a, b), Assignment(b, a), Assignment(c, c.T + a)]

    results = play(device, program, {a: start, b: -start, c: start})

    assert_array_equal(results, [-start, start, start.T + start])


def test_a_weight_is_updated_only_after_all_its_uses(device):
    w, x = variable((20, 20)), variable((20, 20))
    start = np.random.default_rng(0).integers(-3, 4, (20, 20))

    results = play(device, [Assignment(w, w - x @ w), Assignment(x, x @ w.T)], {w: start, x: start.T})

    assert_array_equal(results, [start - start.T @ start, start.T @ start.T])


def test_rows_are_written_where_a_counter_says_and_never_outside(device):
    log, step = variable((5, 2)), variable((), INT32)
    program = [Assignment(step, step + 1), Assignment(log, ops.full((1, 2), 10) + step, row=step)]

    rows, count = play(device, program, {log: np.zeros((5, 2)), step: 2}, repeats=5)

    assert count == 7
    assert_array_equal(rows[:, 0], [0, 0, 12, 13, 16])


def test_commands_run_their_programs_in_order(device):
    x = variable(())
    buffers = {x: device.upload(np.array(0, np.float32))}
    add, double, nothing = (device.compile([Assignment(x, y)], buffers) for y in (x + 1, x * 2, x))

    assert device.run([(add, 3), (double, 2), (nothing, 2), (add, 0), (add, 1)]) == 8
    assert buffers[x].read() == 13


def test_stopped_commands_do_not_start(device):
    x, stop = variable(()), StopFlag()
    buffers = {x: device.upload(np.array(0, np.float32))}
    stop.set()

    assert device.run([(device.compile([Assignment(x, x + 1)], buffers), 9)], stop) == 0
    assert buffers[x].read() == 0


def test_an_empty_array_never_reaches_a_kernel():
    with pytest.raises(ShapeError, match="empty array"):
        variable((0, 3))


def test_a_long_expression_needs_no_deep_recursion(device):
    x = y = variable((3,))
    for _ in range(700):
        y = ops.flip(y) + 1

    assert_array_equal(compute(device, [y], {x: [0, 1, 2]})[0], [700, 701, 702])


def test_bias_and_activation_are_fused_into_a_convolution():
    y = ops.relu(ops.conv(variable((2, 8, 8, 3)), variable((3, 3, 3, 16))) + variable((16,)))

    assert len(plan([Assignment(variable(y.shape), y)])) == 1


def test_an_update_is_fused_into_its_gradient_which_is_never_stored():
    x, w, velocity, dy = variable((8, 20)), variable((20, 30)), variable((20, 30)), variable((8, 30))
    [gradient] = gradients([(x @ w, dy)], [w])
    moved = 0.9 * velocity - 0.1 * gradient

    [kernel] = plan([Assignment(velocity, moved), Assignment(w, w + moved)])

    assert {storage.variable for storage in kernel.written_storages} == {velocity, w}
