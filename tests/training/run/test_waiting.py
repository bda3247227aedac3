"""Who waits for a run, who queues behind it, and who hears of its failure."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from nbnn.optimizers import SGD
from numpy.testing import assert_array_equal

import nbnn
from nbnn import TrainingError
from nbnn.process import console
from nbnn.training.run import training_loop
from tests.api.samples import ENDLESS, Gate, assert_same, blobs, classifier, fit, linear, paused_run, until

X, Y = blobs()


def held_run(model, **settings):
    gate = Gate()
    run = fit(model, callbacks=gate, **settings)
    gate.reached.wait()
    return run, gate


@pytest.fixture
def waits(monkeypatch):
    """The state of the run that a call is waiting for, each time that the call shows it."""
    shown = []

    class Watcher(console.Waiting):
        def show(self, work):
            shown.append(work.state)

    monkeypatch.setattr(console, "waiting", Watcher)
    return shown


def test_a_model_that_shares_layers_waits_for_their_run():
    model = classifier()
    encoder = nbnn.Model(model.inputs, model["dense1"].output, device="cpu")
    run = fit(model, epochs=200)

    features = encoder.predict(X)

    assert run.state == "finished"
    assert_array_equal(features, encoder.predict(X))


def test_frozen_layers_can_be_read_during_a_run():
    model = classifier()
    model["dense1"].trainable = False
    run = fit(model, steps=ENDLESS * 100)

    nbnn.Model(model.inputs, model["dense1"].output, device="cpu").predict(X)

    assert run.state == "running"


def test_a_second_fit_queues_and_gives_the_numbers_of_waiting_in_between():
    model, patient = classifier(), classifier()
    first, gate = held_run(model)

    second = fit(model)

    assert (second.state, second.progress().behind) == ("queued", first)
    assert model.active_runs() == [first, second]
    assert fit(classifier()).wait().state == "finished"
    gate.opened.set()
    fit(patient).wait()
    fit(patient)
    assert_same(model.get_params(), patient.get_params())


def test_a_queued_run_can_replace_the_one_it_is_behind():
    model = classifier()
    first = paused_run(model)
    second = fit(model, seed=1)

    second.replace_previous()

    assert first.state == "stopped"
    assert_same(second.history, fit(classifier(), seed=1).history)
    with pytest.raises(TrainingError, match="no longer queued"):
        second.replace_previous()


def test_a_queued_run_that_is_stopped_never_touches_the_weights():
    first = paused_run(classifier())
    second = fit(first.model)

    second.stop()
    first.resume()

    assert (second.wait().state, second.step) == ("stopped", 0)
    assert_same(first.model.get_params(), fit(classifier(), epochs=3).model.get_params())


def test_a_read_during_a_pause_uses_the_present_weights_and_says_so_once(capsys):
    run = paused_run(classifier(), name="trial")

    weights, history = run.model.get_params(), run.history

    assert capsys.readouterr().err.count('"trial" is paused') == 1
    assert len(history["step_loss"]) == 4
    assert_same(weights, fit(classifier()).model.get_params())


@pytest.mark.parametrize(
    "action",
    [
        lambda run: run.model.reset(),
        lambda run: run.model.set_params(classifier(1).get_params()),
        lambda run: setattr(run.model, "trainable", False),
        lambda run: run.wait(),
        lambda run: fit(run.model).model.predict(X),
    ],
)
def test_what_a_pause_would_hold_up_for_ever_raises(action):
    run = paused_run(classifier())

    with pytest.raises(TrainingError, match=r"(?s)paused.*resume\(\) or stop\(\)"):
        action(run)


def test_a_call_that_is_already_waiting_waits_through_a_pause(waits):
    run, gate = held_run(classifier(), epochs=3)
    with ThreadPoolExecutor(1) as pool:
        weights = pool.submit(run.model.get_params)
        until(lambda: waits)

        run.pause()
        gate.opened.set()
        until(lambda: "paused" in waits)
        run.resume()

    assert_same(weights.result(), fit(classifier(), epochs=3).model.get_params())


def test_interrupting_a_wait_does_not_harm_the_run(monkeypatch):
    class Interrupted(console.Waiting):
        def show(self, work):
            raise KeyboardInterrupt

    run, gate = held_run(classifier(), epochs=3)
    with monkeypatch.context() as patch:
        patch.setattr(console, "waiting", Interrupted)
        with pytest.raises(KeyboardInterrupt):
            run.model.predict(X)
    gate.opened.set()

    assert (run.wait().state, run.step) == ("finished", 12)


def test_awaiting_a_run_leaves_the_event_loop_free():
    run, gate = held_run(classifier())

    async def main():
        asyncio.get_running_loop().call_soon(gate.opened.set)
        return await run

    assert asyncio.run(main()).state == "finished"


def test_a_failure_cancels_the_queue_and_raises_once():
    model, gate = classifier(), Gate()
    failing = fit(model, epochs=3, callbacks=[gate, lambda run: {}["key"]], name="trial")
    queued = fit(model)
    gate.opened.set()

    with pytest.raises(TrainingError, match=r'"trial" failed\. At step 4, KeyError') as caught:
        model.predict(X)

    assert isinstance(caught.value.__cause__, KeyError)
    assert (failing.wait().state, queued.wait().state, queued.step) == ("failed", "stopped", 0)
    assert "Cancelled" in queued.progress().error
    assert_same(model.get_params(), fit(classifier()).model.get_params())
    assert_same(failing.snapshot().get_params(), model.get_params())
    with pytest.raises(TrainingError, match="cannot be extended"):
        failing.extend(1)


def test_a_failure_does_not_reach_other_models():
    failing = fit(classifier(), callbacks=lambda run: 1 / 0)
    until(lambda: failing.state == "failed")

    classifier().predict(X)

    with pytest.raises(TrainingError, match="ZeroDivisionError"):
        asyncio.run(asyncio.wait_for(failing, None))


@pytest.mark.parametrize("checkpoint_seconds", [0, 100])
def test_a_diverging_run_names_the_step_and_leaves_the_last_good_weights(monkeypatch, device_name, checkpoint_seconds):
    for limit in ("_SOONEST_CHECKPOINT", "_LATEST_CHECKPOINT"):
        monkeypatch.setattr(training_loop, limit, checkpoint_seconds)
    model = linear(1, device_name)

    # Each step multiplies the weight by -2, so the loss of step n is 4 ** (n - 1), which overflows at 65.
    run = model.fit([1], [0], loss="mse", optimizer=SGD(1.5), steps=1000, validation_data=([1], [0]))

    with pytest.raises(TrainingError, match=r"loss became inf at step 65\. The model has the weights after step 63"):
        run.wait()
    assert (run.state, run.step) == ("failed", 65)
    assert_array_equal(run.history["step_loss"], [*(4.0 ** np.arange(64)), np.inf])
    assert model.get_params()["line_weight"].item() == (-2.0) ** 63


def test_a_last_step_that_ruins_the_weights_is_a_failure_too():
    model = linear(1)
    model.fit([1e10], [0], loss="mse", optimizer=SGD(1e30), steps=1)

    with pytest.raises(TrainingError, match="no longer finite after step 1"):
        model.get_params()

    assert model.get_params()["line_weight"].item() == 1


@pytest.mark.parametrize("callbacks", [[], [lambda run: 1 / 0]])
def test_a_failure_that_nobody_has_seen_is_raised_without_keeping_its_run(callbacks):
    model = linear(1, "reference")
    run = model.fit([1], [0], loss="mse", optimizer=nbnn.optimizers.SGD(1e6), steps=100, callbacks=callbacks)
    run.join()
    run = weakref.ref(run)

    until(lambda: (gc.collect(), run())[1] is None)

    with pytest.raises(TrainingError, match="ZeroDivisionError" if callbacks else "The loss became"):
        model.predict([1])
