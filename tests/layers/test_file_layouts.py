"""A PyTorch model that is channels-first throughout must agree when given the same named parameters."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal
from torch.nn import functional as F

from nbnn import layers as L
from nbnn.graph import ops
from nbnn.network.chain import Chain
from nbnn.network.network import Network
from tests.layers.running import assert_like_torch, network_of, normal, randomize, run, to_first
from tests.support import assert_close


def flat(x):
    return to_first(x).flatten(1)


def dense(p, x):
    return F.linear(x, p.dense1_weight, p.dense1_bias)


def test_a_pytorch_module_given_the_parameters_agrees(device):
    stack = [L.Conv2D(4, (3, 2)), L.BatchNormalization(), L.MaxPooling2D(), L.Flatten(), L.Dropout(0.5)]
    model = Chain([L.Input((8, 9, 3)), *stack, L.BatchNormalization(), L.Dense(5, "relu"), L.Dense(2)])
    nn, x = torch.nn, normal(2, 8, 9, 3)
    stack = [nn.Conv2d(3, 4, (3, 2)), nn.BatchNorm2d(4, 1e-3), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()]
    theirs = nn.Sequential(*stack, nn.BatchNorm1d(48, 1e-3), nn.Linear(48, 5), nn.ReLU(), nn.Linear(5, 2)).eval()
    randomize(model)
    keys = [key for key in theirs.state_dict() if "num_batches" not in key]

    theirs.load_state_dict(dict(zip(keys, map(torch.tensor, model.get_params().values()), strict=True)))

    assert_close(run(device, model, x).y, theirs(to_first(torch.tensor(x))).detach())


@pytest.mark.parametrize(
    "flatten",
    [
        lambda x: L.Flatten()(x),
        lambda x: L.Reshape((-1,))(x),
        lambda x: ops.reshape(x, (-1, 24)),
        lambda x: L.Flatten()(L.Flatten()(x)),
        lambda x: L.Activation("linear")(L.Dropout(0.5)(L.Flatten()(x))) * 1,
        lambda x: L.Average()([L.Flatten()(x), L.Flatten()(x)]),
        lambda x: L.Flatten()(ops.transpose(x, (0, 3, 1, 2))),
        lambda x: L.Flatten("channels_first")(ops.moveaxis(x, 3, 1)),
        lambda x: Chain([L.Input((2, 3, 4)), L.Flatten()])(x),
        lambda x: Chain([L.Dropout(0.5)])(L.Flatten()(x)),
    ],
)
def test_dense_after_a_flattened_map_is_stored_channels_first(device, flatten):
    assert_like_torch(device, lambda x: L.Dense(2)(flatten(x)), lambda p, x: dense(p, flat(x)), normal(2, 2, 3, 4))


@pytest.mark.parametrize("join", [L.concatenate, lambda parts: ops.concatenate(parts, 1)])
def test_each_joined_map_keeps_its_own_order(device, join):
    def wire(a, table, b):
        a = L.Flatten()(a)
        return L.Dense(2)(L.BatchNormalization()(join([a, table, L.Flatten()(b), a])))

    def expected(p, a, table, b):
        x = torch.cat([flat(a), table, flat(b), flat(a)], 1)
        return dense(p, F.batch_norm(x, p.bn1_moving_mean, p.bn1_moving_var, p.bn1_gamma, p.bn1_beta, eps=1e-3))

    assert_like_torch(device, wire, expected, normal(2, 2, 3, 4), normal(2, 5), normal(2, 3, 1, 2))


def test_running_statistics_of_a_flattened_map_are_stored_channels_first(device):
    x = normal(4, 2, 3, 4)
    network = network_of(Chain([L.Flatten(), L.BatchNormalization()]), x)

    run(device, network, x, training=True)

    assert_close(network.get_params()["bn1_moving_mean"], np.moveaxis(x.mean(0), -1, 0).ravel())


def test_a_flattened_sequence_is_not_a_map(device):
    assert_like_torch(device, Chain([L.Flatten(), L.Dense(2)]), lambda p, x: dense(p, x.flatten(1)), normal(2, 3, 4))


def test_both_data_formats_take_the_same_parameters(device):
    def model(shape, data_format):
        return Chain([L.Input(shape), L.Conv2D(3, 2, data_format=data_format), L.Flatten(), L.Dense(2)])

    last, first, x = model((4, 5, 2), None), model((2, 4, 5), "channels_first"), normal(2, 4, 5, 2)
    params = randomize(last)

    first.set_params(params)

    assert_equal(last.get_params(), params)
    assert_close(run(device, first, np.moveaxis(x, -1, 1)).y, run(device, last, x).y)


def test_a_model_cut_after_the_flatten_keeps_the_layout():
    whole = Chain([L.Input((2, 3, 4)), L.Flatten(), L.Dense(2)])
    params = randomize(whole)

    assert_equal(Network(whole["flatten1"].output, whole.output).get_params(), params)
