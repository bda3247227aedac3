import json

import numpy as np

import nbnn
from nbnn import views
from nbnn.sweeps.trial import Trial
from nbnn.views.sweep.view import SweepView
from tests.sweeps.studies import FIT, RATES, data, linear


def test_it_follows_the_trials_until_stop_is_clicked(connect):
    sweep = nbnn.sweep(linear, RATES, *data(), loss="mse", epochs=10**6, workers=1)
    browser = connect(SweepView, sweep)
    browser.wait_until(lambda: "0:val_loss" in browser.curves)

    browser.ask("stop")

    browser.wait_until(lambda: browser.state["compared"]["state"] == "stopped")
    last = [sweep.best_trial.epochs, sweep.best_score]
    assert browser.curves["0:val_loss"][-1, [0, 3]].tolist() == [float(np.float32(each)) for each in last]
    assert browser.ask("zoom", first=2, last=3)["lengths"] == {"0:val_loss": 4, "0:loss": 4}


def test_its_message_stays_small_for_many_long_trials_and_keeps_the_broken_ones(connect):
    sweep = nbnn.sweep(linear, RATES, *data(), loss="mse").wait()
    history = {"loss": [1.0] * 5000, "val_loss": [1.0] * 5000}
    sweep._halving.trials = [Trial(number, {"units": number}, "dropped", 1.0, {}, history) for number in range(500)]
    sweep._halving.trials.append(Trial(500, {}, "failed", error="No."))

    browser = connect(SweepView, sweep)

    assert len(json.dumps(browser.state["compared"])) + sum(rows.nbytes for rows in browser.curves.values()) < 120_000
    assert browser.state["compared"]["trials"][-1]["error"] == "No."


def test_the_still_names_the_settings_as_text():
    sweep = nbnn.sweep(lambda tag: linear(), {"tag": [r"$\<b>$"]}, *data(), **FIT).wait()

    still, _ = views.mimebundle(sweep)

    assert r"#0 ($\&lt;b&gt;$)" in still["image/svg+xml"]
    assert f"{sweep.best_score:.4g}" in still["text/plain"]


def test_it_names_the_winner_and_lists_an_earlier_sweep_to_be_stopped(connect):
    earlier = nbnn.sweep(linear, RATES, *data(), loss="mse", epochs=10**6, workers=1, name="earlier")
    sweep = nbnn.sweep(linear, RATES, *data(), **FIT).wait()
    browser = connect(SweepView, sweep)
    (other,) = browser.state["compared"]["others"]

    browser.ask("stop_other", key=other["key"])

    browser.wait_until(lambda: not browser.state["compared"]["others"])
    assert (other["name"], earlier.state, earlier.trials[-1].state) == ("earlier", "stopped", "skipped")
    winner = f"#{sweep.best_trial.number} wins with the lowest val_loss, {sweep.best_score:.4g}: learning_rate"
    assert browser.state["compared"]["leader"].startswith(winner)
