"""The corners of the scalar functions, and random numbers."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from nbnn.graph import ops, random
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import full, variable
from nbnn.graph.normalization import moments
from tests.support import compute

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 3e38, -3e38], np.float32)


def apply(device, function, *arrays):
    nodes = [variable(array.shape, array.dtype) for array in arrays]
    return compute(device, [function(*nodes)], dict(zip(nodes, arrays, strict=True)))[0]


@pytest.mark.parametrize(
    "name", ["exp", "log", "tanh", "erf", "sqrt", "floor", "log1p", "expm1", "sigmoid", "softplus"]
)
def test_functions_are_accurate_over_the_whole_range(device, name):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 1500), np.linspace(0, 2, 1500), np.linspace(2, 120, 500)])
    x = np.concatenate([magnitudes, -magnitudes, SPECIAL]).astype(np.float32)
    twins = {"erf": scipy.special.erf, "sigmoid": scipy.special.expit, "softplus": scipy.special.softplus}
    with np.errstate(all="ignore"):
        expected = (twins.get(name) or getattr(np, name))(x.astype(np.float64)).astype(np.float32)

    assert_allclose(apply(device, getattr(ops, name), x), expected, rtol=2e-6, atol=1e-37)


@pytest.mark.parametrize("name", ["maximum", "minimum", "less", "less_equal", "equal", "not_equal"])
def test_nan_and_infinity_compare_as_in_numpy(device, name):
    a, b = np.meshgrid(SPECIAL, SPECIAL)

    assert_array_equal(apply(device, getattr(ops, name), a, b), getattr(np, name)(a, b))


def test_a_nan_survives_relu_pooling_and_max(device):
    x = np.ones((2, 4, 4, 19), np.float32)
    x[1, 2, 3, 18] = np.nan

    result = apply(device, lambda x: ops.max(ops.max_pool(ops.relu(x), 2), (1, 2, 3)), x)

    assert_array_equal(result, [1, np.nan])


def test_casting_to_int_truncates_and_saturates(device):
    x = np.array([1.9, -1.9, np.nan, np.inf, -1e20], np.float32)

    assert_array_equal(apply(device, lambda x: x.astype(INT32), x), [1, -1, 0, 2**31 - 1, -(2**31)])


def test_bytes_and_booleans_are_gathered_and_cast(device):
    table = np.arange(250, dtype=np.uint8).reshape(10, 25)
    rows = np.array([9, 0, -5, 100], np.int32)

    assert_array_equal(apply(device, lambda t, i: ops.take(t, i) * 0.5, table, rows), table[[9, 0, -5, 9]] * 0.5)
    assert_array_equal(apply(device, lambda t: ~t, table > 99), table <= 99)


def test_only_the_first_tied_element_of_a_pooling_window_gets_the_gradient(device):
    x = variable((1, 2, 4, 1))
    y = ops.max_pool(x, 2)

    [dx] = compute(device, gradients([(y, full(y.shape, 1))], [x]), {x: np.ones(x.shape)})

    assert_array_equal(dx.squeeze(), [[1, 0, 1, 0], [0, 0, 0, 0]])


@pytest.mark.parametrize("shape", [(64, 3), (8, 5, 5, 3)])
def test_variance_is_accurate_beside_a_large_mean(device, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32) + 3000
    axes = tuple(range(x.ndim - 1))

    variance = apply(device, lambda x: moments(x, axes)[1], x)

    assert_allclose(variance.ravel(), x.astype(np.float64).var(axes), rtol=1e-3)


def test_random_numbers_are_uniform_and_independent_between_keys(device):
    key = variable((), INT32)
    draws = [random.uniform(random.fold_in(key, number), (100, 101)) for number in (0, 1)]

    first, second = (each.ravel() for each in compute(device, draws, {key: 7}))

    assert 0 <= first.min() <= first.max() < 1
    assert scipy.stats.kstest(first, "uniform").pvalue > 0.01
    assert abs(np.corrcoef([first[1:], first[:-1], second[1:]]) - np.eye(3)).max() < 0.04
