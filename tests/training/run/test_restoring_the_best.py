import threading

import numpy as np
import pytest
from numpy.testing import assert_equal

import nbnn
from nbnn import layers as L

X = np.random.default_rng(0).normal(size=(40, 4))
Y = X.sum(axis=1)
# From step 8 on the rate is too high, so the second epoch is the best.
WORSENING = {
    "loss": "mse",
    "batch_size": 10,
    "optimizer": nbnn.optimizers.Adam(0.1),
    "changes": {8: {"learning_rate": 1e3}},
}


def line():
    return nbnn.Sequential([nbnn.Input((4,)), L.Dense(1)], seed=0, device="reference")


def test_the_model_gets_the_best_weights_and_the_run_keeps_its_history():
    run = line().fit(X, Y, epochs=4, **WORSENING).wait()

    run.restore_best().restore_best()

    assert_equal(run.model.get_params(), line().fit(X, Y, epochs=2, **WORSENING).model.get_params())
    assert (run.state, len(run.history["step_loss"])) == ("finished", 16)
    assert [each.description for each in run.changes].count("Restored the weights of step 8") == 1


def test_an_active_run_stops_and_its_code_ends_in_the_same_weights():
    def hold(run):
        if run.step == 16:
            run.pause()
            held.set()

    held = threading.Event()
    run = line().fit(X, Y, epochs=100, callbacks=hold, **WORSENING)
    assert held.wait(120)

    run.restore_best()

    assert run.state == "stopped"
    assert_equal(run.model.get_params(), run.best().get_params())
    exec(run.to_code(), {"nbnn": nbnn, "model": (twin := line()), "x": X, "y": Y})
    assert_equal(twin.get_params(), run.model.get_params())


def test_a_later_fit_continues_the_restored_run():
    model = line()
    first = model.fit(X, Y, epochs=4, **WORSENING).wait().restore_best()

    second = model.fit(X, Y, loss="mse").wait()

    assert list(nbnn.compare(first, second).continues) == [None, first]


def test_weights_that_came_from_elsewhere_are_not_overwritten():
    model = line()
    run = model.fit(X, Y, epochs=4, **WORSENING).wait()
    model.fit(X, Y, loss="mse").wait()
    later = model.get_params()

    with pytest.raises(nbnn.TrainingError, match="changed the weights"):
        run.restore_best()

    assert_equal(model.get_params(), later)
