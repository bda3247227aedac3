"""Loops, against the same steps written out in PyTorch."""

import numpy as np
import pytest
import torch

from nbnn import ShapeError, ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import variable
from tests.support import assert_close, compute


def gated(m, h, c, x, w, b):
    z = x + h @ w + b
    size = h.shape[-1]
    c = m.sigmoid(z[:, :size]) * c + m.tanh(z[:, size:])
    return m.tanh(c) * 0.5, c


def twice_through_one_matrix(m, h, c, x, w, b):
    size = h.shape[-1]
    first = m.tanh(h @ w[:, :size] + x[:, :size])
    return first @ w[:, :size] * 0.3 + (c * c).sum() * 1e-3, c * 0.5 + b[:size] * b[size:]


def swapping(m, h, c, x, w, b):
    return c, h + x[:, : h.shape[-1]]


@pytest.mark.parametrize(
    ("step", "turns", "rows", "size", "reverse"),
    [
        (gated, 7, 5, 6, False),
        (gated, 1, 1, 3, True),
        (gated, 4, 33, 70, True),
        (twice_through_one_matrix, 5, 3, 4, False),
        (swapping, 6, 2, 3, True),
    ],
)
def test_values_and_gradients_equal_those_of_a_python_loop(device, step, turns, rows, size, reverse):
    random = np.random.default_rng(0)
    shapes = [(rows, size), (rows, size), (rows, turns, 2 * size), (size, 2 * size), (2 * size,)]
    arrays = [random.normal(0, 0.5, shape).astype(np.float32) for shape in shapes]
    weights = [random.normal(size=(turns, rows, size)).astype(np.float32) for _ in range(2)]
    h, c, x, w, b = nodes = [variable(shape) for shape in shapes]

    outputs = ops.scan(lambda h, c, x: step(ops, h, c, x, w, b), [h, c], [ops.moveaxis(x, 1, 0)], reverse)
    slopes = gradients(list(zip(outputs, map(ops.constant, weights), strict=True)), nodes)
    got = compute(device, outputs + slopes, dict(zip(nodes, arrays, strict=True)))

    h, c, x, w, b = tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    states = {}
    for turn in reversed(range(turns)) if reverse else range(turns):
        h, c = states[turn] = step(torch, h, c, x[:, turn], w, b)
    wanted = [torch.stack([states[turn][place] for turn in range(turns)]) for place in range(2)]
    slopes = torch.autograd.grad(wanted, tensors, list(map(torch.tensor, weights)), materialize_grads=True)
    for value, expected in zip(got, [*wanted, *slopes], strict=True):
        assert_close(value, expected.detach())


def test_a_loop_may_hold_another_and_count_in_integers(device):
    x = variable((3, 4))

    def add_row(count, total, row):
        (sums,) = ops.scan(lambda total, item: total + item, [total], [row])
        return count + 1, sums[-1]

    counts, totals = ops.scan(add_row, [ops.full((), 0, "int32"), ops.full((), 0)], [x])
    (slope,) = gradients([(totals, ops.full((3,), 1))], [x])
    got = compute(device, [counts, totals, slope], {x: np.arange(12).reshape(3, 4)})

    assert [each.tolist() for each in got] == [[1, 2, 3], [6, 28, 66], [[3] * 4, [2] * 4, [1] * 4]]


def test_a_step_must_keep_the_shapes_of_its_states():
    with pytest.raises(ShapeError, match=r"states like those it takes.*\(2,\).*\(5, 2\)"):
        ops.scan(lambda state, row: state + row, [variable((2,))], [variable((3, 5, 2))])


def test_gradients_pass_beside_integer_and_boolean_slices(device):
    table = variable((3, 2))
    ids, kept = ops.constant(np.array([2, 0, 2, 1], np.int32)), ops.constant(np.array([True, True, True, False]))

    def add_row(total, row, keep):
        return total + ops.take(table, row) * ops.cast(keep, "float32")

    (totals,) = ops.scan(add_row, [ops.full((2,), 0)], [ids, kept])
    slopes = gradients([(totals[-1], ops.full((2,), 1))], [table])

    assert compute(device, slopes, {table: np.ones((3, 2))})[0].tolist() == [[1, 1], [0, 0], [2, 2]]


def test_a_weight_in_an_inner_loop_gets_the_gradient_of_all_turns_of_both(device):
    x, w = variable((3, 4, 2, 5)), variable((5, 5))
    arrays = [np.random.default_rng(0).standard_normal(each.shape, np.float32) / 2 for each in (x, w)]

    def through_rows(state, rows):
        return ops.scan(lambda h, row: ops.tanh(h @ w + row), [state], [rows])[0][-1]

    (states,) = ops.scan(through_rows, [ops.full((2, 5), 0)], [x])
    (got,) = compute(
        device, gradients([(states[-1], ops.full((2, 5), 1))], [w]), dict(zip((x, w), arrays, strict=True))
    )

    h, weight = torch.zeros(2, 5), torch.tensor(arrays[1], requires_grad=True)
    for row in torch.tensor(arrays[0]).flatten(0, 1):
        h = torch.tanh(h @ weight + row)
    assert_close(got, torch.autograd.grad(h.sum(), weight)[0])
