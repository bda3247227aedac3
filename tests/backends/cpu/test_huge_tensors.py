"""Addresses beyond 32 bits. The arrays are mostly untouched pages of zeros, which take no memory."""

import numpy as np
import pytest

from nbnn.backends.cpu.device import CpuDevice
from nbnn.graph import ops
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment

ROWS, WIDTH = 2**16 + 3, 2**15


@pytest.fixture
def huge():
    array = np.zeros((ROWS, WIDTH), np.uint8)
    array[-1, -5:] = [1, 2, 3, 4, 5]
    array[-2, 0] = 7
    return array


def run(program, arrays):
    device = CpuDevice()
    device.run([(device.compile(program, {node: device.borrow(array) for node, array in arrays.items()}), 1)])


def test_sums_slices_and_gathers_reach_past_two_to_the_31_elements(huge):
    x, rows = variable(huge.shape, np.uint8), variable((2,), np.int32)
    outputs = [x.sum(1), x[-1, -5:], x[::-1, 0], ops.take(x, rows)[:, -1]]
    targets = {variable(y.shape, y.dtype): np.zeros(y.shape, y.dtype) for y in outputs}

    run(list(map(Assignment, targets, outputs)), {x: huge, rows: np.array([ROWS - 1, 0], np.int32), **targets})

    sums, tail, column, gathered = targets.values()
    assert (sums.sum(), sums[-2:].tolist()) == (22, [7, 15])
    assert (tail.tolist(), column[:3].tolist(), gathered.tolist()) == ([1, 2, 3, 4, 5], [0, 7, 0], [5, 0])


def test_a_row_is_written_past_two_to_the_31_elements(huge):
    x, row, values = variable(huge.shape, np.uint8), variable((), np.int32), variable((1, WIDTH), np.uint8)

    run(
        [Assignment(x, values, row)],
        {x: huge, row: np.array(ROWS + 9, np.int32), values: np.ones((1, WIDTH), np.uint8)},
    )

    assert huge[-3:].sum(1).tolist() == [0, 7, WIDTH]
