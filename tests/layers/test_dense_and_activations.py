import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional as F

from nbnn import layers as L
from nbnn.graph import ops
from nbnn.layers.activation import ACTIVATIONS
from tests.layers.running import assert_like_torch, network_of, normal, run
from tests.support import assert_close

IN_TORCH = {
    "linear": lambda x: x,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "swish": F.silu,
    "hard_sigmoid": F.hardsigmoid,
    "hard_silu": F.hardswish,
    "hard_swish": F.hardswish,
    "exponential": torch.exp,
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
}


@pytest.mark.parametrize("shape", [(1, 1), (5, 17), (2, 3, 4)])
def test_dense_acts_on_the_last_axis(device, shape):
    assert_like_torch(
        device, L.Dense(3, "tanh"), lambda p, x: F.linear(x, p.dense1_weight, p.dense1_bias).tanh(), normal(*shape)
    )


def test_dense_without_bias_has_only_a_weight(device):
    dense = L.Dense(3, use_bias=False)

    assert_like_torch(device, dense, lambda p, x: F.linear(x, p.dense1_weight), normal(2, 4))
    assert dense.count_params() == 12


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_named_activation(device, name):
    expected = IN_TORCH.get(name) or getattr(F, name)

    assert_like_torch(device, L.Activation(name), lambda p, x: expected(x), 3 * normal(4, 17))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda: L.ReLU(), F.relu),
        (lambda: L.ReLU(6), F.relu6),
        (lambda: L.ReLU(3, 0.1, 1), lambda x: torch.where(x > 1, x.clamp(max=3), 0.1 * (x - 1))),
        (lambda: L.LeakyReLU(), lambda x: F.leaky_relu(x, 0.3)),
        (lambda: L.Softmax(axis=1), lambda x: x.softmax(1)),
        (lambda: L.Activation(lambda x: x * ops.tanh(x)), lambda x: x * x.tanh()),
    ],
)
def test_activation_layers_including_their_kinks(device, layer, expected):
    x = np.arange(-4, 8, dtype=np.float32).reshape(2, 3, 2)
    x[x == 3] = 3.5  # PyTorch's clamp and relu6 disagree about the slope at the upper bound.

    assert_like_torch(device, layer(), lambda p, x: expected(x), x)


def test_an_activation_layer_serves_as_an_argument(device):
    assert_like_torch(
        device,
        L.Dense(3, activation=L.LeakyReLU(0.1)),
        lambda p, x: F.leaky_relu(F.linear(x, p.dense1_weight, p.dense1_bias), 0.1),
        normal(4, 2),
    )


def test_bytes_become_floats_without_wrapping(device):
    pixels = np.array([[0, 128, 255], [255, 255, 1]], np.uint8)
    network = network_of(
        lambda x: [L.Rescaling(2, -1)(x), L.Add()([x, x]), L.Dense(1, kernel_initializer="ones")(x)], pixels
    )

    scaled, doubled, total = run(device, network, pixels).ys

    assert_array_equal(scaled, pixels * 2.0 - 1)
    assert_array_equal(doubled, pixels * 2.0)
    assert_array_equal(total, [[383], [511]])
    assert {y.dtype for y in network.outputs} == {"float32"}


@pytest.mark.parametrize(
    ("name", "variance"),
    [
        ("glorot_uniform", 2 / (9 * 40 + 9 * 100)),
        ("glorot_normal", 2 / (9 * 40 + 9 * 100)),
        ("he_uniform", 2 / (9 * 40)),
        ("he_normal", 2 / (9 * 40)),
        ("lecun_uniform", 1 / (9 * 40)),
        ("lecun_normal", 1 / (9 * 40)),
        ("random_uniform", 0.05**2 / 3),
        ("random_normal", 0.05**2),
    ],
)
def test_initializers_have_the_variance_that_they_are_named_for(name, variance):
    params = network_of(L.Conv2D(100, 3, kernel_initializer=name), normal(1, 3, 3, 40)).get_params()

    assert params["conv1_weight"].var() == pytest.approx(variance, rel=0.03)
    assert abs(params["conv1_weight"].mean()) < 0.02 * variance**0.5
    assert not params["conv1_bias"].any()


def test_an_initializer_may_be_a_function_of_the_file_shape():
    def counting(shape, random):
        return np.arange(np.prod(shape)).reshape(shape)

    params = network_of(L.Dense(2, kernel_initializer=counting), normal(1, 3)).get_params()

    assert_close(params["dense1_weight"], [[0, 1, 2], [3, 4, 5]])
