import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal, assert_equal
from torch.nn import functional as F

from nbnn import layers as L
from nbnn.backends.selection import choose
from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.network.chain import Chain
from nbnn.network.network import Network
from tests.layers.running import assert_like_torch, network_of, normal, run


def names(model):
    return [layer.name for layer in model.layers]


def test_names_follow_the_graph_and_not_the_order_of_making():
    for _ in range(2):
        last, first, x = L.Dense(1), L.Dense(2), L.Input((4, 4, 1))
        y = L.Flatten()(L.MaxPooling2D()(L.BatchNormalization()(L.Conv2D(2, 1)(x))))
        model = Network(x, last(ops.relu6(first(y)) + 1))

        assert names(model) == ["input1", "conv1", "bn1", "pool1", "flatten1", "dense1", "relu6_1", "add1", "dense2"]
        assert model["dense2"] is last


def test_automatic_names_avoid_given_ones():
    assert names(Chain([L.Input(2), L.Dense(2), L.Dense(2, name="dense1")])) == ["dense2", "dense1"]


def test_nested_models_are_numbered_straight_through_and_their_clashing_names_get_a_prefix():
    def block(name):
        return Chain([L.Dense(2, use_bias=False), L.Dense(2, use_bias=False, name="out")], name=name)

    model = Chain([L.Input(2), block("encoder"), block("decoder")])

    assert list(model.get_params()) == ["dense1_weight", "encoder_out_weight", "dense2_weight", "decoder_out_weight"]


def test_a_shared_layer_has_one_set_of_parameters_and_sums_their_gradients(device):
    dense = L.Dense(3)

    def expected(p, a, b):
        def apply(x):
            return F.linear(x, p.dense1_weight, p.dense1_bias)

        return apply(apply(a)) * apply(b)

    network = assert_like_torch(
        device, lambda a, b: dense(dense(a)) * dense(b), expected, normal(2, 3), normal(2, 3, seed=1)
    )

    assert network.count_params() == 12


def test_a_model_with_several_inputs_and_outputs_nests_and_is_shared(device):
    a, b = L.Input(3), L.Input(3)
    inner = Network([a, b], [L.Dense(3, use_bias=False)(a) + b, a * b])

    def expected(p, a, b):
        for _ in range(2):
            a, b = F.linear(a, p.dense1_weight) + b, a * b
        return torch.cat([a, b], 1)

    assert_like_torch(
        device, lambda a, b: L.concatenate(inner(inner(a, b))), expected, normal(2, 3), normal(2, 3, seed=1)
    )


def test_a_chain_grows_and_announces_each_layer():
    model, shapes = Chain(), []
    model.changed.connect(lambda: shapes.append(model.output.shape))

    for layer in (L.Input((4, 4, 1)), L.Conv2D(2, 3), L.Flatten()):
        model.add(layer)

    assert shapes == [(None, 4, 4, 1), (None, 2, 2, 2), (None, 8)]
    assert names(model) == ["conv1", "flatten1"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Chain([L.Dense(2, input_shape=(3,))]),
        lambda: Chain([L.InputLayer((3,)), L.Dense(2)]),
        lambda: Chain([L.Dense(2)], input_shape=(3,)),
        lambda: Chain([Chain([L.Input(3), L.Dense(2)])]),
    ],
)
def test_a_chain_takes_its_input_from_its_first_entry(make):
    model = make()

    assert (model.input.shape, model.output.shape, model.count_params()) == ((None, 3), (None, 2), 8)


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (lambda: L.Conv2D(2, 3), ShapeError),
        (lambda: L.Dense(1, name="first"), ValueError),
        (lambda: L.Input(3), ValueError),
        (lambda: L.Flatten, TypeError),
    ],
)
def test_a_refused_layer_leaves_the_chain_as_it_was(wrong, error):
    model = Chain([L.Input(3), L.Dense(2, name="first")])
    with pytest.raises(error):
        model.add(wrong())

    model.add(L.Dense(4))

    assert (names(model), model.output.shape, model.count_params()) == (["first", "dense1"], (None, 4), 20)


def test_a_failed_connection_leaves_no_layer_of_a_chain_built():
    model = Chain([Chain([L.Dense(2)]), L.Conv2D(1, 1)])
    with pytest.raises(ShapeError, match='Conv2D "conv1"'):
        model(L.Input(5))

    assert model(L.Input((4, 4, 3))).shape == (None, 4, 4, 1)


def test_a_chain_inside_another_model_cannot_change_its_shape():
    inner = Chain([L.Dense(2)])
    inner(L.Input(3))

    with pytest.raises(ValueError, match="already connected"):
        inner.add(L.Dense(5))


def test_branches_of_a_chain_cannot_share_a_name():
    with pytest.raises(ValueError, match='Two layers are named "tower"'):
        Chain([L.Merge([L.Dense(2, input_shape=(3,), name="tower") for _ in range(2)])])


@pytest.mark.parametrize("connected", [True, False])
def test_freezing_a_chain_freezes_all_inside_it(connected):
    base = Chain([*([L.Input(3)] if connected else []), L.Dense(2), Chain([L.Dense(2)])])
    base.trainable = False

    model = Chain([L.Input(3), base, L.Dense(1, use_bias=False)])

    assert [parameter.shape for parameter in model.learned_parameters()] == [(1, 2)]


def test_a_layer_thawed_in_a_frozen_chain_stays_so_when_the_chain_is_connected():
    base = Chain([L.Dense(2), L.Dense(1, use_bias=False)], trainable=False)
    base.layers[-1].trainable = True

    base(L.Input(3))

    assert [parameter.shape for parameter in base.learned_parameters()] == [(1, 2)]


def test_a_seed_fixes_the_first_values_and_reset_restores_them():
    first, same, other = (Chain([L.Input(3), L.Dense(3), L.Dense(3)], seed=seed) for seed in (1, 1, 2))
    first.set_params({"dense1_weight": np.zeros((3, 3))}, partial=True)

    first.reset()

    params = first.get_params()
    assert_equal(params, same.get_params())
    assert (params["dense1_weight"] != params["dense2_weight"]).all()
    assert (params["dense1_weight"] != other.get_params()["dense1_weight"]).all()


def test_depth_costs_no_recursion():
    depth, x = 1500, np.zeros((1, 1), np.float32)
    model = Chain([L.Input(1), *(L.Rescaling(1, 1) for _ in range(depth))])

    got = run(choose("reference").device, model, x, dy=x + 1)

    assert (got.y, got.input_grads[0], model.layers[-1].name) == (depth, 1, f"rescaling{depth}")


def test_arithmetic_and_ops_on_tensors(device):
    def formula(a, b, library=ops):
        ratio = (2 - a) / (abs(b) + 1) ** 2 + library.where(a > b, -a, library.tanh(b))
        return ratio[:, ::2] * a.mean(1)[:, None]

    assert_like_torch(device, formula, lambda p, a, b: formula(a, b, torch), normal(2, 3), normal(2, 3, seed=1))


def test_an_array_in_a_formula_is_copied(device):
    x, matrix = np.ones((1, 2), np.float32), np.array([[1.0], [2.0]])
    network = network_of(lambda x: np.array([10]) + x @ matrix, x)

    matrix[:] = 0

    assert_array_equal(run(device, network, x).y, [[13]])


def test_a_layer_shows_its_settings_and_its_arguments():
    assert repr(L.Conv2D(4, 3, padding="same")) == "Conv2D(filters=4, kernel_size=(3, 3), padding='same', name='conv')"
    assert repr(L.Rescaling(np.array([1, 2]), name="r")) == "Rescaling(scale=(1.0, 2.0), name='r')"
    assert list(inspect.signature(L.Softmax).parameters) == ["axis", "name", "trainable", "input_shape"]
