import numpy as np
import pytest
from numpy.testing import assert_array_equal
from torch.nn import functional as F

from nbnn import layers as L
from tests.layers.running import assert_like_torch, network_of, normal, run
from tests.support import assert_close


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((5, 3), {}),
        ((2, 3, 4, 17), {}),
        ((1, 3, 4, 2), {"axis": 1}),
        ((3, 4, 2), {"center": False, "scale": False}),
    ],
)
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_uses_the_batch_only_in_training(device, shape, settings, training):
    axis = settings.get("axis", -1)

    def expected(p, x):
        gamma, beta = getattr(p, "bn1_gamma", None), getattr(p, "bn1_beta", None)
        y = F.batch_norm(x.movedim(axis, 1), p.bn1_moving_mean, p.bn1_moving_var, gamma, beta, training, eps=1e-3)
        return y.movedim(1, axis)

    assert_like_torch(device, L.BatchNormalization(**settings), expected, 3 * normal(*shape) + 10, training=training)


def test_frozen_batch_norm_uses_and_keeps_its_running_statistics(device):
    x = normal(4, 3)

    def expected(p, x):
        return F.batch_norm(x, p.bn1_moving_mean, p.bn1_moving_var, p.bn1_gamma.detach(), p.bn1_beta.detach(), eps=1e-3)

    network = assert_like_torch(device, L.BatchNormalization(trainable=False), expected, x, training=True)
    before = network.get_params()
    run(device, network, x + 1, training=True)

    np.testing.assert_equal(network.get_params(), before)


@pytest.mark.parametrize("momentum", [0.99, 0.5, 0])
def test_running_statistics_average_the_batches_and_owe_nothing_to_their_first_values(device, momentum):
    batches = np.stack([(step + 2) * normal(4, 5, 3, seed=step) + 7 for step in range(3)])
    network = network_of(L.BatchNormalization(momentum=momentum), batches[0])

    for batch in batches:
        run(device, network, batch, training=True)

    weights, params = [momentum**2, momentum, 1], network.get_params()
    assert_close(params["bn1_moving_mean"], np.average(batches.mean((1, 2)), 0, weights))
    assert_close(params["bn1_moving_var"], np.average(batches.var((1, 2)), 0, weights))


@pytest.mark.parametrize(("loaded_mean", "kept"), [(5, 0.9), (0, 0)])
def test_loaded_statistics_count_as_settled_unless_they_are_untrained(device, loaded_mean, kept):
    x = normal(8, 2) + 3
    network = network_of(L.BatchNormalization(momentum=0.9), x)
    network.set_params(network.get_params() | {"bn1_moving_mean": np.full(2, loaded_mean)})

    run(device, network, x, training=True)

    assert_close(network.get_params()["bn1_moving_mean"], kept * loaded_mean + (1 - kept) * x.mean(0))


def test_shared_batch_norm_counts_each_call(device):
    a, b, norm = normal(4, 2), normal(4, 2, seed=1) + 5, L.BatchNormalization(momentum=0.5)
    network = network_of(lambda a, b: [norm(a), norm(b)], a, b)

    run(device, network, a, b, training=True)

    assert_close(network.get_params()["bn1_moving_mean"], (a.mean(0) + 2 * b.mean(0)) / 3)


def test_batch_norm_lists_four_parameters_and_learns_two():
    network = network_of(L.BatchNormalization(), normal(1, 3))

    assert list(network.get_params()) == ["bn1_gamma", "bn1_beta", "bn1_moving_mean", "bn1_moving_var"]
    assert (network.count_params(), len(network.learned_parameters())) == (12, 2)


@pytest.mark.parametrize("rate", [0, 0.2, 0.75])
def test_dropout_drops_its_rate_and_scales_values_and_gradients_alike(device, rate):
    x, dy = normal(200, 100), normal(200, 100, seed=1)

    got = run(device, network_of(L.Dropout(rate), x), x, training=True, dy=dy)

    kept = got.y != 0
    assert 1 - kept.mean() == pytest.approx(rate, abs=0.01)
    assert_close(got.y, kept * x / (1 - rate))
    assert_close(got.input_grads[0], kept * dy / (1 - rate))


def test_dropout_does_nothing_outside_training(device):
    x = normal(4, 5)

    assert_array_equal(run(device, network_of(L.Dropout(0.5), x), x).y, x)


def test_dropout_repeats_with_its_key_and_is_independent_across_keys_and_calls(device):
    x, shared = np.ones((100, 100), np.float32), L.Dropout(0.5)
    network = network_of(lambda x: [shared(x), shared(x), L.Dropout(0.5)(x)], x)

    first, again, other = (run(device, network, x, training=True, key=key).ys for key in (1, 1, 2))

    assert_array_equal(first, again)
    correlations = np.corrcoef([mask.ravel() for mask in first + other])
    assert np.abs(correlations - np.eye(6)).max() < 0.04


def test_noise_shape_shares_the_choice_along_an_axis(device):
    x = np.ones((6, 5, 8), np.float32)

    y = run(device, network_of(L.Dropout(0.5, noise_shape=(None, 1, None)), x), x, training=True).y

    assert (y == y[:, :1]).all()
    assert y.std(0).any()
    assert y.std(2).any()
