"""`evaluate` on arrays like earlier ones takes a short way, which has the same results and the same errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from nbnn import DataError, Input, Sequential
from nbnn import layers as L
from nbnn.api import evaluation

RANDOM = np.random.default_rng(0)
X, LABELS = RANDOM.normal(size=(10, 4)).astype("f4"), RANDOM.integers(3, size=10)


@pytest.fixture
def model():
    return Sequential([Input((4,)), L.Dense(3, "softmax")], seed=0)


@pytest.mark.parametrize(
    ("loss", "y"),
    [("cross_entropy", LABELS), ("cross_entropy", np.eye(3)[LABELS]), ("mse", X[:, :3]), ("mae", X[:, :3] > 0)],
)
@pytest.mark.parametrize("x", [X, X.astype(float), np.asfortranarray(X)])
def test_new_values_give_what_a_first_call_gives(model, x, loss, y, monkeypatch):
    expected = model.clone().evaluate(x[::-1], y, loss=loss)
    model.evaluate(x, y, loss=loss)
    monkeypatch.delattr(evaluation, "opened")

    assert model.evaluate(x[::-1], y, loss=loss) == expected


def test_it_follows_the_weights_and_the_metrics(model):
    for _ in range(2):
        model.evaluate(X, LABELS, loss="cross_entropy")
    model.fit(X, LABELS, loss="cross_entropy", steps=20)

    for _ in range(2):
        scores = model.evaluate(X, LABELS, loss="cross_entropy", metrics=["accuracy"])
        predicted = model.predict(X)
        assert_allclose(scores["loss"], log_loss(LABELS, predicted), rtol=1e-5)
        assert_allclose(scores["accuracy"], (predicted.argmax(1) == LABELS).mean())


@pytest.mark.parametrize(("side", "value"), [(0, np.nan), (0, np.inf), (1, 3), (1, -1), (1, 2**40)])
def test_a_wrong_value_gets_the_error_of_a_first_call(model, side, value):
    data = [X.copy(), LABELS.copy()]
    model.evaluate(*data, loss="cross_entropy")
    data[side][7] = value

    with pytest.raises(DataError) as first:
        model.clone().evaluate(*data, loss="cross_entropy")
    with pytest.raises(DataError) as later:
        model.evaluate(*data, loss="cross_entropy")
    assert str(later.value) == str(first.value)


@pytest.mark.parametrize("wrong", [-1, 5])
def test_an_id_out_of_range_is_named(wrong):
    model = Sequential([Input((2,), dtype="int32"), L.Embedding(5, 2), L.Flatten(), L.Dense(3)])
    ids = np.ones((10, 2), "i4")
    model.evaluate(ids, LABELS, loss="cross_entropy")
    ids[7, 1] = wrong

    with pytest.raises(DataError, match="from 0 to 4"):
        model.evaluate(ids, LABELS, loss="cross_entropy")
