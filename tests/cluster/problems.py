import numpy as np
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L

# 50 steps. Each epoch ends on a batch of two rows, which is fewer than three workers.
FIT = {"loss": "cross_entropy", "batch_size": 16, "steps": 50, "seed": 1}
WORDS = 4100


def convnet(device="cpu"):
    convolution = [L.Conv2D(4, 3, padding="same", use_bias=False), L.BatchNormalization(), L.Activation("tanh")]
    head = [L.AveragePooling2D(2), L.Flatten(), L.Dropout(0.25), L.Dense(3)]
    return nbnn.Sequential([nbnn.Input((6, 6, 2)), *convolution, *head], seed=0, device=device)


def pictures(rows=66):
    x = np.random.default_rng(rows).normal(size=(rows, 6, 6, 2)).astype(np.float32)
    return x, x[:, :3, :, 0].sum(2).argmax(1)


def embedder(device="cpu"):
    """Its table is large enough for each worker to update a shard."""
    layers = [L.Embedding(WORDS, 256), L.GlobalAveragePooling1D(), L.Dense(3)]
    return nbnn.Sequential([nbnn.Input((4,), dtype="int32"), *layers], seed=0, device=device)


def sentences(rows=66):
    """The first words lie on both sides of where the shards of two and of three workers meet, and at the ends."""
    x = np.random.default_rng(rows).integers(WORDS, size=(rows, 4))
    x[:, 0] = np.resize([0, 1375, 1376, 2063, 2064, 2751, 2752, WORDS - 1], rows)
    return x, x[:, 0] % 3


def assert_alike(run, alone, tolerance=1e-4):
    """All curves, and all weights."""
    assert run.wait().step == alone.wait().step
    assert run.history.keys() == alone.history.keys()
    for found, expected in ((run.history, alone.history), (run.model.get_params(), alone.model.get_params())):
        for name in expected:
            assert_allclose(found[name], expected[name], tolerance, tolerance, err_msg=name)
