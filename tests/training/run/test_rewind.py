"""Going back to an earlier step, in place or on a fork."""

import asyncio
import signal

import numpy as np
import pytest
from nbnn.optimizers import SGD, Adam
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import TrainingError, ops
from nbnn import layers as L
from nbnn.backends import selection
from nbnn.training.run import training_loop
from nbnn.training.step import checkpoints, engine, pace
from tests.api.samples import (
    ENDLESS,
    assert_same,
    assert_same_run,
    classifier,
    fit,
    full_run,
    linear,
    paused_run,
    until,
    walk,
    weight_of,
)


@pytest.fixture
def checkpoint_at_every_step(monkeypatch):
    monkeypatch.setattr(pace, "_FASTEST_GROWTH", 1)
    for limit in ("_SOONEST_CHECKPOINT", "_LATEST_CHECKPOINT"):
        monkeypatch.setattr(training_loop, limit, 0)


@pytest.mark.parametrize("step", [0, 1, 9, 17, 31])
def test_rewinding_and_going_on_ends_in_the_same_bits(step):
    plan = {9: {"learning_rate": 0.02}, 20: {"learning_rate": 0.003}}
    run = full_run(steps=31, changes=plan).wait()

    run.rewind(step)

    assert (run.state, run.step, run.generation, len(run.curves()["step_loss"])) == ("paused", step, 1, step)
    if step:
        shorter = full_run(steps=step, changes={at: plan[at] for at in plan if at <= step})
        assert_same(run.snapshot().get_params(), shorter.model.get_params())
    run.resume()
    assert_same_run(run, full_run(steps=31, changes=plan))


def test_every_device_replays_to_the_same_bits(device, monkeypatch):
    monkeypatch.setattr(selection, "_open", lambda name: device)
    run = full_run(steps=8).wait()

    assert_same_run(run.fork(5), run)


def test_a_running_run_goes_on_from_where_it_was_rewound_to():
    run = full_run(steps=ENDLESS)
    until(lambda: run.step > 50)

    run.rewind(7)

    assert run.state == "running"
    run.stop()
    assert_same_run(run.extend(steps=2).wait(), full_run(steps=run.step))


def test_a_rewind_forgets_later_changes_and_keeps_the_length():
    run = walk(epochs=3, callbacks=[lambda run: setattr(run, "learning_rate", 2) if run.step == 2 else None]).wait()
    run.extend(1).wait()

    run.rewind(1)

    assert (run.learning_rate, run.total_steps, weight_of(run.snapshot())) == (1, 4, 7)
    assert run.changes == [(1, {"total_steps": 4}, "Rewound from step 4")]


def test_a_rewind_raises_once_something_else_has_changed_the_weights():
    run = walk().wait()
    run.model.set_params(run.model.get_params())
    run.rewind(3).stop()
    run.model.set_params({"line_weight": [[100]]})

    with pytest.raises(TrainingError, match="Something else has changed the weights"):
        run.rewind(2)
    assert weight_of(run.model) == 100
    assert weight_of(run.fork(2, steps=1).model) == 5


def test_a_rewind_raises_while_a_later_run_has_the_model():
    first = fit(classifier()).wait()
    paused_run(first.model)

    with pytest.raises(TrainingError, match="is using the weights"):
        first.rewind(1)


def test_steps_on_both_sides_of_weights_that_were_set_stay_within_reach():
    run = walk(epochs=3).wait()
    run.model.set_params({"line_weight": [[50]]})
    run.extend(3).wait()

    assert [weight_of(run.rewind(step).snapshot()) for step in (5, 3, 1)] == [48, 5, 7]


@pytest.mark.parametrize("step", [-1, 8, 2.5])
def test_only_steps_that_were_taken_can_be_chosen(step):
    run = walk().wait()

    for command in (run.rewind, run.fork):
        with pytest.raises(ValueError, match="step"):
            command(step)


def test_an_interrupted_rewind_leaves_the_run_as_it_was(monkeypatch):
    run, play = full_run().wait(), engine.Engine.play

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine.Engine, "play", lambda *given: (play(*given), signal.raise_signal(signal.SIGINT))[0])
        run.rewind(20)

    assert (run.state, run.generation) == ("finished", 0)
    assert_same_run(run.extend(steps=3), full_run(steps=33))


@pytest.mark.usefixtures("checkpoint_at_every_step")
@pytest.mark.parametrize(("limit", "value", "most"), [("MOST_CHECKPOINTS", 8, 8), ("MOST_BYTES", 24, 6)])
def test_checkpoints_are_bounded_and_spread_over_the_run(monkeypatch, limit, value, most):
    monkeypatch.setattr(checkpoints, limit, value)

    run = walk(1000, epochs=200).wait()

    steps = [each.step for each in run._loop.checkpoints.kept]
    assert len(steps) == most
    assert max(np.diff(steps)) <= 100
    assert weight_of(run.rewind(77).snapshot()) == 923


@pytest.mark.parametrize("step", [0, 9, 17])
def test_a_plain_fork_ends_like_its_parent_and_leaves_it_alone(step):
    plan = {9: {"learning_rate": 0.02}}
    parent = full_run(changes=plan).wait()

    fork = parent.fork(step)

    assert (fork.parent, fork.first_step) == (parent, step)
    assert not set(fork.model.layers) & set(parent.model.layers)
    assert_same_run(fork, parent)
    assert_same_run(parent, full_run(changes=plan))


def test_a_fork_with_a_new_rate_keeps_the_state_of_the_optimizer():
    fork = full_run().wait().fork(10, learning_rate=0.001, steps=5)

    assert_same_run(fork, full_run(steps=15, changes={10: {"learning_rate": 0.001}}))


def test_a_forks_new_optimizer_and_schedule_count_from_the_fork():
    optimizer = Adam(nbnn.schedules.MultiFactor(0.5, [2], 0.5))

    fork = walk(100, epochs=20).wait().fork(10, optimizer=optimizer, epochs=4)

    # With a steady gradient, Adam moves by just its rate.
    assert_allclose(fork.history["step_loss"][9:], [91, 90, 89.5, 89, 88.75], rtol=1e-6)
    assert fork.learning_rate == pytest.approx(0.25)


def test_a_fork_with_another_batch_size_begins_the_epoch_again():
    parent = full_run(epochs=4).wait()

    fork = parent.fork(7, batch_size=8)

    assert_array_equal(fork.history["epoch_step"], [3, 6, 12, 17])
    assert_array_equal(fork.history["step_loss"][:7], parent.history["step_loss"][:7])
    assert_array_equal(fork.history["val_loss"][:2], parent.history["val_loss"][:2])
    assert fork.history["epoch_loss"][2] == pytest.approx(fork.history["step_loss"][7:12].mean())
    assert_same_run(fork.fork(13), fork)
    with pytest.raises(ValueError, match="belong to its parent"):
        fork.rewind(6)


def test_each_epoch_of_a_fork_uses_every_row_once():
    rows = np.arange(10.0)
    parent = linear(0).fit(np.ones(10), rows, loss="mae", optimizer=SGD(0), batch_size=4, steps=4).wait()

    fork = parent.fork(batch_size=3, epochs=2)

    assert_allclose(fork.history["epoch_loss"], [rows.mean()] * 3, rtol=1e-6)
    assert_array_equal(fork.history["epoch_step"], [3, 8, 12])


def test_a_fork_names_a_setting_that_it_lacks():
    with pytest.raises(TypeError, match="cannot set 'loss'"):
        walk().wait().fork(loss="mse")


def diverged(run):
    with pytest.raises(TrainingError) as caught:
        run.wait()
    return str(caught.value)


def test_a_diverged_run_can_be_rewound_with_a_lower_rate():
    run = linear(1).fit([1], [0], loss="mse", optimizer=SGD(1.5), steps=100)
    until(lambda: run.state == "failed")
    assert (run.divergence.step, run.divergence.layer, run.divergence.layer_name) == (65, run.model["line"], "line")
    assert 0 < run.divergence.suggested_rate < 1, "Each step multiplies the weight by 1 - 2 * rate."

    run.rewind(2)
    run.learning_rate = 0.25
    run.resume()

    assert (run.wait().state, run.divergence, run.progress().error) == ("finished", None, None)
    assert weight_of(run.model) == 4 * 0.5**98


def test_divergence_names_the_first_layer_whose_output_is_not_finite():
    x = nbnn.Input((1,))
    y = L.Dense(1)(L.Activation(ops.log, name="logarithm")(linear(2.5)(x)))
    model = nbnn.Model(x, y, seed=0)
    model.set_params({"dense1_weight": [[1]]}, partial=True)
    model["dense1"].trainable = False

    run = model.fit([1], [-50], loss="mae", optimizer=SGD(2), steps=9)

    # The weight goes from 2.5 to 1.7, to 0.52, and below 0.
    assert 'step 4. The model has the weights after step 2. The first layer to go wrong was "logarithm"' in diverged(
        run
    )
    assert run.divergence.layer is model["logarithm"]


def test_divergence_names_the_layer_that_spoils_the_gradient():
    layers = [nbnn.Input((1,)), L.Dense(1, use_bias=False), L.Activation(ops.sqrt, name="root"), L.Dense(1)]

    run = nbnn.Sequential(layers, seed=0).fit([0], [1], loss="mse", steps=5)

    assert "weights that the run started from" in diverged(run)
    assert (run.divergence.step, run.divergence.layer_name) == (2, "root")
    with pytest.raises(TrainingError, match="no longer finite after step 1"):
        run.rewind(1)


@pytest.mark.usefixtures("checkpoint_at_every_step")
def test_forks_that_have_ended_give_up_memory_and_can_still_be_steered():
    parent = full_run().wait()
    first = parent.fork(5, steps=10).wait()
    first.join()
    assert len(first._loop.checkpoints.kept) > 2

    parent.fork(5, steps=1).wait()

    assert ([each.step for each in first._loop.checkpoints.kept], first._loop.is_open) == ([5, 15], False)
    assert_same_run(first.fork(9, steps=21), parent)
    assert_same_run(first.extend(steps=15), parent)


@pytest.mark.parametrize("command", ["rewind", "fork"])
def test_no_step_can_be_chosen_while_a_layer_is_edited(command):
    run = full_run().wait()
    run.model["dropout1"].configure(rate=0.5)

    with pytest.raises(TrainingError, match="was edited"):
        getattr(run, command)(7)
    run.model.undo()

    assert_same_run(getattr(run, command)(7).wait(), full_run())


@pytest.mark.parametrize(
    ("go_on", "steps"),
    [(lambda run: run.wait(), 30), (lambda run: asyncio.run(awaited(run)), 30), (lambda run: run.extend(steps=2), 32)],
)
def test_an_ended_run_that_was_rewound_goes_on_when_waited_for_or_extended(go_on, steps):
    run = full_run().wait().rewind(7)

    go_on(run)

    assert_same_run(run, full_run(steps=steps))


async def awaited(run):
    await run


def test_a_pause_that_was_asked_for_outlasts_a_rewind():
    ended = full_run().wait().rewind(7)
    ended.pause()

    for run in (ended, paused_run(classifier()).rewind(2)):
        with pytest.raises(TrainingError, match="is paused"):
            run.wait()


def test_a_retry_drops_the_rates_that_were_planned():
    run = walk(changes={1: {"learning_rate": 2}, 4: {"learning_rate": 1e30}, 6: {"stop": True}}).wait()

    run.retry(2, 0.5).wait()

    assert (run.step, weight_of(run.model)) == (6, 8 - 1 - 2 - 4 * 0.5)


def test_a_retry_that_is_refused_leaves_the_run_running():
    run = fit(classifier(), epochs=ENDLESS)

    with pytest.raises(ValueError, match="has the steps"):
        run.retry(10**9, 0.1)

    assert run.state == "running"
