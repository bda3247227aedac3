import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nbnn
from nbnn import display, mailbox_files, views
from nbnn import layers as L
from nbnn.sklearn import Classifier, Regressor

X, Y = load_wine(return_X_y=True)
QUICK = {"epochs": 12, "batch_size": 256, "learning_rate": 0.1, "random_state": 0}


def linear(input_shape, n_outputs):
    return nbnn.Sequential([nbnn.Input(input_shape), L.Dense(n_outputs)], device="reference")


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_it_passes_the_checks_of_scikit_learn(kind):
    results = check_estimator(kind(linear, **QUICK), on_skip=None)

    assert sum(each["status"] == "passed" for each in results) > 45


def test_a_search_in_two_processes_reaches_build_and_the_optimizer_and_its_best_is_dumped(tmp_path):
    def build(n_features, n_classes, units=1):
        layers = [nbnn.Input((n_features,)), L.Dense(units, activation="tanh"), L.Dense(n_classes)]
        return nbnn.Sequential(layers, device="reference")

    pipeline = make_pipeline(StandardScaler(), Classifier(build, **QUICK))
    grid = {"classifier__units": [8], "classifier__learning_rate": [1e-6, 0.1]}

    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, Y * 2 + 3)
    joblib.dump(search.best_estimator_, tmp_path / "best.joblib")

    assert search.best_params_["classifier__learning_rate"] == 0.1
    assert search.best_score_ > 0.9
    loaded = joblib.load(tmp_path / "best.joblib")
    assert loaded[-1].model_["dense1"].units == 8
    assert_array_equal(loaded.predict_proba(X), search.predict_proba(X))
    assert set(loaded.predict(X)) == {3, 5, 7}


def test_frames_and_text_labels_reach_a_table_encoder_and_one_score_serves_two_classes():
    frame = pd.DataFrame({"alcohol": X[:, 0], "proline": np.where(X[:, 12] > 750, "high", "low")})
    labels = np.where(Y == 0, "first", "other")
    classifier = Classifier(
        lambda x: nbnn.Sequential([L.TableEncoder(x), L.Dense(1)], device="reference"),
        class_weight={"first": 2, "other": 1},
        validation_data=(frame[::5], labels[::5]),
        **QUICK | {"epochs": 60},
    )
    folds = {"cv": 2, "scoring": "roc_auc", "error_score": "raise"}

    peer = cross_val_score(
        make_pipeline(StandardScaler(), LogisticRegression()), pd.get_dummies(frame), labels, **folds
    )
    assert cross_val_score(classifier, frame, labels, **folds).mean() > peer.mean() - 0.02
    assert classifier.fit(frame, labels).score(frame[["proline", "alcohol"]], labels) > 0.85


def test_sample_weights_count():
    x, y = np.zeros((8, 1)), np.array([0.0, 1.0] * 4)

    fitted = Regressor(linear, **QUICK | {"epochs": 120}).fit(x, y, sample_weight=[1, 3] * 4)

    assert fitted.predict(x[:1]) == pytest.approx(0.75, abs=0.01)


def test_mistakes_are_named():
    shared = linear((13,), 3)
    with pytest.raises(ValueError, match="fitted before"):
        Classifier(lambda: shared, epochs=1).fit(X, Y).fit(X, Y)
    with pytest.raises(ValueError, match="3 classes, but the model gives"):
        Classifier(lambda: linear((13,), 4)).fit(X, Y)
    with pytest.raises(TypeError, match='Did you mean "epochs"'):
        Classifier(linear, epoch=3).fit(X, Y)


def test_it_trains_with_what_build_has_compiled_and_a_rate_goes_to_that_optimizer():
    def build():
        model = nbnn.Sequential([nbnn.Input((1,)), L.Dense(1, kernel_initializer="zeros")], device="reference")
        model.compile(nbnn.optimizers.SGD(0.5), "mae", metrics=["rmse"])
        return model

    x, y = np.full((4, 1), 2.0), np.full(4, 10.0)

    compiled, slower = (Regressor(build, steps=1, **each).fit(x, y) for each in ({}, {"learning_rate": 0.25}))

    # The slope of the absolute error is -2 for the weight, and -1 for the bias.
    assert compiled.predict(x[:1]) == pytest.approx([0.5 * 5])
    assert slower.predict(x[:1]) == pytest.approx([0.25 * 5])
    assert list(slower.history_) == ["loss", "rmse"]
    assert Regressor(build, steps=1, loss="mse").fit(x, y).history_["loss"] == pytest.approx([100])


def test_jupyterlab_hears_of_no_fit_of_a_search_but_of_a_later_run(monkeypatch, tmp_path):
    reported = []
    monkeypatch.setenv(mailbox_files.FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setattr(display, "_kernel_shell", object)
    monkeypatch.setattr(views, "report_run", reported.append)

    search = GridSearchCV(Classifier(linear, **QUICK), {"epochs": [1, 2]}, cv=2, error_score="raise").fit(X, Y)
    later = search.best_estimator_.model_.fit(X, Y, loss="cross_entropy").wait()

    assert reported == [later]
