import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional as F

from nbnn import layers as L
from nbnn.errors import ShapeError
from nbnn.layers.chain import Chain
from tests.layers.running import assert_like_torch, network_of, normal, randomize, run
from tests.support import assert_close


@pytest.mark.parametrize(
    ("mode", "fold"), [("sum", torch.sum), ("mul", torch.prod), ("AVE", torch.mean), ("Max", torch.amax)]
)
def test_elementwise_modes_take_any_number_of_inputs(device, mode, fold):
    arrays = [normal(2, 3, 5, seed=seed) for seed in range(3)]

    assert_like_torch(device, L.Merge(mode=mode), lambda p, *parts: fold(torch.stack(parts), 0), *arrays)


@pytest.mark.parametrize("axis", [-1, 1, -2, 3])
def test_concat_counts_the_batch_as_axis_0(device, axis):
    arrays = [normal(*(size if each == axis % 4 else 2 for each in range(4))) for size in (1, 3, 17)]

    assert_like_torch(device, L.Merge(mode="concat", concat_axis=axis), lambda p, *x: torch.cat(x, axis), *arrays)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("dot", lambda p, a, b: torch.linalg.vecdot(a, b)[:, None]),
        ("cos", lambda p, a, b: F.cosine_similarity(a, b)[:, None, None]),
    ],
)
def test_dot_and_cos_give_one_number_a_row(device, mode, expected):
    assert_like_torch(device, L.Merge(mode=mode), expected, normal(3, 17), normal(3, 17, seed=1))


def test_a_tensor_merged_with_itself_gets_both_gradients(device):
    assert_like_torch(device, lambda x: L.merge([x, x], "mul"), lambda p, x: x * x, normal(2, 3))


def test_cos_of_a_zero_vector_is_zero_with_a_finite_gradient(device):
    a, b = np.float32([[0, 0], [0, 0]]), np.float32([[3, 4], [0, 0]])

    got = run(device, network_of(L.Merge(mode="cos"), a, b), a, b, dy=np.ones((2, 1, 1), np.float32))

    assert not got.y.any()
    assert_close(got.input_grads[0], [[0.6e6, 0.8e6], [0, 0]])
    assert not got.input_grads[1].any()


def test_max_halves_the_gradient_at_each_tie_from_left_to_right(device):
    parts = np.float32([[[1, 1, 1]], [[0, 1, 1]], [[0, 0, 1]]])

    got = run(device, network_of(L.Merge(mode="max"), *parts), *parts, dy=np.full((1, 3), 4, np.float32))

    assert_array_equal(got.input_grads, [[[4, 2, 1]], [[0, 2, 1]], [[0, 0, 2]]])


@pytest.mark.parametrize(
    ("name", "mode"),
    [("Add", "sum"), ("Multiply", "mul"), ("Average", "ave"), ("Maximum", "max"), ("Concatenate", "concat")],
)
def test_keras_names_spell_a_merge(name, mode):
    x = L.Input((2,))

    for y in (getattr(L, name)(name="m")([x, x]), getattr(L, name.lower())([x, x], name="m")):
        assert (type(y.layer), y.layer.mode, y.name) == (L.Merge, mode, "m")


def test_branches_with_inputs_start_a_chain(device):
    left, right = Chain([L.Input((3,), name="a"), L.Dense(2)]), L.Dense(4, input_shape=(5,))
    model = Chain([L.Merge([left, right], mode="concat", input_shape=[(2,), (4,)]), L.Activation("relu")])
    p, a, b = randomize(model), normal(2, 3), normal(2, 5)

    y = run(device, model, a, b).y

    assert (model.input_names, right.name) == (["a", "input1"], "dense2")
    parts = [a @ p["dense1_weight"].T + p["dense1_bias"], b @ p["dense2_weight"].T + p["dense2_bias"]]
    assert_close(y, np.hstack(parts).clip(0))


def test_one_tower_serves_as_both_branches():
    tower = Chain([L.Input((3,), name="text"), L.Dense(2)])

    model = Chain([L.Merge([tower, tower], mode="cos")])

    assert (model.input_names, model.count_params(), model.output.shape) == (["text_1", "text_2"], 8, (None, 1, 1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.Merge(mode="concat", input_shape=[(2,), (3,)]),
        lambda: L.Merge([L.InputLayer((2,)), L.InputLayer((3,))], "concat"),
    ],
)
def test_bare_inputs_start_a_chain(make):
    model = Chain([make()])

    assert ([x.shape for x in model.inputs], model.output.shape) == ([(None, 2), (None, 3)], (None, 5))


def test_input_shape_is_checked_against_the_branches():
    branches = [L.Dense(2, input_shape=(3,)), L.Dense(2, input_shape=(3,))]

    with pytest.raises(ShapeError, match=r"input_shape=\[\(3,\), \(3,\)\]"):
        Chain([L.Merge(branches, input_shape=[(3,), (3,)])])


def test_a_failed_merge_leaves_its_branches_unconnected():
    branches = [L.Dense(2), Chain([L.Dense(3)])]
    with pytest.raises(ShapeError, match="axis 1 differs"):
        L.Merge(branches)([L.Input((4,)), L.Input((4,))])

    assert L.Merge(branches, "concat")([L.Input((7,)), L.Input((8,))]).shape == (None, 5)
