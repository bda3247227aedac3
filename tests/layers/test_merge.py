import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional as F

import nbnn
from nbnn import Input
from nbnn import layers as L
from nbnn.errors import ShapeError
from nbnn.network.chain import Chain
from nbnn.network.network import Network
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


def test_input_shape_is_checked_at_once_and_connects_nothing():
    branches = [L.Dense(2, input_shape=(3,)), Chain([L.Input((5,)), L.Dense(2)])]

    with pytest.raises(ShapeError, match="not the list of what arrives"):
        L.Merge(branches, "sum", -1, [(3,), (5,)])
    merged = L.Merge(branches, "sum", -1, ["2", (2,)], "both")

    assert not any(layer.calls for layer in (merged, *branches))
    assert Chain([merged]).output_names == ["both"]


@pytest.mark.parametrize(
    ("mode", "axis", "shapes", "expected"),
    [
        ("concat", 2, [(4, None, 3), (4, 2, 3)], (None, 4, None, 3)),
        ("concat", -1, [(4, 5, 1), (4, 5, 2), (4, 5, None)], (None, 4, 5, None)),
        ("CONCAT", 2, [(None, 2), (7, 3)], (None, 7, 5)),
        ("sum", -1, [(None, 2), (7, 2)], (None, 7, 2)),
        ("Dot", -1, [(None,), (None,)], (None, 1)),
        ("dot", -1, [(), ()], (None, 1)),
        ("cos", -1, [(None,), (3,)], (None, 1, 1)),
    ],
)
def test_unknown_sizes_stay_on_their_own_axis(mode, axis, shapes, expected):
    assert L.merge([L.Input(shape) for shape in shapes], mode, axis).shape == expected


@pytest.mark.parametrize(
    ("mode", "axis", "shapes", "text"),
    [
        ("sum", -1, [(2,)], "at least two inputs"),
        ("mul", -1, [(2, 3), (2, 1)], "axis 2 differs"),
        ("max", -1, [(2, 3), (6,)], "the same number of axes"),
        ("concat", 0, [(2,), (2,)], "axis 0, which is the batch"),
        ("concat", -2, [(2,), (2,)], "cannot use concat_axis=-2"),
        ("concat", 2, [(2,), (2,)], "cannot use concat_axis=2"),
        ("concat", 1, [(None, 3), (2, 3), (2, 4)], "axis 2 differs"),
        ("dot", -1, [(2,)] * 3, "exactly two inputs"),
        ("cos", -1, [(2, 2)] * 2, r"of \(batch, features\)"),
        ("cos", -1, [(2,), (3,)], "axis 1 differs"),
    ],
)
def test_shapes_that_do_not_merge_are_refused(mode, axis, shapes, text):
    with pytest.raises(ShapeError, match=text):
        L.merge([L.Input(shape) for shape in shapes], mode, axis)


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"mode": "min"}, "no mode 'min'"),
        ({"layers": [L.Flatten()]}, "at least two layers, but got 1"),
        ({"layers": [L.Flatten(), "relu"]}, "a list of layers"),
        ({"input_shape": (2, 3)}, "a list of shapes"),
        ({"axis": 1}, "It takes: layers, mode, concat_axis, input_shape, name, trainable"),
    ],
)
def test_wrong_settings_are_refused_at_once(settings, text):
    with pytest.raises((TypeError, ValueError), match=text):
        L.Merge(**settings)


def test_unknown_sizes_are_checked_when_the_data_arrives(device):
    inputs = [L.Input((None,)), L.Input((None,))]

    with pytest.raises(ShapeError, match="axis 1 differs"):
        run(device, Network(inputs, L.merge(inputs)), normal(2, 3), normal(2, 1))


def test_inputs_may_be_branches():
    branch = nbnn.Sequential([Input((2,)), L.Dense(1, use_bias=False, kernel_initializer="ones")])

    bare = nbnn.Sequential([L.Merge(layers=[Input((2,)), Input((2,))])], device="reference")
    mixed = nbnn.Sequential([L.Merge([branch, Input((2,))], "concat")], device="reference")

    assert bare.predict([[[1, 2]], [[3, 4]]]).tolist() == [[4, 6]]
    assert mixed.predict([[[1, 2]], [[3, 4]]]).tolist() == [[3, 3, 4]]


def test_branches_that_declare_their_inputs_are_checked_at_once():
    left = L.Dense(2, input_shape=(3,))

    with pytest.raises(ShapeError, match="needs equal shapes"):
        L.Merge([left, L.Dense(5, input_shape=(3,))])

    assert not left.calls
