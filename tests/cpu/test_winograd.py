import math

import pytest
import torch

from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.winograd import with_fewer_products
from nbnn.compiler.plan import plan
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
    y, input_gradients, values = traced(case)
    *inputs, dy = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values.values())

    results = compute(CpuDevice(), input_gradients, values)

    for got, want in zip(results, torch.autograd.grad(case.theirs(*inputs), inputs, dy), strict=True):
        assert_close(got, want.numpy(), 1e-5)
    direct, fewer = products(input_gradients)
    assert fewer < 0.7 * direct
    assert len(set(products([y]))) == 1
