"""`configure` and `undo`."""

import copy
import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import Input, Model, Sequential, ShapeError, TrainingError
from nbnn import layers as L
from nbnn.layers.editing import Field, editable
from nbnn.network.edits.edit import MOST_EDITS
from tests.api.samples import Gate, assert_same, blobs, classifier, fit, paused_run, stateful_classifier
from tests.formats.models import EVERY_MODEL, Gated, inputs_for
from tests.support import real

X, Y = blobs()


def residual():
    x = Input((6, 6, 2))
    left, right = L.Conv2D(4, 3, padding="same", name="left")(x), L.Conv2D(4, 1, name="right")(x)
    return Model(x, L.Dense(3)(L.Flatten()(L.Add(name="skip")([left, right]))), seed=0, device="reference")


def test_an_edit_keeps_the_weights_that_fit_and_predicts_with_the_new_ones():
    model = classifier()
    model.set_params({"scores_bias": [1, 2, 3]}, partial=True)
    model.predict(X)

    edit = model["dense1"].configure(units=5, activation="relu")

    assert (edit.reset, edit.kept) == (["dense1_weight", "dense1_bias", "scores_weight"], ["scores_bias"])
    p = model.get_params()
    expected = np.maximum(X @ p["dense1_weight"].T, 0) @ p["scores_weight"].T + [1, 2, 3]
    assert p["dense1_weight"].shape == (5, 4)
    assert_allclose(model.predict(X), expected, rtol=1e-5, atol=1e-5)


def test_an_edited_model_equals_one_that_was_built_so():
    def build(filters, size):
        stack = [L.Conv2D(filters, size), L.BatchNormalization(), L.Flatten(), Sequential([L.Dense(3)], seed=2)]
        return Sequential([Input((6, 6, 2)), *stack], seed=1, device="reference")

    model, expected = build(4, 3), build(5, 2)
    model["conv1"].configure(filters=5, kernel_size=2)

    assert model.to_config() == expected.to_config()
    assert_array_equal(model.predict(*inputs_for(model)), expected.predict(*inputs_for(model)))


def test_shapes_reach_every_model_and_tensor_and_all_are_told():
    x, z = Input((4,)), Input((2,))
    encoder, decoder = Model(x, L.Dense(2, name="code")(x)), Model(z, L.Dense(4, name="back")(z))
    outer = Input((4,))
    code = encoder(outer)
    whole, loose = Model(outer, decoder(code)), code * 2
    told = []
    for each in (encoder, decoder, whole, decoder["back"], loose.layer):
        each.changed.connect(lambda each=each: told.append(each))

    encoder["code"].configure(units=7)

    assert code.shape == z.shape == loose.shape == encoder.output.shape == (None, 7)
    assert whole.predict(X).shape == (50, 4)
    assert sorted(map(id, told)) == sorted(map(id, [encoder, decoder, whole, decoder["back"], loose.layer]))


def test_a_shared_layer_follows_only_if_all_its_calls_agree():
    x, first, second = Input((4,)), L.Dense(3), L.Dense(2, name="second")
    model = Model(x, [second(first(x)), second(first(x * 2))])
    first.configure(units=6)
    assert model.get_params()["second_weight"].shape == (2, 6)

    y = Input((6,))
    other = Model(y, second(y))
    with pytest.raises(ShapeError, match="already has a weight"):
        first.configure(units=5)
    assert other.get_params()["second_weight"].shape == (2, 6)


def test_a_refused_edit_changes_nothing_and_says_what_would_have_arrived():
    model = residual()
    config, weights, told = model.to_config(), model.get_params(), []
    model.changed.connect(lambda: told.append(model))

    with pytest.raises(ShapeError, match=r"(?s)skip.*filters 4 → 8. Nothing was changed") as caught:
        model["left"].configure(filters=8)

    error = caught.value
    assert (error.layer, error.axis, error.shapes) == (model["skip"], 3, ((None, 6, 6, 8), (None, 6, 6, 4)))
    assert error.fixes
    assert (model.to_config(), model.edits, told) == (config, [], [])
    assert_same(model.get_params(), weights)


def test_a_tensor_or_a_forgotten_model_does_not_block_an_edit():
    model = classifier()
    hidden, other = model["dense1"].output, Input((8,))
    loose = L.Add()([hidden, other])
    Model([model.input, other], L.Add()([hidden, other]))

    model["dense1"].configure(units=5)

    assert not loose.has_shape
    model.undo()
    assert loose.shape == (None, 8)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.predict([X, np.ones((50, 8))]),
        lambda model: model.predict_classes([X, np.ones((50, 8))]),
        lambda model: model.evaluate([X, np.ones((50, 8))], Y, loss="cross_entropy"),
        lambda model: model.activations([X, np.ones((50, 8))]),
        lambda model: model.configure(trainable=False),
        lambda model: model([Input(X.shape[1:]), Input((8,))]),
        lambda model: Model(xs := [Input(X.shape[1:]), Input((8,))], L.ReLU()(model(xs))),
    ],
)
def test_a_model_stops_blocking_edits_with_its_last_variable(use):
    model, extra = classifier(device="reference"), Input((8,))
    other = Model([model.input, extra], L.Add()([model["dense1"].output, extra]), device="reference")
    gc.disable()
    try:
        use(other)
        del other
        assert model["dense1"].configure(units=5).reset
    finally:
        gc.enable()


def test_the_error_of_a_refused_edit_does_not_keep_the_model_that_refused_it():
    model, extra = classifier(), Input((8,))
    other = Model([model.input, extra], L.Add()([model["dense1"].output, extra]))
    with pytest.raises(ShapeError) as caught:
        model["dense1"].configure(units=5)

    del other

    assert model["dense1"].configure(units=5).reset
    assert caught.value.layer.title == "Merge"


def test_a_layer_in_no_model_refuses_only_what_does_not_fit_itself():
    x = Input((6, 6, 2))
    conv = L.Conv2D(2, 1)
    loose = L.Add()([conv(x), x])

    conv.configure(filters=3)
    with pytest.raises(ShapeError, match="window of 7"):
        conv.configure(kernel_size=7)

    assert (conv.output.shape, loose.has_shape) == ((None, 6, 6, 3), False)


def test_an_edit_that_is_refused_never_touches_the_layers():
    seen = []

    class Watching(nbnn.Layer):
        def build(self, x):
            seen.append(model["left"].filters if model else 4)
            return x

    model, x = None, Input((4, 4, 4))
    model = Model(x, L.Add()([Watching()(L.Conv2D(4, 1, name="left")(x)), x]))
    wiring, before = model.wiring, len(seen)

    with pytest.raises(ShapeError) as caught:
        model["left"].configure(filters=8)

    assert caught.value.fixes
    assert model.wiring is wiring
    assert set(seen[before:]) == {4}


def test_a_layer_that_an_edit_brings_in_as_an_activation_can_be_edited_in_turn():
    model, slope = Sequential([Input((1,)), L.Dense(1, kernel_initializer="ones")], device="reference"), L.LeakyReLU()
    model["dense1"].configure(activation=slope)
    slope.configure(negative_slope=0.25)
    assert model.predict([[-4]]) == -1


def test_two_sides_of_a_sum_change_together():
    model = residual()
    model.configure_layers({"left": {"filters": 8}, "right": {"filters": 8}})
    assert model["skip"].output.shape == (None, 6, 6, 8)


@pytest.mark.parametrize(
    ("settings", "error"), [({"units": 0}, ValueError), ({"unit": 3}, TypeError), ({"trainable": "no"}, TypeError)]
)
def test_wrong_settings_are_refused(settings, error):
    model = classifier()
    with pytest.raises(error, match=next(iter(settings))):
        model["dense1"].configure(**settings)
    assert (model["dense1"].units, model.edits) == (8, [])


def test_undo_brings_back_settings_weights_and_class_names():
    model = classifier()
    model.fit(X, np.array(["a", "b", "c"])[Y], loss="cross_entropy")
    weights, scores = model.get_params(), model.predict(X)
    first = model["scores"].configure(units=5)
    second = model["dense1"].configure(use_bias=False, trainable=False)
    assert (model.edits, model.class_names, model.predict(X).shape) == ([first, second], {}, (50, 5))

    assert model.undo().restored == ["dense1_bias"]
    assert model.undo().restored == ["scores_weight", "scores_bias"]

    assert (model.undo(), model["dense1"].trainable, model.class_names) == (None, True, {"scores": ["a", "b", "c"]})
    assert_same(model.get_params(), weights)
    assert_array_equal(model.predict(X), scores)


def test_undo_discards_later_training_only_when_told_to():
    model = classifier()
    before = model.get_params()
    model["scores"].configure(units=4)
    fit(model)
    trained = model.get_params()

    with pytest.raises(TrainingError, match="scores_weight"):
        model.undo()
    assert_same(model.get_params(), trained)

    model.undo(discard_training=True)
    assert_array_equal(model.get_params()["scores_weight"], before["scores_weight"])
    assert_array_equal(model.get_params()["dense1_weight"], trained["dense1_weight"])


def test_the_history_is_bounded_and_leaves_out_edits_that_change_nothing():
    model = classifier()
    model["dense1"].configure(units=8, trainable=True)
    assert model.edits == []
    for units in range(10, 40):
        model["dense1"].configure(units=units)
    assert len(model.edits) == MOST_EDITS


def test_running_statistics_that_are_reset_are_debiased_again():
    model, fresh = stateful_classifier(), stateful_classifier()
    fit(model, epochs=20)
    for each in (model, fresh):
        each["dense1"].configure(units=5)
        each.set_params({"dense2_bias": np.zeros(3)}, partial=True)
        fit(each, seed=1)
    assert_same(model.get_params(), fresh.get_params())


def test_nothing_that_was_made_before_an_edit_goes_stale_silently():
    model = classifier()
    run, cached, module = fit(model).wait(), nbnn.CachedOp(model), nbnn.Module(model, {"x": (50, 4)})
    cached(X)

    model["dense1"].configure(activation="sigmoid")

    assert_allclose(cached(X)[0], model.clone().predict(X), rtol=1e-5, atol=1e-6)
    for stale in (run.extend, run.snapshot, run.inspect, lambda: module.forward(X)):
        with pytest.raises(TrainingError, match="edited"):
            stale()
    model.undo()
    module.forward(X)
    assert run.extend().wait().step == 8


def test_editing_a_layer_that_is_an_activation_reaches_its_host():
    slope = L.LeakyReLU(0.5)
    model = Sequential([Input((1,)), L.Dense(1, slope, kernel_initializer="ones")], device="reference")
    assert model.predict([[-4]]) == -2
    slope.configure(negative_slope=0.25)
    assert model.predict([[-4]]) == -1


def test_a_new_initializer_keeps_the_weights_and_serves_the_next_reset():
    model = classifier()
    assert model["dense1"].configure(kernel_initializer="ones").reset == []
    model.reset()
    assert_array_equal(model.get_params()["dense1_weight"], np.ones((8, 4)))


def test_configure_waits_for_a_run_and_refuses_during_a_pause():
    model, gate = stateful_classifier(), Gate()
    gate.opened.set()
    run = fit(model, epochs=30, callbacks=[gate])
    model["dropout1"].configure(rate=0.5)
    assert run.state == "finished"

    paused_run(model)
    with pytest.raises(TrainingError, match="paused"):
        model["dropout1"].configure(rate=0.1)


def test_a_clone_is_edited_apart_from_its_original():
    model = Sequential([Input((4,)), Sequential([Gated(3, name="gate")]), L.Dense(2)])
    clone = model.clone()
    clone["gate"].configure(units=5)
    assert [each.get_params()["dense1_weight"].shape for each in (model, clone)] == [(2, 3), (2, 5)]
    assert model.edits == []


@pytest.mark.parametrize("make", EVERY_MODEL)
def test_any_edit_is_refused_whole_or_can_be_undone(make):
    model = make()
    config, weights = model.to_config(), model.get_params()
    for layer in model.all_layers():
        for name in editable(layer).keys() & {"units", "filters", "rate", "use_bias", "trainable"}:
            value, kind, _ = editable(layer)[name]
            try:
                layer.configure(**{name: not value if kind == "bool" else value * 2})
            except ShapeError:
                continue
            model.to_config()
            model.undo()
    assert model.to_config() == config
    assert_same(model.get_params(), weights)


def test_imported_layers_keep_their_names_in_files():
    folder = real("lenet-2015")
    model = nbnn.load(folder / "model-symbol.json", folder / "model-0000.params", {"data": (1, 1, 28, 28)})
    names = list(model.get_params())
    last = [layer for layer in model.layers if isinstance(layer, L.Dense)][-1]

    edit = last.configure(units=3)

    assert (edit.reset, list(model.get_params()), model.output.shape) == (names[-2:], names, (None, 3))


def test_loaded_weights_are_not_edited_before_shapes_have_reached_them():
    folder = real("lenet-2015")
    model = nbnn.load(folder / "model-symbol.json", folder / "model-0000.params")
    with pytest.raises(ShapeError, match="input_shapes"):
        model["convolution0"].configure(filters=3)


def test_an_operators_attributes_are_its_settings():
    operator = L.Operator("FullyConnected", {"num_hidden": 3, "no_bias": True}, ["weight"], name="fc")
    model = Sequential([Input((4,)), operator])
    assert editable(operator)["num_hidden"] == Field(3, "int")

    operator.configure(num_hidden=5, no_bias=False)

    assert model.parameter_shapes() == {"fc_weight": (5, 4), "fc_bias": (5,)}


def test_the_inspector_is_told_each_settings_kind():
    model = residual()
    fields = editable(model["left"])
    assert (fields["filters"], fields["kernel_size"]) == (Field(4, "int"), Field((3, 3), "ints"))
    assert (fields["activation"].value, fields["trainable"]) == ("linear", Field(True, "bool"))
    assert "concat" in editable(model["skip"])["mode"].choices
    assert editable(L.Dropout(0)) == {"rate": Field(0.0, "float")}


def test_a_very_long_chain_is_built_and_edited_without_recursion():
    model = Sequential([Input((2,))])
    for _ in range(2500):
        model.add(L.Dense(2))
        model.add(L.ReLU())
    assert model["dense1"].configure(units=3).reset == ["dense1_weight", "dense1_bias", "dense2_weight"]
    assert "relu" in model.to_code().lower()


def test_a_shallow_copy_follows_the_edits_of_the_layers_that_it_shares():
    model = classifier(device="reference")
    twin = copy.copy(model)
    twin.predict(X)

    model["scores"].configure(units=5)
    model["dense1"].configure(activation="relu")

    assert_array_equal(twin.predict(X), model.predict(X))
    twin.undo()
    assert_array_equal(twin.predict(X), model.predict(X))
    assert len(model.edits) == 1


def test_a_layer_that_is_added_later_is_no_part_of_a_copy_or_a_snapshot():
    model = classifier(device="reference")
    twin, run = copy.copy(model), fit(model).wait()

    model.add(L.Softmax())

    assert [len(each.layers) for each in (model, twin, run.snapshot())] == [3, 2, 2]
