"""The settings that make built-in layers train exactly as PyTorch's do."""

import numpy as np
import torch

from nbnn import layers as L
from tests.layers.running import network_of, normal, run
from tests.support import assert_close


def test_batch_norm_can_keep_an_unbiased_variance_and_count_its_batches(device):
    theirs, x = torch.nn.BatchNorm1d(3), normal(4, 3)
    ours = L.BatchNormalization(momentum=0.9, debias=False, unbiased=True, count_batches=True)
    network = network_of(ours, x)

    for _ in range(2):
        theirs(torch.from_numpy(x))
        run(device, network, x, training=True)

    assert_close(network.get_params()["bn1_moving_var"], theirs.running_var.numpy())
    assert network.get_params()["bn1_batches"] == 2


def test_the_vector_of_padding_idx_gets_no_gradient(device):
    ids = np.array([[1, 2, 2], [0, 2, 1]], np.int32)
    network = network_of(L.Embedding(3, 2, padding_idx=2), ids)

    result = run(device, network, ids, dy=np.ones((2, 3, 2), np.float32))

    assert_close(result.param_grads["embedding1_weight"], [[1, 1], [2, 2], [0, 0]])
