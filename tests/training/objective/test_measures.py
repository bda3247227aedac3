"""Losses, metrics and statistics that could be wrong without any error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.api.samples import blobs, classifier, fit, linear

X, Y = np.array([1.0, 2, 4]), np.array([1.0, 3, 7])


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda t, p: ops.square(p[:, 0] - t), np.square(X - Y).mean()),
        (lambda t, p: ops.square(p - t), np.square(X - Y).mean()),
        (lambda t, p: ops.square(p[:, None] - t), np.square(X[:, None] - Y).mean()),
        (lambda t, p: ops.square(p - t.T), np.square(X[:, None] - Y).mean()),
        (lambda t, p: p @ t.T, np.outer(X, Y).mean()),
    ],
)
def test_a_function_pairs_different_rows_only_on_purpose(loss, expected):
    assert linear(1).evaluate(X, Y, loss=loss)["loss"] == pytest.approx(expected)
    assert linear(1).evaluate(X, Y, loss="mse", metrics=[loss])["lambda"] == pytest.approx(expected)


def test_a_broadcast_across_rows_that_no_form_of_the_targets_avoids_is_refused():
    with pytest.raises(nbnn.ShapeError, match=r"broadcasts \(None,\) with \(None, 1\)"):
        fit(classifier(), loss=lambda t, p: p[:, :1] - t)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda t, p: ops.softplus(p) - t * p, 1),
        (lambda t, p: ops.relu(1 - (2 * t - 1) * p), 1),
        (lambda t, p: ops.square(p - t), 2 / 3),
        ("mse", 2 / 3),
    ],
)
def test_accuracy_cuts_a_logit_at_zero_and_an_estimate_at_a_half(loss, expected):
    measures = linear(1).evaluate([-0.25, 0.25, 0.75], [0, 1, 1], loss=loss, metrics=["accuracy"])

    assert measures["accuracy"] == pytest.approx(expected)


def test_accuracy_finds_the_classes_of_a_channels_first_map():
    model = nbnn.Sequential([nbnn.Input((3, 4, 5)), L.MaxPooling2D(1, data_format="channels_first")])
    x, y = np.random.default_rng(0).normal(size=(2, 6, 3, 4, 5))

    measures = model.evaluate(x, y, loss="mse", metrics=["accuracy"])

    assert measures["accuracy"] == pytest.approx((x.argmax(1) == y.argmax(1)).mean())


def test_a_short_last_batch_counts_by_its_rows_in_running_statistics():
    x = np.array([[-1.0], [1.0]] * 16 + [[0.0]] * 2)
    model = nbnn.Sequential([nbnn.Input((1,)), L.BatchNormalization(name="bn")], seed=0)

    model.fit([(x[:32], x[:32]), (x[32:], x[32:])], loss="mse")

    # The full batch has a variance of 1, and the short one has none.
    assert_allclose(model.get_params()["bn_moving_var"], 32 / 34, atol=0.001)


def test_text_labels_that_lack_a_class_need_the_names():
    (x, y), model = blobs(), classifier()
    x, labels = x[y > 0], np.array(["a", "b", "c"])[y[y > 0]]

    with pytest.raises(nbnn.DataError, match=r'model.class_names = \{"scores": '):
        model.fit(x, labels, loss="cross_entropy")
    model.class_names = {"scores": ["a", "b", "c"]}

    assert model.fit(x, labels, loss="cross_entropy").wait().state == "finished"


def test_a_run_that_starts_from_nan_names_the_parameter():
    with pytest.raises(nbnn.TrainingError, match='"line_weight" already held NaN'):
        linear(np.nan).fit(X, Y, loss="mse").wait()
