"""Loss weights, outputs without a loss, and losses that layers add."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn.network.trace import current_trace

X, Y = np.array([[1.0], [2.0], [3.0]]), np.array([[1.0], [0.0], [2.0]])
SGD = nbnn.optimizers.SGD(0.1)


class Penalty(nbnn.Layer):
    by_row: bool = True

    def build(self, x):
        current_trace().losses.append((x * x).sum(1) if self.by_row else (x * x).mean())
        return x


def line(*layers):
    model = nbnn.Sequential([nbnn.Input((1,)), L.Dense(1, use_bias=False, name="line"), *layers], device="reference")
    model.set_params({"line_weight": [[2.0]]})
    return model


def two_outputs():
    x = nbnn.Input((1,))
    model = nbnn.Model(x, [L.Dense(1, use_bias=False, name=name)(x) for name in "ab"], device="reference")
    model.set_params({"a_weight": [[2.0]], "b_weight": [[1.0]]})
    return model


@pytest.mark.parametrize("by_row", [True, False])
def test_an_added_loss_counts_in_training_validation_and_evaluate(by_row):
    model = line(Penalty(by_row))
    total = lambda w: np.mean((w * X - Y) ** 2 + (w * X) ** 2)  # noqa: E731
    after = 2 - 0.1 * np.mean(2 * (2 * X - Y) * X + 4 * X**2)

    history = model.fit(X, Y, loss="mse", optimizer=SGD, validation_data=(X, Y)).history

    assert_allclose([history["loss"][0], history["val_loss"][0]], [total(2), total(after)], rtol=1e-5)
    assert_allclose(model.evaluate(X, Y)["loss"], total(after), rtol=1e-5)


def test_a_module_adds_it_to_its_loss():
    module = nbnn.Module(line(Penalty()), (3, 1), loss="mse")
    module.forward(X, Y)
    assert_allclose(module.get_loss(), np.mean((2 * X - Y) ** 2 + 4 * X**2), rtol=1e-6)


def test_added_losses_alone_train_a_model():
    model = line(Penalty())
    model.fit(X, optimizer=SGD, validation_data=(X, None)).wait()
    assert_allclose(model.evaluate(X)["loss"], np.mean(((2 - 0.4 * np.mean(X**2)) * X) ** 2), rtol=1e-4)
    with pytest.raises(nbnn.TrainingError, match="fit needs one"):
        line().fit(X)
    with pytest.raises(TypeError, match="needs a loss"):
        model.fit(X, Y)


@pytest.mark.parametrize("weights", [[1, 0.25], {"b": 0.25}])
def test_loss_weights_scale_the_total_and_are_remembered(weights, tmp_path):
    model = two_outputs()
    history = model.fit(X, [Y, Y], loss="mse", loss_weights=weights, optimizer=SGD).history
    model.save(tmp_path / "m.nbnn")
    found = nbnn.load(tmp_path / "m.nbnn").evaluate(X, [Y, Y])

    assert_allclose(history["b_loss"], [np.mean((X - Y) ** 2)], rtol=1e-6)
    assert_allclose(model.get_params()["b_weight"], 1 - 0.025 * np.mean(2 * (X - Y) * X), rtol=1e-6)
    assert_allclose(found["loss"], found["a_loss"] + found["b_loss"] / 4, rtol=1e-6)


@pytest.mark.parametrize("y", [Y, [None, Y], {"b": Y}])
def test_an_output_may_have_no_loss(y):
    run = two_outputs().fit(X, y, loss=[None, "mse"])
    assert_allclose(run.history["loss"], [np.mean((X - Y) ** 2)], rtol=1e-6)
    assert run.model.get_params()["a_weight"] == 2
    assert run.report().output == "b"
