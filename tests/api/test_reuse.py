"""Models that are copied, nested, extended or changed after they were built."""

import copy

import numpy as np
import pytest
import torch

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.api.samples import assert_same, blobs, classifier, fit
from tests.support import assert_close

MAPS = np.random.default_rng(0).normal(size=(5, 2, 2, 3)).astype(np.float32)


def flat_head():
    return nbnn.Sequential([nbnn.Input((12,)), L.Dropout(0.5), L.Dense(2, name="out")], seed=0)


def on_flattened_map(head):
    return nbnn.Sequential([nbnn.Input((2, 2, 3)), L.Flatten(), head])


@pytest.mark.parametrize("wrap", [lambda head: head, lambda head: nbnn.Sequential([nbnn.Input((12,)), head])])
@pytest.mark.parametrize("has_values", [False, True])
def test_a_nested_head_takes_its_features_as_they_arrive_whenever_it_is_loaded(wrap, has_values):
    weights = {"out_weight": np.arange(24.0).reshape(2, 12), "out_bias": np.zeros(2)}
    head = wrap(flat_head())
    if has_values:
        head.set_params(weights)
    model = on_flattened_map(head)
    if not has_values:
        head.set_params(weights)

    assert_close(model.predict(MAPS), MAPS.reshape(5, 12) @ weights["out_weight"].T)
    assert_same(model.get_params(), weights)


@pytest.mark.parametrize("has_values", [False, True])
def test_a_nested_head_predicts_alike_alone_and_from_a_file(tmp_path, has_values):
    head = flat_head()
    if has_values:
        head.get_params()
    model = on_flattened_map(head)

    for each, x in ((model, MAPS), (head, MAPS.reshape(5, 12))):
        each.save(tmp_path / "m.nbnn")
        assert_close(nbnn.load(tmp_path / "m.nbnn").predict(x), model.predict(MAPS))


def test_a_setting_can_change_only_until_the_layer_is_connected():
    layer = L.Rescaling(1.0)
    layer.scale = 2.0
    model = nbnn.Sequential([nbnn.Input((1,)), layer])

    with pytest.raises(AttributeError, match="is connected, so its scale"):
        layer.scale = 3.0

    assert model.predict([[1]]) == 2


@pytest.mark.parametrize("make", [L.Softmax, lambda: L.Activation("softmax"), lambda: L.Activation(L.Softmax())])
def test_a_softmax_follows_a_channels_first_map(make):
    model = nbnn.Sequential([nbnn.Input((2, 2, 3)), L.MaxPooling2D(1, data_format="channels_first"), make()])

    assert_close(model.predict(MAPS), torch.tensor(MAPS).softmax(1).numpy())


def test_class_names_outlast_an_added_softmax():
    (x, y), model = blobs(), classifier()
    model.fit(x, np.array(["a", "b", "c"])[y], loss="cross_entropy").wait()

    model.add(L.Softmax(name="chances"))

    assert model.class_names == {"chances": ["a", "b", "c"]}


def test_a_fitted_model_can_be_deep_copied():
    model = classifier()
    fit(model)

    twin = copy.deepcopy(model)

    assert_same(twin.get_params(), model.get_params())
    assert set(twin.all_parameters()).isdisjoint(model.all_parameters())


def test_a_numpy_function_on_a_tensor_points_to_the_ops():
    with pytest.raises(TypeError, match=r"np\.mean.*nbnn\.ops"):
        fit(classifier(), loss=lambda t, p: np.mean(ops.square(p)))
