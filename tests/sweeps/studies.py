"""A problem so small that a sweep over it costs little more than compiling."""

import numpy as np
from numpy.testing import assert_array_equal

import nbnn
from nbnn import layers as L

RATES = {"learning_rate": [1e-5, 0.03, 1e-4, 0.1, 1e-3, 0.01]}
FIT = {"loss": "mse", "epochs": 8, "batch_size": 16}


def data():
    x = np.random.default_rng(0).normal(size=(80, 4)).astype(np.float32)
    return x, x @ np.array([[1], [-2], [0.5], [0]], np.float32)


def linear(seed=None, device="reference"):
    return nbnn.Sequential([nbnn.Input((4,)), L.Dense(1)], seed=seed, device=device)


def assert_same_weights(model, other):
    for name, value in other.get_params().items():
        assert_array_equal(model.get_params()[name], value)


def assert_same_sweep(sweep, other):
    assert sweep.trials == other.trials
    assert_same_weights(sweep.best_model, other.best_model)
