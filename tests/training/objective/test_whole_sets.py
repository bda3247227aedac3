"""Losses and metrics are over all real rows and steps, however the batches are cut."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sk

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.training.step import fed_engine

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.uniform(size=(2, 301, 2)).astype(np.float32)
STILL = nbnn.optimizers.SGD(0)
RAGGED = [tuple(RANDOM.uniform(size=(2, rows, steps, 1))) for rows, steps in ((3, 9), (1, 4), (5, 1), (2, 2))]

FUNCTIONS = {
    "mean": lambda xp, t, p: xp.mean((t - p) ** 2),
    "means": lambda xp, t, p: 1 - xp.mean(t * p) + 0.5 * xp.mean(xp.sum(p, -1)),
    "sum": lambda xp, t, p: xp.sum(abs(t - p)),
    "maximum": lambda xp, t, p: xp.max(t - p),
    "root": lambda xp, t, p: xp.sqrt(xp.mean((t - p) ** 2)),
    "dice": lambda xp, t, p: 1 - 2 * xp.sum(t * p) / (xp.sum(t) + xp.sum(p)),
    "centred": lambda xp, t, p: (t - xp.mean(t)) * p,
    "dice by column": lambda xp, t, p: xp.sum(t * p, 0) / xp.sum(t + p, 0),
    "over the count": lambda xp, t, p: (t - p) / p.shape[0],
    "pairs": lambda xp, t, p: abs(p[:, None] - t[None]),
}


def identity(shape=(2,), *layers):
    model = nbnn.Sequential([nbnn.Input(shape), *layers, L.Dense(shape[-1], use_bias=False)], device="reference")
    model.set_params({"dense1_weight": np.eye(shape[-1])})
    return model


def measures_of(model, *data, **settings):
    """Those of evaluate, of validation and of a training epoch."""
    cut = {"batch_size": 50} if data[1:] else {}
    found = model.evaluate(*data, **settings, **cut)
    history = model.fit(*data, validation_data=data if cut else data[0], optimizer=STILL, **settings, **cut).history
    of_epoch = [history[name][0] for name in found]
    return [list(found.values()), [history[f"val_{name}"][0] for name in found], of_epoch]


@pytest.mark.parametrize("from_source", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_its_value_for_all_rows(name, from_source):
    def function(t, p):
        return FUNCTIONS[name](ops, t, p)

    data = ([(X[at : at + 100], Y[at : at + 100]) for at in range(0, 301, 100)],) if from_source else (X, Y)

    found = np.array(measures_of(identity(), *data, loss=function, metrics=[function]))

    # A loss of pairs is defined by the training batch.
    assert_allclose(found.ravel()[[0, 1, 2, 3, 5, *[4] * (name != "pairs")]], np.mean(FUNCTIONS[name](np, Y, X)), 2e-4)


@pytest.mark.parametrize("name", ["mean", "sum", "maximum", "root", "dice", "centred"])
def test_batches_of_any_length_count_by_their_steps(name):
    def function(t, p):
        return FUNCTIONS[name](ops, t, p)

    x, y = (np.concatenate([each.ravel() for each in side]) for side in zip(*RAGGED, strict=True))
    errors = [np.mean(FUNCTIONS[name](np, y, x)), sk.mean_absolute_error(y, x), sk.r2_score(y, x)]

    assert_allclose(measures_of(identity((None, 1)), RAGGED, loss=function, metrics=["mae", "r2"]), [errors] * 3, 1e-4)


def test_a_value_for_each_row_counts_by_rows_whatever_their_length():
    expected = np.concatenate([abs(x - y).sum((1, 2)) for x, y in RAGGED]).mean()

    for loss in (lambda t, p: ops.sum(abs(t - p), (1, 2)), lambda t, p: ops.mean(ops.sum(abs(t - p), (1, 2)))):
        assert_allclose(measures_of(identity((None, 1)), RAGGED, loss=loss), expected, rtol=1e-5)


def test_a_fold_that_tells_rows_from_steps_needs_rows_of_one_shape():
    with pytest.raises(nbnn.DataError, match="shapes differ"):
        identity((None, 1)).evaluate(RAGGED, loss=lambda t, p: ops.max(ops.sum(p, 1)))


@pytest.mark.parametrize("loss", ["mse", lambda t, p: ops.mean(ops.square(t - p))])
@pytest.mark.parametrize("padding", [0, 5])
def test_padding_changes_no_measure(loss, padding):
    ids = nbnn.Input((None,), dtype="int32")
    model = nbnn.Model(ids, L.Embedding(4, 1, mask_zero=True)(ids), seed=0, device="reference")
    real = [(RANDOM.integers(1, 4, shape), RANDOM.normal(size=shape)) for shape in ((2, 7), (1, 2))]
    padded = [tuple(np.pad(each, [(0, 0), (0, padding)]) for each in batch) for batch in real]
    y, p = np.hstack([[t.ravel(), model.predict(x).ravel()] for x, t in real])

    expected = [sk.mean_squared_error(y, p), sk.root_mean_squared_error(y, p)]
    assert_allclose(measures_of(model, padded, loss=loss, metrics=["rmse"]), [expected] * 3, rtol=1e-5)


def test_padding_does_not_count_towards_balanced_class_weights():
    layers = [nbnn.Input((3,), dtype="int32"), L.Embedding(2, 2, mask_zero=True)]
    ids, y = np.array([[1, 1, 0], [1, 0, 0]]), np.array([[0, 1, 0], [1, 0, 0]])

    run = nbnn.Sequential(layers, device="reference").fit(ids, y, loss="cross_entropy", class_weight="balanced")

    assert "class_weight=[1.5, 0.75]" in run.wait().to_code()


def test_weights_apply_to_a_mean_but_not_to_another_fold():
    weights = RANDOM.uniform(size=301)
    expected = np.mean(weights[:, None] * (X - Y) ** 2)

    found = identity().evaluate(X, Y, loss=lambda t, p: ops.mean((t - p) ** 2), sample_weight=weights, batch_size=50)

    assert found["loss"] == pytest.approx(expected, 1e-5)
    with pytest.raises(nbnn.ShapeError, match="folds the rows"):
        identity().evaluate(X, Y, loss=lambda t, p: ops.max(t - p), sample_weight=weights)


class Penalty(nbnn.Layer):
    formula: str

    def build(self, x):
        self.add_loss(ops.mean(FUNCTIONS[self.formula](ops, x * 0.5, x)))
        return x


@pytest.mark.parametrize("name", ["mean", "sum", "root"])
def test_an_added_loss_is_measured_over_all_rows(name):
    expected = np.mean((X - Y) ** 2) + FUNCTIONS[name](np, X * 0.5, X)

    assert_allclose(measures_of(identity((2,), Penalty(name)), X, Y, loss="mse")[:2], expected, rtol=1e-5)


def test_an_added_mean_counts_by_steps():
    x, y = (np.concatenate([each.ravel() for each in side]) for side in zip(*RAGGED, strict=True))

    found = measures_of(identity((None, 1), Penalty("mean")), RAGGED, loss="mse")

    assert_allclose(found, np.mean((x - y) ** 2 + x**2 / 4), rtol=1e-5)


def test_a_source_too_large_to_keep_is_measured_whole_all_the_same(monkeypatch):
    monkeypatch.setattr(fed_engine, "_KEPT_BYTES", 1)

    history = identity((None, 1)).fit(RAGGED, loss="mse", metrics=["rmse"], optimizer=STILL, epochs=2).history

    assert_allclose(history["rmse"], np.sqrt(np.concatenate([(x - y).ravel() ** 2 for x, y in RAGGED]).mean()), 1e-5)


def test_an_epoch_that_is_cut_and_goes_on_shows_no_measure_of_a_part():
    run = identity((None, 1)).fit(RAGGED, loss="mse", metrics=["rmse"], optimizer=STILL, steps=6).wait()

    run.extend(steps=6)

    whole, cut, after = run.history["rmse"]
    assert after == pytest.approx(whole)
    assert cut == pytest.approx(whole)


@pytest.mark.parametrize("steps", [2, 5, 7])
def test_an_epoch_that_is_resumed_from_a_file_midway_is_measured_whole(tmp_path, steps):
    run = identity((None, 1)).fit(RAGGED, loss="mse", metrics=["rmse"], optimizer=STILL, steps=steps).wait()
    run.save(tmp_path / "run.nbnn-run")

    resumed = nbnn.resume(tmp_path / "run.nbnn-run", RAGGED).wait().extend(steps=12 - steps).wait()

    errors = [(x - y).ravel() ** 2 for x, y in RAGGED]
    assert_allclose(resumed.history["rmse"], [np.sqrt(np.concatenate(errors).mean())] * 3, 1e-5)
    assert_allclose(resumed.history["loss"], [np.concatenate(errors).mean()] * 3, 1e-5)


def test_a_report_leaves_padding_out():
    layers = [nbnn.Input((3,), dtype="int32"), L.Embedding(2, 1, "zeros", mask_zero=True)]
    run = nbnn.Sequential(layers, device="reference").fit([[1, 1, 0]], [[1, 3, 0]], loss="mse", optimizer=STILL)

    report = run.wait().report()

    assert report.worst[0].loss == pytest.approx(5)
    assert "mean absolute error 2>" in repr(report)


def test_too_many_pairs_are_refused_before_training():
    many = np.zeros((20_000, 2))

    with pytest.raises(nbnn.DataError, match="all rows at once"):
        identity().fit(X, Y, loss=lambda t, p: p @ t.T, validation_data=(many, many))


def test_a_fold_keeps_the_variables_that_it_had_at_fit():
    def worst(t, p):
        return factor * ops.max(t - p)

    factor = 1
    run = identity().fit(X, Y, loss="mse", metrics=[worst], optimizer=STILL, epochs=20)
    factor = 2

    assert_allclose(run.history["worst"], (Y - X).max(), rtol=1e-6)
