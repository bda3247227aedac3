import numpy as np
from numpy.testing import assert_array_equal

import nbnn
from nbnn import views
from nbnn.views.comparison.view import ComparisonView


def fit(model, data, name, **settings):
    return model.fit(*data, loss="cross_entropy", batch_size=10, name=name, **{"epochs": 2} | settings)


def colours(browser):
    return [run["colour"] for run in browser.state["compared"]["runs"]]


def test_a_continuation_goes_on_in_the_same_colour_and_a_rival_starts_at_zero(model, data, connect):
    rival = fit(model.clone(), data, "rival", optimizer="sgd").wait()
    first, second = fit(model, data, "first"), fit(model, data, "second").wait()

    browser = connect(ComparisonView, nbnn.compare(second, rival, first))

    assert_array_equal(browser.curves["0:loss"][:, 0], range(9, 17))
    assert_array_equal(browser.curves["1:loss"][:, 0], range(1, 9))
    assert_array_equal(browser.curves["0:accuracy"][0], browser.curves["2:accuracy"][-1])
    assert colours(browser)[0] == colours(browser)[2] != colours(browser)[1]
    compared = browser.state["compared"]
    assert compared["runs"][0]["joins"] == {"step": 8, "text": "second continues first"}
    assert {"label": "optimizer", "cells": ["Adam", "SGD", "Adam"]} in compared["differences"]


def test_a_fork_starts_on_its_parents_curve(model, data, connect):
    run = fit(model, data, "parent").wait()

    browser = connect(ComparisonView, nbnn.compare(run, run.fork(3, learning_rate=0.1).wait()))

    assert_array_equal(browser.curves["1:loss"][0], browser.curves["0:loss"][2])
    assert len(set(colours(browser))) == 2
    detail = browser.ask("zoom", first=1, last=2)
    assert detail["lengths"]["0:loss"] == 3
    assert len(detail["data"]) == 16 * sum(detail["lengths"].values())


def test_it_follows_a_queued_run_to_where_that_starts(model, data, connect):
    first, second = fit(model, data, "first", epochs=10**6), fit(model, data, "second")
    browser = connect(ComparisonView, nbnn.compare(first, second))
    browser.wait_until(lambda: "0:loss" in browser.curves)

    first.stop()

    browser.wait_until(lambda: browser.state["compared"]["runs"][1]["state"] == "finished")
    browser.wait_until(lambda: len(browser.curves.get("1:loss", ())) == 8)
    assert_array_equal(browser.curves["1:loss"][:, 0], first.step + np.arange(1, 9))


def test_the_still_draws_any_name_as_text(model, data):
    runs = [fit(model.clone(), data, name).wait() for name in ("_hidden", r"$\nonsense$")]

    still, _ = views.mimebundle(nbnn.compare(*runs))

    assert all(run.name in still["image/svg+xml"] for run in runs)
