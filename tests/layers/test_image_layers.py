"""Values and gradients of the image layers, against PyTorch. The CUDA shim gets the first case of each layer."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional as F

from nbnn import layers as L
from nbnn.backends.selection import choose
from tests.layers.running import assert_like_torch, network_of, normal, run
from tests.layers.test_maps import FIRST, assert_map_like_torch


def transposed(pads, *settings):
    """`pads` are (left, right, top, bottom), on all that the windows reach."""
    stride, dilation, groups = settings
    return lambda p, x: (
        F.pad(F.conv_transpose2d(x, p.a_weight, None, stride, 0, 0, groups, dilation), pads) + p.a_bias[:, None, None]
    )


def separable(p, x):
    each = F.conv2d(F.pad(x, (1, 1, 1, 1)), p.a_depthwise_weight, None, 2, groups=6)
    return F.conv2d(each, p.a_pointwise_weight, p.a_bias).relu()


def resized(mode, size):
    return lambda p, x: F.interpolate(x, size, mode=mode)


# The map is 5 x 7, with 6 channels.
CASES = {
    L.Conv2DTranspose: [
        ((4, 3, 2, 1, 1), {}, lambda p, x: F.conv_transpose2d(x, p.a_weight, p.a_bias, 2, 1, 1)),
        (
            (4, (3, 2), (2, 3), (2, 0), (0, 2)),
            {"dilation_rate": (3, 2), "groups": 2, "use_bias": False, "activation": "relu", "data_format": FIRST},
            lambda p, x: F.conv_transpose2d(x, p.a_weight, None, (2, 3), (2, 0), (0, 2), 2, (3, 2)).relu(),
        ),
        # The widths for "valid" and "same" are those with which Keras 3 gives the same numbers.
        ((3, (2, 1), (2, 3)), {}, transposed((0, 2, 0, 0), (2, 3), 1, 1)),
        ((3, (3, 4), 2, "same"), {}, transposed((-1, -1, 0, -1), 2, 1, 1)),
        ((3, (3, 4), 2, "same", 1), {}, transposed((-1, -2, 0, -1), 2, 1, 1)),
        ((3, (1, 3), (3, 1), "same"), {"dilation_rate": (1, 2)}, transposed((-2, -2, 0, 2), (3, 1), (1, 2), 1)),
    ],
    L.DepthwiseConv2D: [
        ((3, 2, "same", 2), {}, lambda p, x: F.conv2d(x, p.a_weight, p.a_bias, 2, 1, groups=6)),
        (
            ((2, 3),),
            {"dilation_rate": 2, "use_bias": False, "data_format": FIRST},
            lambda p, x: F.conv2d(x, p.a_weight, dilation=2, groups=6),
        ),
    ],
    L.SeparableConv2D: [
        ((5, 3, 2, "same"), {"depth_multiplier": 3, "activation": "relu"}, separable),
        ((5, 3, 2, 1, FIRST), {"activation": "relu"}, separable),
    ],
    L.UpSampling2D: [
        ((), {"interpolation": "bilinear"}, resized("bilinear", (10, 14))),
        (((3, 1), FIRST, "bilinear"), {}, resized("bilinear", (15, 7))),
        (((2, 3),), {}, resized("nearest", (10, 21))),
        ((2, FIRST), {}, resized("nearest", (10, 14))),
    ],
    L.Resizing: [
        ((3, 11), {}, resized("bilinear", (3, 11))),
        ((9, 2, "nearest"), {"data_format": FIRST}, resized("nearest-exact", (9, 2))),
        ((4, 4, "bilinear", True), {}, lambda p, x: F.interpolate(x[..., 1:6], (4, 4), mode="bilinear")),
    ],
    L.ZeroPadding2D: [
        ((((1, 0), (2, 3)),), {}, lambda p, x: F.pad(x, (2, 3, 1, 0))),
        (((1, 2), FIRST), {}, lambda p, x: F.pad(x, (2, 2, 1, 1))),
    ],
    L.Cropping2D: [
        ((((1, 0), (2, 3)),), {}, lambda p, x: x[..., 1:, 2:4]),
        ((2, FIRST), {}, lambda p, x: x[..., 2:3, 2:5]),
    ],
    L.CenterCrop: [((2, 5), {}, lambda p, x: x[..., 1:3, 1:6]), ((5, 2, FIRST), {}, lambda p, x: x[..., 2:4])],
}


def one_case_on_the_shim(request, number):
    if number and request.node.callspec.params["device"] == "cuda-shim":
        pytest.skip("each program costs a C++ compile")


@pytest.mark.parametrize(
    ("kind", "number"), [(kind, number) for kind, cases in CASES.items() for number in range(len(cases))]
)
def test_values_and_gradients(request, device, kind, number):
    one_case_on_the_shim(request, number)
    args, settings, expected = CASES[kind][number]

    assert_map_like_torch(device, kind(*args, **settings, name="a"), expected, normal(2, 6, 5, 7))


@pytest.mark.parametrize(
    ("number", "shape", "groups", "axis"), [(0, (5, 7, 6), 2, -1), (1, (6, 5, 7), -1, 1), (2, (6,), 2, -1)]
)
def test_group_normalization(request, device, number, shape, groups, axis):
    one_case_on_the_shim(request, number)

    def expected(p, x):
        return F.group_norm(x.movedim(axis, 1), groups % 7, p.gn1_gamma, p.gn1_beta, 1e-3).movedim(1, axis)

    assert_like_torch(device, L.GroupNormalization(groups, axis), expected, normal(3, *shape) + 5)


def test_flips_and_crops_move_whole_images_each_in_its_own_way(device):
    x = np.arange(600 * 5 * 4 * 2, dtype=np.float32).reshape(600, 5, 4, 2)
    network = network_of(lambda x: L.RandomCrop(3, 3)(L.RandomFlip()(x)), x)
    dy, source = normal(600, 3, 3, 2), torch.tensor(x, requires_grad=True)
    mirrors = [source.flip(axes) for axes in ((), (1,), (2,), (1, 2))]
    ways = torch.stack([m[:, top : top + 3, left : left + 3] for m in mirrors for top in range(3) for left in range(2)])

    got = run(device, network, x, training=True, dy=dy)

    chosen = (ways == torch.tensor(got.y)).flatten(2).all(2)
    assert (chosen.sum(0) == 1).all()
    assert 10 <= chosen.sum(1).min() <= chosen.sum(1).max() <= 45  # 25 are expected, with a deviation of 5.
    ways[chosen.int().argmax(0), torch.arange(600)].backward(torch.tensor(dy))
    assert_array_equal(got.input_grads[0], source.grad)


@pytest.mark.parametrize(
    ("mode", "data_format", "axis"), [("horizontal", None, 2), ("vertical", None, 1), ("horizontal", FIRST, 3)]
)
def test_a_flip_keeps_to_its_direction(device_name, mode, data_format, axis):
    x = normal(200, 3, 4, 5)
    network = network_of(L.RandomFlip(mode, data_format=data_format), x)

    y = run(choose(device_name).device, network, x, training=True).y

    kept, mirrored = ((y == each).all((1, 2, 3)) for each in (x, np.flip(x, axis)))
    assert (kept ^ mirrored).all()
    assert 70 < mirrored.sum() < 130


def test_spatial_dropout_drops_whole_channels(device):
    x = np.ones((50, 20, 3, 2), np.float32)

    got = run(device, network_of(L.SpatialDropout2D(0.75, FIRST), x), x, training=True, dy=x)

    assert set(np.unique(got.y.sum((2, 3)))) == {0, 6 * 4}
    assert 0.7 < (got.y == 0).mean() < 0.8
    assert len(np.unique(got.y, axis=0)) > 40
    assert_array_equal(got.input_grads[0], got.y)
