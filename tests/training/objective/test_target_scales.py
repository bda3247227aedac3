"""Regression on targets of any scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import nbnn
from nbnn import layers as L
from tests.api.samples import assert_same_run

X = np.random.default_rng(0).normal(size=(256, 3)).astype(np.float32)
Y = X @ [[0.8], [-0.5], [0.3]]


def mlp(units=1, device="cpu"):
    return nbnn.Sequential([nbnn.Input((3,)), L.Dense(16, "tanh"), L.Dense(units)], seed=0, device=device)


@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1e-6, 0), (1, 1e5), (3e4, 2e5)])
@pytest.mark.parametrize(("loss", "optimizer"), [("mse", "adam"), ("mse", "sgd"), ("mae", "adamw"), ("huber", "adam")])
def test_targets_of_any_scale_are_learned_and_reported_in_their_units(scale, offset, loss, optimizer):
    model, y = mlp(), Y * scale + offset
    history = model.fit(
        X, y, loss=loss, optimizer=optimizer, epochs=100, metrics=["mse"], validation_data=(X, y)
    ).history
    w = model.get_params()
    by_hand = np.tanh(X @ w["dense1_weight"].T + w["dense1_bias"]) @ w["dense2_weight"].T + w["dense2_bias"]

    assert r2_score(y, by_hand) > 0.98
    assert_allclose(history["val_mse"][-1], np.mean((model.predict(X) - y.astype(np.float32)) ** 2), rtol=1e-4)


def test_each_column_has_its_own_scale():
    model, y = mlp(2), np.hstack([Y * 1e6, X[:, :1] * 1e-3])
    model.fit(X, y, loss="mse", epochs=100)
    assert r2_score(y, model.predict(X), multioutput="raw_values").min() > 0.98


def test_a_loaded_model_goes_on_in_the_same_units(tmp_path):
    model, y = mlp(), Y * 0.01
    model.fit(X, y, loss="mse", epochs=100)
    model.save(tmp_path / "m.nbnn")
    run = nbnn.load(tmp_path / "m.nbnn").fit(X, y, loss="mse", optimizer="sgd", epochs=100)
    assert run.history["epoch_loss"][-1] < model.evaluate(X, y)["loss"] * 0.9


def test_code_repeats_a_scaled_run():
    run = mlp().fit(X, Y * 1e6, loss="mse", epochs=2).wait()
    scope = {"model": run.model.clone(), "x": X, "y": Y * 1e6}
    exec(run.to_code(), scope)
    assert_same_run(run, scope["run"])
    assert not any(each.flag for each in run.inspect().layers.values())


@pytest.mark.parametrize(("y", "settings"), [(Y * 2 + 1, {}), (Y * 100, {"scale_targets": False})])
def test_other_targets_get_the_plain_step(y, settings):
    model = nbnn.Sequential([nbnn.Input((3,)), L.Dense(1, use_bias=False)], seed=0, device="reference")
    w = model.get_params()["dense1_weight"].T
    model.fit(X, y, loss="mse", optimizer="sgd", batch_size=256, **settings)
    assert_allclose(model.get_params()["dense1_weight"].T, w - 0.02 * X.T @ (X @ w - y) / 256, rtol=1e-5)


@pytest.mark.parametrize("size", [100, 0.01])
def test_targets_as_large_as_the_inputs_are_left_alone(size):
    x, settings = (X + 1) * size, {"loss": "mse", "epochs": 2}
    models = [nbnn.Sequential([nbnn.Input((3,)), L.Dense(1)], seed=0, device="reference") for _ in "ab"]
    for _ in range(2):
        assert_same_run(
            models[0].fit(x, x[:, 0], **settings), models[1].fit(x, x[:, 0], scale_targets=False, **settings)
        )


def test_targets_without_weight_do_not_set_the_scale():
    counts = np.arange(256) % 2
    runs = [
        mlp(device="reference").fit(X, np.where(counts, Y[:, 0] * 100, other), loss="mse", sample_weight=counts)
        for other in (0, 1e9)
    ]
    assert_same_run(*runs)


@pytest.mark.parametrize(
    "head",
    [
        lambda x, h: L.Dense(1)(h)[:, 0],
        lambda x, h: nbnn.ops.squeeze(L.Dense(1)(h), -1),
        lambda x, h: L.ReLU()(L.Dense(1)(h)),
        lambda x, h: L.Dense(1, "softplus")(h),
        lambda x, h: L.Dense(1, use_bias=False)(x) + L.Dense(1)(h),
        lambda x, h: L.Add()([L.Dense(1)(x), L.Dense(1)(h)]),
        lambda x, h: L.Conv1D(1, 1)(L.Reshape((1, 16))(h)),
    ],
    ids=["subscript", "squeeze", "relu", "softplus", "wide and deep", "add", "convolution"],
)
def test_other_heads_learn_large_targets_too(head):
    x, y = nbnn.Input((3,)), Y * 500 + 4000
    model = nbnn.Model(x, head(x, L.Dense(16, "tanh")(x)), seed=0, device="reference")
    model.fit(X, y, loss="mse", optimizer=nbnn.optimizers.Adam(0.02), epochs=8)
    assert r2_score(y, model.predict(X).ravel()) > 0.95


def test_a_sum_with_an_input_or_a_softplus_near_zero_is_not_scaled():
    x = nbnn.Input((3,))
    for output in (x[:, :1] + L.Dense(1)(x), L.Dense(1, "softplus")(x)):
        with pytest.raises(ValueError, match="scale_targets needs"):
            nbnn.Model(x, output).fit(X, abs(Y) / 1000, loss="mse", scale_targets=True)


@pytest.mark.parametrize(
    "optimizer",
    [
        nbnn.optimizers.SGD(1e-4, momentum=0.9),
        nbnn.optimizers.SGD(nbnn.schedules.Cosine(1e-3, 8)),
        nbnn.optimizers.Adam(1),
    ],
)
def test_a_rate_that_was_chosen_for_large_targets_trains_on_them_as_they_are(optimizer):
    settings = {"loss": "mse", "optimizer": optimizer}
    runs = [mlp(device="reference").fit(X, Y * 100, scale_targets=each, **settings) for each in (None, False)]
    assert_same_run(*runs)
