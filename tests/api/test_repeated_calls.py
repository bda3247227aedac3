"""A call like an earlier one does less work, and gives the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L

X = np.random.default_rng(0).normal(size=(4, 5, 3))


def test_evaluating_again_traces_nothing_until_the_model_is_edited(monkeypatch):
    model = nbnn.Sequential([nbnn.Input((None, 3)), L.Dense(2, name="out")], device="reference")
    first = model.evaluate(X, X[..., :2], loss="mse")
    with monkeypatch.context() as patch:
        patch.setattr(L.Dense, "build", None)
        assert model.evaluate(X, X[..., :2], loss="mse") == first

    model["out"].configure(units=3)
    assert_allclose(model.evaluate(X, X, loss="mse")["loss"], np.mean((model.predict(X) - X) ** 2), rtol=1e-5)


def test_float64_rows_are_still_checked_after_others_like_them():
    model, x = nbnn.Sequential([nbnn.Input((3,)), L.Dense(2)], device="cpu"), X[:, 0].copy()
    weight = model.get_params()["dense1_weight"]
    for _ in range(2):
        assert_allclose(model.predict(x), x @ weight.T, atol=1e-5)
    x[2, 1] = 1e300
    with pytest.raises(nbnn.DataError, match=r"Row 2 .* 1e\+300"):
        model.predict(x)
