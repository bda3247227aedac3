import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional as F

from nbnn import layers as L
from nbnn.graph import ops
from tests.layers.running import assert_like_torch, network_of, normal, run, to_first, to_last

LAST, FIRST = "channels_last", "channels_first"


def assert_map_like_torch(device, layer, expected, x):
    """`x` and `expected` are channels-first, whatever the layer is."""
    if layer.data_format == FIRST:
        return assert_like_torch(device, layer, expected, x)

    def channels_last(params, x):
        return expected(params, to_first(x)).movedim(1, -1)

    return assert_like_torch(device, layer, channels_last, np.moveaxis(x, 1, -1))


# The map is 7 x 8. Pads are (left, right, top, bottom).
@pytest.mark.parametrize(
    ("settings", "pads"),
    [
        ({"kernel_size": 3}, (0, 0, 0, 0)),
        ({"kernel_size": 1, "strides": 2, "data_format": FIRST}, (0, 0, 0, 0)),
        ({"kernel_size": (2, 4), "padding": "same"}, (1, 2, 0, 1)),
        ({"kernel_size": 3, "strides": 2, "padding": "SAME", "data_format": FIRST}, (0, 1, 1, 1)),
        ({"kernel_size": 3, "strides": (3, 2), "padding": 2}, (2, 2, 2, 2)),
        ({"kernel_size": 1, "padding": (1, 2)}, (2, 2, 1, 1)),
        ({"kernel_size": 3, "padding": ((0, 1), (3, 0))}, (3, 0, 0, 1)),
        ({"kernel_size": 3, "dilation_rate": (2, 3), "padding": "same"}, (3, 3, 2, 2)),
        ({"kernel_size": (3, 2), "dilation_rate": 2, "strides": (2, 3), "padding": 1}, (1, 1, 1, 1)),
        ({"kernel_size": 3, "groups": 2, "data_format": FIRST}, (0, 0, 0, 0)),
        ({"kernel_size": 3, "groups": 6, "strides": 2, "use_bias": False}, (0, 0, 0, 0)),
        ({"kernel_size": (7, 8)}, (0, 0, 0, 0)),
    ],
    ids=str,
)
def test_convolution(device, settings, pads):
    def expected(p, x):
        stride, dilation, groups = (settings.get(key, 1) for key in ("strides", "dilation_rate", "groups"))
        bias = getattr(p, "conv1_bias", None)
        return F.conv2d(F.pad(x, pads), p.conv1_weight, bias, stride, 0, dilation, groups).relu()

    assert_map_like_torch(device, L.Conv2D(12, activation="relu", **settings), expected, normal(2, 6, 7, 8))


@pytest.mark.parametrize(
    ("settings", "size", "stride", "pads"),
    [
        ({}, 2, 2, (0, 0, 0, 0)),
        ({"pool_size": 3, "strides": 2, "padding": "same", "data_format": FIRST}, 3, 2, (0, 1, 1, 1)),
        ({"pool_size": (2, 3), "strides": 1, "padding": "same"}, (2, 3), 1, (1, 1, 0, 1)),
        ({"pool_size": 3, "padding": 1}, 3, 3, (1, 1, 1, 1)),
        ({"pool_size": 2, "strides": 3, "padding": ((1, 0), (0, 1))}, 2, 3, (0, 1, 1, 0)),
    ],
    ids=str,
)
class TestWindowPooling:
    def test_max_ignores_padding_and_gives_a_tie_to_the_first(self, device, settings, size, stride, pads):
        negative_with_ties = np.round(normal(2, 3, 7, 8)) - 5

        def expected(p, x):
            return F.max_pool2d(F.pad(x, pads, value=-torch.inf), size, stride)

        assert_map_like_torch(device, L.MaxPooling2D(**settings), expected, negative_with_ties)

    def test_average_does_not_count_padding(self, device, settings, size, stride, pads):
        def expected(p, x):
            total, count = (F.avg_pool2d(F.pad(each, pads), size, stride) for each in (x, torch.ones_like(x)))
            return total / count

        assert_map_like_torch(device, L.AveragePooling2D(**settings), expected, normal(2, 3, 7, 8))


@pytest.mark.parametrize(("data_format", "keepdims"), [(LAST, False), (FIRST, False), (FIRST, True)])
@pytest.mark.parametrize(("kind", "fold"), [(L.GlobalMaxPooling2D, torch.amax), (L.GlobalAveragePooling2D, torch.mean)])
def test_global_pooling_shares_the_gradient_among_ties(device, kind, fold, data_format, keepdims):
    assert_map_like_torch(
        device, kind(data_format, keepdims), lambda p, x: fold(x, (2, 3), keepdims), np.round(normal(2, 3, 4, 5))
    )


def test_new_layers_follow_a_channels_first_map(device):
    def wire(x):
        x = L.Conv2D(3, 2, data_format=FIRST)(x)
        x = L.Rescaling([1, 2, 3], np.array([0.5, 0, -1]))(L.Activation("tanh")(x) * 2)
        x = L.BatchNormalization(epsilon=0.1)(L.Conv2D(4, 1)(L.Concatenate(1)([x, x])))
        return L.GlobalAveragePooling2D()(L.MaxPooling2D()(x))

    def expected(p, x):
        x = F.conv2d(x, p.conv1_weight, p.conv1_bias).tanh() * 2
        x = x * torch.tensor([1, 2, 3]).view(3, 1, 1) + torch.tensor([0.5, 0, -1]).view(3, 1, 1)
        x = F.conv2d(torch.cat([x, x], 1), p.conv2_weight, p.conv2_bias)
        x = F.batch_norm(x, p.bn1_moving_mean, p.bn1_moving_var, p.bn1_gamma, p.bn1_beta, eps=0.1)
        return F.max_pool2d(x, 2).mean((2, 3))

    assert_like_torch(device, wire, expected, normal(2, 2, 5, 7))


def test_a_transpose_changes_where_the_channels_are():
    first = L.Conv2D(3, 1, data_format=FIRST)(L.Input((1, 4, 6)))

    last = ops.transpose(first, (0, 2, 3, 1))

    assert L.MaxPooling2D()(last).shape == (None, 2, 3, 3)
    assert L.MaxPooling2D()(ops.moveaxis(last, -1, 1)).shape == (None, 3, 2, 3)


def test_a_later_call_does_not_change_what_an_earlier_one_computes(device):
    x, rescaling = np.ones((1, 2, 2, 2), np.float32), L.Rescaling([1, 2])
    network = network_of(rescaling, x)

    rescaling(L.MaxPooling2D(1, data_format=FIRST)(L.Input((2, 2, 2))))

    assert_array_equal(run(device, network, x).y, x * [1, 2])


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda: L.Flatten(), lambda x: x.flatten(1)),
        (lambda: L.Flatten(FIRST), lambda x: to_last(x).flatten(1)),
        (lambda: L.Reshape((-1, 6)), lambda x: x.reshape(2, 10, 6)),
        (lambda: L.Reshape(60), lambda x: x.flatten(1)),
        (lambda: L.Rescaling(1 / 255, -0.5), lambda x: x / 255 - 0.5),
        (lambda: L.Rescaling(np.arange(5).reshape(1, 1, 5)), lambda x: x * torch.arange(5)),
    ],
)
def test_reshaping_and_rescaling_keep_keras_order(device, layer, expected):
    assert_like_torch(device, layer(), lambda p, x: expected(x), normal(2, 3, 4, 5))
