"""Normalization, lookups and category encoding."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import nbnn
from nbnn import layers as L
from tests.layers.running import run

X = np.random.default_rng(0).normal([1e4, 0, 5], [1, 1e-9, 0], (40, 3)).astype(np.float32)


def alone(layer, shape=(1,), dtype="float32"):
    return nbnn.Sequential([nbnn.Input(shape, dtype=dtype), layer], device="reference")


@pytest.mark.parametrize("connected", [False, True])
def test_normalization_equals_a_standard_scaler(connected):
    norm = L.Normalization()
    model = alone(norm, (3,)) if connected else None
    norm.adapt(X)
    model = model or nbnn.Sequential([norm])
    assert_allclose(
        model.predict(X + np.array([0, 0, 1])), StandardScaler().fit(X).transform(X + np.array([0, 0, 1])), atol=1e-3
    )


@pytest.mark.parametrize(("axis", "folded"), [(None, (0, 1, 2)), (1, (0, 2)), (-1, (0, 1)), ((1, 2), 0)])
def test_normalization_keeps_statistics_along_its_axes(axis, folded):
    x, norm = np.random.default_rng(0).normal(3, 2, (9, 4, 5)), L.Normalization(axis)
    norm.adapt(x)
    expected = (x - x.mean(folded, keepdims=True)) / x.std(folded, keepdims=True)
    assert_allclose(alone(norm, (4, 5)).predict(x), expected, atol=1e-5)


def test_normalization_takes_given_statistics_and_inverts():
    model = alone(L.Normalization(mean=[1, 2], variance=[4, 9], invert=True), (2,))
    assert_array_equal(nbnn.from_config(model.to_config()).predict([[1, -1]]), [[3, -1]])


def test_adapting_to_other_features_is_refused():
    norm = L.Normalization()
    alone(norm, (2,))
    with pytest.raises(nbnn.ShapeError, match="very columns"):
        norm.adapt(X)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[1, 1, 0], [2, 0, 1]]),
        ({"mask_token": ""}, [[2, 2, 1], [3, 0, 2]]),
        ({"output_mode": "multi_hot"}, [[1, 1, 0], [1, 1, 1]]),
        ({"output_mode": "count", "mask_token": ""}, [[1, 2, 0], [0, 1, 1]]),
        ({"output_mode": "one_hot"}, np.eye(3)[[[1, 1, 0], [2, 0, 1]]]),
        ({"output_mode": "count", "max_tokens": 4, "pad_to_max_tokens": True}, [[1, 2, 0, 0], [1, 1, 1, 0]]),
    ],
)
def test_lookups_number_tokens_as_keras_does(settings, expected):
    texts = alone(L.StringLookup(vocabulary=["b", "a"], **settings), (3,), "string")
    settings = settings | ({"mask_token": 0} if "mask_token" in settings else {})
    integers = alone(L.IntegerLookup(vocabulary=[70, -5], **settings), (3,), "int32")

    assert_array_equal(texts.predict([["b", "b", "z"], ["a", "", "b"]]), expected)
    assert_array_equal(integers.predict([[70, 70, 9], [-5, 0, 70]]), expected)


def test_an_integer_lookup_finds_every_token(device):
    random = np.random.default_rng(0)
    tokens = random.choice(2**31, 300, replace=False) - 2**30
    x = np.concatenate([tokens, tokens + 1, [2**31 - 1, -(2**31)]])
    model = alone(L.IntegerLookup(vocabulary=tokens, num_oov_indices=3), dtype="int32")
    assert_array_equal(
        run(device, model, *model.encode(x).values()).y[:, 0],
        np.concatenate([np.arange(300) + 3, x[300:] % 3]),
    )


def test_adapt_puts_frequent_tokens_first_up_to_max_tokens():
    lookup = L.StringLookup(max_tokens=4, mask_token="")
    lookup.adapt(pd.Series(["c", "a", "b", "a", "", "", "", "b", "a"], dtype="category"))
    assert lookup.get_vocabulary() == ["", "[UNK]", "a", "b"]
    assert L.StringLookup(mask_token="", vocabulary=lookup.get_vocabulary()).vocabulary_size() == 4


def test_lookups_refuse_what_they_cannot_number():
    with pytest.raises(nbnn.DataError, match=r"'z'.*not in the vocabulary"):
        alone(L.StringLookup(vocabulary=["a"], num_oov_indices=0), dtype="string").predict(["z"])
    with pytest.raises(nbnn.DataError, match=r"7.*not in the vocabulary"):
        alone(L.IntegerLookup(vocabulary=[1], num_oov_indices=0)).predict([7])
    with pytest.raises(nbnn.DataError, match="needs text"):
        alone(L.StringLookup(vocabulary=["a"]), dtype="string").predict([1])
    with pytest.raises(nbnn.DataError, match="no vocabulary yet"):
        alone(L.StringLookup(), dtype="string").predict(["a"])
    with pytest.raises(nbnn.ShapeError, match='dtype="string"'):
        alone(L.StringLookup())
    with pytest.raises(nbnn.ShapeError, match="must go to one StringLookup"):
        alone(L.Dense(1), dtype="string").predict(["a"])


def test_category_encoding_counts_tokens():
    assert_array_equal(alone(L.CategoryEncoding(3, "count"), (2,)).predict([[0, 0], [2, 1]]), [[2, 0, 0], [0, 1, 1]])


def test_a_table_encoder_equals_scikit_learn(device):
    frame = pd.DataFrame({"kind": list("abca"), "size": [1, 2, 3, 9], "ok": [True, False, True, True]})
    frame["grade"] = pd.Categorical([3, 5, 3, 3])
    encoder, later = L.TableEncoder(frame), frame.assign(kind=list("cbaz"))
    encoder.adapt(frame)
    numbers = StandardScaler().fit_transform(frame[["size", "ok"]])
    hot = OneHotEncoder(handle_unknown="ignore").fit(frame[["kind", "grade"]]).transform(later[["kind", "grade"]])

    model = nbnn.Sequential([encoder])
    found = run(device, model, *model.encode(later).values()).y

    assert_allclose(found, np.hstack([numbers, hot.toarray()]), atol=1e-6)
    assert encoder.feature_names == ["size", "ok", "kind=a", "kind=b", "kind=c", "grade=3", "grade=5"]


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ([f"id{n}" for n in range(99)], "names or notes"),
        ([*map(str, range(20)), "twenty"], "also the text 'twenty'"),
        ([1j, 2j], "complex"),
    ],
)
def test_a_table_encoder_names_a_column_that_is_no_category(values, problem):
    with pytest.raises(nbnn.DataError, match=f'(?s)"odd".*{problem}'):
        L.TableEncoder(pd.DataFrame({"odd": values}))


def test_ids_out_of_range_are_refused():
    with pytest.raises(nbnn.DataError, match=r"Row 1 .* has 3.*whole numbers from 0 to 2"):
        alone(L.CategoryEncoding(3)).predict([0, 3])
    with pytest.raises(nbnn.DataError, match=r"Row 0 .* has -1.*Embedding .* from 0 to 2"):
        alone(L.Embedding(3, 1), dtype="int32").fit([-1, 2], [0, 0], loss="mse")


def test_a_looked_up_mask_token_is_padding_for_an_embedding():
    layers = [nbnn.Input((None,), dtype="string"), L.StringLookup(mask_token=""), L.Embedding(5, 2, mask_zero=True)]
    model = nbnn.Sequential(layers, device="reference")
    model.fit([["a", "b", ""]], [[0, 1, 0]], loss="cross_entropy")
    assert model.evaluate([["a", "b", "", ""]], [[0, 1, 1, 0]]) == pytest.approx(model.evaluate([["a", "b"]], [[0, 1]]))
