import pytest
from nbnn.callbacks import EarlyStopping

import nbnn
from tests.api.samples import assert_same_run, blobs, full_run, stateful_classifier, walk, weight_of
from tests.training.optimizers.test_options import with_all_options


def test_a_run_that_is_saved_at_any_moment_goes_on_to_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", None)
    settings = {"optimizer": with_all_options(), "loss": "cross_entropy(label_smoothing=0.1)", "epochs": 3}
    whole = full_run(**settings, callbacks=lambda run: run.save(tmp_path / f"{run.step}.run"))
    whole.save(tmp_path / "at once")
    whole.wait()

    for name in ("at once", "3.run", "9.run"):
        assert_same_run(nbnn.resume(tmp_path / name, *blobs(), callbacks=[]), whole)
    longer = nbnn.resume(tmp_path / "9.run", *blobs(), callbacks=[]).wait().extend(1)
    assert_same_run(longer, full_run(**settings | {"epochs": 4}))


def test_a_run_that_stopped_as_planned_goes_on_with_the_rest_of_its_plan(tmp_path):
    changes = {4: {"learning_rate": 0.02}, 9: {"learning_rate": 0.01}}
    full_run(changes=changes | {4: changes[4] | {"stop": True}}).wait().save(tmp_path / "stopped")

    assert_same_run(nbnn.resume(tmp_path / "stopped", *blobs()), full_run(changes=changes))


def test_a_queued_run_is_saved_once_its_turn_has_come(tmp_path):
    model = stateful_classifier()
    full_run(model)
    (second := full_run(model)).save(tmp_path / "second")

    assert_same_run(nbnn.resume(tmp_path / "second", *blobs()), second)


def test_a_run_that_restored_its_best_weights_does_so_again(tmp_path):
    run = walk(callbacks=[EarlyStopping(patience=2, restore_best_weights=True)]).wait()
    run.save(tmp_path / "stopped")

    resumed = nbnn.resume(tmp_path / "stopped", [1], [0], validation_data=([1], [5])).wait()

    assert (resumed.step, weight_of(resumed.model)) == (run.step, 5)


def test_what_cannot_be_saved_raises_and_leaves_the_file_as_it_was(tmp_path):
    run, path = walk().wait(), tmp_path / "kept"
    path.write_text("earlier")
    with pytest.raises(OSError, match="no folder"):
        run.save(tmp_path / "no folder" / "run")
    run.model.trainable = False
    with pytest.raises(nbnn.TrainingError, match="frozen or thawed"):
        run.save(path)

    assert path.read_text() == "earlier"
