"""Columns and classes go wherever the layers that were fitted on them go."""

import copy
import json

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.support import assert_close

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)).astype("f"), columns=list("abcd"))
SHUFFLED = X[list("dcab")].assign(extra=1.0)
CLASSES = ["ant", "bee", "cat"]
LABELS = np.array(CLASSES)[X[list("abc")].to_numpy().argmax(1)]


class Temperature(nbnn.Layer):
    def build(self, x):
        return x * self.param("factor", 1, 2.0)


def fitted(x=X, y=LABELS, loss="cross_entropy", units=3):
    stack = [L.Rescaling([1, 2, 3, 4], name="scaled"), L.Dense(3, "tanh", name="hidden"), L.Dense(units, name="out")]
    model = nbnn.Sequential([nbnn.Input((4,)), *stack], seed=0, device="reference")
    model.fit(x, y, loss=loss, steps=1).wait()
    return model


def applied(function, *shapes):
    inputs = [nbnn.Input(shape) for shape in shapes or [(4,)]]
    return nbnn.Model(inputs, function(*inputs), device="reference")


def reopened(model, path):
    model.save(path / "m.nbnn")
    return nbnn.load(path / "m.nbnn", device="reference")


def from_code(model):
    exec(model.to_code(), scope := {})
    return scope["model"]


def extended(model):
    model.add(L.Softmax())
    return model


REUSES = {
    "wrapped": lambda m: nbnn.Model(m.inputs, m.outputs),
    "softmax": lambda m: nbnn.Sequential([m, L.Softmax()]),
    "added": extended,
    "layers": lambda m: nbnn.Sequential([nbnn.Input((4,)), *m.layers]),
    "layers alone": lambda m: nbnn.Sequential(m.layers),
    "nested twice": lambda m: applied(lambda x: applied(lambda y: m(L.Dropout(0.1)(y)))(x)),
    "calibrated": lambda m: nbnn.Sequential([m, Temperature()]),
    "averaged": lambda m: applied(lambda x: L.Average()([m(x), m.clone()(x)])),
    "stacked": lambda m: applied(lambda x: ops.mean(ops.stack([m(x), m.clone()(x)], 1), 1)),
    "merged": lambda m: applied(lambda x: L.Merge([m, m.clone()], mode="ave")([x, x])),
    "called with arguments": lambda m: applied(lambda x: 0.5 * m(x, training=False)),
    "copied": copy.copy,
    "cloned": lambda m: nbnn.Model(m.inputs, m.outputs).clone(),
}


@pytest.mark.parametrize("reuse", REUSES.values(), ids=REUSES)
def test_a_model_made_of_a_fitted_one_knows_its_columns_and_classes(reuse, tmp_path):
    model = fitted()
    expected = np.array(CLASSES)[model.predict(X.to_numpy()).argmax(1)]

    reused = reuse(model)
    reused.device = "reference"

    for each in (reused, reopened(reused, tmp_path)):
        assert_array_equal(each.predict_classes(SHUFFLED), expected)
    rebuilt = nbnn.from_config(reused.to_config())
    assert (rebuilt.classes, list(rebuilt.columns.values())) == (CLASSES, [list("abcd")])


def test_code_sets_the_columns_and_classes():
    rebuilt = from_code(nbnn.Sequential([fitted(), L.Softmax()]))

    assert (rebuilt.classes, rebuilt.columns) == (CLASSES, {"input1": list("abcd")})


@pytest.mark.parametrize("end", ["scaled", "hidden"])
def test_a_cut_keeps_the_columns_and_has_no_classes(end):
    model = fitted()

    cut = nbnn.Model(model.inputs, model[end].output, device="reference")

    assert_close(cut.predict(SHUFFLED), cut.predict(X.to_numpy()))
    assert cut.classes is None


def test_a_cut_from_the_middle_keeps_the_classes_and_has_no_columns():
    model = fitted()

    head = nbnn.Model(model["hidden"].output, model.output)

    assert (head.classes, head.columns) == (CLASSES, {})


def test_a_cut_before_the_softmax_keeps_the_classes():
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3), L.BatchNormalization(), L.Softmax()], device="reference")
    model.fit(X, LABELS, loss="cross_entropy", steps=1).wait()

    assert nbnn.Model(model.inputs, model["dense1"].output).classes == CLASSES


@pytest.mark.parametrize("head", [L.Dense(3), lambda y: ops.flip(y, 1), lambda y: y[:, :2]])
def test_scores_that_are_mixed_or_moved_have_no_classes(head):
    model = fitted()

    assert nbnn.Model(model.inputs, head(model.output)).classes is None


def test_new_layers_learn_nothing_from_a_shared_input_or_softmax():
    x, softmax = nbnn.Input((4,)), L.Softmax()
    nbnn.Model(x, softmax(L.Dense(3)(x)), device="reference").fit(X, LABELS, loss="cross_entropy", steps=1).wait()

    other = nbnn.Model(x, softmax(L.Dense(3)(x)))

    assert (other.classes, other.columns) == (None, {})


def test_a_new_head_is_fitted_on_other_labels_and_leaves_the_old_one_alone():
    model = fitted()
    tuned = nbnn.Model(model.inputs, L.Dense(3)(model["hidden"].output), device="reference")

    tuned.fit(SHUFFLED, np.char.upper(LABELS), loss="cross_entropy", steps=1).wait()

    assert (tuned.classes, model.classes) == (["ANT", "BEE", "CAT"], CLASSES)
    assert tuned.columns == {"input1": list("abcd")}


def test_two_outputs_of_the_same_scores_have_the_same_classes():
    model = applied(lambda x: [scores := L.Dense(3, name="scores")(x), L.Softmax(name="chances")(scores)])

    model.fit(X, LABELS, loss=["cross_entropy", None], steps=1).wait()

    assert nbnn.Model(model.inputs, model.outputs[1]).classes == CLASSES


def test_a_packed_model_keeps_the_names():
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(32), L.QActivation(), L.QDense(3)], device="reference")
    model.fit(X, LABELS, loss="cross_entropy", steps=1).wait()

    packed = nbnn.Sequential([nbnn.Model(model.inputs, model.outputs, device="reference").pack()], device="reference")

    assert_array_equal(packed.predict_classes(SHUFFLED), np.array(CLASSES)[model.predict(X.to_numpy()).argmax(1)])


def test_an_onnx_export_of_a_wrapped_model_names_its_own_inputs_and_outputs(tmp_path):
    x = nbnn.Input((4,), name="row")

    nbnn.Model(x, L.Softmax(name="chances")(fitted()(x))).export_onnx(tmp_path / "m.onnx")

    metadata = {each.key: json.loads(each.value) for each in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert metadata == {"columns": {"row": list("abcd")}, "class_names": {"chances": CLASSES}}


def test_the_two_classes_of_one_unit_pass_a_sigmoid_and_a_squeeze():
    model = fitted(y=np.where(X.a > 0, "yes", "no"), loss="binary_cross_entropy", units=1)

    assert nbnn.Model(model.inputs, ops.sigmoid(model.output)[:, 0]).classes == ["no", "yes"]


def test_the_classes_of_a_map_pass_pooling_and_resizing():
    model = nbnn.Sequential([nbnn.Input((4, 4, 2)), L.Conv2D(3, 1)])
    model.classes = CLASSES

    for layer in (L.UpSampling2D(2), L.GlobalAveragePooling2D(), L.MaxPooling2D(2)):
        assert nbnn.Sequential([model, layer]).classes == CLASSES


def test_target_columns_are_matched_by_name_after_wrapping():
    targets = pd.DataFrame({"width": X.a, "height": 3 * X.b})
    model = fitted(y=targets, loss="mse", units=2)

    found = nbnn.Sequential([model], device="reference").evaluate(X, targets[["height", "width"]], loss="mse")

    assert found["loss"] == pytest.approx(((model.predict(X) - targets.to_numpy()) ** 2).mean(), 1e-5)


def test_an_ensemble_whose_classes_disagree_asks(tmp_path):
    first, second = fitted(), fitted()
    second.classes = CLASSES[::-1]
    both = reopened(applied(lambda x: first(x) + second(x)), tmp_path)

    assert_close(both.predict(SHUFFLED), first.predict(X) + second.predict(X))
    with pytest.raises(nbnn.DataError, match=r"different classes: .*'ant', 'bee', 'cat'"):
        both.predict_classes(X)


def test_an_ensemble_whose_columns_disagree_asks():
    first, second = fitted(), fitted(X[list("dcba")])

    with pytest.raises(nbnn.DataError, match="different columns"):
        applied(lambda x: first(x) + second(x)).predict(X)

    apart = applied(lambda x, y: first(x) + second(y), (4,), (4,))
    assert_close(apart.predict(SHUFFLED), first.predict(X) + second.predict(X))


def test_an_ensemble_of_models_that_encode_the_same_categories_takes_one_frame():
    frames = [X[["a"]].assign(hue=list(letters) * 30) for letters in ("uv", "uv", "vw")]
    models = [nbnn.Sequential([L.TableEncoder(each), L.Dense(2)], device="reference") for each in frames]

    both = applied(lambda x: models[0](x) + models[1](x), (2,))

    assert_close(both.predict(frames[0]), models[0].predict(frames[0]) + models[1].predict(frames[0]))
    with pytest.raises(nbnn.ShapeError, match="same categories"):
        applied(lambda x: models[0](x) + models[2](x), (2,)).predict(frames[0])


def test_shared_layers_may_serve_different_columns_and_classes(tmp_path):
    tower = L.Dense(3)
    model = applied(lambda x, y: [tower(x), tower(y)], (2,), (2,))
    frames = [X[["a", "b"]], X[["c", "d"]]]

    model.fit(frames, [LABELS, np.char.upper(LABELS)], loss="cross_entropy", steps=1).wait()

    for each in (model, model.clone(), reopened(model, tmp_path)):
        assert list(each.class_names.values()) == [CLASSES, ["ANT", "BEE", "CAT"]]
        assert list(each.columns.values()) == [["a", "b"], ["c", "d"]]
    assert nbnn.Model(model.inputs, model.outputs).columns == model.columns


def test_after_a_reset_every_model_follows_the_next_fit():
    model = fitted()
    outer = nbnn.Sequential([L.Dropout(0.1, input_shape=(4,)), model, L.Softmax()], device="reference")
    outer.fit(X, LABELS, loss="cross_entropy", steps=1).wait()

    model.reset()
    assert (outer.classes, outer.columns) == (None, {})
    model.fit(X.rename(columns=str.upper), np.char.upper(LABELS), loss="cross_entropy", steps=1).wait()

    assert (outer.classes, outer.columns) == (["ANT", "BEE", "CAT"], {"input1": list("ABCD")})


def test_a_run_keeps_the_names_that_go_with_its_weights():
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3)], device="reference")
    run = model.fit(X, LABELS, loss="cross_entropy").wait()
    expected = model.predict_classes(X)

    model.reset()
    model.fit(X[list("dcba")], np.char.upper(LABELS), loss="cross_entropy").wait()

    assert_array_equal(run.best().predict_classes(X), expected)
    assert run.fork(steps=1).wait().model.classes == CLASSES
    assert model.classes == ["ANT", "BEE", "CAT"]


def test_a_fit_that_fails_teaches_nothing():
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3)])

    with pytest.raises(ValueError, match="epochs"):
        model.fit(X, pd.get_dummies(LABELS), loss="cross_entropy", epochs=-1)

    assert (model.classes, model.columns) == (None, {})


def test_an_edit_keeps_the_names_that_still_fit_and_undo_brings_back_the_rest():
    model = fitted()
    outer = nbnn.Sequential([model, L.Softmax()])

    model["hidden"].configure(units=5)
    assert outer.classes == CLASSES
    model["out"].configure(units=2)
    assert (outer.classes, outer.columns) == (None, {"input1": list("abcd")})
    model.undo()

    assert outer.classes == CLASSES


def test_a_normalization_that_was_adapted_to_a_frame_keeps_its_columns(tmp_path):
    norm = L.Normalization()
    norm.adapt(X)

    model = reopened(nbnn.Sequential([norm]), tmp_path)

    assert_close(model.predict(SHUFFLED), ((X - X.mean()) / X.std(ddof=0)).to_numpy())


def test_low_level_calls_of_a_wrapped_model_match_columns_by_name():
    model = fitted()
    wrapped, expected = nbnn.Model(model.inputs, model.outputs, device="reference"), model.predict(X.to_numpy())
    module = nbnn.Module(wrapped, [(None, 4)], loss="cross_entropy")

    module.forward(SHUFFLED, np.full(60, "cat"))

    assert_close(module.get_outputs()[0], expected)
    assert module.get_loss() == pytest.approx(np.mean(np.log(np.exp(expected).sum(1)) - expected[:, 2]), 1e-5)
    assert_close(np.reshape(nbnn.CachedOp(wrapped)(SHUFFLED), (60, 3)), expected)


@pytest.mark.parametrize("wrong", [{"nowhere": CLASSES}, {"dense1": "abc"}, {"dense1": ["a", "a", "b"]}])
def test_names_that_cannot_be_meant_are_refused(wrong):
    with pytest.raises(nbnn.DataError):
        nbnn.Sequential([nbnn.Input((4,)), L.Dense(3)]).class_names = wrong


@pytest.mark.parametrize("wrap", [lambda layers: layers, lambda layers: [nbnn.Sequential(layers), L.Softmax()]])
def test_a_chain_of_fitted_layers_knows_all_before_its_first_use(wrap):
    model = fitted()

    def chained():
        return nbnn.Sequential(wrap(model.layers), device="reference")

    assert chained().classes == from_code(chained()).classes == CLASSES
    assert list(chained().columns.values()) == [list("abcd")]
    chained().set_params(model.get_params())


def test_the_classes_of_a_shared_head_follow_each_of_its_outputs(tmp_path):
    head, x = L.Dense(3), nbnn.Input((4,))
    model = nbnn.Model(x, [head(x), head(x * 2)], device="reference")
    model.fit(X, [LABELS, np.char.upper(LABELS)], loss="cross_entropy", steps=1).wait()
    small, large = CLASSES, ["ANT", "BEE", "CAT"]

    swapped = nbnn.Model(model.inputs, model.outputs[::-1])
    wrapped = nbnn.Model(model.inputs, L.Softmax()(model.outputs[1]))
    del model

    assert list(swapped.classes.values()) == list(reopened(swapped, tmp_path).classes.values()) == [large, small]
    assert wrapped.classes == large
