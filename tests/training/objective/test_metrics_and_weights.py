"""Metrics of whole sets, and weights of samples, steps and classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from sklearn import metrics as sk
from sklearn.utils.class_weight import compute_sample_weight

import nbnn
from nbnn import layers as L
from nbnn.network.trace import current_trace
from tests.api.samples import assert_same_run

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.integers(-2, 3, (70, 3)).astype(np.float32), RANDOM.uniform(0, 2, 70)
OF_CLASSES = ["precision", "recall", "f1", "auc"]
STILL = nbnn.optimizers.SGD(0)


def linear(units, activation=None, device="reference"):
    return nbnn.Sequential([nbnn.Input((3,)), L.Dense(units, activation)], seed=0, device=device)


def of_classes(y, predicted, scores, average, weights=None):
    counted = sk.precision_recall_fscore_support(y, predicted, average=average, sample_weight=weights, zero_division=0)
    return [*counted[:3], sk.roc_auc_score(y, scores, multi_class="ovr", sample_weight=weights)]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("kind", ["one score", "two classes", "four classes", "several labels"])
def test_metrics_of_classes_equal_scikit_learns(kind, weights):
    units = {"one score": 1, "two classes": 2, "four classes": 4, "several labels": 3}[kind]
    model = linear(units)
    scores = model.predict(X).astype(float)
    if "classes" in kind:
        y, loss, chances = RANDOM.integers(0, units, 70), "cross_entropy", softmax(scores, 1)
        predicted, scores = scores.argmax(1), chances[:, 1] if units == 2 else chances
    else:
        y, loss, predicted = RANDOM.integers(0, 2, scores.shape), "binary_cross_entropy", scores > 0

    found = model.evaluate(X, y, loss=loss, metrics=OF_CLASSES, sample_weight=weights, batch_size=16)

    expected = of_classes(y, predicted, scores, "binary" if units < 3 else "macro", weights)
    assert_allclose([found[name] for name in OF_CLASSES], expected, rtol=1e-6)


@pytest.mark.parametrize("units", [1, 2])
def test_rmse_and_r2_equal_scikit_learns(units):
    model, y = linear(units), RANDOM.normal(1, 3, (70, units))
    found = model.evaluate(X, y, loss="mae", metrics=["rmse", "r2"], sample_weight=WEIGHTS, batch_size=16)
    expected = [each(y, model.predict(X), sample_weight=WEIGHTS) for each in (sk.root_mean_squared_error, sk.r2_score)]
    assert_allclose([found["rmse"], found["r2"]], expected, rtol=1e-6)


def test_a_history_has_them_for_each_epochs_last_weights_and_after_a_rewind():
    y = (X[:, 0] + RANDOM.normal(size=70) > 0).astype(int)
    settings = {"loss": "binary_cross_entropy", "metrics": OF_CLASSES, "validation_data": (X[:30], y[:30]), "steps": 11}
    run, again = (linear(1, "sigmoid", "cpu").fit(X, y, optimizer=nbnn.optimizers.Adam(0.2), **settings) for _ in "ab")
    history, scores = run.history, run.model.predict(X)[:, 0]
    again.wait().rewind(4)

    for prefix, rows in (("", 70), ("val_", 30)):
        expected = of_classes(y[:rows], scores[:rows] > 0.5, scores[:rows], "binary")
        assert_allclose([history[prefix + name][-1] for name in OF_CLASSES], expected, rtol=1e-6)
    assert run.best("val_auc").history["val_auc"][-1] == history["val_auc"].max() > history["val_auc"].min()
    assert_same_run(run, again.wait())


@pytest.mark.parametrize(("name", "best"), [("rmse", np.min), ("r2", np.max)])
def test_the_best_epoch_follows_the_metrics_direction(name, best):
    run = linear(1).fit(X, X[:, 0], loss="mse", metrics=[name], epochs=3).wait()
    assert run.best(name).history[name][-1] == best(run.history[name])


def test_a_sample_weight_counts_as_repeating_the_row():
    y, weights = RANDOM.integers(0, 3, 70), np.tile([2, 0], 35)
    settings = {"loss": "cross_entropy", "optimizer": "sgd", "batch_size": 70, "epochs": 3}
    weighted = linear(3).fit(X, y, sample_weight=weights, validation_data=(X, y, weights), **settings).history
    repeated = linear(3).fit(X[::2], y[::2], validation_data=(X[::2], y[::2]), **settings).history
    for name, values in repeated.items():
        assert_allclose(weighted[name], values, rtol=1e-5)


@pytest.mark.parametrize("given", [{"b": 3}, {1: 3}, [1, 3], "balanced"])
@pytest.mark.parametrize("units", [1, 2])
def test_class_weights_act_on_the_training_loss_only(given, units):
    model, y = linear(units), (X[:, 0] > 1).astype(int)
    each = -log_softmax(np.pad(model.predict(X), [(0, 0), (2 - units, 0)]), 1)[range(70), y]
    labels, loss = np.array(["a", "b"])[y], "binary_" * (units == 1) + "cross_entropy"

    history = model.fit(X, labels, loss=loss, class_weight=given, optimizer=STILL, validation_data=(X, labels)).history

    weights = compute_sample_weight("balanced" if given == "balanced" else {0: 1, 1: 3}, y)
    assert_allclose([history["epoch_loss"][0], history["val_loss"][0]], [(each * weights).mean(), each.mean()], 1e-5)


class Padded(nbnn.Layer):
    def build(self, x):
        y = x * self.param("gain", (), "ones")
        current_trace().masks[y] = x[:, :, 0] < 1
        return y


@pytest.mark.parametrize("weights", [None, RANDOM.uniform(0, 2, 20), RANDOM.uniform(0, 2, (20, 5))])
def test_masked_steps_do_not_count_and_steps_take_weights(weights):
    x, y = RANDOM.normal(size=(20, 5, 3)), RANDOM.integers(0, 3, (20, 5))
    model, real = nbnn.Sequential([nbnn.Input((None, 3)), Padded()], device="reference"), x[:, :, 0] < 1
    each = -np.take_along_axis(log_softmax(x, 2), y[..., None], 2)[real, 0]
    counts = np.broadcast_to(np.ones((20, 1)) if weights is None else weights.reshape(20, -1), y.shape)[real]
    pairs = (y[real], x.argmax(2)[real])
    expected = [(each * counts).mean(), sk.accuracy_score(*pairs, sample_weight=counts)]
    expected.append(sk.f1_score(*pairs, average="macro", sample_weight=counts))
    settings = {"loss": "cross_entropy", "metrics": ["accuracy", "f1"], "sample_weight": weights}

    history = model.fit(x, y, optimizer=STILL, batch_size=8, **settings).history

    assert_allclose([history[name][0] for name in ("epoch_loss", "accuracy", "f1")], expected, rtol=1e-5)
    assert_allclose(list(model.evaluate(x, y, batch_size=7, **settings).values()), expected, rtol=1e-5)
    assert_allclose(model.fit(x, y, optimizer=STILL, **settings).history["loss"], expected[:1], rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_weight": -WEIGHTS}, "negative"),
        ({"sample_weight": WEIGHTS[:5]}, "70 rows"),
        ({"sample_weight": X}, "each row or step"),
        ({"class_weight": {5: 1}}, "names the class 5"),
        ({"class_weight": {0: 1}, "loss": "mse"}, "use sample_weight"),
        ({"loss_weights": [1, 2]}, "a number for each"),
    ],
)
def test_wrong_weights_are_refused(settings, message):
    with pytest.raises((ValueError, nbnn.NbnnError), match=message):
        linear(1).fit(X, X[:, 0] > 0, **{"loss": "binary_cross_entropy"} | settings)
