"""The ops of a user's step leave padded steps out, as those of a layer do."""

import numpy as np
import pytest
from nbnn.optimizers import SGD
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import ops


def each_step(step, ids):
    errors = (step.model(ids) - 1) ** 2
    step.minimize(errors)
    return {"errors": errors}


def pooled(step, ids):
    step.minimize((ops.mean(step.model(ids), 1) - 1) ** 2)


def masked_by_hand(step, ids):
    real = ops.not_equal(ids, 0).astype("float32")[..., None]
    step.minimize(ops.sum((step.model(ids) - 1) ** 2 * real) / ops.sum(real))


def twice_with_a_penalty(step, ids):
    vectors = step["embedding1"](ids)
    scores = step["dense1"](vectors)
    step.minimize(ops.mean(step.gradients(ops.mean(scores**2), vectors) ** 2, 1))
    step.minimize(ops.max(step.model(ids), 1))


@pytest.mark.parametrize("function", [each_step, pooled, masked_by_hand, twice_with_a_penalty])
def test_padding_changes_neither_the_measures_nor_the_update(function):
    def trained(ids):
        layers = [nbnn.Input((None,), dtype="int32"), L.Embedding(5, 3, "ones", mask_zero=True), L.Dense(2, "tanh")]
        model = nbnn.Sequential(layers, seed=0, device="reference")
        history = model.fit(np.array(ids), train_step=function, optimizer=SGD(0.5), epochs=3).history
        return {**model.get_params(), **{name: history[name] for name in ("loss", "errors") if name in history}}

    alone, padded = trained([[1, 2, 4], [3, 3, 1]]), trained([[1, 2, 4, 0, 0], [0, 3, 3, 1, 0]])

    for name, values in alone.items():
        assert_allclose(padded[name], values, 1e-5, 1e-6, err_msg=name)
