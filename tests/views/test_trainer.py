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
def test_each_output_gets_a_loss_that_suits_it(data, connect, by_name):
    x, labels, prices = nbnn.Input((4,)), np.array(["a", "b", "c"])[data[1]], data[0][:, 0]
    outputs = [nbnn.layers.Dense(3, name="kind")(x), nbnn.layers.Dense(1, name="price")(x)]
    y = {"price": prices, "kind": labels} if by_name else [labels, prices]
    form = nbnn.Model(x, outputs, device="reference").trainer(data[0], y)

    assert connect(TrainerView, form).ask("start", fields=form.fields)["kind"] == "done"

    assert 'loss=["cross_entropy", "mse"]' in form.code


def start(browser, form, **fields):
    outcome = browser.ask("start", fields=form.fields | {"epochs": "2"} | fields, after=len(form.runs))
    assert outcome["kind"] == "done", outcome
    return form.run


def test_a_try_after_a_ruinous_one_begins_from_fresh_weights_and_both_are_compared(model, data, connect):
    twin, form = model.clone(), model.trainer(*data)
    browser = connect(TrainerView, form)

    start(browser, form, optimizer="sgd", learning_rate="1000").wait()
    start(browser, form, learning_rate="0.1").wait()
    twin.fit(*data, loss="cross_entropy", optimizer=nbnn.optimizers.SGD(0.1), epochs=2, validation_split=0.1)

    assert_equal(model.get_params(), twin.get_params())
    assert nbnn.compare(form.runs).differences["learning_rate"] == [1000, 0.1]
    assert browser.state["comparison_view"].startswith("anywidget:")


def test_after_a_try_that_diverged_from_trained_weights_the_next_begins_where_that_one_did(model, data, connect):
    twin = model.fit(*data, loss="cross_entropy").model.clone()
    form = model.trainer(*data)
    browser = connect(TrainerView, form)

    start(browser, form, optimizer="sgd", learning_rate="3e38", epochs="20")
    browser.wait_until(lambda: browser.state["fields"]["weights"] == "earlier")
    start(browser, form, learning_rate="0.1").wait()
    twin.fit(*data, loss="cross_entropy", optimizer=nbnn.optimizers.SGD(0.1), epochs=2, validation_split=0.1)

    assert form.runs[0].state == "failed"
    assert_equal(model.get_params(), twin.get_params())


def test_weights_that_a_cell_has_trained_are_gone_on_from_and_never_lost(model, data, connect):
    form = model.trainer(*data)
    browser = connect(TrainerView, form)
    trained = model.fit(*data, loss="cross_entropy").model.get_params()
    browser.view.catch_up()
    assert browser.state["fields"]["weights"] == "present"

    first = start(browser, form, weights="fresh").wait().model.get_params()
    start(browser, form, weights="fresh", learning_rate="0.5").wait()

    browser.ask("use_weights", place=-1)
    assert_equal(model.get_params(), trained)
    assert browser.state["status"]["holds_earlier"]
    browser.ask("use_weights", place=0)
    assert_equal(model.get_params(), first)
    assert browser.state["status"]["held"] == 0


def test_a_start_that_fails_leaves_the_weights(model, data, connect):
    trained = model.fit(*data, loss="cross_entropy").model.get_params()
    form = model.trainer(*data)

    connect(TrainerView, form).ask("start", fields=form.fields | {"weights": "fresh", "loss": "mse"}, after=0)

    assert_equal(model.get_params(), trained)


def test_start_acts_once_for_two_clicks_and_replaces_the_try_under_way(model, data, connect):
    form = model.trainer(*data)
    browser = connect(TrainerView, form)

    for _ in range(2):
        browser.ask("start", fields=form.fields | {"epochs": "100,000"}, after=0)
    assert len(form.runs) == 1
    start(browser, form).wait()

    assert [run.state for run in form.runs] == ["stopped", "finished"]


def test_the_rate_is_found_for_the_weights_that_start_would_begin_from(model, data, connect):
    model.device = "cpu"
    expected = model.find_learning_rate(*data, loss="cross_entropy", optimizer="sgd", validation_split=0.1)
    ruined = model.fit(*data, loss="cross_entropy", optimizer=nbnn.optimizers.SGD(1e4)).model.get_params()
    form = model.trainer(*data)

    typed = form.fields | {"weights": "fresh", "optimizer": "sgd", "learning_rate": ""}
    outcome = connect(TrainerView, form).ask("find_rate", fields=typed)

    assert (float(outcome["rate"]), outcome["text"]) == (expected.rate, str(expected))
    assert_equal(model.get_params(), ruined)


def test_the_still_has_each_try_and_fork_and_the_settings_that_were_only_typed(model, data, connect):
    form = model.trainer(*data)
    browser = connect(TrainerView, form)
    start(browser, form, learning_rate="0.25").wait().fork(2, learning_rate=0.125, name="<i>side").wait()
    before = browser.view.edition()

    browser.ask("edit_form", fields=form.fields | {"batch_size": "7"})

    bundle, _ = browser.view.still().mimebundle()
    assert browser.view.edition() != before
    assert all(each in bundle["text/html"] for each in ("<img", "Adam(0.25)", "0.125", "&lt;i&gt;side", "batch_size=7"))
