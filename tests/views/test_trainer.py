import sys

import numpy as np
import pytest
from numpy.testing import assert_equal

import nbnn
from nbnn.views.trainer.view import TrainerView


def test_the_call_that_the_form_shows_trains_to_the_same_bits(model, data, connect):
    twin, form = model.clone(), model.trainer(*data)
    browser = connect(TrainerView, form)

    browser.ask("start", fields=form.fields | {"optimizer": "sgd", "learning_rate": "5e-2", "epochs": "2"})
    exec(browser.state["code"], {"nbnn": nbnn, "model": twin, "x": data[0], "y": data[1]})

    assert_equal(model.get_params(), twin.get_params())
    assert form.run.step == 4
    assert browser.state["run_view"].startswith("anywidget:")


@pytest.mark.parametrize(
    ("field", "typed", "message"),
    [
        ("learning_rate", "fast", "learning rate must be a number, but got 'fast'"),
        ("batch_size", "0", "batch_size must be"),
        ("epochs", "1.5", "Epochs must be a whole number"),
        ("validation_split", "1", "validation_split must be"),
        ("loss", "mse", "(None, 3)"),
    ],
)
def test_a_bad_field_is_explained_and_starts_nothing(model, data, connect, field, typed, message):
    form = model.trainer(*data)

    outcome = connect(TrainerView, form).ask("start", fields=form.fields | {field: typed})

    assert message in outcome["message"]
    assert form.run is None


@pytest.mark.parametrize(
    ("units", "y", "loss"),
    [
        (3, [0, 2], "cross_entropy"),
        (2, ["cat", "dog"], "cross_entropy"),
        (2, np.eye(2), "cross_entropy"),
        (2, [[1, 1], [0, 1]], "binary_cross_entropy"),
        (1, [0, 1], "binary_cross_entropy"),
        (1, [0.5, 3], "mse"),
        (2, [[0.5, 3], [1, 2]], "mse"),
    ],
)
def test_the_form_opens_with_a_loss_that_suits_the_targets(units, y, loss):
    model = nbnn.Sequential([nbnn.Input((1,)), nbnn.layers.Dense(units)])

    assert model.trainer(np.zeros((2, 1)), y).fields["loss"] == loss


@pytest.mark.parametrize("by_name", [False, True])
def test_each_output_gets_a_loss_that_suits_it(data, connect, monkeypatch, by_name):
    x, labels, prices = nbnn.Input((4,)), np.array(["a", "b", "c"])[data[1]], data[0][:, 0]
    outputs = [nbnn.layers.Dense(3, name="kind")(x), nbnn.layers.Dense(1, name="price")(x)]
    for name, value in {"labels": labels, "prices": prices}.items():
        monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
    y = {"price": prices, "kind": labels} if by_name else [labels, prices]
    form = nbnn.Model(x, outputs, device="reference").trainer(data[0], y)

    assert connect(TrainerView, form).ask("start", fields=form.fields)["kind"] == "done"

    targets = '{"price": prices, "kind": labels}' if by_name else "[labels, prices]"
    assert f'{targets}, loss=["cross_entropy", "mse"]' in form.code
