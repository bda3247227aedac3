import asyncio
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nbnn
from nbnn import layers as L
from nbnn.sweeps import halving, trial_runner
from nbnn.sweeps.grid import routed
from nbnn.sweeps.study import Study
from nbnn.sweeps.trial_run import TrialRun
from nbnn.training.run import autosave
from tests.browser.lab import eventually
from tests.support import ROOT
from tests.sweeps.studies import FIT, RATES, assert_same_sweep, assert_same_weights, data, linear


def test_the_better_half_goes_on_at_each_rung():
    sweep = nbnn.sweep(linear, RATES, *data(), **FIT, seed=0)
    whole = nbnn.sweep(linear, RATES, *data(), **FIT, seed=0, drop=False)

    assert [trial.epochs for trial in sweep.trials] == [2, 8, 2, 8, 2, 4]
    assert [trial.state for trial in sweep.trials].count("dropped") == 4
    assert {trial.epochs for trial in whole.trials} == {8}
    assert sweep.best_score == min(trial.history["val_loss"][-1] for trial in whole.trials)
    assert (sweep.state, sweep.best_settings) == ("finished", {"learning_rate": 0.1})
    frame = sweep.to_frame()
    assert list(frame.index[:2]) == [3, 1]
    assert frame.loc[5, ["learning_rate", "state", "epochs_trained"]].tolist() == [0.01, "dropped", 4]


@pytest.mark.parametrize("resting", [0, 128])
def test_the_best_model_has_the_bits_of_a_fit_that_never_halted(device_name, resting, monkeypatch):
    monkeypatch.setattr(trial_runner, "_MOST_RESTING", resting)

    def build():
        layers = [nbnn.Input((4,)), L.BatchNormalization(), L.Dropout(0.1), L.Dense(1)]
        return nbnn.Sequential(layers, seed=3, device=device_name)

    rates = [nbnn.schedules.Cosine(rate, steps=32) for rate in (0.1, 1e-4, 1e-5)]
    fit = FIT | {"changes": {16: {"learning_rate": 0.05}}}

    sweep = nbnn.sweep(build, {"learning_rate": rates}, *data(), **fit)

    run = build().fit(*data(), **fit, optimizer=nbnn.optimizers.Adam(rates[0]), validation_split=0.2)
    assert_same_weights(sweep.best_model, run.model)
    assert sweep.best_trial.history["val_loss"] == run.history["val_loss"].tolist()


def test_early_stopping_counts_and_restores_across_rungs(monkeypatch):
    monkeypatch.setattr(trial_runner, "_MOST_RESTING", 0)
    stopping = nbnn.callbacks.EarlyStopping(patience=5, min_delta=100, restore_best_weights=True)

    sweep = nbnn.sweep(linear, RATES, *data(), **FIT, callbacks=[stopping], seed=0)

    optimizer = nbnn.optimizers.Adam(**sweep.best_settings)
    run = linear(0).fit(*data(), **FIT, callbacks=[stopping], seed=0, optimizer=optimizer, validation_split=0.2)
    assert_same_weights(sweep.best_model, run.model)
    assert (sweep.best_trial.epochs, sweep.best_score) == (6, run.history["val_loss"][0])


def test_neither_the_workers_nor_the_room_for_states_change_anything(monkeypatch):
    first = nbnn.sweep(linear, RATES, *data(), **FIT, workers=1).wait()
    monkeypatch.setattr(halving, "MOST_SAVED_BYTES", 0)

    assert_same_sweep(nbnn.sweep(linear, RATES, *data(), **FIT, workers=4, seed=first.seed), first)


@pytest.mark.parametrize("grid", [{"tag": [1, 2, 3]}, {"seed": [1, 2, 3]}])
def test_all_trials_validate_on_the_same_rows(grid):
    def build(tag=None, seed=None):
        layers = [nbnn.Input((4,)), L.Dense(1, kernel_initializer="zeros")]
        return nbnn.Sequential(layers, seed=seed, device="reference")

    sweep = nbnn.sweep(build, grid, *data(), loss="mse", learning_rate=0)

    assert len({trial.score for trial in sweep.trials}) == 1


def test_a_seed_of_the_grid_decides_weights_whose_shape_waits_for_a_vocabulary():
    def build(seed):
        layers = [nbnn.Input((1,), dtype="string"), L.StringLookup(output_mode="one_hot"), L.Dense(1)]
        return nbnn.Sequential(layers, seed=seed, device="reference")

    words = np.array(list("abcd") * 20)

    sweep = nbnn.sweep(build, {"seed": [1, 2, 3]}, words, data()[1], loss="mse", learning_rate=0)

    assert len({trial.score for trial in sweep.trials}) == 3


def test_later_changes_to_data_and_variables_do_not_reach_it():
    (x, y), units, go = data(), 1, threading.Event()

    def build():
        return nbnn.Sequential([nbnn.Input(x.shape[1:]), L.Dense(units)], device="reference")

    sweep = nbnn.sweep(build, RATES, x, y, **FIT, seed=0, callbacks=[lambda run: go.wait()], workers=1)
    assert sweep.state == "running"
    x[:], y[:], units, x = np.nan, 0, 7, None
    go.set()

    assert_same_sweep(sweep, nbnn.sweep(linear, RATES, *data(), **FIT, seed=0))


def test_a_build_can_still_assign_to_the_variables_around_it():
    latest = None

    def build(tag):
        nonlocal latest
        latest = tag
        return linear()

    nbnn.sweep(build, {"tag": ["only"]}, *data(), loss="mse").wait()

    assert latest == "only"


def test_layers_from_outside_build_are_not_trained():
    base = linear(0)
    before = base.clone()

    sweep = nbnn.sweep(lambda: nbnn.Sequential([base, L.Dense(1)], device="reference"), RATES, *data(), loss="mse")

    assert len({trial.score for trial in sweep.trials}) == 6
    assert_same_weights(base, before)


def test_keys_go_to_build_then_fit_then_the_optimizer():
    given, seen = [], set()

    def build(epochs, **others):
        given.append((epochs, others))
        return linear()

    def look(run):
        seen.add((run.optimizer, run.total_steps))

    grid = [{"epochs": 9, "batch_size": 8, "momentum": 0.5, "colour": "red"}]
    nbnn.sweep(build, grid, *data(), loss="mse", optimizer=nbnn.optimizers.SGD(0.02), callbacks=look).wait()

    assert given[0] == (9, {"colour": "red"})
    assert seen == {(nbnn.optimizers.SGD(0.02, momentum=0.5), 8)}


def test_a_seed_repeats_a_draw_from_a_vast_grid_or_a_distribution():
    def drawn(grid, seed):
        sweep = nbnn.sweep(lambda **_: linear(), grid, *data(), loss="mse", max_trials=3, seed=seed)
        return [trial.settings for trial in sweep.trials]

    for grid in (dict.fromkeys("abcd", range(10**6)), {"learning_rate": stats.loguniform(1e-4, 1e-2), "a": [1]}):
        first = drawn(grid, 0)
        assert len(first) == 3
        assert drawn(grid, 0) == first != drawn(grid, 1)


def test_frames_adapting_layers_and_text_labels_reach_the_best_model(monkeypatch):
    monkeypatch.setattr(trial_runner, "_MOST_RESTING", 0)
    x, y = data()
    frame, labels = pd.DataFrame(x * 100 + 50, columns=list("abcd")), pd.Series(np.where(y[:, 0] > 0, "up", "down"))
    fit = {"loss": "cross_entropy", "epochs": 2, "metrics": ["f1"], "pos_label": "up", "sample_weight": abs(y[:, 0])}

    def build():
        return nbnn.Sequential([nbnn.Input((4,)), L.Normalization(), L.Dense(2)], seed=0, device="reference")

    sweep = nbnn.sweep(build, {"learning_rate": [1e-5, 0.5, 1e-4]}, frame, labels, **fit, monitor="val_f1")

    run = build().fit(frame, labels, **fit, optimizer=nbnn.optimizers.Adam(0.5), validation_split=0.2)
    assert sweep.best_model.predict(frame[list("dcba")]).tolist() == run.model.predict(frame).tolist()
    assert list(sweep.best_model.classes) == ["down", "up"]


def test_a_rising_measure_picks_the_highest():
    x, y = data()

    sweep = nbnn.sweep(
        linear, RATES, x, y > np.quantile(y, 0.9), loss="binary_cross_entropy", epochs=3, monitor="val_accuracy", seed=0
    )

    assert sweep.best_score == max(trial.score for trial in sweep.trials) > sweep.trials[0].score


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"grid": {"lr": [1]}}, TypeError, 'takes "lr". Did you mean "learning_rate"'),
        ({"grid": {}}, ValueError, "empty"),
        ({"grid": {"batch_size": []}}, ValueError, 'no values for "batch_size"'),
        ({"grid": {"optimizer": "sgd"}}, TypeError, "needs a list"),
        ({"grid": {"validation_split": [0.1]}}, ValueError, "same for all trials"),
        ({"grid": {"loss": ["mse", "mae"]}}, ValueError, "cannot be compared"),
        ({"epoch": 3}, TypeError, 'Did you mean "epochs"'),
        ({"monitor": "val_f2"}, ValueError, "measures no 'val_f2'"),
        ({"build": lambda units: None}, TypeError, "missing a required argument: 'units'"),
        ({"build": lambda: None}, TypeError, "must return a model"),
        ({"x": np.full((80, 4), np.nan)}, nbnn.DataError, "Row 0"),
        ({"client": "local"}, TypeError, "must be a dask.distributed.Client"),
    ],
)
def test_mistakes_raise_at_once(changes, error, words):
    with pytest.raises(error, match=words):
        nbnn.sweep(**{"build": linear, "grid": RATES, "loss": "mse", **dict(zip("xy", data(), strict=True))} | changes)


def test_broken_trials_tell_why_and_spare_the_rest():
    def build(divisor=1):
        return linear(1 // divisor)

    grid = [{"divisor": 0}, {"learning_rate": 1e20}, {"callbacks": lambda run: {}["oops"]}, {"learning_rate": 0.1}]

    sweep = nbnn.sweep(build, grid, *data(), **FIT, optimizer="sgd")

    assert [trial.state for trial in sweep.trials] == ["failed", "diverged", "failed", "finished"]
    for trial, words in zip(sweep.trials, ["ZeroDivisionError", "The loss became", "KeyError: 'oops'"], strict=False):
        assert words in trial.error
    assert "1 // divisor" in sweep.trials[0].traceback
    assert sweep.best_trial.number == 3


def test_dropped_trials_come_back_if_all_that_went_on_break_down():
    def break_the_good(run):
        assert run.step < 20 or run.learning_rate < 0.02

    sweep = nbnn.sweep(linear, RATES, *data(), **FIT, callbacks=break_the_good, seed=0)

    assert (sweep.best_settings, sweep.best_trial.epochs) == ({"learning_rate": 0.01}, 8)


def test_it_raises_if_no_trial_comes_through():
    sweep = nbnn.sweep(linear, {"learning_rate": [1e20, 1e30]}, *data(), **FIT, optimizer="sgd")

    for read in (sweep.wait, lambda: sweep.best_model):
        with pytest.raises(nbnn.TrainingError, match=r"None of its 2 trials came through.\n.*The loss became"):
            read()
    assert (sweep.state, len(sweep.trials)) == ("failed", 2)


def test_a_wait_can_be_interrupted_and_a_stop_keeps_the_best_so_far():
    sweep = nbnn.sweep(linear, RATES, *data(), loss="mse", epochs=10**6, workers=2, seed=0)
    eventually(lambda: all(trial.epochs for trial in sweep.standings()[:2]))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        sweep.wait()
    assert sweep.state == "running"

    sweep.stop()

    assert (sweep.state, {trial.state for trial in sweep.trials}) == ("stopped", {"stopped", "skipped"})
    assert sweep.best_settings == {"learning_rate": 0.03}
    assert sweep.best_model.evaluate(*data())["loss"] < linear(0).evaluate(*data(), loss="mse")["loss"]


def test_a_trial_that_is_stopped_within_an_epoch_has_the_weights_that_earned_its_score():
    def stop_two_steps_later(run):
        def stop():
            if run.step >= 6:
                run.stop()

        run.changed.connect(stop)

    # Each planned change ends a range of steps, after which the run tells its listeners.
    settings = {"loss": "mse", "epochs": 3, "batch_size": 20, "changes": {6: {"learning_rate": 0.1}}}
    settings |= {"validation_data": data(), "callbacks": stop_two_steps_later}
    trial = Study("one", linear, routed(linear, [{}], settings), *data(), seed=0).prepare(0)

    outcome = TrialRun(trial, None, None).train(1, print, threading.Event())

    assert (outcome.ending, len(outcome.history["step_loss"]), outcome.weights_step) == ("stopped", 6, 4)
    (x, y), (weight, bias) = data(), outcome.weights
    assert outcome.history["val_loss"] == pytest.approx([np.mean((x @ weight + bias - y) ** 2)], rel=1e-5)


def test_it_can_be_awaited():
    async def main():
        return await nbnn.sweep(linear, RATES, *data(), loss="mse")

    assert asyncio.run(main()).state == "finished"


def test_trials_share_their_data_and_leave_no_runs_and_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    before, runs, inputs = set(nbnn.runs()), set(), []

    def look(run):
        runs.add(run)
        inputs.append(weakref.ref(run._loop.recipe.training.arrays[0]))

    nbnn.sweep(linear, RATES, *data(), loss="mse", callbacks=look).wait()

    assert (len(runs), len({id(each()) for each in inputs})) == (6, 1)
    assert set(nbnn.runs()) <= before
    assert not list(tmp_path.iterdir())


def test_a_script_waits_at_exit_and_tells_of_a_failure_that_nobody_saw():
    script = """
import nbnn
from tests.sweeps.studies import *
nbnn.sweep(linear, RATES, *data(), **FIT, workers=1, callbacks=lambda run: print("epoch"))
nbnn.sweep(linear, {"learning_rate": [1e30]}, *data(), **FIT, optimizer="sgd")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=120)

    assert (done.returncode, done.stdout.count("epoch")) == (1, 3 * 2 + 4 + 2 * 8)
    assert "None of its 1 trials came through" in done.stderr


def test_a_model_whose_own_fit_would_be_passed_over_is_refused():
    class Halved(nbnn.Sequential):
        def fit(self, x, y, **arguments):
            return super().fit(x / 2, y, **arguments)

    x, y = data()

    with pytest.raises(TypeError, match="Halved overrides fit"):
        nbnn.sweep(lambda: Halved([nbnn.Input(x.shape[1:]), L.Dense(1)]), RATES, x, y, **FIT)


def compiled(loss="mae"):
    model = linear(seed=0)
    model.compile("sgd", loss)
    return model


def test_trials_train_with_what_build_has_compiled():
    ours = nbnn.sweep(compiled, RATES, *data(), epochs=2)
    spelled_out = nbnn.sweep(lambda: linear(seed=0), RATES, *data(), epochs=2, optimizer="sgd", loss="mae")

    assert_same_sweep(ours.wait(), spelled_out.wait())


def test_a_trial_compiled_with_another_loss_is_not_ranked():
    first, second = nbnn.sweep(compiled, {"loss": ["mae", "mse"]}, *data(), epochs=2).wait().trials

    assert (first.state, second.state) == ("finished", "failed")
    assert 'differ in "loss"' in str(second.error)
