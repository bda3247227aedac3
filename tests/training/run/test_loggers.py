"""What the callbacks write to a local folder, as TensorBoard and MLflow read it back."""

import numpy as np
import pytest
from nbnn.callbacks import MLflow, TensorBoard
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
FIT = {"loss": "mse", "metrics": ["mae"], "epochs": 3, "batch_size": 8, "validation_split": 0.2}


def build(seed=0):
    return nbnn.Sequential([nbnn.Input((3,)), L.Dense(1)], seed=seed, device="reference")


def fit(*callbacks):
    return build().fit(X, X[:, :1], callbacks=callbacks, name="first/try", **FIT).wait()


def boards(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    read = {each.name: EventAccumulator(str(each)).Reload() for each in folder.iterdir()}
    return {
        name: {tag: [(x.step, x.value) for x in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
        for name, events in read.items()
    }


def assert_holds(curves, history):
    assert curves.keys() - {"step_loss"} == {"loss", "mae", "val_loss", "val_mae"}
    for name, values in history.items():
        assert_allclose(curves[name], list(enumerate(values, 1)), rtol=1e-6)


def test_tensorboard_reads_the_measures_of_each_epoch_and_the_loss_of_each_fifth_step(tmp_path):
    run = fit(TensorBoard(tmp_path, update_freq=5))

    curves = boards(tmp_path)["first-try"]

    assert_holds(curves, run.history)
    assert_allclose(curves["step_loss"], [(step, run.history.step_loss[step - 1]) for step in (5, 10)])


def test_a_longer_run_goes_on_in_its_folder_and_a_rewind_or_a_fork_gets_another(tmp_path):
    run = fit(TensorBoard(tmp_path))
    before = run.extend(1).history
    fork = run.fork(4, learning_rate=0.1, name="fork").wait()
    run.retry(4, learning_rate=0.3).wait()

    found = boards(tmp_path)

    assert found.keys() == {"first-try", "first-try (2)", "fork"}
    for name, history in {"first-try": before, "first-try (2)": run.history, "fork": fork.history}.items():
        assert_holds(found[name], history)


def test_each_trial_of_a_sweep_has_one_folder(tmp_path):
    grid = {"learning_rate": [0.001, 0.01, 0.1]}

    nbnn.sweep(build, grid, X, X[:, :1], callbacks=[TensorBoard(tmp_path)], **FIT | {"epochs": 9}).wait()

    lengths = [len(each["loss"]) for each in boards(tmp_path).values()]
    assert (len(lengths), max(lengths)) == (3, 9)


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    import mlflow

    return mlflow


def logged(client, found):
    histories = {name: client.get_metric_history(found.info.run_id, name) for name in found.data.metrics}
    return {name: [(x.step, x.value) for x in points] for name, points in histories.items()}


def test_mlflow_gets_a_run_with_the_measures_and_how_it_ended(mlflow):
    callback, client = MLflow(experiment="wine"), mlflow.MlflowClient()
    run = fit(callback)
    failing = build(1).fit(X, X[:, :1], callbacks=[callback, lambda run: 1 / 0], name="broken", **FIT)
    with pytest.raises(nbnn.TrainingError):
        failing.wait()
    failing.join()

    found = {
        each.info.run_name: each for each in client.search_runs([client.get_experiment_by_name("wine").experiment_id])
    }

    assert {name: each.info.status for name, each in found.items()} == {"first/try": "FINISHED", "broken": "FAILED"}
    assert_holds(logged(client, found["first/try"]), run.history)
    assert found["first/try"].data.params["nbnn.seed"] == str(run.seed)


def test_the_active_mlflow_run_gets_the_first_run_and_holds_the_next(mlflow):
    client = mlflow.MlflowClient()
    with mlflow.start_run() as active:
        run, _ = fit(MLflow()), fit(MLflow())
        assert client.get_run(active.info.run_id).info.status == "RUNNING"

    assert_holds(logged(client, client.get_run(active.info.run_id)), run.history)
    parents = [each.data.tags.get("mlflow.parentRunId") for each in client.search_runs([active.info.experiment_id])]
    assert sorted(parents, key=bool) == [None, active.info.run_id]
