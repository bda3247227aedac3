"""Each format version from 2 on has files in tests/data, which must open in every later release.

`python -m tests.formats.native.test_pinned_files` writes those of a new version, with what they gave at that time.
"""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn.formats.native import run_file
from nbnn.formats.native.config import catalogue
from tests.api.samples import blobs, full_run
from tests.formats import models
from tests.formats.weights.test_data_note import OLD, encoding, fitted
from tests.support import DATA, assert_close
from tests.training.own_step.test_runs import gan_run, gan_step

MODELS = [DATA / "nbnn" / f"version{number}" for number in range(2, catalogue.VERSION + 1)]
RUNS = [DATA / "runs" / f"version{number}" for number in range(2, run_file.VERSION + 1)]
CHANGES = {4: {"learning_rate": 0.02}, 9: {"learning_rate": 0.001}}
STARTS = {
    "fit": lambda: full_run(changes=CHANGES, metrics=["accuracy"], class_weight="balanced", steps=12),
    "own_step": lambda: gan_run(changes=CHANGES),
}
RESUMES = {
    "fit": lambda path: nbnn.resume(path, *blobs()),
    "own_step": lambda path: nbnn.resume(path, blobs()[0], train_step=gan_step),
}


def outputs_of(model, inputs):
    model.device = "reference"
    return nbnn.CachedOp(model)(*inputs)


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
def test_models_give_what_they_gave(folder):
    expected = np.load(folder / "expected.npz")

    for name in expected["models"]:
        model = nbnn.load(folder / f"{name}.nbnn")
        inputs = [expected[f"{name}/input/{each}"] for each in model.input_names]
        for output, got in zip(model.output_names, outputs_of(model, inputs), strict=True):
            assert_close(got, expected[f"{name}/output/{output}"], 1e-5)


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("suffix", ["nbnn", "params", "safetensors"])
def test_weights_bring_their_categories_and_classes(folder, suffix):
    weights, rebuilt = folder / f"table.{suffix}", encoding(OLD.assign(hue=list("xyz") * 10))

    rebuilt.load_params(weights)

    for model in (rebuilt, nbnn.load(folder / "table.json", params=weights, device="reference")):
        assert model.classes == ["no", "yes"]
        assert_close(model.predict(OLD.assign(size=1.0, age=5.0)), np.load(folder / "expected.npz")["table"], 1e-5)


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("kind", RESUMES)
def test_a_run_that_was_saved_halfway_goes_on_as_it_did(folder, kind):
    expected = np.load(folder / f"{kind}.expected.npz")

    history = RESUMES[kind](folder / f"{kind}.nbnn-run").wait().history

    assert list(history) == list(expected["measures"])
    assert_allclose(history["step_loss"], expected["step_loss"], rtol=1e-4)


def write_models(folder):
    expected = {"models": [make.__name__ for make in models.EVERY_MODEL]}
    for make in models.EVERY_MODEL:
        name, model = make.__name__, make()
        model.save(folder / f"{name}.nbnn")
        inputs = models.inputs_for(model)
        for key, array in zip(model.input_names, inputs, strict=True):
            expected[f"{name}/input/{key}"] = array
        for key, array in zip(model.output_names, outputs_of(model, inputs), strict=True):
            expected[f"{name}/output/{key}"] = array
    table = fitted(encoding())
    table.save(folder / "table.nbnn")
    table.save_params(folder / "table.params")
    table.save_params(folder / "table.safetensors")
    (folder / "table.json").write_text(json.dumps(table.to_config()))
    np.savez_compressed(folder / "expected.npz", table=table.predict(OLD.assign(size=1.0, age=5.0)), **expected)


def write_runs(folder):
    for kind, start in STARTS.items():
        run = start().wait()
        np.savez(folder / f"{kind}.expected.npz", measures=list(run.history), step_loss=run.history["step_loss"])
        run.rewind(5).save(folder / f"{kind}.nbnn-run")
        run.stop()


if __name__ == "__main__":
    nbnn.settings.runs_folder = None
    for newest, write in ((MODELS[-1], write_models), (RUNS[-1], write_runs)):
        if not newest.exists():
            newest.mkdir()
            write(newest)
