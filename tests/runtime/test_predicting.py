"""Calls that repeat an earlier one take a short way, which must never give an old or unchecked answer."""

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.backends.host import aligned_zeros
from tests.support import assert_close


def linear(width):
    model = nbnn.Sequential([nbnn.Input((width,)), L.Dense(3, name="dense")], seed=0, device="cpu")

    def by_hand(x):
        weights = model.get_params()
        return x @ weights["dense_weight"].T + weights["dense_bias"]

    return model, by_hand


@pytest.mark.parametrize("through", [lambda model: model, nbnn.Predictor], ids=["model", "predictor"])
@pytest.mark.parametrize(("rows", "width"), [(1, 5), (3, 5), (64, 700), (600, 700)])
def test_repeated_calls_follow_the_data_and_the_weights(through, rows, width):
    model, by_hand = linear(width)
    random, predict = np.random.default_rng(0), through(model).predict
    module = nbnn.Module(model, {model.input_names[0]: (rows, width)}, loss="mse")
    module.init_optimizer("sgd")

    def module_step(x):
        module.forward(x, np.ones((rows, 3), np.float32))
        module.backward()
        module.update()

    changes = [
        lambda x: None,
        lambda x: model.set_params({name: value + 1 for name, value in model.get_params().items()}),
        lambda x: model.fit(x, np.zeros((rows, 3)), loss="mse", optimizer=nbnn.optimizers.Adam(0.1), steps=2),
        module_step,
    ]
    for change in changes:
        x = random.normal(size=(rows, width)).astype(np.float32)
        first = predict(x)
        kept = first.copy()
        change(x)
        for each in (x, x[::-1], np.asfortranarray(x), x * 2):
            assert_close(predict(each), by_hand(each))
        np.testing.assert_array_equal(first, kept)


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("rows", [3, 300])
def test_a_value_that_is_not_finite_is_named_in_any_call(rows, wrong):
    model, by_hand = linear(40)
    x = np.ones((rows, 40), np.float32)
    model.predict(x)
    spoiled = x.copy()
    spoiled[2, 7] = wrong

    with pytest.raises(nbnn.DataError, match=r"Row 2 .* at \[7\]"):
        model.predict(spoiled)
    assert_close(model.predict(x), by_hand(x))


@pytest.mark.parametrize("wrong", [-1, 10])
def test_an_id_out_of_range_is_named(wrong):
    model = nbnn.Sequential([nbnn.Input((2,), dtype="int32"), L.Embedding(10, 4)], device="cpu")
    model.predict(np.array([[0, 9]], np.int32))

    with pytest.raises(nbnn.DataError, match="from 0 to 9"):
        model.predict(np.array([[0, wrong]], np.int32))


def test_a_loop_that_mixes_rows_is_neither_padded_nor_split():
    class Pooled(nbnn.Layer):
        def build(self, x):
            def step(total, column):
                return total + column + column.sum()

            return ops.scan(step, [ops.full(x.shape[:1], 0)], [x.T])[0].T

    x = np.arange(600, dtype=np.float32).reshape(300, 2)

    y = nbnn.Sequential([nbnn.Input((2,)), Pooled()], device="cpu").predict(x)

    assert_close(y, np.cumsum(x + x.sum(0), axis=1))


def test_weights_that_are_read_where_they_lie_are_replaced_like_any_others():
    random, model = np.random.default_rng(0), nbnn.Sequential([nbnn.Input(128), L.Dense(256, use_bias=False)])
    (kernel,), x = model.all_parameters(), random.standard_normal((40, 128), np.float32)

    for skipped in (0, 0, 1, 0):
        weights = aligned_zeros((128 * 256 + 1,), x.dtype)[skipped:][: 128 * 256].reshape(128, 256)
        weights[:] = random.standard_normal(weights.shape)
        kernel.value = weights

        for rows in (1, 40):
            assert_close(model.predict(x[:rows]), x[:rows] @ weights)
