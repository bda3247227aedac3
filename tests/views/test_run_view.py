import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import views
from nbnn.views.run.curves import Curves
from nbnn.views.run.view import RunView

ENDLESS = {"loss": "cross_entropy", "steps": 10**9}


def test_a_finished_run_has_delivered_every_curve_to_its_last_point(model, data, connect):
    run = model.fit(*data, loss="cross_entropy", epochs=5, batch_size=10, validation_split=0.25)
    browser = connect(RunView, run)

    browser.wait_for_state("finished")

    history = run.history
    assert browser.curves.keys() == {*history, "epoch_loss"}
    for name, rows in browser.curves.items():
        assert_allclose(rows[:, 3], history["step_loss" if name == "loss" else name], rtol=1e-6)
        assert_array_equal(rows[:, 0], range(1, 16) if name == "loss" else [3, 6, 9, 12, 15])


def test_deltas_are_numbered_and_add_up_to_the_curve(model, data, connect):
    run = model.fit(*data, **ENDLESS)
    browser = connect(RunView, run)

    browser.wait_until(lambda: sum(bool(update.get("splices")) for update in browser.updates) >= 3)
    browser.ask("stop")
    browser.wait_for_state("stopped")

    assert [update["seq"] for update in browser.updates] == list(range(1, len(browser.updates) + 1))
    for update in browser.updates:
        if (rows := update["curves"].get("loss")) is not None:
            losses = run.history["step_loss"][: int(rows[-1, 0])]
            assert (rows[:, 1].min(), rows[:, 2].max(), rows[-1, 3]) == (losses.min(), losses.max(), losses[-1])


def test_the_buttons_steer_the_run_and_sync_brings_a_snapshot(model, data, connect):
    run = model.fit(*data, **ENDLESS)
    browser = connect(RunView, run)

    for command, state in [("pause", "paused"), ("resume", "running")]:
        assert browser.ask(command)["kind"] == "done"
        browser.wait_for_state(state)
    seen = len(browser.updates)
    browser.ask("sync")
    browser.wait_until(lambda: "snapshot" in [update["kind"] for update in browser.updates[seen:]])
    browser.ask("stop")

    assert run.state == "stopped"
    assert "has stopped" in browser.ask("resume")["message"]


def test_a_queued_run_names_the_one_ahead_and_can_replace_it(model, data, connect):
    first, second = (model.fit(*data, **ENDLESS, name=name) for name in ("first", "second"))
    browser = connect(RunView, second)
    assert (browser.status["state"], browser.status["behind"]) == ("queued", "first")

    browser.ask("replace_previous")

    browser.wait_for_state("running")
    assert (first.state, browser.status["behind"]) == ("stopped", None)


def test_an_ended_run_lists_an_orphan_until_it_is_stopped(model, data, connect):
    orphan = model.clone().fit(*data, **ENDLESS, name="orphan")
    browser = connect(RunView, model.fit(*data, loss="cross_entropy").wait())
    (listed,) = browser.status["others"]

    browser.ask("stop_other", key=listed["key"])

    browser.wait_until(lambda: not browser.status["others"])
    assert (listed["name"], orphan.state) == ("orphan", "stopped")


def test_the_log_and_the_error_reach_the_view(model, data, connect):
    def complain(run):
        print("about to fail")
        raise KeyError("lost")

    run = model.fit(*data, loss="cross_entropy", callbacks=complain)
    browser = connect(RunView, run)

    browser.wait_for_state("failed")

    assert browser.status["log"] == "about to fail\n"
    assert "KeyError: 'lost'" in browser.status["error"]
    with pytest.raises(nbnn.TrainingError):
        run.wait()


def test_a_diverged_run_still_has_its_curve_and_its_still(model, data, connect):
    run = model.fit(data[0], data[0][:, :3], loss="mse", optimizer=nbnn.optimizers.SGD(100), epochs=100)
    browser = connect(RunView, run)

    browser.wait_for_state("failed")

    assert not np.isfinite(browser.curves["loss"][-1, 3])
    assert browser.view.still().png
    with pytest.raises(nbnn.TrainingError):
        run.wait()


def test_extending_a_short_last_epoch_replaces_its_point(model, data):
    run = model.fit(*data, loss="cross_entropy", steps=6, batch_size=10).wait()
    curves = Curves(run)
    curves.read()

    run.extend(steps=6).wait()
    curves.read()

    assert_array_equal(curves.by_name["epoch_loss"].rows()[:, 0], [4, 8, 12])


def test_closing_the_view_ends_its_thread(model, data, connect):
    run = model.fit(*data, loss="cross_entropy").wait()
    before = set(threading.enumerate())
    browser = connect(RunView, run)
    (thread,) = set(threading.enumerate()) - before

    browser.view.close()

    thread.join(120)
    assert not thread.is_alive()


def test_the_still_shows_the_final_values(model, data):
    run = model.fit(*data, loss="cross_entropy", epochs=2, validation_split=0.25).wait()

    still, _ = views.mimebundle(run)

    assert f"validation {run.history['val_loss'][-1]:.4g}" in still["image/svg+xml"]
    assert still.keys() == {"text/plain", "image/svg+xml", "image/png"}
