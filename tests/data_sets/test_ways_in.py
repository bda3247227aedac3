"""Each fault is refused on each way by which data reaches a model."""

from contextlib import ExitStack

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.data import lazy_rows

ROWS, BAD_ROW = 6, 5
GOOD = np.arange(ROWS) % 3


def spoilt(value, dtype):
    column = GOOD.astype(dtype)
    column[BAD_ROW] = value
    return column


NO_NUMBERS = {
    "masked": np.ma.array(GOOD, mask=np.arange(ROWS) == BAD_ROW),
    "nan": spoilt(np.nan, float),
    "inf": spoilt(np.inf, float),
    "None": spoilt(None, object),
    "NA": spoilt(pd.NA, object),
    "NaT": spoilt("NaT", "M8[ns]"),
    "complex": spoilt(1j, complex),
    "beyond float32": spoilt(1e39, float),
}
NO_IDS = {"beyond int32": spoilt(2**32 + 1, int), "fraction": spoilt(1.5, float)}
OUT_OF_RANGE = {"too high": spoilt(3, int), "negative": spoilt(-1, int)}
FAULTS = NO_NUMBERS | NO_IDS | OUT_OF_RANGE


def as_list(column):
    if np.ma.isMaskedArray(column):
        return list(column[:, None])
    return list(column)


def as_pandas(column):
    return pd.DataFrame({"a": column})


def as_polars(column):
    return pl.from_arrow(as_arrow(column))


def as_arrow(column):
    return pa.table({"a": pa.array(column, from_pandas=column.dtype == object)})


def as_structured(column):
    return column.view([("a", column.dtype)])


@pytest.fixture
def carried(tmp_path, monkeypatch):
    """Gives a column in some way, or None if that way cannot hold it."""
    monkeypatch.setattr(lazy_rows, "MOST_LOADED_BYTES", 0)

    def carry(way, column):
        path, is_plain = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", not np.ma.isMaskedArray(column)
        if way == "map":
            if column.dtype != object:
                np.save(path, np.asarray(column))
                mapped = np.load(path, mmap_mode="r")
                return mapped if is_plain else np.ma.array(mapped, mask=column.mask)
        elif way == "hdf5":
            if is_plain and column.dtype.kind not in "OM":
                return files.enter_context(h5py.File(path, "w")).create_dataset("a", data=column)
        elif not (way in ("polars", "arrow") and column.dtype == complex) and not (
            way == "structured" and column.dtype == object
        ):
            return column if way in ("array", "source") else globals()[f"as_{way}"](column)
        return None

    with ExitStack() as files:
        yield carry


WAYS = ["array", "list", "pandas", "polars", "arrow", "structured", "map", "hdf5", "source"]


def calls(model, way, x, y, weights=None, **settings):
    """Each way of using the data."""
    if way == "source":
        given = ([tuple(each[at : at + 3] for each in (x, y, weights) if each is not None) for at in (0, 3)],)
        held_out, more = given[0], {}
    else:
        given, held_out, more = (x, y), (x, y, weights), {"sample_weight": weights}
    return {
        "fit": lambda: model.fit(*given, **settings, **more).wait(),
        "split": lambda: model.fit(
            *given, **settings, **more, validation_split=None if way == "source" else 0.4
        ).wait(),
        "validate": lambda: model.fit(GOOD, GOOD, **settings, validation_data=held_out).wait(),
        "evaluate": lambda: model.evaluate(*given, **settings, **more),
        "predict": lambda: model.predict((lambda: given[0]) if way == "source" else x),
    }


def build(*layers, dtype="float32"):
    return nbnn.Sequential([nbnn.Input((1,), dtype=dtype), *layers], seed=0, device="reference")


def by_one_hot(labels, scores):
    return -(ops.one_hot(labels.astype("int32"), 3) * ops.log_softmax(scores)).sum(-1)


def by_comparing(labels, scores):
    return -(ops.equal(ops.round(labels)[:, None], ops.arange(3)) * ops.log_softmax(scores)).sum(-1)


def by_take(labels, scores):
    return ops.take(np.array([1.0, 2.0, 3.0]), labels.astype("int32")) * scores.sum(-1)


def by_gathering(labels, scores):
    return -ops.take_along_axis(ops.log_softmax(scores), labels[:, None].astype("int32"), axis=-1)


def by_entropy(labels, scores):
    return ops.sparse_categorical_crossentropy(labels, scores, from_logits=True)


# The model, the loss, which of x, y and the weights has the fault, and the faults that count there.
PLACES = {
    "features": (lambda: build(L.Dense(1)), "mse", 0, NO_NUMBERS),
    "ids": (lambda: build(L.Embedding(3, 1), L.Flatten(), dtype="int32"), "mse", 0, FAULTS),
    "ids as floats": (lambda: build(L.Embedding(3, 1), L.Flatten()), "mse", 0, FAULTS),
    "tokens": (
        lambda: build(L.IntegerLookup(vocabulary=[1], output_mode="one_hot"), L.Dense(1)),
        "mse",
        0,
        NO_NUMBERS | NO_IDS,
    ),
    "values": (lambda: build(L.Dense(1)), "mse", 1, NO_NUMBERS),
    "labels": (lambda: build(L.Dense(3)), "cross_entropy", 1, FAULTS),
    "labels of an own loss": (lambda: build(L.Dense(3)), by_entropy, 1, FAULTS),
    "weights": (lambda: build(L.Dense(1)), "mse", 2, NO_NUMBERS),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("place", PLACES)
def test_a_fault_is_refused_on_every_way_in(place, way, carried):
    make, loss, side, faults = PLACES[place]
    accepted = []
    for fault, column in {"none": GOOD, **faults}.items():
        data = [GOOD, GOOD, None]
        data[side] = carried(way, column)
        for name, call in calls(make(), way, *data, loss=loss).items() if data[side] is not None else ():
            try:
                if name != "predict" or side == 0:
                    call()
                    accepted.append((fault, name))
            except (nbnn.DataError, nbnn.TrainingError) as error:
                assert "ow " in str(error) or "has the type" in str(error), (fault, name)

    assert accepted == [
        ("none", name) for name in ("fit", "split", "validate", "evaluate", "predict")[: 4 + (not side)]
    ]


@pytest.mark.parametrize("way", WAYS)
def test_adapt_refuses_the_same(way, carried):
    def given(column):
        data = carried(way, column)
        return (lambda: [data[:3], data[3:]]) if way == "source" else data

    for kind, faults in ((L.Normalization, NO_NUMBERS), (L.IntegerLookup, NO_NUMBERS | NO_IDS)):
        for data in (each for each in map(given, faults.values()) if each is not None):
            with pytest.raises(nbnn.DataError):
                kind().adapt(data)
    (lookup := L.IntegerLookup()).adapt(given(GOOD))
    (norm := L.Normalization()).adapt(given(GOOD))
    assert set(lookup.vocabulary) == {0, 1, 2}
    assert_allclose(build(norm).predict(GOOD)[:, 0], (GOOD - 1) / GOOD.std(), atol=1e-6)


@pytest.mark.parametrize(
    "texts", [["a", np.nan], ["a", None], np.ma.array(["a", "b"], mask=[0, 1]), pl.Series(["a", None])]
)
def test_missing_text_is_no_token_and_no_class(texts):
    with pytest.raises(nbnn.DataError):
        L.StringLookup().adapt(texts)
    with pytest.raises(nbnn.DataError):
        build(L.Dense(2)).fit([0, 1], texts, loss="cross_entropy")


@pytest.mark.parametrize("loss", [by_one_hot, by_comparing, by_take, by_gathering, by_entropy])
@pytest.mark.parametrize("fault", [*OUT_OF_RANGE, "fraction"])
def test_labels_are_checked_for_the_op_that_takes_them(loss, fault):
    assert np.isfinite(build(L.Dense(3)).evaluate(GOOD, GOOD, loss=loss)["loss"])
    with pytest.raises(nbnn.DataError, match=r"Row 5 .* whole numbers from 0 to 2"):
        build(L.Dense(3)).evaluate(GOOD, FAULTS[fault], loss=loss)


def test_a_label_that_the_loss_sets_apart_is_let_through():
    def ignoring(labels, scores):
        return ops.where(labels >= 0, by_one_hot(labels, scores), 0)

    model = build(L.Dense(3, kernel_initializer="zeros"))

    assert model.evaluate(GOOD, FAULTS["negative"], loss=ignoring)["loss"] == pytest.approx(np.log(3) * 5 / 6)
    with pytest.raises(nbnn.DataError, match="Row 5"):
        model.evaluate(GOOD, FAULTS["too high"], loss=ignoring)


TABLE = pd.DataFrame({"p": [1.0, 2, 4, 8], "q": [3, 1, 0, 7], "kind": list("uvuw")})
FRAMES = {
    "polars": pl.from_pandas,
    "polars structs": lambda frame: pl.from_pandas(frame).to_struct(),
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
    "structured": lambda frame: frame.to_records(index=False),
    "dict": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
    "tuples": lambda frame: list(frame.itertuples(index=False)),
    "rows": lambda frame: [row for _, row in frame.iterrows()],
}


@pytest.mark.parametrize("kind", FRAMES)
def test_columns_of_any_library_are_matched_by_name(kind):
    convert, y = FRAMES[kind], [0, 1, 0, 1]
    plain = nbnn.Sequential([nbnn.Input((2,)), L.Dense(2)], seed=0, device="reference")
    encoding = nbnn.Sequential([L.TableEncoder(TABLE), L.Dense(2)], seed=0, device="reference")

    for model, frame in ((plain, TABLE[["p", "q"]]), (encoding, TABLE)):
        model.fit(convert(frame), y, loss="cross_entropy")
        expected, turned = model.predict(frame), convert(frame[frame.columns[::-1]])
        assert_array_equal(model.predict(turned), expected)
        assert_array_equal(model.predict(lambda turned=turned: [(turned, y)]), expected)
        assert model.evaluate(turned, y) == model.evaluate(frame, y)
        with pytest.raises(nbnn.DataError, match='lacks the column "q"'):
            model.predict(convert(frame.rename(columns={"q": "r"})))
    assert_array_equal(plain.predict(TABLE[["p", "q"]].to_numpy()), plain.predict(TABLE))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["u", "v", "w"])])
def test_a_table_encoder_takes_its_categories_from_polars(dtype):
    frame = pl.from_pandas(TABLE).cast({"kind": dtype})

    assert L.TableEncoder(frame).feature_names == ["p", "q", "kind=u", "kind=v", "kind=w"]


def test_rows_with_names_are_matched_for_activations_too():
    model = nbnn.Sequential([nbnn.Input((2,)), L.Dense(2, name="out")], seed=0, device="reference")
    model.columns = {model.input_names[0]: ["p", "q"]}

    found = model.activations(FRAMES["rows"](TABLE[["q", "p"]]))["out"]

    assert_allclose(found, model.predict(TABLE[["p", "q"]].to_numpy()), rtol=1e-6)
