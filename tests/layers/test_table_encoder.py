"""Tables as they come: gaps, dates, many categories and the numbers of rows."""

import csv
import pickle
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import MissingIndicator
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import nbnn
from nbnn import layers as L
from tests.support import real

RANDOM = np.random.default_rng(0)
ROWS = 240
SHOPS = [f"shop {letter}{number}" for letter in "abcdefgh" for number in range(5)]
TABLE = pd.DataFrame(
    {
        "id": np.arange(ROWS),
        "weight": np.where(RANDOM.random(ROWS) < 0.2, np.nan, RANDOM.normal(70, 9, ROWS)),
        "colour": RANDOM.choice(np.array(["red", "blue", None]), ROWS),
        "shop": RANDOM.permutation(SHOPS * 6),
        "sold": pd.Timestamp("2021-03-01") + pd.to_timedelta(RANDOM.integers(0, 800 * 24, ROWS), "h"),
    }
).assign(sold=lambda table: table.sold.mask(table.id % 50 == 7))
LABELS = np.where(TABLE.shop.str[-1] < "2", "early", "late")


def features(table, later=None, device="reference", **settings):
    encoder = L.TableEncoder(table, **settings)
    encoder.adapt(table)
    found = nbnn.Sequential([encoder], seed=0, device=device).predict(table if later is None else later)
    return pd.DataFrame(found, columns=encoder.feature_names)


def classifier(table=TABLE, device="reference"):
    return nbnn.Sequential([L.TableEncoder(table), L.Dense(2)], seed=0, device=device)


def test_a_gap_counts_as_the_mean_of_the_others_and_is_marked(device_name):
    found = features(TABLE, device=device_name)

    assert_allclose(found["weight"], np.nan_to_num(StandardScaler().fit_transform(TABLE[["weight"]]))[:, 0], atol=1e-5)
    assert_array_equal(found["weight is missing"], MissingIndicator().fit_transform(TABLE[["weight"]])[:, 0])
    colours = found[["colour=blue", "colour=red", "colour is missing"]]
    assert_array_equal(colours, pd.get_dummies(TABLE["colour"], dummy_na=True))


def test_a_date_gives_its_time_and_its_place_in_the_year_the_week_and_the_day(device_name):
    found, sold = features(TABLE, device=device_name), TABLE["sold"]

    seconds = (sold - sold.min()).dt.total_seconds()
    assert_allclose(found["sold"], ((seconds - seconds.mean()) / seconds.std(ddof=0)).fillna(0), atol=1e-4)
    hours = sold.dt.hour / 24
    turns = {
        "day": hours,
        "week": (sold.dt.day_of_week - 3 + hours) / 7,
        "year": (sold.dt.day_of_year - 1 + hours) / 365,
    }
    for cycle, turn in turns.items():
        assert_allclose(found[f"sold: sine of {cycle}"], np.sin(2 * np.pi * turn).fillna(0), atol=0.02)
        assert_allclose(found[f"sold: cosine of {cycle}"], np.cos(2 * np.pi * turn).fillna(0), atol=0.02)


def test_a_date_means_the_same_in_every_type_and_zone():
    moment = datetime(2022, 5, 17, tzinfo=UTC)
    forms = [moment, moment.astimezone(timezone(timedelta(hours=9))), date(2022, 5, 17), np.datetime64("2022-05-17")]
    forms += ["2022-05-17", "2022-05-17T02:00:00+02:00", pd.Timestamp("2022-05-17")]

    found = features(TABLE[["sold"]], [{"sold": each} for each in forms])

    assert len(found.drop_duplicates()) == 1
    with pytest.raises(nbnn.DataError, match=r"sold.*'17/05/2022' in row 0, where a date is needed"):
        features(TABLE[["sold"]], {"sold": "17/05/2022"})


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d"])
def test_dates_as_text_are_read_where_only_one_order_fits(spelling):
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=40, freq="11D")})

    assert_allclose(features(days.day.dt.strftime(spelling).to_frame()), features(days), atol=1e-6)


def test_dates_that_could_be_read_in_two_ways_are_asked_about():
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=20, freq="MS")})
    texts = days.day.dt.strftime("%d/%m/%Y").to_frame()

    with pytest.raises(nbnn.DataError, match="could be %d/%m/%Y or %m/%d/%Y"):
        L.TableEncoder(texts)
    assert_allclose(features(texts, types={"day": "%d/%m/%Y"}), features(days), atol=1e-6)


def test_many_categories_get_vectors_that_learn_and_an_unknown_one_gets_zeros():
    model = classifier(TABLE[["shop"]], "cpu")
    model.fit(TABLE, LABELS, loss="cross_entropy", optimizer=nbnn.optimizers.Adam(0.05), epochs=5)

    assert_array_equal(model.predict_classes(TABLE), LABELS)
    vectors = model.activations([{"shop": "shop a1"}, {"shop": "new"}])["table_encoder1"]
    assert_array_equal(vectors, [model.get_params()["table_encoder1_embedding0"][1], np.zeros(8)])


def test_it_says_what_it_made_of_each_column(capsys):
    L.TableEncoder(TABLE.assign(name=[f"person {n}" for n in range(ROWS)], empty=None)).summary()

    assert capsys.readouterr().out.splitlines() == [
        "id      left out: it only numbers the rows",
        "weight  number, standardized; a feature marks its gaps",
        "colour  2 categories, one-hot; a feature marks its gaps",
        "shop    40 categories, each a learned vector of 8",
        "sold    date: the time, standardized, and its place in the year and the week and the day; a feature marks its gaps",  # noqa: E501
        "name    left out: its 240 different texts in 240 rows are names or notes, not categories",
        "empty   left out: it is empty",
    ]


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("Unnamed: 0", RANDOM.permutation(300)[:200], "left out"),
        ("PassengerId", RANDOM.permutation(10**6)[:200], "left out"),
        ("Sample Number", np.random.default_rng(1).permutation(np.r_[1:120, 1:82]), "left out"),
        ("n", np.r_[1:120, 1:82], "seems only to number"),
        ("year", np.arange(1820, 2020), "seems only to number"),
        ("k", RANDOM.permutation(300)[:200], "seems only to number"),
        ("hour", np.arange(200) % 24, None),
        ("price", RANDOM.permutation(10**6)[:200], None),
        ("store_id", RANDOM.integers(0, 9, 200), None),
    ],
)
def test_a_column_that_numbers_the_rows_is_pointed_out_and_left_out_if_its_name_agrees(name, values, words, capsys):
    table = pd.DataFrame({name: values, "x": RANDOM.normal(size=200)})

    run = classifier(table).fit(table, np.arange(200) % 2, loss="cross_entropy", steps=1).wait()

    account = run.model.layers[0].account[name]
    assert words in account if words else account == "number, standardized"
    assert (f'"{name}"' in capsys.readouterr().err) == bool(words)
    assert L.TableEncoder(table, types={name: "number"}).feature_names == [name, "x"]


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda table: table.convert_dtypes(),
        lambda table: table.to_dict("list"),
        lambda table: table.to_dict("records"),
        lambda table: [{key: x for key, x in row.items() if pd.notna(x)} for row in table.to_dict("records")],
    ],
)
def test_every_form_of_a_table_gives_the_same_features(convert):
    expected = features(TABLE)
    found = features(convert(TABLE))

    assert_allclose(found[expected.columns], expected, atol=1e-6)


def test_all_of_it_is_saved_and_exported(tmp_path):
    model = classifier()
    model.fit(TABLE, LABELS, loss="cross_entropy", epochs=2)
    expected, later = model.predict(TABLE), TABLE.drop(columns="id")
    model.save_params(tmp_path / "m.safetensors")
    model.export_onnx(tmp_path / "m.onnx")
    exec(model.to_code(), made := {})
    made["model"].device = "reference"

    for twin in (classifier(TABLE[::-1].dropna()), made["model"]):
        twin.load_params(tmp_path / "m.safetensors")
        assert_array_equal(twin.predict(later), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(later), expected)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, model.encode(later))
    assert_allclose(exported, expected, atol=1e-4)


def test_a_record_must_name_its_columns_so_that_a_misspelt_one_is_no_gap():
    with pytest.raises(nbnn.DataError, match='lacks the column "weight"'):
        classifier().predict({"wieght": 70, "colour": "red", "shop": "shop a1", "sold": None})


def test_a_row_of_a_frame_is_a_record():
    assert_array_equal(classifier().predict(TABLE.iloc[7]), classifier().predict(TABLE.iloc[[7]]))


def test_periods_bins_durations_and_times_of_day_are_read():
    moments = pd.Series(pd.date_range("2020-01-01", periods=4, freq="745h"))
    table = {"month": moments.dt.to_period("M"), "since": moments - moments[0], "clock": moments.dt.time}

    found = features(pd.DataFrame(table | {"bin": pd.cut([1, 2, 3, 4], [0, 2, 4])}))

    expected = StandardScaler().fit_transform([[0, 0, 0], [31, 1, 1], [60, 2, 2], [91, 3, 3]])
    assert_allclose(found[list(table)], expected, atol=1e-4)
    assert found["bin=(2, 4]"].tolist() == [0, 0, 1, 1]
    with pytest.raises(nbnn.DataError, match="one value for each row"):
        L.TableEncoder(pd.DataFrame({"tags": [["a"], ["b", "c"]]}))


def test_a_dict_that_lists_categories_is_no_table():
    assert L.TableEncoder({"a": [1, 2], "b": ["x", "y"]}).feature_names == ["a=1", "a=2", "b=x", "b=y"]


def test_raw_penguins_train_with_no_cleaning_and_one_record_with_a_gap_is_told_apart():
    x = pd.read_csv(real("data/penguins_raw.csv"))
    y = x.pop("Species")
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.3, random_state=0, stratify=y)
    model = nbnn.Sequential([L.TableEncoder(x), L.Dense(16, activation="relu"), L.Dense(3)], seed=0, device="cpu")

    model.fit(x, y, loss="cross_entropy", epochs=60)

    assert (model.predict_classes(x_test) == y_test).mean() > 0.97
    record = x_test.iloc[0].to_dict() | {"Body Mass (g)": None, "Island": None}
    assert model.predict_classes(record) == [y_test.iloc[0]]


@pytest.mark.parametrize("read", [pl.read_csv, pa.csv.read_csv])
def test_raw_penguins_are_alike_in_libraries_that_keep_na_as_text(read):
    path = real("data/penguins_raw.csv")
    table, other = pd.read_csv(path), read(path)
    numbers = ["Culmen Length (mm)", "Body Mass (g)", "Body Mass (g) is missing", "Date Egg"]

    assert_allclose(features(other)[numbers], features(table)[numbers], atol=1e-6)
    assert_allclose(features(table, other), features(table), atol=1e-6)
    assert_allclose(features(other, table), features(other), atol=1e-6)
    with path.open() as file:
        assert_allclose(features(table, list(csv.DictReader(file))), features(table), atol=1e-6)
