"""Pausing, stopping, extending and watching a run, none of which may change what it computes."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from nbnn.optimizers import SGD
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import TrainingError
from nbnn.training.step import pace
from tests.api.samples import (
    ENDLESS,
    Gate,
    assert_same,
    blobs,
    classifier,
    fit,
    linear,
    paused_run,
    stateful_classifier,
    until,
)

VALIDATED = {"validation_data": blobs(521, seed=1), "seed": 3}


def assert_like_one_plain_run(run):
    plain = fit(stateful_classifier(), steps=run.step, **VALIDATED)
    assert_same(run.history, plain.history)
    assert_same(run.model.get_params(), plain.model.get_params())


def test_pauses_snapshots_and_stops_change_no_bits():
    run = fit(stateful_classifier(), steps=ENDLESS, **VALIDATED)
    for _ in range(10):
        until(lambda at=run.step: run.step > at)
        run.snapshot()
        run.pause()
        run.resume()
    run.stop()

    assert_like_one_plain_run(run.extend(steps=5).wait())


def test_step_ranges_of_any_length_give_the_same_bits(monkeypatch):
    monkeypatch.setattr("nbnn.data.row_orders._BLOCK_ROWS", 150)
    with monkeypatch.context() as short_step_ranges:
        short_step_ranges.setattr(pace, "_FASTEST_GROWTH", 1)
        run = fit(stateful_classifier(), epochs=10, **VALIDATED).wait()

    assert_like_one_plain_run(run)


def test_extending_continues_as_if_the_run_had_been_longer():
    run = fit(stateful_classifier(), steps=6, **VALIDATED)
    assert len(run.history["val_loss"]) == 2

    run.extend(steps=1).extend(epochs=2).wait()

    assert (run.state, run.step) == ("finished", 15)
    assert_like_one_plain_run(run)


def test_extending_starts_from_weights_that_were_set_since():
    run = linear(1).fit([1], [0], loss="mae", optimizer=SGD(0.25))

    run.model.set_params({"line_weight": [[8]]})

    assert_array_equal(run.extend(2).history["step_loss"], [1, 8, 7.75])


def test_a_run_cannot_be_extended_after_layers_were_frozen():
    run = fit(classifier())
    run.model["dense1"].trainable = False

    with pytest.raises(TrainingError, match="frozen"):
        run.extend(1)


def test_a_snapshot_has_the_weights_and_history_of_one_step():
    run = fit(stateful_classifier(), steps=ENDLESS)
    until(lambda: run.step > 20)

    snapshot = run.snapshot()

    assert run.state == "running"
    assert snapshot.active_runs() == []
    run.stop()
    plain = fit(stateful_classifier(), steps=len(snapshot.history["step_loss"]))
    assert_array_equal(snapshot.history["step_loss"], plain.history["step_loss"])
    assert_same(snapshot.get_params(), plain.model.get_params())


def test_stopping_keeps_the_weights_of_the_last_step():
    run = fit(classifier(), steps=ENDLESS)
    until(lambda: run.step > 20)

    run.stop()

    assert run.state == "stopped"
    assert_same(run.model.get_params(), fit(classifier(), steps=run.step).model.get_params())
    with pytest.raises(TrainingError, match="extend"):
        run.resume()


def test_a_new_learning_rate_acts_from_the_next_step():
    def halve(run):
        run.learning_rate /= 2

    run = linear(8).fit([1], [0], loss="mae", optimizer=SGD(2), epochs=4, callbacks=[halve])

    assert_allclose(run.history["step_loss"], [8, 6, 5, 4.5])
    with pytest.raises(ValueError, match="learning_rate"):
        run.learning_rate = np.nan


def test_a_callback_reads_its_own_epoch_and_may_stop_the_run():
    model, seen = linear(8), []

    def stop_below_six(run):
        if run.history["step_loss"][-1] < 7:
            run.stop()

    def note(run):
        seen.append((run.step, model.predict([1]).item()))

    run = model.fit([1], [0], loss="mae", optimizer=SGD(1), epochs=9, callbacks=[stop_below_six, note]).wait()

    assert run.state == "stopped"
    assert seen == [(1, 7), (2, 6), (3, 5)]


@pytest.mark.parametrize(
    "action", [lambda run: run.wait(), lambda run: fit(classifier()), lambda run: run.model.reset()]
)
def test_a_callback_cannot_wait_fit_or_write(action):
    with pytest.raises(TrainingError, match="A callback cannot"):
        fit(classifier(), callbacks=action).wait()


def test_what_a_callback_prints_is_kept_apart_from_other_output(capsys):
    gate = Gate()
    run = fit(classifier(), callbacks=[lambda run: print("step", run.step), gate])
    gate.reached.wait()

    print("from a cell")
    gate.opened.set()

    assert run.wait().progress().log == "step 4\n"
    assert "from a cell" in capsys.readouterr().out


def test_progress_and_curves_tell_of_a_run_under_way():
    run = paused_run(classifier(), validation_data=blobs(9), name="trial")

    now, curves = run.progress(), run.curves(3)

    assert (now.state, now.step, now.total_steps) == ("paused", 4, 12)
    assert (now.epoch, now.epochs, now.steps_per_epoch) == (1, 3, 4)
    assert now.examples_per_second > 0
    assert now.seconds_left > 0
    assert repr(run).startswith('<Run "trial" paused: step 4 of 12, epoch 1 of 3, loss ')
    assert list(curves) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    run.resume()
    assert_array_equal(curves["step_loss"], run.history["step_loss"][3:4])
    assert_array_equal(run.curves(5)["step_loss"], run.history["step_loss"][5:])


def test_listeners_hear_of_the_end_and_cannot_harm_the_run():
    run, states = paused_run(classifier()), []
    run.changed.connect(lambda: states.append(run.state))
    run.changed.connect(lambda: 1 / 0)

    run.resume()

    until(lambda: "finished" in states)
    assert run.wait().step == 12


def test_runs_lists_the_active_first_and_lets_ended_ones_go():
    ended, active = fit(classifier()).wait(), paused_run(classifier())
    assert nbnn.runs()[0] is active
    assert ended in nbnn.runs()
    ended.join()
    model, watcher = ended.model, weakref.ref(ended)

    del ended
    gc.collect()

    assert watcher() is None
    assert model.active_runs() == []


def test_commands_from_several_threads_neither_deadlock_nor_change_bits():
    run = fit(stateful_classifier(), steps=5000, **VALIDATED)
    commands = [run.pause, run.resume, run.resume, run.stop, run.snapshot, run.progress, lambda: run.extend(steps=50)]

    def steer(seed):
        for command in random.Random(seed).choices(commands, k=100):
            with suppress(TrainingError):
                command()

    until(lambda: run.step > 8)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(steer, range(3)))
    run.stop()

    assert_like_one_plain_run(run.extend(steps=3).wait())
