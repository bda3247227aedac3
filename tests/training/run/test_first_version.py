"""Runs that the first version saved go on, with what it measured and as it would have gone on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn.training.run import autosave
from tests.api.samples import assert_same_run
from tests.support import ROOT
from tests.training.run import first_version

RUNS = ROOT / "tests/data/runs"


def resumed(name, path=None):
    _, data, settings = getattr(first_version, name)()
    code = {"loss": settings["loss"]} if callable(settings["loss"]) else {}
    return nbnn.resume(path or RUNS / f"version1.{name}.nbnn-run", *data, validation_data=data, **code).wait(), data


@pytest.mark.parametrize("name", ["scaled", "masked", "folded"])
def test_its_history_its_predictions_and_its_next_steps_are_the_same(name):
    expected = dict(np.load(RUNS / f"version1.{name}.expected.npz"))
    predicted, losses, epochs = (expected.pop(key) for key in ("predicted", "later_losses", "later_epochs"))
    expected["step_loss"] = expected.pop("loss")

    run, (x, _) = resumed(name)

    for key, values in expected.items():
        assert_allclose(run.history[key], values, rtol=1e-5)
    found = run.model.predict(x)
    assert_allclose(np.hstack(found) if name == "scaled" else found, predicted, rtol=1e-4)
    run.extend(steps=6)
    assert_allclose(run.history["step_loss"], losses, rtol=1e-2 if name == "scaled" else 1e-5)
    if name == "masked":
        assert_allclose(run.history["loss"], epochs, rtol=1e-5)


def test_a_scaled_run_gets_the_layer_and_is_saved_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    run, _ = resumed("scaled")

    run.extend(steps=6)
    run.wait().join()

    assert [type(run.model[name]) for name in run.model.output_names] == [nbnn.layers.TargetScaling] * 2
    assert_same_run(resumed("scaled", run.saved_to)[0], run)


def test_a_scaled_model_predicts_the_same():
    model = nbnn.load(ROOT / "tests/data/nbnn/version1.scaled.nbnn", device="reference")

    predicted = np.hstack(model.predict(first_version.X))

    assert_allclose(predicted, np.load(RUNS / "version1.scaled.expected.npz")["predicted"], rtol=1e-5)
