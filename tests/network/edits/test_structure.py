"""Inserting, removing and replacing layers, against the same models written by hand."""

import random
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
IMAGES = np.random.default_rng(1).normal(size=(3, 6, 6, 2)).astype(np.float32)


def chain():
    layers = [nbnn.Input((4,)), L.Dense(4, "tanh"), L.Dense(4, "tanh"), L.Dense(2)]
    return nbnn.Sequential(layers, seed=1, device="reference")


def graph():
    x = nbnn.Input((4,), name="x")
    return nbnn.Model(x, L.Dense(2)(L.Dense(4, "tanh")(L.Dense(4, "tanh")(x))), seed=1, device="reference")


def dense(model, name, x):
    params = model.get_params()
    return x @ params[f"{name}_weight"].T + params[f"{name}_bias"]


def hidden(model, x, *names):
    for name in names:
        x = np.tanh(dense(model, name, x))
    return x


def assert_same_params(model, expected):
    assert list(model.get_params()) == list(expected)
    for name, value in model.get_params().items():
        assert_array_equal(value, expected[name])


def assert_predicts(model, expected):
    assert_allclose(model.predict(X), expected, atol=1e-5)


@pytest.fixture(params=[chain, graph])
def model(request):
    return request.param()


def test_an_inserted_layer_takes_a_new_name_and_the_others_keep_theirs_and_their_weights(model):
    before = model.clone().get_params()

    edit = model.insert(L.Dense(4, "tanh"), after="dense1")

    assert edit.reset == ["dense4_weight", "dense4_bias"]
    after = model.get_params()
    assert all(np.array_equal(after[name], value) for name, value in before.items())
    assert not np.array_equal(after["dense4_weight"], after["dense2_weight"])
    assert_predicts(model, dense(model, "dense3", hidden(model, X, "dense1", "dense4", "dense2")))


def test_a_new_width_resets_only_the_weight_that_meets_it(model):
    edit = model.insert(L.Dense(7, "tanh", name="wide"), after="dense2")

    assert edit.reset == ["wide_weight", "wide_bias", "dense3_weight"]
    assert_predicts(model, dense(model, "dense3", hidden(model, X, "dense1", "dense2", "wide")))


def test_a_removed_layer_leaves_the_names_alone(model):
    model.remove("dense1")

    assert [layer.name for layer in model.layers if not layer.is_input] == ["dense2", "dense3"]
    assert_predicts(model, dense(model, "dense3", hidden(model, X, "dense2")))


def test_a_new_head_has_none_of_the_old_classes(model):
    model.fit(X, list("ababab"), loss="cross_entropy")
    body = hidden(model, X, "dense1", "dense2")

    model.replace("dense3", L.Dense(3))

    assert model.classes is None
    assert_predicts(model, dense(model, "dense3", body))
    model.undo()
    assert list(model.classes) == ["a", "b"]


def test_a_model_is_cut_frozen_and_given_another_head(model):
    model.cut(after="dense1")
    model.freeze(up_to="dense1")
    model.insert(L.Dense(1, name="head"), after="dense1")
    before = model.get_params()

    model.fit(X, X[:, :1], loss="mse")

    changed = [name for name, value in model.get_params().items() if not np.array_equal(value, before[name])]
    assert changed == ["head_weight", "head_bias"]


@pytest.mark.parametrize("sides", [["dense1", "dense2"], ["dense2", "dense1"]])
def test_a_residual_sum_goes_after_its_later_side(sides):
    model = graph()

    model.insert(L.Merge(mode="sum", name="skip"), after=sides)

    early = hidden(model, X, "dense1")
    assert_predicts(model, dense(model, "dense3", early + hidden(model, early, "dense2")))
    with pytest.raises(ValueError, match="keep="):
        model.remove("skip")
    model.remove("skip", keep="dense1")
    assert_predicts(model, dense(model, "dense3", early))


def test_a_branch_is_an_output_until_it_is_joined():
    model = graph()

    model.branch(L.Dense(3, "tanh", name="side"), after="x")
    assert model.output_names == ["dense3", "side"]
    model.insert(L.Merge(mode="concat"), after=["dense2", "side"])

    both = np.hstack([hidden(model, X, "dense1", "dense2"), hidden(model, X, "side")])
    assert_predicts(model, dense(model, "dense3", both))


def test_a_layer_can_go_on_one_edge_alone():
    model = graph()
    model.insert(L.Merge(mode="sum", name="skip"), after=["dense1", "dense2"])

    model.insert(L.Rescaling(3), after="dense1", before="skip")

    early = hidden(model, X, "dense1")
    assert_predicts(model, dense(model, "dense3", 3 * early + hidden(model, early, "dense2")))


def test_a_layer_of_a_nested_model_is_edited_through_the_outer_one():
    inner = nbnn.Sequential([nbnn.Input((4,)), L.Dense(4, "tanh", name="a")])
    model = nbnn.Sequential([nbnn.Input((4,)), inner, L.Dense(2, name="b")], device="reference")

    model.insert(L.Dense(5, "tanh", name="c"), after="a")

    assert [layer.name for layer in inner.layers] == ["a", "c"]
    assert_predicts(model, dense(model, "b", hidden(model, X, "a", "c")))
    model.undo()
    assert_predicts(model, dense(model, "b", hidden(model, X, "a")))


def test_a_shared_layer_is_replaced_in_all_its_places():
    x, shared = nbnn.Input((4,)), L.Dense(4, name="shared")
    model = nbnn.Model(x, shared(shared(x)), device="reference")

    model.replace("shared", L.Dense(4, "tanh"))

    assert_predicts(model, hidden(model, X, "shared", "shared"))
    with pytest.raises(ValueError, match="gives 2 tensors"):
        model.insert(L.ReLU(), after="shared")


def test_a_new_head_on_a_part_leaves_the_whole_alone():
    whole = graph()
    expected, part = whole.predict(X), nbnn.Model(whole.input, whole["dense2"].output)

    part.insert(L.Dense(9, name="head"), after="dense2")

    assert part.predict(X).shape == (6, 9)
    assert_array_equal(whole.predict(X), expected)


@pytest.mark.parametrize(
    ("edit", "error", "words"),
    [
        (lambda m: m.insert(L.Conv2D(3, 3), after="dense1"), nbnn.ShapeError, "Conv2D"),
        (lambda m: m.insert(L.Dense(5), after="dense2"), nbnn.ShapeError, "Nothing was changed"),
        (lambda m: m.insert(L.Dense(4, name="dense1"), after="dense2"), ValueError, "Two layers"),
        (lambda m: m.insert(L.Dense, after="dense2"), TypeError, r"Write Dense\(\)"),
        (lambda m: m.insert(L.ReLU(), after="dense9"), KeyError, "no layer named"),
        (lambda m: m.insert(L.ReLU(), after="dense1", before="dense3"), ValueError, "does not take"),
        (lambda m: m.insert(L.ReLU(), after=nbnn.Input((4,))), ValueError, "tensors of"),
        (lambda m: m.insert(m, after="dense1"), nbnn.NbnnError, "cannot hold itself"),
        (lambda m: m.remove("x"), ValueError, "is an input"),
    ],
)
def test_an_edit_that_fails_changes_nothing(edit, error, words):
    model = graph()
    model.insert(L.Merge(mode="sum"), after=["dense1", "dense2"])
    config, params = model.to_config(), model.get_params()

    with pytest.raises(error, match=words):
        edit(model)

    assert (model.to_config(), len(model.edits)) == (config, 1)
    assert_same_params(model, params)


def test_a_sequential_stays_one_layer_after_another():
    model = chain()

    with pytest.raises(ValueError, match="is a Sequential"):
        model.insert(L.Merge(mode="sum"), after=["dense1", "dense2"])

    model.insert(L.ReLU(), after="dense3")
    model.add(L.Dense(1))
    assert [layer.title for layer in model.layers] == ["Dense", "Dense", "Dense", "ReLU", "Dense"]
    with pytest.raises(nbnn.NbnnError, match="added or rewired"):
        model.undo()


def test_undo_does_not_drop_a_trained_layer_unasked_and_redo_brings_it_back(model):
    model.insert(L.Dense(4), after="dense1")
    model.fit(X, X[:, :2], loss="mse")
    trained = model.get_params()

    with pytest.raises(nbnn.TrainingError, match="dense4_weight"):
        model.undo()
    model.undo(discard_training=True)
    model.redo()

    assert_same_params(model, trained)
    assert model.redo() is None


def test_a_run_from_before_an_edit_goes_on_only_once_that_is_undone(model):
    run = model.fit(X, X[:, :2], loss="mse").wait()
    model.insert(L.ReLU(), after="dense1")

    with pytest.raises(nbnn.TrainingError):
        run.extend(epochs=1)

    model.undo()
    assert len(run.extend(epochs=1).history["loss"]) == 2


def random_edit(model, draw):
    names = [layer.name for layer in model.layers]
    width, one, other = draw.choice([2, 3]), draw.choice(names), draw.choice(names)
    layer = draw.choice(
        [
            L.Conv2D(width, 3, padding="same"),
            L.Dense(width),
            L.BatchNormalization(),
            L.Activation("tanh"),
            L.MaxPooling2D(2),
        ]
    )
    draw.choice(
        [
            lambda: model.insert(layer, after=one),
            lambda: model.insert(layer, after=one),
            lambda: model.insert(L.Merge(mode=draw.choice(["sum", "concat"])), after=[one, other]),
            lambda: model.branch(layer, after=one),
            lambda: model.replace(one, layer),
            lambda: model.remove(one),
            lambda: model[one].configure(filters=width + 2),
            lambda: model.freeze(up_to=one),
        ]
    )()


def state_of(model):
    outputs = model.predict(IMAGES)
    arrays = [*model.get_params().items(), *enumerate(outputs if isinstance(outputs, list) else [outputs])]
    return model.to_config(), [(name, array.shape, array.tobytes()) for name, array in arrays]


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_are_saved_undone_and_redone_to_the_same_bits(seed, tmp_path):
    x = nbnn.Input(IMAGES.shape[1:])
    layers = [L.Conv2D(3, 3, padding="same"), L.BatchNormalization(), L.Conv2D(3, 1), L.Flatten(), L.Dense(2)]
    model = nbnn.Sequential([x, *layers], seed=seed, device="reference")
    model = nbnn.Model(model.input, model.output, device="reference").clone() if seed % 3 else model
    draw, states = random.Random(seed), [state_of(model)]

    while len(states) < 9:
        with suppress(ValueError, TypeError):
            random_edit(model, draw)
        if len(model.edits) == len(states):
            states.append(state_of(model))
        assert state_of(model) == states[-1]

    model.save(tmp_path / "m.nbnn")
    assert state_of(nbnn.load(tmp_path / "m.nbnn", device="reference")) == states[-1]
    exec(model.to_code(), scope := {})
    assert scope["model"].to_config() == states[-1][0]
    for expected in reversed(states[:-1]):
        model.undo()
        assert state_of(model) == expected
    for expected in states[1:]:
        model.redo()
        assert state_of(model) == expected


def test_a_branch_cannot_be_trained_until_it_is_joined_kept_or_removed():
    model = graph()
    model.branch(L.Dense(4, name="side"), after="dense1")
    with pytest.raises(nbnn.ShapeError, match=r"\"side\" is not joined[\s\S]*cut\(after=\['dense3', 'side'\]\)"):
        model.clone().fit(X, [X[:, :2], X], loss="mse")

    model.cut(after=["dense3", "side"])
    assert model.clone().fit(X, [X[:, :2], X], loss="mse").wait().state == "finished"
    model.undo()
    model.remove("side")
    assert (model.output_names, model.loose_ends) == (["dense3"], ())
    model.undo()
    model.insert(L.Merge(mode="sum"), after=["side", "dense1"])

    early = hidden(model, X, "dense1")
    assert_predicts(model, dense(model, "dense3", hidden(model, early + dense(model, "side", early), "dense2")))
    assert model.loose_ends == ()
