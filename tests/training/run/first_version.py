"""The runs in tests/data/runs that changes of the objective bear on. nbnn's first version ran this to write them."""

import numpy as np

import nbnn
from nbnn import layers as L
from nbnn import ops

_GRID = np.arange(300.0).reshape(100, 3)
X = np.sin(_GRID**2)
IDS = (_GRID**2 % 7 % 4).astype(int) * (np.arange(3) <= np.arange(100)[:, None] % 3)


def dice(t, p):
    return 1 - 2 * ops.sum(t * p) / (ops.sum(t) + ops.sum(p))


def scaled():
    x = nbnn.Input((3,))
    h = L.Dense(8, "tanh")(x)
    model = nbnn.Model(x, [L.Dense(1, "relu", name="price")(h), L.Dense(2, name="size")(h)], seed=0)
    y = {"price": X @ [3e4, -2e4, 1e4] + 3e5, "size": X[:, :2] * [1e-3, 50] + [0, 1e3]}
    return model, (X, y), {"loss": "mse", "optimizer": nbnn.optimizers.SGD(0.01, momentum=0.9, weight_decay=1e-4)}


def masked():
    layers = [nbnn.Input((None,), dtype="int32"), L.Embedding(4, 2, mask_zero=True), L.Dense(1, "softplus")]
    settings = {"loss": "binary_cross_entropy", "metrics": ["accuracy", "recall"]}
    return nbnn.Sequential(layers, seed=0), (IDS, np.where(IDS > 1, "late", "early")), settings


def folded():
    return nbnn.Sequential([nbnn.Input((3,)), L.Dense(1, "sigmoid")], seed=0), (X, X[:, 0] > 0), {"loss": dice}
