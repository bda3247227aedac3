import numpy as np
import pytest
import torch

from nbnn.backends.reference import evaluate
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import variable
from tests.graph.cases import CASES
from tests.support import assert_close, compute

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name}-{'x'.join(map(str, case.shapes[0]))}")


def traced(case):
    """The output, the inputs' gradients, and seeded values for the inputs and, last, the output's gradient."""
    inputs = [variable(shape) for shape in case.shapes]
    y = case.ours(*inputs)
    dy = variable(y.shape)
    random = np.random.default_rng(0)
    values = {node: random.standard_normal(node.shape, np.float32) for node in [*inputs, dy]}
    return y, gradients([(y, dy)], inputs), values


def in_pytorch(case, values):
    *inputs, dy = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values.values())
    y = case.theirs(*inputs)
    return [each.detach().numpy() for each in (y, *torch.autograd.grad(y, inputs, dy))]


@each_case
def test_values_and_gradients_match_pytorch(case, device):
    y, input_gradients, values = traced(case)

    results = compute(device, [y, *input_gradients], values)

    for got, want in zip(results, in_pytorch(case, values), strict=True):
        assert_close(got, want, 1e-5)


@each_case
def test_gradients_match_finite_differences(case):
    y, input_gradients, values = traced(case)
    *inputs, dy = values
    random, step, precision = np.random.default_rng(1), 1e-7, np.dtype(np.float64)

    for x, gradient in zip(inputs, evaluate(input_gradients, values, precision), strict=True):
        direction = random.standard_normal(x.shape)
        ahead, behind = (evaluate([y], values | {x: values[x] + h * direction}, precision)[0] for h in (step, -step))
        slope = ((ahead - behind) * values[dy]).sum() / (2 * step)
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-6)
