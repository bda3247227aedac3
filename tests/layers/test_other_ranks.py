"""Windows in one and three axes, learned slopes, RMS norms and noise."""

import numpy as np
import pytest
import torch.nn.functional as F

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.layers.running import assert_like_torch, network_of, normal, randomize, run
from tests.support import assert_close

STEPS, VOLUME = (2, 7, 4), (2, 4, 5, 6, 2)

# PyTorch's side is channels-first.
CASES = {
    "Conv1DTranspose": (STEPS, (3, 3, 2, 1, 1), {}, lambda p, x: F.conv_transpose1d(x, p.a_weight, p.a_bias, 2, 1, 1)),
    "DepthwiseConv1D": (STEPS, (3, 2, "same", 2), {}, lambda p, x: F.conv1d(x, p.a_weight, p.a_bias, 2, 1, groups=4)),
    "SeparableConv1D": (
        STEPS,
        (3, 2),
        {},
        lambda p, x: F.conv1d(F.conv1d(x, p.a_depthwise_weight, groups=4), p.a_pointwise_weight, p.a_bias),
    ),
    "Conv3D": (VOLUME, (3, (2, 3, 3), (1, 2, 1), 1), {}, lambda p, x: F.conv3d(x, p.a_weight, p.a_bias, (1, 2, 1), 1)),
    "Conv3DTranspose": (VOLUME, (3, 2, 2), {}, lambda p, x: F.conv_transpose3d(x, p.a_weight, p.a_bias, 2)),
    "MaxPooling3D": (VOLUME, (), {}, lambda p, x: F.max_pool3d(x, 2)),
    "AveragePooling3D": (VOLUME, (3, 2, 1), {}, lambda p, x: F.avg_pool3d(x, 3, 2, 1, count_include_pad=False)),
    "GlobalMaxPooling3D": (VOLUME, (), {}, lambda p, x: x.amax((2, 3, 4))),
    "GlobalAveragePooling3D": (VOLUME, (), {}, lambda p, x: x.mean((2, 3, 4))),
    "PReLU": (VOLUME, (), {"shared_axes": (1, 2, 3)}, lambda p, x: F.prelu(x, p.a_weight)),
    "RMSNormalization": (STEPS, (), {}, lambda p, x: F.rms_norm(x.mT, (4,), p.a_gamma, 1e-6).mT),
}


def made(name):
    return getattr(L, name)(*CASES[name][1], **CASES[name][2], name="a")


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_pytorch(device, name):
    shape, *_, theirs = CASES[name]
    assert_like_torch(device, made(name), lambda p, x: theirs(p, x.movedim(-1, 1)).movedim(1, -1), normal(*shape))


@pytest.mark.parametrize("name", [*CASES, "sort"])
def test_it_comes_back_from_a_saved_file_and_from_mxnets(name, tmp_path):
    array = normal(*(CASES[name][0] if name in CASES else STEPS))
    x = nbnn.Input(array.shape[1:], name="x")
    y = made(name)(L.GaussianNoise(1)(x)) if name in CASES else ops.sort(x, 1, descending=True)
    model = nbnn.Model(x, y, device="reference")
    randomize(model)

    model.save(tmp_path / "m.nbnn")
    files = model.export_mxnet(tmp_path / "m")

    for back in (
        nbnn.load(tmp_path / "m.nbnn", device="reference"),
        nbnn.load(*files, {"x": array.shape}, "reference"),
    ):
        assert_close(back.predict(array), model.predict(array))


def test_noise_is_added_in_training_only(device):
    x = normal(200, 100)
    network = network_of(L.GaussianNoise(0.3), x)

    noise = run(device, network, x, training=True).y - x

    assert np.array_equal(run(device, network, x).y, x)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.3), abs=0.01)
