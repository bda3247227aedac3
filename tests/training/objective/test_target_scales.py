"""Regression on targets of any scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.api.samples import assert_same_run

X = np.random.default_rng(0).normal(size=(256, 3)).astype(np.float32)
Y = X @ [[0.8], [-0.5], [0.3]]


def mlp(units=1, *, scaled=True, device="reference"):
    layers = [L.Dense(16, "tanh"), L.Dense(units), *[L.TargetScaling(name="out")] * scaled]
    return nbnn.Sequential([nbnn.Input((3,)), *layers], seed=0, device=device)


def notes(run):
    return "".join(run.wait().progress().log)


@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-6, 0), (1, 1e5), (3e4, 2e5)])
@pytest.mark.parametrize(("loss", "optimizer"), [("mse", "adam"), ("mse", "sgd"), ("mae", "adamw"), ("huber", "sgd")])
def test_targets_of_any_scale_are_learned_and_reported_in_their_units(scale, offset, loss, optimizer):
    model, y = mlp(device="cpu"), Y * scale + offset

    run = model.fit(X, y, loss=loss, optimizer=optimizer, epochs=100, metrics=["mse"], validation_data=(X, y))

    assert r2_score(y, model.predict(X)) > 0.98
    assert_allclose(run.history["val_mse"][-1], np.mean((model.predict(X) - y.astype(np.float32)) ** 2), rtol=1e-4)
    assert not notes(run)


@pytest.mark.parametrize("loss", ["mse", "mae", lambda t, p: ops.mean([3.0, 1.0] * (t - p) ** 2)])
def test_it_trains_as_a_plain_model_does_on_standardized_targets(loss):
    y = np.hstack([Y * 1e4 + 5e4, X[:, :1] * 1e-3])
    scaled, plain = mlp(2), mlp(2, scaled=False)
    settings = {"loss": loss, "optimizer": "sgd", "epochs": 2, "seed": 0}

    scaled.fit(X, y, **settings)
    plain.fit(X, (y - y.mean(0)) / y.std(0), **settings)

    assert_allclose((scaled.predict(X) - y.mean(0)) / y.std(0), plain.predict(X), atol=1e-4)


@pytest.mark.parametrize("weights", [None, [1, 1.0001]])
def test_outputs_of_different_scales_count_alike(weights):
    x = nbnn.Input((3,))
    h = L.Dense(16, "tanh")(x)
    model = nbnn.Model(x, [L.TargetScaling()(L.Dense(1)(h)) for _ in "ab"], seed=0)
    y = [Y * 1e6, X[:, :1] * 1e-3]

    model.fit(X, y, loss="mse", loss_weights=weights, optimizer="sgd", epochs=60)

    assert min(map(r2_score, y, model.predict(X))) > 0.98


def test_a_saved_copy_trains_like_its_original_and_keeps_its_first_scale(tmp_path):
    model, y = mlp(), Y * 1e4 + 2e4
    for rows in (256, 40):
        model.save(tmp_path / "m.nbnn")
        copy = nbnn.load(tmp_path / "m.nbnn", device="reference")
        for each in (model, copy):
            each.fit(X[:rows], y[:rows], loss="mse", optimizer="sgd", seed=0)
        assert_array_equal(copy.predict(X), model.predict(X))

    assert_allclose([model.get_params()[f"out_{role}"][0] for role in ("mean", "variance")], [y.mean(), y.var()], 1e-5)


def test_code_and_a_fork_repeat_a_scaled_run():
    run = mlp().fit(X, Y * 1e6, loss="mse", optimizer="sgd", epochs=2).wait()
    scope = {"model": run.model.clone(), "x": X, "y": Y * 1e6}

    exec(run.to_code(), scope)

    assert_same_run(run, scope["run"])
    assert_array_equal(run.fork(0).wait().model.predict(X), run.model.predict(X))
    assert not any(each.flag for each in run.inspect().layers.values())


def test_only_real_training_targets_with_weight_set_the_scale():
    ids = np.array([[1, 2, 0], [2, 0, 0], [1, 1, 1]])
    y = np.array([[10, 20, 0], [60, 0, 0], [1e9, 1e9, 1e9]])
    layers = [L.Embedding(3, 1, mask_zero=True), L.TargetScaling(name="out")]
    model = nbnn.Sequential([nbnn.Input((None,), dtype="int32"), *layers], device="reference")

    model.fit(ids, y, loss="mse", sample_weight=[1, 1, 0], validation_data=(ids, y))

    assert_allclose([model.get_params()["out_mean"], model.get_params()["out_variance"]], [[30], [1400 / 3]], 1e-6)


def test_a_source_sets_the_scale_with_all_of_its_batches():
    model, y = mlp(), np.sort(Y, 0) * 100

    model.fit([(X[:200], y[:200]), (X[200:], y[200:])], loss="mse")

    assert_allclose(model.get_params()["out_variance"], y.var(), rtol=1e-5)


def test_the_quantiles_of_one_target_share_its_scale():
    def pinball(t, p):
        return ops.maximum([0.1, 0.9] * (t - p), [-0.9, -0.1] * (t - p))

    model, y = mlp(2, device="cpu"), (Y + np.random.default_rng(1).normal(size=Y.shape)) * 1e5

    model.fit(X, y, loss=pinball, optimizer=nbnn.optimizers.SGD(0.1), epochs=60)

    assert_allclose((y < model.predict(X)).mean(0), [0.1, 0.9], atol=0.04)


def test_the_layer_may_be_nested_and_followed_by_a_reshape():
    x, y = nbnn.Input((3,)), Y[:, 0] * 1e4 + 1e6
    model = nbnn.Model(x, nbnn.Sequential([L.Dense(1), L.TargetScaling()])(x)[:, 0], seed=0, device="reference")

    model.fit(X, y, loss="mse", optimizer=nbnn.optimizers.SGD(0.1), epochs=5)

    assert r2_score(y, model.predict(X)) > 0.999


def test_a_layer_that_ends_no_output_must_be_adapted_by_hand():
    model = nbnn.Sequential([nbnn.Input((3,)), L.Dense(1), L.TargetScaling(), L.ReLU()], device="reference")

    with pytest.raises(nbnn.TrainingError, match="last layer"):
        model.fit(X, Y, loss="mse")


def test_a_fit_that_is_refused_leaves_the_scale_unset():
    model = mlp()

    with pytest.raises(ValueError, match="not both"):
        model.fit(X, Y * 100, loss="mse", epochs=1, steps=1)
    model.fit(X, Y + 7, loss="mse")

    assert_allclose(model.get_params()["out_mean"], Y.mean() + 7, rtol=1e-6)


@pytest.mark.parametrize("loss", ["mse", lambda t, p: (t - p) ** 2])
@pytest.mark.parametrize(("scale", "is_far"), [(1e4, True), (1e-3, True), (2, False)])
def test_a_run_without_the_layer_names_it_and_leaves_the_weights_alone(loss, scale, is_far):
    model = mlp(scaled=False)
    before, settings = model.predict(X), {"loss": loss, "optimizer": nbnn.optimizers.SGD(0)}

    assert ("L.TargetScaling()" in notes(model.fit(X, Y * scale, **settings))) == is_far
    assert not notes(model.fit(X, Y * scale, scale_targets=False, **settings))
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("asked", [True, ["dense2"]])
def test_scale_targets_insists_on_the_layer(asked):
    with pytest.raises(nbnn.TrainingError, match="TargetScaling"):
        mlp(scaled=False).fit(X, Y, loss="mse", scale_targets=asked)
