import base64
import io

import numpy as np
import pytest
from PIL import Image

import nbnn
from nbnn import layers as L
from nbnn.views.graph.measurements import sample_rows
from nbnn.views.graph.view import GraphView
from tests.views.pictures import TIMES, drawn, key_of


@pytest.fixture
def convnet():
    layers = [L.Conv2D(4, 3, name="conv"), L.ReLU(name="relu"), L.Flatten(), L.Dense(2, name="scores")]
    return nbnn.Sequential([nbnn.Input((6, 6, 1)), *layers], seed=0)


def with_sample(x):
    return lambda model: GraphView(model, sample_rows(model, x))


def inspect(browser, name):
    return browser.ask("inspect", key=key_of(browser, name), afresh=True)


def figures(inspected):
    return {figure["title"]: figure for figure in inspected["figures"]}


def activations(browser, name):
    """They arrive later, and the revision says when to ask again."""
    revision = browser.state["status"]["revision"]
    found = figures(inspect(browser, name))
    while "activations" not in found:
        browser.wait_until(lambda seen=revision: browser.state["status"]["revision"] > seen)
        revision = browser.state["status"]["revision"]
        found = figures(browser.ask("inspect", key=key_of(browser, name), afresh=False))
    return found["activations"]


def readout(browser, name):
    return browser.state["overlay"]["readouts"][key_of(browser, name)]


def test_the_inspector_gives_shapes_parameters_arithmetic_and_memory(connect, convnet):
    facts = inspect(connect(GraphView, convnet), "conv")["facts"]

    assert {fact["label"]: fact["value"] for fact in facts} == {
        "input": "(batch, 6, 6, 1)",
        "output": "(batch, 4, 4, 4)",
        "weight": "(4, 1, 3, 3)",
        "bias": "(4,)",
        "parameters": "40",
        "weight memory": "160 B",
        "output memory": "256 B an example",
        "multiply-adds": f"{4 * 4 * 4 * 3 * 3} an example",
    }


def test_weights_are_a_histogram_and_filters_an_image(connect, convnet):
    weight = np.zeros((4, 1, 3, 3))
    weight[0, 0, 0, 0], weight[1, 0, 0, 0] = 2, -2
    convnet.set_params({"conv_weight": weight}, partial=True)

    figure = figures(inspect(connect(GraphView, convnet), "conv"))["weight"]

    assert (figure["low"], figure["high"], list(filter(None, figure["counts"]))) == ("-2", "2", [1, 34, 1])
    image = Image.open(io.BytesIO(base64.b64decode(figure["image"])))
    first, second = (image.getpixel((tile * image.width // 8 + 3, 3)) for tile in (0, 1))
    assert first[0] > first[2] and second[2] > second[0]


def test_weights_that_are_not_finite_are_counted(connect, model):
    model.get_params()
    model.all_parameters()[1].value = np.array([np.nan, 1, 1], np.float32)

    assert figures(inspect(connect(GraphView, model), "dense1"))["bias"]["summary"].endswith(" · 1 NaN")


def test_activations_follow_the_weights(connect, model):
    browser = connect(with_sample([[1, 2, 3, 4]]), model)

    for factor in (1, 2):
        model.set_params({"dense1_weight": factor * np.eye(3, 4), "dense1_bias": np.zeros(3)})
        figure = activations(browser, "dense1")

        assert (figure["low"], figure["high"]) == (str(factor), str(3 * factor))


def test_a_sample_that_does_not_fit_is_refused_at_once(model):
    with pytest.raises(nbnn.ShapeError):
        model.show(np.zeros((2, 5)))


def test_inspecting_and_timing_give_no_parameter_a_value(connect, convnet):
    browser = connect(with_sample(np.ones((2, 6, 6, 1))), convnet)

    assert activations(browser, "conv")["image"]
    browser.ask("colour", colouring="time")
    browser.wait_until(lambda: browser.state["overlay"]["readouts"])

    assert readout(browser, "conv")["top"].endswith("s")
    assert readout(browser, "relu")["left"].startswith("fused with")
    assert [parameter.value for parameter in convnet.all_parameters()] == [None] * 4


@pytest.mark.parametrize(("colouring", "conv", "scores"), [("parameters", 40, 130), ("arithmetic", 576, 128)])
def test_colour_is_in_proportion_to_the_measure(connect, convnet, colouring, conv, scores):
    browser = connect(GraphView, convnet)

    browser.ask("colour", colouring=colouring)

    found = [readout(browser, name) for name in ("conv", "scores")]
    assert [(each["top"], each["heat"]) for each in found] == [(str(n), n / max(conv, scores)) for n in (conv, scores)]


def deep_sigmoids():
    layers = [L.Dense(4, activation="sigmoid") for _ in range(14)]
    return nbnn.Sequential([nbnn.Input((4,)), *layers, L.Dense(3, name="scores")], seed=0, device="reference")


def test_every_open_view_shows_a_runs_health_on_the_same_drawing_and_folds_hide_no_flag(connect, data):
    model = deep_sigmoids()
    early = connect(GraphView, model)
    before = drawn(early)
    model.fit(*data, loss="cross_entropy", optimizer=nbnn.optimizers.SGD(1e-6), steps=10**8)
    late = connect(GraphView, model)

    for browser in (early, late):
        browser.wait_until(lambda browser=browser: browser.state["overlay"]["colouring"] == "health")
        assert readout(browser, f"Dense {TIMES}")["flag"] == "vanishing"
        assert readout(browser, "scores")["flag"] is None
        assert readout(browser, "scores")["top"].startswith("∇")
    assert drawn(early) == before
    assert "weight" in figures(inspect(early, "scores"))


def legend(browser):
    return browser.state["overlay"]["legend"]


def test_a_view_that_is_opened_after_a_run_measures_the_weights_that_it_left(connect, data):
    model = deep_sigmoids()
    run = model.fit(*data, loss="cross_entropy", optimizer=nbnn.optimizers.SGD(1e-6), steps=3, name="brief").wait()
    browser = connect(GraphView, model)
    assert "health" in browser.state["status"]["colourings"]
    assert run.health() is None

    browser.ask("colour", colouring="health")

    browser.wait_until(lambda: legend(browser).startswith("brief, step 3:"))
    assert readout(browser, f"Dense {TIMES}")["flag"] == "vanishing"
    assert dict(map(dict.values, inspect(browser, "scores")["health"]))["at step"] == "3"


def test_the_health_after_a_divergence_says_whose_weights_it_has(connect, model, data):
    run = model.fit(data[0], data[0][:, :3], loss="mse", optimizer=nbnn.optimizers.SGD(1e6), epochs=50, name="wild")
    with pytest.raises(nbnn.errors.TrainingError):
        run.wait()
    browser = connect(GraphView, model)

    browser.ask("colour", colouring="health")

    browser.wait_until(lambda: legend(browser).startswith(f"wild, its last finite weights before step {run.step}:"))


def test_health_ends_at_the_last_step_and_follows_the_weights_that_are_put_in(connect, model, data):
    untrained = model.get_params()
    first = model.fit(*data, loss="cross_entropy", steps=2, name="first").wait()
    browser = connect(GraphView, model)
    second = model.fit(*data, loss="cross_entropy", steps=10**8, name="second")
    browser.wait_until(lambda: legend(browser).startswith("second"))

    second.stop()
    browser.wait_until(lambda: legend(browser).startswith(f"second, step {second.step:,}:"))
    model.set_params(first.snapshot().get_params())
    browser.wait_until(lambda: legend(browser).startswith("first, step 2:"))
    model.set_params(untrained)
    browser.wait_until(lambda: browser.state["overlay"]["colouring"] == "kind")
    assert "health" not in browser.state["status"]["colourings"]


def test_a_closed_view_stops_watching(connect, model, data, monkeypatch):
    watchers = []
    monkeypatch.setattr(nbnn.Run, "watch", lambda run: watchers.append(run) or watchers.pop)
    run = model.fit(*data, loss="cross_entropy", steps=10**8)
    browser = connect(GraphView, model)
    assert watchers == [run]

    browser.view.close()

    assert watchers == []


def test_a_sample_may_be_one_example_without_an_axis_of_rows():
    image, size = nbnn.Input((6, 6, 1), name="image"), nbnn.Input((2,), name="size")
    both = nbnn.Model([image, size], [image, size])

    assert [each.shape for each in sample_rows(nbnn.Model(size, size), [1, 2])] == [(1, 2)]
    found = sample_rows(both, {"size": np.ones(2), "image": np.ones((6, 6))})
    assert [each.shape for each in found] == [(1, 6, 6, 1), (1, 2)]
