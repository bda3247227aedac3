import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.runtime.inference import row_use_of
from tests.support import assert_close

X = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)

# Each is written so that NumPy and nbnn.ops can both compute it.
MIXING = {
    "centred": lambda xp, x: x - xp.mean(x, axis=0),
    "reversed": lambda xp, x: x[::-1],
    "scrambled": lambda xp, x: xp.transpose(xp.reshape(x, (6, -1))),
    "doubled": lambda xp, x: xp.concatenate([x, x * 2], axis=0),
    "gram": lambda xp, x: xp.transpose(x) @ x,
    "counted": lambda xp, x: x / x.shape[0],
    "numbered": lambda xp, x: x + xp.reshape(xp.arange(x.shape[0]), (-1, 1)),
}
APART = {
    "time first": lambda xp, x: xp.transpose(xp.reshape(xp.reshape(xp.transpose(x), (-1, 1)) * 2, (6, -1))),
    "grouped": lambda xp, x: xp.reshape(xp.mean(xp.reshape(x, (-1, 3)), axis=1), (-1, 2)),
}


def model_of(function):
    class Computing(nbnn.Layer):
        def build(self, x):
            return function(ops, x)

    return nbnn.Sequential([nbnn.Input((6,)), Computing()], device="cpu")


@pytest.mark.parametrize("name", MIXING | APART)
def test_rows_are_split_or_padded_only_where_they_are_apart(name):
    function = (MIXING | APART)[name]
    model = model_of(function)

    for rows in (3, 300):
        assert_close(model.predict(X[:rows]), function(np, X[:rows]))
    assert row_use_of(model.trace, [X]).apart == (name in APART)


def test_an_output_without_rows_can_be_evaluated_but_not_fitted():
    model = model_of(MIXING["gram"])

    assert model.evaluate(X, X.T @ X + 2, loss="mae")["loss"] == pytest.approx(2, rel=1e-3)
    with pytest.raises(nbnn.ShapeError, match=r"(?s)\(6, 6\).*Module"):
        model.fit(X, X, loss="mse")


def test_inputs_with_fixed_first_axes_are_taken_whole():
    a, b = nbnn.Input((6,), batch_size=5, name="a"), nbnn.Input((2,), batch_size=6, name="b")
    model, arrays = nbnn.Model([a, b], ops.matmul(a, b), device="cpu"), [X[:5], X[:6, :2]]

    assert_close(model.predict(arrays), arrays[0] @ arrays[1])
    assert model.evaluate(arrays, arrays[0] @ arrays[1] + 1, loss="mse")["loss"] == pytest.approx(1, rel=1e-4)
    with pytest.raises(nbnn.ShapeError, match=r'"a" is fixed at \(5, 6\), but got \(4, 6\)'):
        model.predict([X[:4], arrays[1]])
    with pytest.raises(nbnn.ShapeError, match="Module"):
        model.fit(arrays, X[:5, :2], loss="mse")


def test_large_activations_make_batches_small_even_where_inputs_are_small():
    def batch_for(filters):
        model = nbnn.Sequential([nbnn.Input((32, 32, 1)), L.Conv2D(filters, 1), L.GlobalAveragePooling2D()])
        return row_use_of(model.trace, [np.zeros((1, 32, 32, 1))]).largest_batch

    assert (batch_for(8), batch_for(2048)) == (256, 4)
