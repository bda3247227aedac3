import numpy as np
import pytest
from nbnn.optimizers import SGD

import nbnn
from nbnn import views
from nbnn.views.comparison.view import ComparisonView
from nbnn.views.run.view import RunView


def fit(model, data, rate, **settings):
    settings = {"loss": "cross_entropy", "epochs": 20, "batch_size": 10} | settings
    return model.clone().fit(*data, optimizer=SGD(rate), **settings).wait()


def cells(browser, part):
    return {row["label"]: row["cells"] for row in browser.state["compared"][part]}


def test_a_blown_up_run_offers_a_rate_that_was_tried_and_an_empty_field_takes_it(model, data, connect):
    run = fit(model, (data[0], np.roll(data[1], 1)), 1e4)
    browser = connect(RunView, run)
    found = browser.state["snapshot"]["assessment"]
    assert (found["verdict"]["is_broken"], found["verdict"]["step"], found["log_scale"]) == (True, 0, True)
    shares = np.bincount(data[1]) / len(data[1])
    assert found["guess"] == {"label": "constant guess", "value": pytest.approx(-shares @ np.log(shares))}
    svg = views.mimebundle(run)[0]["image/svg+xml"]
    assert all(words in svg for words in ("constant guess 1.", "blown up"))

    rate = float(browser.ask("find_retry_rate")["rate"])
    browser.ask("retry", step=0, learning_rate=" ")

    assert run.wait().learning_rate == rate < 100


def test_a_run_that_blew_up_does_not_flatten_its_rivals_and_equal_names_are_numbered(model, data, connect):
    calm = fit(model, data, 0.1, name="try")
    wild = fit(model, data, 0.1, name="try", changes={30: {"learning_rate": 1e7}})

    browser = connect(ComparisonView, nbnn.compare(calm, wild))

    assert [run["name"] for run in browser.state["compared"]["runs"]] == ["try (1)", "try (2)"]
    assert calm.history["step_loss"].max() < browser.state["compared"]["spans"]["loss"]["high"] < 10
    assert cells(browser, "differences")["later rates"] == ["\N{EN DASH}", "1e+07 from step 30"]
    assert cells(browser, "results")["state"] == ["finished", "finished, blown up"]


def test_a_fork_keeps_its_own_history_after_its_parent_was_rewound(model, data, connect):
    run = fit(model, data, 0.1)
    fork = run.fork(50).wait()
    run.retry(10, 0.01).wait()

    steps, _, _, losses = connect(ComparisonView, nbnn.compare(run, fork)).curves["1:loss"].T

    assert steps[0] <= 11
    assert losses.tolist() == fork.history["step_loss"][int(steps[0]) - 1 :].tolist()


def test_restored_weights_are_named_in_the_examples_and_in_a_comparison(model, data, connect):
    run = fit(model, data, 0.1, validation_split=0.25, changes={30: {"learning_rate": 1e3}}).restore_best()
    best = run.best_step

    browser = connect(ComparisonView, nbnn.compare(run))

    assert connect(RunView, run).ask("report", output="")["caption"].endswith(f"weights of step {best}.")
    assert browser.state["compared"]["runs"][0]["restores"]["text"].endswith(f"step {best}")
    assert cells(browser, "results")["val_loss"] == [f"{run.history['val_loss'].min():.4g}"]


def test_a_regressions_examples_have_its_error_and_its_worst_rows_and_say_when_they_are_a_sample(model, connect):
    x = np.random.default_rng(0).normal(size=(2500, 4))
    y = x[:, :3].copy()
    y[1234] = 500
    run = model.fit(x, y, loss="mse", steps=1).wait()
    whole = model.fit(x[1200:1300], y[1200:1300], loss="mse", steps=1).wait()

    sampled, report = (connect(RunView, each).ask("report", output="") for each in (run, whole))

    assert "a sample of 2,000 of the 2,500 training rows" in sampled["caption"]
    assert f"error {np.abs(model.predict(x) - y)[1200:1300].mean():.4g}," in report["summary"]
    assert (report["worst"][0]["row"], report["worst"][0]["true"]) == (34, "500, 500, 500")
