"""Rotation, zoom, translation and contrast, against SciPy and arithmetic."""

import numpy as np
import pytest
from scipy import ndimage

from nbnn import layers as L
from tests.layers.running import network_of, normal, run
from tests.support import assert_close

X = normal(2, 5, 8, 3)
MODES = {"reflect": "reflect", "wrap": "grid-wrap", "constant": "grid-constant", "nearest": "nearest"}


def trained(device, layer, x=X):
    return run(device, network_of(layer, x), x, training=True).y


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_a_rotation_is_scipys(device, mode, order):
    layer = L.RandomRotation((0.1, 0.1), mode, ["nearest", "bilinear"][order], fill_value=2)

    want = ndimage.rotate(X, 36, (1, 2), reshape=False, order=order, mode=MODES[mode], cval=2)

    assert_close(trained(device, layer), want, 1e-4)


def test_a_zoom_and_a_shift_are_scipys(device):
    scales = np.array([1, 1.3, 0.6, 1])
    zoomed = ndimage.affine_transform(X, scales, (np.array(X.shape) - 1) / 2 * (1 - scales), order=1, mode="reflect")

    assert_close(trained(device, L.RandomZoom((0.3, 0.3), (-0.4, -0.4))), zoomed, 1e-4)
    shifted = ndimage.shift(X, (0, 1.5, -0.8, 0), order=1, mode="reflect")
    assert_close(trained(device, L.RandomTranslation((0.3, 0.3), (-0.1, -0.1))), shifted, 1e-4)


def test_each_image_draws_its_own_share_either_way(device):
    ramps = np.broadcast_to(np.arange(10, dtype=np.float32)[:, None, None], (500, 10, 2, 1))

    shifts = 5 - trained(device, L.RandomTranslation(0.2, 0), ramps)[:, 5, 0, 0]
    scales = np.diff(trained(device, L.RandomContrast(0.3), ramps + 100)[:, :2, 0, 0])

    assert np.quantile(shifts, [0, 0.5, 1]) == pytest.approx([-2, 0, 2], abs=0.2)
    assert np.quantile(scales, [0, 0.5, 1]) == pytest.approx([0.7, 1, 1.3], abs=0.04)


def test_contrast_clips_to_the_range_and_spares_what_lay_outside_it(device):
    x = np.broadcast_to(np.float32([0.1, 0.9])[:, None, None], (50, 2, 1, 1))

    y = trained(device, L.RandomContrast((0, 1), (0, 1)), x)

    assert (y.min(), y.max()) == (0, 1)
    assert_close(trained(device, L.RandomContrast(0)), X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.RandomRotation(30), "from -1 to 1 for factor"),
        (lambda: L.RandomZoom((0.1, 0.2, 0.3)), "two numbers"),
        (lambda: L.RandomTranslation(0.1, 0.1, "mirror"), "no fill_mode"),
        (lambda: L.RandomContrast(-0.1), "from 0 to 1"),
    ],
)
def test_a_wrong_setting_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
