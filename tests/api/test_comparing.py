"""Comparisons of runs, and reports on one."""

import numpy as np
import pytest
from nbnn.optimizers import SGD
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from tests.api.samples import blobs, classifier, fit, linear, paused_run, stateful_classifier


def test_differences_hold_only_what_differs_and_never_wait():
    first = paused_run(classifier(), optimizer=SGD(0.1), epochs=3, name="first")
    second = fit(classifier(), optimizer=SGD(0.2), batch_size=25, steps=12, name="second")

    comparison = nbnn.compare(first, second)

    assert comparison.differences == {"learning_rate": [0.1, 0.2], "batch_size": [16, 25]}
    assert (comparison.offsets, comparison.continues) == ([0, 0], [None, None])
    assert repr(comparison).split()[:4] == ["first", "second", "state", "paused"]


def test_large_data_that_differs_in_one_value_is_not_called_equal():
    x, y = np.zeros((3 * 2**19, 1), np.float32), np.zeros(3 * 2**19, np.float32)
    other = x.copy()
    other[1] = 1
    first, same, changed = (linear(1).fit(each, y, loss="mse", steps=1) for each in (x, x, other))

    assert not nbnn.compare(first, same).differences
    assert list(nbnn.compare(first, changed).differences) == ["data"]


def test_differences_tell_of_models_and_data():
    plain = fit(classifier())
    other_data = classifier().fit(*blobs(seed=1), loss="cross_entropy", batch_size=16)

    assert list(nbnn.compare(plain, other_data).differences) == ["data"]
    assert list(nbnn.compare(plain, fit(stateful_classifier())).differences) == ["model", "parameters"]
    assert nbnn.compare(plain, fit(classifier(activation="softmax"))).differences == {
        "scores.activation": [None, "softmax"]
    }


def test_a_run_that_went_on_from_another_is_its_continuation():
    model = classifier()
    first, second, third = (fit(model, steps=steps) for steps in (5, 7, 2))
    fork = third.wait().fork(1)
    model.reset()

    comparison = nbnn.compare(first, second, third, fork, fit(model).wait())

    assert comparison.offsets == [0, 5, 12, 12, 0]
    assert comparison.continues == [None, first, second, None, None]


def test_compare_takes_only_runs():
    with pytest.raises(TypeError, match="runs"):
        nbnn.compare(classifier())


def test_a_classifiers_report_counts_and_ranks_its_mistakes():
    model = nbnn.Sequential([nbnn.Input((2,)), L.Dense(2, use_bias=False, name="same")])
    model.set_params({"same_weight": np.eye(2)})
    x, y = np.float32([[1, 0], [0, 3], [0, 1], [0, 2]]), ["cat", "cat", "dog", "cat"]

    report = model.fit(x, y, loss="cross_entropy", optimizer=SGD(0)).wait().report()

    assert (report.kind, report.source, report.class_names) == ("classification", "training", ["cat", "dog"])
    assert_array_equal(report.confusion, [[1, 2], [0, 1]])
    row, inputs, true, predicted, loss = report.worst[0]
    assert (row, inputs.tolist(), true, predicted, report.worst[1].row) == (1, [0, 3], 0, 1, 3)
    assert loss == pytest.approx(np.log1p(np.exp(3)))


def test_a_regressions_report_is_on_the_validation_rows():
    x = np.arange(20.0)

    report = linear(2).fit(x, -x, loss="mse", optimizer=SGD(0), validation_split=0.25).wait().report()

    assert (report.kind, report.source, len(report.rows)) == ("regression", "validation", 5)
    assert_allclose(report.true[:, 0], -x[report.rows])
    assert_allclose(report.predicted[:, 0], 2 * x[report.rows])


def test_a_report_does_not_wait_and_samples_many_training_rows():
    run = classifier().fit(*blobs(5000), loss="cross_entropy", steps=10**8)

    assert run.report().confusion.sum() == 2000
    assert run.state == "running"


def test_several_labels_in_a_row_have_no_report():
    x, _ = blobs()

    assert classifier().fit(x, x[:, :3] > 0, loss="binary_cross_entropy").report() is None
