"""Frames as the data of a model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nbnn
from nbnn import layers as L
from nbnn.training.run import autosave
from tests.api.samples import assert_same_run
from tests.support import real

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"mass": RANDOM.normal(4000, 500, 40), "year": RANDOM.integers(2007, 2010, 40)})
FRAME["island"] = RANDOM.choice(["Dream", "Biscoe"], 40)
LABELS = pd.Series(np.where(FRAME["mass"] > 4000, "large", "small"), name="size")
NUMBERS = FRAME[["mass", "year"]]


def plain(outputs=2):
    return nbnn.Sequential([nbnn.Input((2,)), L.Normalization(), L.Dense(outputs)], seed=0, device="reference")


def encoded():
    return nbnn.Sequential([L.TableEncoder(FRAME), L.Dense(2)], seed=0, device="reference")


def by_column():
    mass, year = nbnn.Input((1,), name="mass"), nbnn.Input((1,), name="year", dtype="int64")
    island = nbnn.Input((1,), name="island", dtype="string")
    parts = [
        L.Normalization()(mass * 2),
        L.IntegerLookup(output_mode="one_hot")(year),
        nbnn.Sequential([L.StringLookup(), L.CategoryEncoding(4)])(island),
    ]
    return nbnn.Model([mass, year, island], L.Dense(2)(L.concatenate(parts)), seed=0, device="reference")


CASES = [(plain, NUMBERS), (encoded, FRAME), (by_column, FRAME)]


def shuffled(frame):
    return frame[frame.columns[::-1]].assign(notes=None).convert_dtypes()


@pytest.mark.parametrize(("make", "x"), CASES)
def test_columns_are_matched_by_name_in_every_copy_of_the_model(make, x, tmp_path):
    model = make()
    run = model.fit(x, LABELS, loss="cross_entropy", validation_data=(shuffled(x), LABELS))
    model.save(tmp_path / "m.nbnn")
    expected = model.predict(x)

    for each in (model, model.clone(), run.snapshot(), nbnn.load(tmp_path / "m.nbnn"), run.fork().stop() or model):
        each.device = "reference"
        assert_array_equal(each.predict(shuffled(x)), expected)
        assert each.classes == ["large", "small"]
        with pytest.raises(nbnn.DataError, match='lacks the column "mass"'):
            each.predict(x.drop(columns="mass"))
    assert_allclose(run.history["val_loss"], model.evaluate(shuffled(x), LABELS)["loss"], rtol=1e-6)
    assert_array_equal(model.predict_classes(x), model.classes[expected.argmax(1)])
    assert_allclose(nbnn.CachedOp(model)(shuffled(x))[0], expected, atol=1e-6)
    assert model.activations(x)
    assert not model.edits


@pytest.mark.parametrize(("make", "x"), CASES)
def test_code_repeats_a_run_on_a_frame(make, x):
    model = make()
    run = model.fit(x, LABELS, loss="cross_entropy", epochs=2, class_weight="balanced").wait()
    scope = {"x": shuffled(x), "y": LABELS}
    exec(model.to_code() + run.to_code(), scope)
    assert_same_run(run, scope["run"])


def test_a_run_on_a_frame_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    weights, y = np.arange(40.0), NUMBERS * 1000
    settings = {"loss": "mse", "metrics": ["r2"], "validation_split": 0.2, "sample_weight": weights}
    run = by_column().fit(FRAME, y, epochs=2, **settings).wait()
    run.join()

    resumed = nbnn.resume(tmp_path, shuffled(FRAME), shuffled(y), sample_weight=weights).wait().extend(2)

    assert_same_run(resumed, by_column().fit(FRAME, y, epochs=4, **settings))


def test_layers_adapt_once_and_to_the_training_rows_only():
    model, x = by_column(), FRAME.assign(island=[f"n{row}" for row in range(40)], year=range(40))
    model["category_encoding1"].configure(num_tokens=31)
    run = model.fit(x, LABELS, loss="cross_entropy", validation_split=0.25)
    trained = x.drop(index=run.wait().report().rows)
    model.fit(FRAME, LABELS, loss="cross_entropy")

    assert_allclose(model.get_params()["normalization1_mean"], trained["mass"].mean() * 2, rtol=1e-6)
    assert set(model["string_lookup1"].vocabulary) == set(trained["island"])
    assert set(model["integer_lookup1"].vocabulary) == set(trained["year"])


def test_a_refused_fit_leaves_nothing_adapted():
    model = by_column()
    with pytest.raises(nbnn.DataError, match="has 41 tokens, but"):
        model.fit(FRAME.assign(island=[f"n{row}" for row in range(40)]), LABELS, loss="cross_entropy")
    assert not any(model[name].is_adapted for name in ("normalization1", "string_lookup1", "integer_lookup1"))
    assert (model.columns, model.edits) == ({}, [])


def test_statistics_follow_the_columns_that_they_were_taken_from():
    model = plain()
    model["normalization1"].adapt(NUMBERS[["year", "mass"]])
    model.fit(NUMBERS, LABELS, loss="cross_entropy")
    assert_allclose(model.activations(NUMBERS)["normalization1"].std(0), 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (NUMBERS.mask(NUMBERS == 2008), LABELS, r'"year".*missing.*\n.*dropna'),
        (NUMBERS.mask(NUMBERS == 2008).convert_dtypes(), LABELS, r'"year".*missing.*\n.*dropna'),
        (NUMBERS, LABELS.where(LABELS == "large"), r'"size".*missing.*\n.*dropna'),
        (FRAME, LABELS, r'"island".*holds text.*\n.*TableEncoder'),
        (NUMBERS.assign(mass=np.inf), LABELS, '"mass".*not finite'),
        (NUMBERS, LABELS[::-1], r"another order.\n.*loc\[x.index\]"),
        (NUMBERS.set_axis(["a", "a"], axis=1), LABELS, 'more than one column named "a"'),
    ],
)
def test_a_mistake_names_the_column_and_the_remedy(x, y, message):
    with pytest.raises(nbnn.DataError, match=message):
        plain().fit(x, y, loss="cross_entropy")


def test_one_score_gives_labels_too():
    model = plain(1)
    model.fit(NUMBERS, LABELS.astype("category"), loss="binary_cross_entropy")
    assert_array_equal(model.predict_classes(NUMBERS), np.where(model.predict(NUMBERS)[:, 0] > 0, "small", "large"))


def test_a_history_converts_by_epoch_and_by_step():
    history = plain().fit(NUMBERS, LABELS, loss="cross_entropy", epochs=2, batch_size=20, metrics=[]).history
    by_epoch = {"step": [2, 4], "loss": history["epoch_loss"]}
    gaps = np.insert(history["epoch_loss"], [0, 1], np.nan)
    by_step = {"epoch": [1, 1, 2, 2], "loss": history["step_loss"], "epoch_loss": gaps}

    assert_frame_equal(history.to_frame(), pd.DataFrame(by_epoch, pd.RangeIndex(1, 3, name="epoch")))
    assert_frame_equal(history.to_frame("step"), pd.DataFrame(by_step, pd.RangeIndex(1, 5, name="step")))


def test_the_trainer_form_passes_arguments_on():
    form = encoded().trainer(FRAME, LABELS, metrics=["auc"], class_weight="balanced")
    assert "val_auc" in form.start(form.fields).history
    assert 'metrics=["auc"],\n    class_weight="balanced",' in form.code


def test_penguins_are_told_apart_as_by_logistic_regression():
    x = pd.read_csv(real("data/penguins.csv")).dropna()
    y = x.pop("species")
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.3, random_state=0, stratify=y)
    baseline = make_pipeline(StandardScaler(), LogisticRegression()).fit(pd.get_dummies(x), y)
    model = nbnn.Sequential([L.TableEncoder(x), L.Dense(16, activation="relu"), L.Dense(3)], seed=0, device="cpu")

    model.fit(x, y, loss="cross_entropy", epochs=100)

    assert (model.predict_classes(x_test) == y_test).mean() >= max(
        baseline.score(pd.get_dummies(x_test), y_test) - 0.01, 0.99
    )


def test_red_wine_is_rated_as_by_ridge():
    x = pd.read_csv(real("data/winequality-red.csv"), sep=";")
    y = x.pop("quality")
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.2, random_state=0)
    baseline = root_mean_squared_error(y_test, make_pipeline(StandardScaler(), Ridge()).fit(x, y).predict(x_test))
    model = nbnn.Sequential(
        [nbnn.Input((11,)), L.Normalization(), L.Dense(32, "relu"), L.Dense(1), L.TargetScaling()], seed=0, device="cpu"
    )

    model.fit(x, y, loss="mse", epochs=30, metrics=["rmse"])

    assert model.evaluate(x_test, y_test)["rmse"] <= min(baseline + 0.005, 0.63)


@pytest.mark.parametrize("spelling", ["{}", "{},5", "1,0{}", "${}", "{}%", "{} kg", "10:{}"])
def test_numbers_that_were_read_as_text_are_not_taken_for_categories(spelling):
    frame = pd.DataFrame({"price": [spelling.format(each) for each in range(10, 30)] * 5})
    with pytest.raises(nbnn.DataError, match='"price" holds numbers or dates as text'):
        L.TableEncoder(frame)
    assert len(L.TableEncoder(frame.astype("category")).feature_names) == 20


@pytest.mark.parametrize("misspelt", ["dream", "Dream ", " Dream"])
def test_a_category_in_another_spelling_is_not_taken_for_a_new_one(misspelt):
    other = FRAME.assign(island=[*FRAME["island"][:-1], misspelt])
    with pytest.raises(nbnn.DataError, match="\"island\" has both 'Dream' and"):
        L.TableEncoder(other)
    with pytest.raises(nbnn.DataError, match="spelt 'Dream'"):
        encoded().predict(other)


def test_the_columns_of_one_hot_targets_name_the_classes():
    model, one_hot = encoded(), pd.get_dummies(LABELS)[["small", "large"]]
    model.fit(FRAME, one_hot, loss="cross_entropy")
    assert model.classes == ["small", "large"]
    assert model.evaluate(FRAME, LABELS) == pytest.approx(model.evaluate(FRAME, one_hot))


def test_integer_labels_that_do_not_start_at_zero_get_a_remedy():
    with pytest.raises(nbnn.DataError, match=r"y\.astype\(str\)"):
        plain(3).fit(NUMBERS, FRAME["year"], loss="cross_entropy")


def test_columns_that_only_adapt_has_seen_are_saved(tmp_path):
    model = plain()
    model.layers[0].adapt(NUMBERS)
    model.fit(NUMBERS.to_numpy(), LABELS, loss="cross_entropy")
    model.save(tmp_path / "m.nbnn")
    assert_allclose(nbnn.load(tmp_path / "m.nbnn").predict(FRAME[["year", "mass"]]), model.predict(NUMBERS), atol=1e-5)


def test_encode_gives_the_declared_types():
    model = by_column()
    model.fit(FRAME, LABELS, loss="cross_entropy")
    types = {name: each.dtype.name for name, each in model.encode(FRAME).items()}
    assert types == {"mass": "float32", "year": "int64", "island": "int32"}
