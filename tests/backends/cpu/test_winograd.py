import math

import numpy as np
import pytest
import torch

from nbnn.backends.cpu import recomputation, winograd
from nbnn.backends.cpu.constant_weights import Prologue
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.schedule import chains_in, schedule
from nbnn.backends.cpu.target import host
from nbnn.backends.cpu.winograd import with_fewer_products
from nbnn.backends.reference import evaluate
from nbnn.compiler.loop import kernels_in
from nbnn.compiler.plan import plan
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from tests.graph.cases import convolution
from tests.graph.test_ops import traced
from tests.support import assert_close, compute

CASES = [
    convolution((16, 32, 32, 16), (3, 3), 16, padding=1),
    convolution((8, 16, 16, 64), (3, 3), 64, padding=1),
    convolution((9, 13, 12, 50), (3, 3), 70, padding=1),
    convolution((2, 48, 48, 64), (3, 3), 40, padding=1),
    convolution((16, 14, 14, 17), (5, 5), 32, padding=2),
    convolution((32, 120, 48), (3,), 48, padding=1),
]


def products(outputs):
    """The multiplications of the outputs' products, before and after the rewrite."""
    kernels = plan([Assignment(variable(y.shape), y) for y in outputs])
    rewritten = [each for kernel in kernels for each in with_fewer_products(kernel, 16)[1]]
    return [sum(math.prod(k.extents) for k in each if k.factors) for each in (kernels, rewritten)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case.shapes))
def test_gradients_take_fewer_products_and_match_pytorch(case):
    _, input_gradients, values = traced(case)
    *inputs, dy = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values.values())

    results = compute(CpuDevice(), input_gradients, values)

    for got, want in zip(results, torch.autograd.grad(case.theirs(*inputs), inputs, dy), strict=True):
        assert_close(got, want.numpy(), 1e-5)
    direct, fewer = products(input_gradients)
    assert fewer < 0.7 * direct


def forward_products(outputs, weights):
    kernels = plan([Assignment(variable(y.shape, y.dtype), y) for y in outputs])
    phases = schedule(kernels, host(), Prologue.of_inference(kernels, weights))
    scheduled = [task.kernel for chain, _ in chains_in(phases) for task in chain.tasks]
    planned = [kernel for kernel, _ in kernels_in(kernels)]
    return [sum(math.prod(k.extents) for k in each if k.factors) for each in (planned, scheduled)]


@pytest.mark.parametrize("case", CASES[:4], ids=lambda case: str(case.shapes))
def test_inference_takes_fewer_products_and_matches_pytorch(case):
    y, _, values = traced(case)
    x, kernel, _ = values
    pooled = ops.relu(y).sum(-1)

    (got,) = compute(CpuDevice(), [pooled], values, [kernel])

    inputs = (torch.tensor(values[each], dtype=torch.float64) for each in (x, kernel))
    assert_close(got, case.theirs(*inputs).relu().sum(-1), 1e-5)
    direct, fewer = forward_products([pooled], [kernel])
    assert fewer < 0.7 * direct


def test_a_result_of_small_integers_stays_exact():
    case = CASES[1]
    y, _, values = traced(case)
    x, kernel, _ = values
    signs = {node: np.sign(array) for node, array in values.items()}

    (got,) = compute(CpuDevice(), [y], signs, [kernel])

    assert (got == case.theirs(torch.tensor(signs[x]).double(), torch.tensor(signs[kernel]).double()).numpy()).all()


def test_a_binary_layer_stays_exact_where_another_sum_follows():
    case = CASES[1]
    _, _, values = traced(case)
    x, kernel, _ = values
    pooled = case.ours(ops.det_sign(x), ops.det_sign(kernel)).sum((1, 2))

    (got,) = compute(CpuDevice(), [pooled], values, [kernel])

    signs = (torch.tensor(np.sign(values[each])).double() for each in (x, kernel))
    assert (got == case.theirs(*signs).sum((1, 2)).numpy()).all()
    direct, fewer = forward_products([pooled], [kernel])
    assert fewer < direct


def relu_in_a_loop(y):
    return ops.scan(lambda state, row: ops.relu(state + row), [ops.full(y.shape[1:], 0)], [y])[0]


@pytest.mark.parametrize(
    "after", [ops.relu, lambda y: ops.max_pool(y, 2), relu_in_a_loop], ids=["zeros", "ties", "loop"]
)
def test_a_forward_pass_stays_direct_where_gradients_depend_on_exact_values(after):
    y, _, _ = traced(CASES[1])
    z = after(y)

    direct, scheduled = forward_products(gradients([(z, variable(z.shape))], [y]), [])

    assert scheduled == direct


def test_a_transposed_convolution_of_blank_pixels_passes_no_gradient_through_relu():
    x, kernel, bias = variable((16, 12, 12, 64)), variable((4, 4, 64, 64)), variable((64,))
    y = ops.relu(ops.conv_transpose(x, kernel, (2, 2), [(1, 1)] * 2, (1, 1)) + bias)
    random = np.random.default_rng(0)
    values = {x: random.random(x.shape), kernel: random.random(kernel.shape), bias: np.zeros(64)}
    values[x][:, 5:] = 0

    (slope,) = compute(CpuDevice(), gradients([(y, ops.full(y.shape, 1))], [bias]), values)

    # Five rows of pixels reach 11 rows of the result.
    assert (slope == 16 * 11 * 24).all()
    direct, for_a_later_backward_pass = forward_products([y], [])
    assert for_a_later_backward_pass == direct


def test_weights_that_are_computed_again_for_the_gradient_are_there_before_their_transform(monkeypatch):
    monkeypatch.setattr(recomputation, "_LARGE_BYTES", 0)
    monkeypatch.setattr(recomputation, "_LONG_WAIT", 0)
    _, _, values = traced(CASES[1])
    x, kernel, _ = values
    y = ops.tanh(CASES[1].ours(x, ops.det_sign(kernel)) / 50)
    slopes = gradients([(y, y)], [x])

    assert_close(compute(CpuDevice(), slopes, values)[0], evaluate(slopes, values)[0])


def test_later_steps_of_a_sequence_cannot_round_the_earlier_ones():
    y, _, values = traced(CASES[-1])

    direct, scheduled = forward_products([ops.relu(y).sum(-1)], list(values)[1:2])

    assert scheduled == direct


@pytest.mark.parametrize(
    "case",
    [convolution((8, 10, 4, 70), (4, 2), 70, groups=70), convolution((1, 8, 5, 16), (3, 4), 4, padding="same")],
    ids=lambda case: str(case.shapes),
)
def test_windows_nearly_as_large_as_the_map_are_transformed_in_the_right_order(case, monkeypatch):
    monkeypatch.setattr(winograd, "_LEAST_GAIN", -np.inf)
    _, input_gradients, values = traced(case)
    *inputs, dy = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values.values())

    results = compute(CpuDevice(), input_gradients, values)

    for got, want in zip(results, torch.autograd.grad(case.theirs(*inputs), inputs, dy), strict=True):
        assert_close(got, want.numpy())
