"""Own layers, losses and metrics, through fit, the compiler and files."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import mean_pinball_loss, top_k_accuracy_score
from torch.nn import functional as F

import nbnn
from nbnn import Input, Model, Sequential, ShapeError, ops
from nbnn import layers as L
from nbnn.graph.node import variable
from nbnn.inspection.profiler import _kernels
from tests.layers.running import normal
from tests.support import ROOT, assert_close


class Sampling(nbnn.Layer):
    def build(self, mean, log_var):
        self.add_loss(0.5 * (mean**2 + ops.exp(log_var) - 1 - log_var).sum(-1))
        return mean + ops.exp(0.5 * log_var) * self.random_normal(mean.shape)


class Snake(nbnn.Layer):
    def build(self, x):
        return x + ops.sin(x * self.param("frequency", x.shape[-1], 0.5)) ** 2


class Reversed(nbnn.Layer):
    def __init__(self):
        self.dense = L.Dense(3)

    def build(self, x):
        y = self.dense(x)
        return ops.custom_gradient(y, {y: lambda dy: -0.5 * dy})


def test_an_own_elementwise_layer_adds_no_kernel_after_loading_too():
    plain, own = (Sequential([Input(16), L.Dense(32), middle, L.Dense(4)]) for middle in (L.ReLU(), Snake()))

    counts = [len(_kernels(each, [variable((8, 16))])) for each in (plain, own, nbnn.from_config(own.to_config()))]

    assert counts == [counts[0]] * 3


def test_an_own_layer_is_drawn_with_its_class_and_its_parameters(tmp_path):
    model = Sequential([Input(5), Reversed(name="flip")])

    nbnn.from_config(model.to_config()).export_graph(tmp_path / "graph.svg")

    assert all(f">{text}<" in (tmp_path / "graph.svg").read_text() for text in ("flip", "Reversed", "18 params"))


ELSEWHERE = """
import numpy as np, nbnn
model, x = nbnn.load("model.nbnn", device="reference"), np.load("x.npy")
predicted = model.predict(x)
model.fit(x, x, loss="mse", epochs=2, batch_size=4, seed=1).wait()
np.savez("results.npz", predicted=predicted, loss=model.evaluate(x, x)["loss"], **model.get_params())
"""


def test_a_saved_model_predicts_and_trains_where_its_classes_are_not_defined(tmp_path, monkeypatch):
    x, given = normal(8, 3), Input(3)
    code = Sampling()([L.Dense(2)(given), Snake()(L.Dense(2)(given))])
    model = Model(given, Reversed()(code), seed=0, device="reference")
    model.save(tmp_path / "model.nbnn")
    np.save(tmp_path / "x.npy", x)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    subprocess.run([sys.executable, "-c", ELSEWHERE], cwd=tmp_path, check=True)

    predicted = model.predict(x)
    model.fit(x, x, loss="mse", epochs=2, batch_size=4, seed=1).wait()
    want = {"predicted": predicted, "loss": model.evaluate(x, x)["loss"], **model.get_params()}
    np.testing.assert_equal(dict(np.load(tmp_path / "results.npz")), want)


@pytest.mark.parametrize("batch_size", [None, 3000])
def test_a_layer_samples_for_each_row_in_predict(batch_size):
    inputs, ones = [Input(2), Input(2)], np.ones((20_000, 2), np.float32)

    drawn = Model(inputs, Sampling()(inputs)).predict([ones * 3, ones * np.log(4)], batch_size)

    assert np.allclose([drawn.mean(0), drawn.std(0)], [[3], [2]], atol=0.05)
    assert len(np.unique(drawn, axis=0)) == len(ones)


def test_a_penalty_on_weights_takes_the_step_of_weight_decay():
    class Penalized(L.Dense):
        def build(self, x):
            self.add_loss(0.05 * ops.square(self.weight_for(x)).sum())
            return super().build(x)

    x, y, linear = normal(8, 3), normal(8, 2), torch.nn.Linear(3, 2, bias=False)
    model = nbnn.from_config(Sequential([Input(3), Penalized(2, use_bias=False, name="p")]).to_config())
    model.set_params({"p_weight": linear.weight.detach().numpy()})

    model.fit(x, y, loss="mse", optimizer=nbnn.optimizers.SGD(0.5, momentum=0), steps=1).wait()

    F.mse_loss(linear(torch.tensor(x)), torch.tensor(y)).backward()
    torch.optim.SGD(linear.parameters(), 0.5, weight_decay=0.1).step()
    assert_close(model.get_params()["p_weight"], linear.weight.detach())


def test_losses_and_metrics_as_users_write_them():
    def smoothed(y_true, logits):
        return ops.categorical_crossentropy(ops.one_hot(y_true, 5) * 0.9 + 0.02, logits, from_logits=True)

    def hits(y_true, y_pred):
        return ops.mean(ops.argmax(y_pred, axis=-1) == y_true)

    def top_2(y_true, y_pred):
        return ops.in_top_k(y_true, y_pred, 2)

    def pinball(y_true, y_pred):
        error = y_true - y_pred[:, 0]
        return ops.maximum(0.9 * error, -0.1 * error)

    x, y, model = normal(40, 5), np.arange(40) % 5, Sequential([Input(5), L.Activation("linear")])

    got = model.evaluate(x, y, loss=smoothed, metrics=[hits, top_2, pinball])

    loss = F.cross_entropy(torch.tensor(x), torch.tensor(y), label_smoothing=0.1).item()
    scores = {"top_2": top_k_accuracy_score(y, x), "pinball": mean_pinball_loss(y, x[:, 0], alpha=0.9)}
    assert got == pytest.approx({"loss": loss, "hits": np.mean(x.argmax(1) == y), **scores}, rel=1e-5)


def test_arrays_serve_as_first_values_and_as_operands():
    class Weigh(nbnn.Layer):
        def build(self, x):
            return x * self.param("gain", 3, np.arange(3)) + ops.softmax(np.zeros(3))

    model = nbnn.from_config(Sequential([Input(3), Weigh()]).to_config())

    assert_close(model.predict(np.ones((1, 3))), [[1 / 3, 4 / 3, 7 / 3]])


@pytest.mark.parametrize(
    ("step", "text"),
    [
        (lambda self, row: self.add_loss(row.sum()), "add a loss"),
        (lambda self, row: self.update("last", self.param("last", 3, kind="state") + row), "update a state"),
        (lambda self, row: row + self.random_normal(row.shape), "draw random numbers"),
    ],
)
def test_the_step_of_a_scan_may_do_nothing_on_the_side(step, text):
    class Loop(nbnn.Layer):
        def build(self, x):
            return ops.scan(lambda state, row: step(self, row), [x[0]], [x])

    with pytest.raises(TypeError, match=f"ops.scan cannot {text}"):
        Loop()(Input(3))


def test_an_added_loss_of_more_axes_is_refused():
    with pytest.raises(ShapeError, match=r"one value for each row to the loss, but not \(None, 4\)"):
        Sampling()([Input((4, 2)), Input((4, 2))])
