"""Which class a score stands for, and which class a metric is about."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import metrics as sk

import nbnn
from nbnn import layers as L
from nbnn import ops

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(60, 3)).astype(np.float32), RANDOM.integers(0, 2, 60)
LABELS = np.array(["fraud", "ok"])[Y]
STILL = nbnn.optimizers.SGD(0)


def ending_in(ending=lambda h: h, units=1):
    x = nbnn.Input((3,))
    return nbnn.Model(x, ending(L.Dense(units)(x)), seed=0, device="reference")


@pytest.mark.parametrize(
    ("ending", "to_probability"),
    [
        (L.Activation("hard_sigmoid"), np.asarray),
        (lambda h: 1 / (1 + ops.exp(-h)), np.asarray),
        (lambda h: ops.clip(h * 0.1 + 0.5, 0, 1), np.asarray),
        (ops.tanh, expit),
    ],
)
def test_the_loss_the_accuracy_and_the_classes_read_an_output_alike(ending, to_probability):
    model = ending_in(ending)
    p = to_probability(model.predict(X)[:, 0].astype(float))

    found = model.evaluate(X, Y, loss="binary_cross_entropy")

    assert_allclose(list(found.values()), [sk.log_loss(Y, p), sk.accuracy_score(Y, p > 0.5)], rtol=1e-5)
    assert_array_equal(model.predict_classes(X), p > 0.5)


def test_an_output_that_could_be_either_is_asked_about(tmp_path):
    model = ending_in(lambda h: ops.softplus(h) * 0.2)
    scores = model.predict(X)[:, 0].astype(float)

    for call in (lambda: model.fit(X, Y, loss="binary_cross_entropy"), lambda: model.predict_classes(X)):
        with pytest.raises(nbnn.ShapeError, match="binary_cross_entropy_from_logits"):
            call()
    for held, p in (("logits", expit(scores)), ("probabilities", scores)):
        model.fit(X, Y, loss=f"binary_cross_entropy_from_{held}", optimizer=STILL)
        model.save(tmp_path / "m.nbnn")
        loaded = nbnn.load(tmp_path / "m.nbnn")
        assert loaded.evaluate(X, Y)["loss"] == pytest.approx(sk.log_loss(Y, p), 1e-5)
        assert_array_equal(loaded.predict_classes(X), p > 0.5)


def test_the_likeliest_of_several_classes_needs_no_answer():
    model = ending_in(ops.relu, 2)
    scores = model.predict(X)

    assert_array_equal(model.predict_classes(X), scores.argmax(1))
    found = model.evaluate(X, Y, loss="cross_entropy_from_logits")["loss"]
    assert found == pytest.approx(sk.log_loss(Y, softmax(scores.astype(float), 1)), 1e-5)


@pytest.mark.parametrize(
    ("loss", "y", "cut"),
    [
        ("mse", Y, 0.5),
        (lambda t, p: (t - p) ** 2, Y, 0.5),
        ("mse", 2 * Y - 1, 0),
        (lambda t, p: ops.relu(1 - t * p), 2 * Y - 1, 0),
        (lambda t, p: (1 + 4 * t) * ops.binary_crossentropy(t, p, from_logits=True), Y, 0),
    ],
)
def test_a_single_score_is_cut_where_its_loss_shows(loss, y, cut, tmp_path):
    model = ending_in()
    expected = model.predict(X)[:, 0] > cut

    history = model.fit(X, y, loss=loss, metrics=["accuracy", "f1"], optimizer=STILL).history
    model.save(tmp_path / "m.nbnn")

    assert_allclose([history["accuracy"], history["f1"]], [[np.mean(expected == Y)], [sk.f1_score(Y, expected)]], 1e-6)
    for each in (model, nbnn.load(tmp_path / "m.nbnn"), nbnn.Model(model.inputs, model.outputs)):
        assert_array_equal(each.predict_classes(X), expected)


@pytest.mark.parametrize(("loss", "y"), [("mse", Y + 1), (lambda t, p: (1 + 4 * t) * (t - p) ** 2, Y)])
def test_a_cut_that_nothing_shows_is_asked_for(loss, y):
    model = ending_in()

    with pytest.raises(nbnn.ShapeError, match="above which score"):
        model.evaluate(X, y, loss=loss, metrics=["accuracy"])
    model.fit(X, y, loss=loss)
    with pytest.raises(nbnn.ShapeError, match="above which score"):
        model.predict_classes(X)


def test_several_labels_a_row_count_one_by_one_however_the_loss_is_spelled():
    model, y = ending_in(ops.sigmoid, 4), RANDOM.integers(0, 2, (60, 4))
    expected = np.mean((model.predict(X) > 0.5) == y)

    for loss in ("binary_cross_entropy", ops.binary_crossentropy):
        assert model.evaluate(X, y, loss=loss, metrics=["accuracy"])["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("label", ["fraud", "ok"])
@pytest.mark.parametrize(("units", "loss"), [(1, "binary_cross_entropy"), (2, "cross_entropy")])
def test_metrics_of_two_text_labels_are_those_of_the_class_that_is_named(units, loss, label, tmp_path):
    model, names = ending_in(units=units), ["precision", "recall", "f1", "auc"]
    with pytest.raises(nbnn.DataError, match="pos_label='fraud' or pos_label='ok'"):
        model.fit(X, LABELS, loss=loss, metrics=names)

    run = model.fit(X, LABELS, loss=loss, metrics=names, pos_label=label).wait()
    model.save(tmp_path / "m.nbnn")

    counted = sk.precision_recall_fscore_support(LABELS, model.predict_classes(X), pos_label=label, average="binary")
    margin = model.predict(X) @ [-1, 1][-units:] * (1 if label == "ok" else -1)
    expected = [*counted[:3], sk.roc_auc_score(label == LABELS, margin)]
    assert_allclose([run.history[name][0] for name in names], expected, rtol=1e-6)
    assert_allclose(list(nbnn.load(tmp_path / "m.nbnn").evaluate(X, LABELS).values())[1:], expected, rtol=1e-6)
    assert_allclose(list(run.report().by_class[label].values()), expected[:3], rtol=1e-6)
    assert f'pos_label="{label}"' in run.to_code()


def test_pos_label_is_a_class_of_an_output_with_two():
    model = ending_in()
    found = model.evaluate(X, Y, loss="binary_cross_entropy", metrics=["recall"], pos_label=0)

    assert found["recall"] == pytest.approx(sk.recall_score(Y, model.predict_classes(X), pos_label=0))
    for units, label in ((2, "spam"), (3, 1)):
        with pytest.raises(nbnn.DataError, match="must be one of the classes"):
            ending_in(units=units).evaluate(X, Y, loss="cross_entropy", metrics=["recall"], pos_label=label)


def test_the_auc_needs_no_cut():
    model = ending_in(ops.softplus)
    settings = {"loss": lambda t, p: p - t * ops.log(p), "metrics": ["auc"]}

    found = [model.evaluate(X, Y, **settings)["auc"], model.fit(X, Y, optimizer=STILL, **settings).history["auc"][0]]

    assert_allclose(found, sk.roc_auc_score(Y, model.predict(X)), rtol=1e-6)


def test_a_distance_that_is_small_for_the_label_1_is_not_cut_the_other_way_round():
    def contrastive(t, d):
        return t * d**2 + (1 - t) * ops.maximum(1 - d, 0) ** 2

    with pytest.raises(nbnn.ShapeError, match="above which score"):
        ending_in(abs).evaluate(X, Y, loss=contrastive, metrics=["accuracy"])
