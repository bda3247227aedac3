"""Changes, stopping early, and the code that repeats a run."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nbnn.callbacks import EarlyStopping
from numpy.testing import assert_array_equal

import nbnn
from nbnn import TrainingError
from nbnn.data import lazy_rows
from nbnn.training.step import engine
from tests.api.samples import (
    ENDLESS,
    PATIENCE,
    assert_same,
    assert_same_run,
    blobs,
    fit,
    full_run,
    paused_run,
    stateful_classifier,
    until,
    walk,
    weight_of,
)


def repeated(run, model=None, **names):
    """By default on a model of another seed, as one without a seed would be under Run All."""
    x, y = blobs()
    names |= {"model": stateful_classifier(seed=99) if model is None else model, "x": x, "y": y}
    exec(run.to_code(), names)
    return names["run"]


def test_planned_changes_act_at_their_steps():
    plan = {0: {"learning_rate": 2}, 2: {"learning_rate": 0.5, "total_steps": 9}, 4: {"weights_of_step": 1}}

    run = walk(20, epochs=2, changes=plan | {6: {"stop": True}})

    assert_array_equal(run.history["step_loss"], [20, 18, 16, 15.5, 18, 17.5])
    assert (run.state, [change.step for change in run.changes]) == ("stopped", [0, 2, 2, 4, 6])


@pytest.mark.parametrize(
    "changes",
    [
        {8: {"learning_rate": 1}},
        {-1: {"learning_rate": 1}},
        {1: {"rate": 1}},
        {1: {"learning_rate": -1}},
        {1: {"weights_of_step": 2}},
        {3: {"total_steps": 3}},
        {1: 0.1},
    ],
)
def test_changes_that_cannot_act_are_refused_at_once(changes):
    with pytest.raises((ValueError, TypeError)):
        walk(changes=changes)


def test_a_run_that_was_steered_by_hand_is_repeated_by_its_code_and_by_its_changes():
    run = full_run(steps=ENDLESS)
    for rate in (0.01, 0.002):
        until(lambda at=run.step: run.step > at + 5)
        run.learning_rate = rate
    run.pause()
    run.rewind(run.step - 2)
    run.learning_rate = 0.005
    run.stop()
    run.extend(steps=7).wait()

    assert_same_run(repeated(run), run)
    assert_same_run(full_run(steps=ENDLESS, changes=run.changes), run)


def test_the_code_of_a_stopped_run_stops_and_needs_no_callbacks():
    def steer(run):
        run.learning_rate /= 2
        if run.step == 9:
            run.stop()

    run = full_run(callbacks=steer).wait()

    assert_same_run(again := repeated(run), run)
    assert again.state == "stopped"


def test_code_repeats_continued_runs_and_forks_of_forks():
    model = stateful_classifier()
    full_run(model, steps=5)
    second = full_run(model, optimizer="sgd", changes={4: {"learning_rate": 0.1}}).wait()
    fork = second.fork(8, batch_size=7, optimizer="rmsprop", seed=4).wait().fork(11, learning_rate=0.02).wait()
    gc.collect()

    assert_same_run(repeated(second), second)
    assert_same_run(repeated(fork), fork)
    last = fit(fork.model, steps=4, validation_split=0.2).wait()
    assert_same_run(repeated(last), last)


def test_code_says_what_it_assumes_and_does_not_reset_weights_that_were_loaded():
    def doubled(y_true, y_pred):
        return 2 * y_pred.mean(-1)

    model, twin, held_out = stateful_classifier(), stateful_classifier(1), blobs(9, seed=2)
    model.set_params(twin.get_params())
    run = fit(model, metrics=[doubled], validation_data=held_out, name='a"\nimport b').wait()

    header = " ".join(line[2:] for line in run.to_code().splitlines() if line.startswith("#"))
    assert "`model`, `x`, `y`, `doubled`, `x_val`, `y_val`. `model` must hold the weights" in header
    assert_same_run(repeated(run, twin, doubled=doubled, x_val=held_out[0], y_val=held_out[1]), run)


def test_code_leaves_out_an_earlier_run_on_other_data():
    model = stateful_classifier()
    model.fit(*blobs(seed=5), loss="cross_entropy")
    before = model.clone()

    run = fit(model).wait()

    assert_same_run(repeated(run, before), run)


def test_no_code_repeats_weights_that_were_set_in_the_middle():
    run = walk().wait()
    run.model.set_params({"line_weight": [[3]]})

    with pytest.raises(TrainingError, match="something else set its weights after step 7"):
        run.extend(1).wait().to_code()


@pytest.mark.parametrize(
    ("rule", "step", "weight"),
    [
        (EarlyStopping(), 4, 4),
        (EarlyStopping(patience=2), 5, 3),
        (EarlyStopping(patience=2, restore_best_weights=True), 5, 5),
        (EarlyStopping(patience=9, restore_best_weights=True), 7, 5),
        (EarlyStopping(patience=3, min_delta=2, restore_best_weights=True), 4, 7),
        (EarlyStopping("loss", patience=2, mode="max"), 3, 5),
    ],
)
def test_early_stopping_follows_its_rule(rule, step, weight):
    run = walk(callbacks=[rule]).wait()

    assert (run.step, weight_of(run.model), run.early_stopping) == (step, weight, rule)
    assert run.state == ("finished" if step == 7 else "stopped")


def test_a_live_run_can_be_told_to_stop_early_and_has_its_patience_again_when_extended():
    run = walk(callbacks=lambda run: run.pause() if run.step == 4 else None)
    until(lambda: run.state == "paused")

    run.stop_early("val_loss", 2).resume()

    assert (run.wait().step, weight_of(run.model)) == (5, 5)
    assert [change.settings for change in run.changes] == [{"weights_of_step": 3}, {"stop": True}]
    assert_array_equal(run.extend(9).history["step_loss"], [8, 7, 6, 5, 4, 5, 4])


def test_code_repeats_an_early_stop_and_what_followed():
    run = full_run(callbacks=EarlyStopping("val_loss", patience=2, mode="max", restore_best_weights=True)).wait()
    assert run.state == "stopped"
    assert_same_run(repeated(run), run)

    run.stop_early(None).extend(steps=4).wait()

    assert_same_run(repeated(run), run)


def test_a_measure_that_the_run_lacks_is_refused_at_once():
    with pytest.raises(ValueError, match="validation_split"):
        fit(stateful_classifier(), callbacks=EarlyStopping())


def test_best_gives_the_weights_of_the_best_epoch_and_leaves_the_run_alone():
    run = walk().wait()

    assert (run.best_step, weight_of(run.best()), weight_of(run.best("loss")), weight_of(run.model)) == (3, 5, 1, 1)
    assert len(run.best().history["step_loss"]) == 3
    assert run.rewind(2).best_step == 2
    assert run.rewind(0).best_step is None
    with pytest.raises(TrainingError, match="no best epoch"):
        run.best()


def test_keeping_the_best_does_not_end_step_ranges_at_epochs(monkeypatch):
    ranges, play = [], engine.Engine.play
    monkeypatch.setattr(engine.Engine, "play", lambda *given: ranges.append(None) or play(*given))

    run = walk(2005, epochs=4000).wait()

    assert len(ranges) < 400
    assert (run.best_step, weight_of(run.best())) == (2000, 5)


def test_curves_can_begin_at_an_epoch():
    run = paused_run(stateful_classifier(), validation_split=0.2)
    run.resume()

    whole, late = run.history, run.curves(7, first_epoch=2)

    assert_same(dict(late), {name: values[2:] for name, values in whole.items()})
    assert_array_equal(late["step_loss"], whole["step_loss"][7:])


def test_extending_a_short_epoch_forgets_its_means_without_validation_too():
    run = fit(stateful_classifier(), steps=6)
    assert_array_equal(run.history["epoch_step"], [4, 6])

    assert_same_run(run.extend(steps=2), fit(stateful_classifier(), steps=8))


COMMANDS = {
    "pause": lambda run, _: run.pause(),
    "resume": lambda run, _: run.resume(),
    "stop": lambda run, _: run.stop(),
    "extend": lambda run, choose: run.extend(steps=choose.randint(1, 40)),
    "rate": lambda run, choose: setattr(run, "learning_rate", choose.uniform(0, 0.01)),
    "rewind": lambda run, choose: run.rewind(choose.randint(0, run.step)),
    "fork": lambda run, choose: run.fork(choose.randint(0, run.step), steps=2).wait(),
    "stop_early": lambda run, choose: run.stop_early(choose.choice([None, "val_loss"]), 2),
    "best": lambda run, _: run.best(),
    "snapshot": lambda run, _: run.snapshot(),
    "to_code": lambda run, _: run.to_code(),
}


def assert_possible(run):
    with run._controller.thread.between_steps():
        now, curves, changes = run.progress(), run.curves(), run.changes
        assert now.state in ("running", "paused", "finished", "stopped")
        assert (now.state in ("running", "paused")) == (run in run.model.active_runs())
    assert len(curves["step_loss"]) == now.step <= now.total_steps
    assert now.state != "finished" or now.step == now.total_steps
    assert len(curves["val_loss"]) == now.epoch
    steps = [change.step for change in changes]
    assert sorted([*steps, now.step]) == [*steps, now.step]


@settings(max_examples=8, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(st.sampled_from(list(COMMANDS)), min_size=4, max_size=10), min_size=3, max_size=3))
def test_any_commands_from_several_threads_leave_a_run_that_its_code_repeats(scripts):
    run = full_run(steps=3000, changes={5: {"learning_rate": 0.01}})
    until(lambda: run.step > 8)

    def steer(seed, script):
        choose = random.Random(seed)
        for name in script:
            # Another thread may have rewound the run to before the chosen step.
            with suppress(TrainingError, *[ValueError] * (name in ("rewind", "fork"))):
                COMMANDS[name](run, choose)
            assert_possible(run)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(steer, range(3), scripts, timeout=PATIENCE))
    run.stop()
    run.stop_early(None).extend(steps=3).wait()

    assert_same_run(repeated(run), run)
    assert not any(each.state == "failed" for each in nbnn.runs() if each.parent is run)


@pytest.mark.parametrize("edit", [{"units": 5}, {"trainable": False}])
def test_code_warns_that_the_model_is_no_longer_the_one_that_was_trained(edit):
    run = full_run().wait()
    code = run.to_code()

    run.model["dense1"].configure(**edit)

    assert "before its layers were edited" in run.to_code().replace("\n# ", " ")
    run.model.undo()
    assert run.to_code() == code


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_code_leaves_out_an_earlier_run_whose_large_data_differs_in_one_row(is_on_disk, tmp_path, monkeypatch):
    x, y = np.ones((3 * 2**19, 1), np.float32), np.zeros(3 * 2**19, np.float32)
    other = x.copy()
    other[1] = 5
    if is_on_disk:
        monkeypatch.setattr(lazy_rows, "MOST_LOADED_BYTES", 2**10)
        np.save(tmp_path / "x.npy", x), np.save(tmp_path / "other.npy", other)
        x, other = (np.load(tmp_path / name, mmap_mode="r") for name in ("x.npy", "other.npy"))
    model, settings = nbnn.Sequential([nbnn.Input((1,)), nbnn.layers.Dense(1)], seed=0), {"steps": 2, "shuffle": False}
    model.fit(other, y, loss="mse", **settings)
    names = {"model": model.clone(), "x": x, "y": y}
    run = model.fit(x, y, loss="mse", **settings).wait()

    exec(run.to_code(), names)

    assert_same_run(names["run"], run)


def test_code_leaves_out_an_earlier_run_on_a_source_that_only_begins_alike():
    first, second, third = (blobs(8, seed) for seed in range(3))
    model = stateful_classifier()
    model.fit(iter([first, second]), loss="cross_entropy", steps=2)
    before = model.clone()

    run = model.fit(iter([first, third]), loss="cross_entropy", steps=2).wait()

    assert_same_run(repeated(run, before, source=iter([first, third])), run)
