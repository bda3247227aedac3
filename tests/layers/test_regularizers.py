import numpy as np
import pytest
import torch
from nbnn.regularizers import L1, L1L2, L2
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import ops

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(10, 3)).astype(np.float32), RANDOM.normal(size=(10, 3)).astype(np.float32)


def penalty_of(model, x=X):
    return model.evaluate(x, model.predict(x), loss="mse")["loss"]


def squares(model, *names):
    return sum((model.get_params()[name].astype(float) ** 2).sum() for name in names)


def dense(**settings):
    return nbnn.Sequential([nbnn.Input((3,)), L.Dense(3, name="d", bias_initializer="ones", **settings)], seed=0)


def test_penalties_train_as_in_pytorch(device_name):
    model = dense(kernel_regularizer=L1L2(0.02, 0.1), bias_regularizer="l2", activity_regularizer=L1(0.05))
    model.device = device_name
    weight, bias = (torch.tensor(each, requires_grad=True) for each in model.get_params().values())
    optimizer, losses = torch.optim.SGD([weight, bias], 0.1), []
    for start in [0, 4, 8] * 2:
        y = torch.tensor(X[start : start + 4]) @ weight.T + bias
        loss = torch.mean((y - torch.tensor(Y[start : start + 4])) ** 2) + 0.05 * y.abs().sum() / len(y)
        loss = loss + 0.02 * weight.abs().sum() + 0.1 * weight.square().sum() + 0.01 * bias.square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    run = model.fit(X, Y, loss="mse", optimizer=nbnn.optimizers.SGD(0.1), epochs=2, batch_size=4, shuffle=False)

    assert_allclose(run.history["step_loss"], losses, rtol=1e-5)
    assert_allclose(model.get_params()["d_weight"], weight.detach(), atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("kind", "arguments", "shape", "settings"),
    [
        ("Conv2D", (2, 3), (5, 5, 2), "kernel bias activity"),
        ("Conv2DTranspose", (2, 3), (5, 5, 2), "kernel bias"),
        ("DepthwiseConv2D", (3,), (5, 5, 2), "depthwise bias"),
        ("SeparableConv2D", (2, 3), (5, 5, 2), "depthwise pointwise"),
        ("BatchNormalization", (), (4,), "gamma beta"),
        ("LayerNormalization", (), (4,), "gamma beta"),
        ("GroupNormalization", (2,), (4,), "gamma beta"),
        ("Embedding", (5, 2), (4,), "embeddings"),
        ("GRU", (2,), (3, 4), "kernel recurrent bias"),
    ],
)
def test_each_setting_gives_the_loss_that_it_gives_in_keras(keras, kind, arguments, shape, settings):
    x, models = np.ones((2, *shape), np.float32), []
    for library in (nbnn, keras):
        factors = enumerate(settings.split(), start=1)
        chosen = {f"{name}_regularizer": library.regularizers.L2(0.1 * n) for n, name in factors}
        models.append(library.Sequential([library.Input(shape), getattr(library.layers, kind)(*arguments, **chosen)]))
    ours, theirs = models
    ours.set_params({name: np.full_like(each, 0.5) for name, each in ours.get_params().items()})
    theirs.set_weights([np.full_like(each, 0.5) for each in theirs.get_weights()])
    theirs.compile(loss="mse")

    assert penalty_of(ours, x) == pytest.approx(theirs.evaluate(x, theirs.predict(x, verbose=0), verbose=0), rel=1e-4)


def test_attention_and_both_directions_of_a_recurrent_layer_are_penalized():
    x = nbnn.Input((2, 3))
    y = L.Bidirectional(L.LSTM(2, return_sequences=True, recurrent_regularizer=L2(1)))(x)
    model = nbnn.Model(x, L.MultiHeadAttention(1, 2, kernel_regularizer=L2(1))(y, y), seed=0)
    names = [name for name in model.get_params() if "weight_hh" in name or "proj_weight" in name]

    assert len(names) == 4
    assert penalty_of(model, X.reshape(5, 2, 3)) == pytest.approx(squares(model, *names), rel=1e-5)


class Block(nbnn.Layer):
    def __init__(self):
        self.inner = L.Dense(3, kernel_regularizer=L2(1))

    def build(self, x):
        return self.inner(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.Dense(3, kernel_regularizer=L2(1)),
        lambda: L.Dense(3, kernel_regularizer=lambda weight: ops.sum(weight**2)),
        Block,
    ],
)
def test_a_shared_layer_counts_once_and_a_frozen_one_not_at_all_in_files_too(make, tmp_path):
    x, layer = nbnn.Input((3,)), make()
    model = nbnn.Model(x, layer(layer(x)), seed=0)
    model.save(tmp_path / "m.nbnn")

    for each in (model, nbnn.load(tmp_path / "m.nbnn")):
        assert penalty_of(each) == pytest.approx(squares(model, next(iter(model.get_params()))), rel=1e-5)
        each.trainable = False
        assert penalty_of(each) == 0


def test_a_regularizer_is_a_setting_in_configs_code_and_edits(tmp_path):
    model = dense(kernel_regularizer=L2(0.5), bias_regularizer="l1")
    expected, names = 0.5 * squares(model, "d_weight") + 0.03, {}
    exec(model.to_code(), names)

    for each in (model, names["model"], nbnn.from_config(model.to_config())):
        assert each["d"].kernel_regularizer == L2(0.5)
        assert penalty_of(each) == pytest.approx(expected, rel=1e-5)
    model.export_onnx(tmp_path / "m.onnx")
    model.export_mxnet(tmp_path / "m")
    model["d"].configure(kernel_regularizer=None)
    assert penalty_of(model) == pytest.approx(0.03)


@pytest.mark.parametrize("regularizer", [L2(1), lambda y: ops.sum(y**2)])
def test_a_penalty_on_the_output_leaves_padding_out(regularizer):
    layers = [L.Embedding(4, 2, mask_zero=True), L.Dense(2, bias_initializer="ones", activity_regularizer=regularizer)]
    model = nbnn.Sequential([nbnn.Input((3,), dtype="int32"), *layers], seed=0)
    ids = np.array([[1, 2, 3], [3, 0, 0], [2, 1, 0]])

    assert penalty_of(model, ids) == pytest.approx((model.predict(ids)[ids > 0] ** 2).sum() / 3, rel=1e-5)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"Unknown regularizer 0\.01"):
        dense(kernel_regularizer=0.01)
    with pytest.raises(ValueError, match="L2 needs a number of 0 or more"):
        L2(-1)
    with pytest.raises(nbnn.TrainingError, match="fit needs one"):
        dense(kernel_regularizer="l2").fit(X)
