"""Costs, activations, timing and peeking."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nbnn import DeviceError, Input, Model, Sequential, ShapeError
from nbnn import layers as L
from nbnn.inspection.profiler import made_up_inputs, profile_of
from tests.api.samples import Gate, assert_same, blobs, classifier, fit


def convolutional(size=8):
    stack = [L.Conv2D(6, 3, groups=2, padding=1), L.BatchNormalization(), L.ReLU(), L.GlobalAveragePooling2D()]
    return Sequential([Input((size, size, 4)), *stack, Sequential([L.Dense(5)], name="head")], seed=0, device="cpu")


def costs(model):
    return {model.wiring.names[layer]: cost for layer, cost in model.costs().items()}


def test_costs_are_for_one_example_and_draw_no_weights():
    model = convolutional()
    found = costs(model)
    assert found["conv1"] == (114, 8 * 8 * 6 * 9 * 2, 8 * 8 * 6 * 4, 114 * 4)
    assert found["dense1"] == found["head"] == (35, 30, 20, 140)
    assert found["bn1"] == (24, 0, 1536, 96)
    assert model.peek_params() == {}


def test_costs_that_depend_on_an_unknown_size_are_none():
    found = costs(convolutional(size=None))
    assert (found["conv1"], found["dense1"]) == ((114, None, None, 456), (35, 30, 20, 140))


def test_a_shared_layer_costs_its_parameters_once_and_its_work_at_each_call():
    x, dense = Input((3,)), L.Dense(3)
    inner = Model(x, dense(dense(x)))
    assert Model(x, inner(dense(x))).costs()[dense] == (12, 27, 36, 48)


def test_activations_name_every_layer_and_every_call(device_name):
    dense = L.Dense(1, kernel_initializer="ones", bias_initializer="ones", name="plus")
    stack = [Input((1,), name="x"), dense, Sequential([L.Rescaling(3, name="triple"), dense], name="inner")]
    model = Sequential(stack, device=device_name)
    found = {name: each.ravel().tolist() for name, each in model.activations([[1], [2]]).items()}
    assert found == {"x": [1, 2], "plus": [2, 3], "triple": [6, 9], "plus:1": [7, 10], "inner": [7, 10]}


def test_each_layer_that_computes_is_timed_and_fused_ones_are_grouped(device):
    model = convolutional()
    if device.name == "reference":
        with pytest.raises(DeviceError, match="no kernels"):
            profile_of(model, device, made_up_inputs(model, 2))
        return

    seconds, fused = profile_of(model, device, made_up_inputs(model, 2))

    assert seconds.keys() == model.wiring.names.keys()
    assert [model.wiring.names[layer] for layer, each in seconds.items() if not each] == ["input1"]
    assert seconds[model["head"]] == seconds[model["dense1"]]
    for groups in (fused, model.fused_layers()):
        assert any({model["bn1"], model["relu1"]} <= set(group) for group in groups)


def test_profiling_needs_an_example_where_sizes_vary_and_changes_no_prediction():
    model, x = convolutional(size=None), np.random.default_rng(0).normal(size=(3, 5, 5, 4))
    before = model.predict(x)
    with pytest.raises(ShapeError, match="example"):
        model.profile()
    model.profile(x, batch_size=2)
    assert_allclose(model.predict(x), before)


def test_peeking_gives_the_latest_step_of_a_run_without_waiting():
    model, gate = classifier(), Gate()
    run = fit(model, epochs=2, callbacks=[gate])
    assert gate.reached.wait(60)
    peeked = model.peek_params()
    assert run.state == "running"
    gate.opened.set()

    expected = classifier()
    expected.fit(*blobs(), loss="cross_entropy", batch_size=16)
    assert_same(peeked, expected.get_params())
