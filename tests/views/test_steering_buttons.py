import base64
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from PIL import Image

import nbnn
from nbnn import layers as L
from nbnn.views.run.thinning import MOST_BUCKETS
from nbnn.views.run.view import RunView


@pytest.fixture
def run(model, data):
    return model.fit(*data, loss="cross_entropy", epochs=5, batch_size=10, validation_split=0.25, name="first").wait()


def last_step(browser):
    return browser.curves["loss"][-1, 0] if browser.curves else 0


def test_a_rewind_cuts_the_curves_and_changes_are_marked_at_their_steps(run, connect):
    browser = connect(RunView, run)

    browser.ask("rewind", text="7")
    browser.wait_until(lambda: last_step(browser) == 7)
    assert_array_equal(browser.curves["val_loss"][:, 0], [3, 6])
    browser.ask("set_rate", text="0.05")
    browser.ask("add_epochs", text="1")
    browser.ask("resume")

    browser.wait_until(lambda: browser.status["state"] == "finished" and last_step(browser) == 18)
    assert_array_equal(browser.curves["loss"][:, 3], run.history["step_loss"])
    ((step, text),) = [(mark["step"], mark["text"]) for mark in browser.status["changes"]]
    assert (step, "0.05" in text, browser.status["learning_rate"]) == (7, True, "0.05")
    assert "0.05" in browser.ask("run_code")["code"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ({"kind": "set_rate", "text": "fast"}, "must be a number"),
        ({"kind": "set_rate", "text": "-1"}, "at least 0"),
        ({"kind": "add_epochs", "text": "1,5"}, "whole number"),
        ({"kind": "rewind", "text": ""}, "Click a curve"),
        ({"kind": "rewind", "text": "1,000"}, "but got 1,000"),
        ({"kind": "retry", "step": 3, "learning_rate": "nan"}, "finite"),
        ({"kind": "stop_early", "monitor": "luck", "patience": "1"}, "luck"),
        ({"kind": "fork", "step": "3", "settings": {"batch_size": "0"}}, "batch_size"),
    ],
)
def test_a_mistyped_command_is_explained_and_changes_nothing(run, connect, command, message):
    assert message in connect(RunView, run).ask(**command)["message"]
    assert (run.state, run.step, run.changes, run.forks) == ("finished", 15, [], [])


def test_a_fork_gets_a_view_that_closes_with_its_parents(run, connect):
    browser = connect(RunView, run)

    outcome = browser.ask("fork", step="6", settings={"learning_rate": "0.5", "epochs": "", "name": "bold"})

    browser.wait_until(lambda: browser.state["forks"])
    (fork,) = run.forks
    assert (fork.name, fork.first_step, fork.learning_rate, fork.wait().step) == ("bold", 6, 0.5, 15)
    assert "run.forks[0]" in outcome["message"]
    inner = browser.view._fork_views[fork]
    browser.view.close()
    assert inner.comm is None


def test_the_best_weights_are_saved(run, connect, tmp_path):
    settings = {"folder": str(tmp_path), "suffix": ".nbnn", "overwrite": False}

    connect(RunView, run).ask("save", path="best", best=True, **settings)

    assert_equal(nbnn.load(tmp_path / "best.nbnn").get_params(), run.best().get_params())


def test_a_zoomed_range_comes_with_every_step_of_it(model, data, connect):
    run = model.fit(*data, loss="cross_entropy", steps=4 * MOST_BUCKETS).wait()

    detail = connect(RunView, run).ask("zoom", first=1000, last=1100)

    rows = np.frombuffer(detail["data"], "<f4").reshape(-1, 4)[: detail["lengths"]["loss"]]
    assert_array_equal(rows[:, 0], range(999, 1102))
    assert_array_equal(rows[:, 3], run.history["step_loss"][998:1101])


def test_a_callback_that_steers_in_every_epoch_does_not_swell_the_messages(model, data, connect):
    def decay(run):
        run.learning_rate *= 0.99

    run = model.fit(*data, loss="cross_entropy", epochs=100, callbacks=decay).wait()

    marks = connect(RunView, run).status["changes"]

    assert (len(marks), marks[-1]["step"]) == (40, 200)


def test_a_divergence_is_marked_and_retried_from_before_the_blow_up(model, data, connect):
    x, y = data[0], data[0][:, :3]
    run = model.fit(x, y, loss="mse", optimizer="sgd", steps=200, batch_size=40, changes={50: {"learning_rate": 50}})
    browser = connect(RunView, run)

    browser.wait_until(lambda: browser.status["diverged_at"] and browser.state["fault"])
    assert "diverged" in browser.state["fault"]["svg"]
    assert browser.state["snapshot"]["assessment"]["verdict"]["step"] == 50
    browser.ask("retry", step=50, learning_rate="0.1")

    browser.wait_until(lambda: browser.status["state"] == "finished" and browser.state["fault"] is None)
    assert run.history["step_loss"][-1] < run.history["step_loss"][50]


@pytest.mark.parametrize(("shape", "size"), [((6, 7), (7, 6)), ((3, 6, 7), (7, 6)), ((6, 7, 1), (7, 6)), ((9,), None)])
def test_the_worst_examples_are_pictures_where_inputs_are_images(connect, shape, size):
    model = nbnn.Sequential([nbnn.Input(shape), L.Flatten(), L.Dense(2)], device="reference")
    x = np.random.default_rng(0).normal(size=(8, *shape))
    run = model.fit(x, ["cat", "<dog>"] * 4, loss="cross_entropy").wait()

    report = connect(RunView, run).ask("report", output="")

    image = report["worst"][0]["image"]
    assert (image and Image.open(io.BytesIO(base64.b64decode(image))).size) == size
    assert (report["classes"], np.sum(report["confusion"], axis=1).tolist()) == (["<dog>", "cat"], [4, 4])


def test_many_classes_are_cut_down_to_those_that_are_confused(connect):
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(100)], device="reference")
    run = model.fit(np.zeros((10, 4)), np.full(10, 77), loss="cross_entropy", optimizer=nbnn.optimizers.SGD(0)).wait()

    report = connect(RunView, run).ask("report", output="")

    assert (len(report["classes"]), np.sum(report["confusion"]), report["classes"][-1]) == (20, 10, "77")


def test_a_regression_shows_predicted_against_true(model, data, connect):
    x, y = data[0], data[0][:, :3].astype(np.float32)

    report = connect(RunView, model.fit(x, y, loss="mse").wait()).ask("report", output="")

    assert_array_equal(report["true"], y.ravel())
    np.testing.assert_allclose(report["predicted"], model.predict(x).ravel(), atol=1e-6)


def test_plot_gives_a_figure_with_the_curves_and_the_changes(run):
    run.extend(epochs=1).wait()

    figure = run.plot()

    loss, accuracy = figure.axes
    assert [axes.get_title("left") for axes in figure.axes] == ["loss", "accuracy"]
    assert_array_equal(loss.lines[0].get_ydata(), run.history["step_loss"])
    assert list(accuracy.lines[-1].get_xdata()) == [5, 5]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_each_output_has_its_own_examples(data, connect):
    x = nbnn.Input((4,))
    model = nbnn.Model(x, [L.Dense(3, name="kind")(x), L.Dense(1, name="price")(x)], device="reference")
    run = model.fit(data[0], [data[1], data[0][:, 0]], loss=["cross_entropy", "mse"]).wait()
    browser = connect(RunView, run)

    kinds = {name: browser.ask("report", output=name)["kind"] for name in browser.state["choices"]["outputs"]}

    assert kinds == {"kind": "classification", "price": "regression"}


def test_a_fork_with_another_batch_size_is_drawn_by_step(run, connect):
    fork = run.fork(6, batch_size=3, epochs=1).wait()

    status = connect(RunView, fork).status

    assert (status["step"] - status["step_shift"]) / status["steps_per_epoch"] == status["epochs"] == 3
    assert [each.plot().axes[0].get_xlabel() for each in (run, fork)] == ["epoch", "step"]


@pytest.mark.filterwarnings("error")
def test_a_character_that_no_font_has_is_spelt_out_in_the_still(run):
    fork = run.fork(3, name="a\U0010fffd").wait().fork(6).wait()

    svg = nbnn.compare(run, fork.parent, fork)._repr_mimebundle_()[0]["image/svg+xml"]

    assert "a\\U0010fffd" in svg


def test_the_view_says_where_a_run_saves_itself(model, data, connect, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nbnn.settings, "runs_folder", "kept")
    monkeypatch.setattr("nbnn.training.run.autosave.SECONDS_BETWEEN_SAVES", 0)
    browser = connect(RunView, model.fit(*data, loss="cross_entropy", epochs=1_000_000))

    browser.wait_until(lambda: browser.status["saved_to"])

    assert browser.status["saved_to"].startswith("kept")
    assert (tmp_path / browser.status["saved_to"]).is_file()
