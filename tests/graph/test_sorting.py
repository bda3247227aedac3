import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from nbnn import ops
from nbnn.graph.node import variable
from tests.support import compute

RANDOM = np.random.default_rng(0)
ODD = np.float32([np.nan, np.inf, -np.inf, 0, 1, 1, -2.5])
EXTREME = np.int32([-(2**31), 2**31 - 1, 2**31 - 2, 2**24, 2**24 + 1, 0])


@pytest.mark.parametrize("values", [ODD, EXTREME, np.array([True, False])], ids=["floats", "integers", "booleans"])
def test_the_order_is_pytorchs_stable_one(device, values):
    array = RANDOM.choice(values, (2, 37, 1))
    x, ways = variable(array.shape, array.dtype), [(1, False), (1, True), (2, False)]

    orders = compute(device, [ops.argsort(x, *way) for way in ways], {x: array})

    for order, (axis, descending) in zip(orders, ways, strict=True):
        assert_array_equal(order, torch.tensor(array).sort(dim=axis, descending=descending, stable=True)[1])


def test_top_k_gives_the_same_by_passes_and_by_sorting(device):
    array = RANDOM.choice(ODD, (3, 50))
    x, want = variable(array.shape), torch.tensor(array).sort(descending=True, stable=True)

    _, few, values, many = compute(device, [*ops.top_k(x, 9), *ops.top_k(x, 40)], {x: array})

    assert_array_equal(few, want[1][:, :9])
    assert_array_equal(many, want[1][:, :40])
    assert_array_equal(values, want[0][:, :40])
