"""Runs that save themselves, and go on after their process has died."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from nbnn.callbacks import EarlyStopping
from numpy.testing import assert_allclose

import nbnn
from nbnn import DataError, FormatError
from nbnn import layers as L
from nbnn.formats.native import run_file
from nbnn.training.run import autosave, runs_folder
from tests.api.samples import ENDLESS, assert_same_run, blobs, classifier, fit, full_run, until, walk, weight_of

ROOT = Path(__file__).parents[3]
PLAN = {4: {"learning_rate": 0.02}, 20: {"learning_rate": 0.001}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path / "runs")
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    return tmp_path / "runs"


def file_of(run):
    run.wait().join()
    return run.saved_to


def stop_at(step):
    return lambda run: run.stop() if run.step == step else None


def script(folder, code):
    start = "from tests.api.samples import *\nnbnn.training.run.autosave.SECONDS_BETWEEN_SAVES = 0\n"
    environment = os.environ | {"NBNN_RUNS": str(folder)}
    return subprocess.Popen([sys.executable, "-c", start + code], cwd=ROOT, env=environment)


def test_a_run_goes_on_to_the_same_bits_after_its_process_was_killed(tmp_path):
    def saved_steps():
        return [run_file.peek_run(path)["checkpoints"][-1]["step"] for path in tmp_path.glob("*.nbnn-run")]

    with script(tmp_path, "full_run(steps=ENDLESS).wait()") as process:
        try:
            until(lambda: max(saved_steps(), default=0) > 5)
        finally:
            process.kill()

    run = nbnn.resume(next(tmp_path.glob("*.nbnn-run")), *blobs())
    run.stop()

    assert run.step > 5
    assert_same_run(run.extend(steps=25).wait(), full_run(steps=run.step))


def test_a_script_that_does_not_wait_still_saves_its_end(tmp_path):
    assert script(tmp_path, "full_run(steps=300)").wait() == 0

    assert [run_file.peek_run(path)["state"] for path in tmp_path.iterdir()] == ["finished"]


def test_a_resumed_run_keeps_its_plan_and_its_past(folder):
    path = file_of(full_run(changes=PLAN, callbacks=stop_at(12)))

    run = nbnn.resume(path, *blobs(), callbacks=[]).wait()

    nbnn.settings.runs_folder = None
    assert_same_run(run, plain := full_run(changes=PLAN, name=run.name))
    assert (run.changes, run.to_code()) == (plain.changes, plain.to_code())
    assert_same_run(run.fork(2), plain)


@pytest.mark.usefixtures("folder")
def test_a_fork_is_resumed_with_its_own_settings():
    parent, settings = full_run().wait(), {"batch_size": 8, "optimizer": "adam"}

    path = file_of(parent.fork(7, callbacks=stop_at(12), **settings))

    assert_same_run(nbnn.resume(path, *blobs(), callbacks=[]), parent.fork(7, **settings))


@pytest.mark.usefixtures("folder")
def test_early_stopping_restores_weights_from_before_the_file_was_saved():
    path = file_of(walk(callbacks=[EarlyStopping(patience=3, restore_best_weights=True), stop_at(5)]))

    run = nbnn.resume(path, [1], [0], validation_data=([1], [5]), callbacks=[]).wait()

    assert (run.step, weight_of(run.model)) == (6, 5)


@pytest.mark.usefixtures("folder")
def test_other_data_is_refused():
    (x, y), held_out = blobs(), blobs(9)
    path = file_of(fit(classifier(), validation_data=held_out))
    nudged = x.copy()
    nudged[31, 2] += 1e-6

    for arguments in [(nudged, y), (x[::-1], y[::-1]), (x[1:], y[1:]), (x, (y + 1) % 3), (x[:, :3], y)]:
        with pytest.raises(DataError, match="not the data"):
            nbnn.resume(path, *arguments, validation_data=held_out)
    for other in (None, blobs(9, seed=1)):
        with pytest.raises(DataError, match="validation_data"):
            nbnn.resume(path, x, y, validation_data=other)


@pytest.mark.usefixtures("folder")
def test_functions_have_to_be_given_again():
    def cubic(y_true, y_pred):
        return abs(y_pred - y_true) * (y_pred - y_true) * (y_pred - y_true)

    path, data = file_of(walk(rate=0.001, loss=cubic, callbacks=stop_at(3))), {"validation_data": ([1], [5])}

    with pytest.raises(ValueError, match="callbacks"):
        nbnn.resume(path, [1], [0], loss=cubic, **data)
    with pytest.raises(ValueError, match="Give loss= again"):
        nbnn.resume(path, [1], [0], callbacks=[], **data)
    assert_same_run(nbnn.resume(path, [1], [0], loss=cubic, callbacks=[], **data), walk(rate=0.001, loss=cubic))


@pytest.mark.usefixtures("folder")
def test_damaged_and_foreign_files_are_refused(tmp_path, monkeypatch):
    contents = file_of(fit(classifier())).read_bytes()
    classifier().save(tmp_path / "model")
    (tmp_path / "short").write_bytes(contents[:-9])
    (tmp_path / "flipped").write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))
    with monkeypatch.context() as patch:
        patch.setattr(run_file, "VERSION", 99)
        run_file.write_run(tmp_path / "later", {}, {})
    run_file.write_run(tmp_path / "empty", {}, {})
    faults = {"model": "no nbnn run", "short": "cut short", "flipped": "checksum", "later": "99", "empty": "damaged"}

    for name, fault in faults.items():
        with pytest.raises(FormatError, match=fault):
            nbnn.resume(tmp_path / name, *blobs())


class Gain(nbnn.Layer):
    def build(self, x):
        return x * self.param("gain", x.shape[-1:], init="ones")


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("model_is_given", [False, True])
def test_maps_own_layers_frozen_layers_and_several_outputs_are_resumed(model_is_given):
    def build():
        image = nbnn.Input((4, 4, 2))
        features = L.Flatten()(Gain()(L.Conv2D(3, 2)(L.Conv2D(2, 1, trainable=False)(image))))
        return nbnn.Model(image, [L.Dense(2, name="pet")(features), L.Dense(1, name="size")(features)], seed=1)

    x = np.random.default_rng(0).normal(size=(10, 4, 4, 2))
    data = (x, {"pet": ["cat", "dog"] * 5, "size": x[:, 0, 0, 0]})
    settings = {"loss": {"pet": "cross_entropy", "size": "huber"}, "batch_size": 4, "epochs": 4}
    path = file_of(build().fit(*data, callbacks=stop_at(6), **settings))

    run = nbnn.resume(path, *data, callbacks=[], model=build() if model_is_given else None)

    assert_same_run(run, build().fit(*data, **settings))
    assert run.model.class_names == {"pet": ["cat", "dog"]}


@pytest.mark.usefixtures("folder")
def test_a_run_whose_callback_raised_is_saved_at_that_step():
    run = full_run(callbacks=lambda run: 1 / (run.step - 9))
    with pytest.raises(nbnn.TrainingError, match="ZeroDivisionError"):
        run.wait()

    assert run_file.peek_run(file_of(run))["checkpoints"][-1]["step"] == 9


def test_a_short_run_saves_nothing(folder, monkeypatch):
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 1e6)

    assert file_of(fit(classifier())) is None
    assert not folder.exists()


def test_a_folder_that_cannot_be_written_does_not_stop_a_run(folder):
    folder.write_text("in the way")

    run = full_run()

    assert (file_of(run), run.state) == (None, "finished")
    assert run.progress().log.count("could not be saved") == 1


def test_only_old_files_of_finished_runs_are_deleted_and_the_log_names_them(folder, monkeypatch):
    monkeypatch.setattr(runs_folder, "MOST_FILES", 1)
    active = fit(classifier(), steps=ENDLESS)
    until(lambda: active.saved_to)
    active.pause()
    stopped, protected = file_of(walk(callbacks=stop_at(2))), file_of(walk())
    protected.chmod(0o444)
    oldest = file_of(walk())
    (folder / "notes.nbnn-run").write_text("mine")
    shutil.copy(oldest, folder / "keep.nbnn-run")
    for path in folder.glob("*.nbnn-run"):
        os.utime(path, (0, 0))

    newest = file_of(run := walk())

    kept = {active.saved_to, stopped, protected, newest, folder / "notes.nbnn-run", folder / "keep.nbnn-run"}
    assert set(folder.glob("*.nbnn-run")) == kept
    assert f"deleted: {oldest.name}" in run.progress().log


def test_a_file_of_the_first_version_still_opens():
    """It was saved after 4 of 8 steps of gradient descent with momentum, whose rate halves after step 6."""
    weight, velocity, losses = 8.0, 0.0, []
    for step in range(8):
        losses.append(weight**2)
        velocity = 0.5 * velocity - (0.125 if step < 6 else 0.0625) * 2 * weight
        weight += velocity

    run = nbnn.resume(ROOT / "tests/data/runs/version1.nbnn-run", np.ones(3), np.zeros(3), callbacks=[])

    assert_allclose(run.history["step_loss"], losses, rtol=1e-6)
    assert len(run.history["val_loss"]) == 8
    assert weight_of(run.model) == pytest.approx(weight)
    assert weight_of(run.fork(1, steps=1).model) == 3.5


def test_a_folder_stands_for_its_latest_run_on_that_data(folder):
    x, y = blobs()
    runs = [
        full_run(name="older"),
        full_run(name="wanted", callbacks=stop_at(12)),
        classifier().fit(x + 1, y, loss="cross_entropy", epochs=3),
    ]
    for second, run in enumerate(runs):
        os.utime(file_of(run), (second, second))
    nbnn.settings.runs_folder = None

    run = nbnn.resume(folder, x, y, callbacks=[])

    assert_same_run(run, runs[0])
    assert '3 runs. This is "wanted"' in run.progress().log
    with pytest.raises(DataError, match="not the data"):
        nbnn.resume(folder, x + 2, y, callbacks=[])
    with pytest.raises(FormatError, match=r"no \.nbnn-run file"):
        nbnn.resume(folder.parent, x, y)


def test_a_run_that_was_cut_off_comes_first_unless_a_later_file_supersedes_it(tmp_path):
    for second, (name, state) in enumerate([("a", "running"), ("b", "running"), ("b", "finished"), ("c", "stopped")]):
        run_file.write_run(path := tmp_path / f"{second}.nbnn-run", {"name": name, "state": state}, {})
        os.utime(path, (second, second))

    assert [path.stem for path in runs_folder.latest_files(tmp_path)] == ["0", "3", "2"]
