"""The quantized layers, against straight-through estimators in PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.layers.running import assert_like_torch, normal, to_first, to_last
from tests.support import assert_close


def through(value, x):
    return value.detach() + (x - x.detach())


def sign(x):
    return through(torch.where(x < 0, -1.0, 1.0).double(), x)


def levels(x, bits):
    return through(torch.floor(x * (2**bits - 1) + 0.5) / (2**bits - 1), x)


def weights(w, bits):
    if bits in (1, 32):
        return sign(w) if bits == 1 else w
    return 2 * levels(w.tanh() / (2 * w.tanh().abs().max()) + 0.5, bits) - 1


def cancel(x, threshold):
    return torch.where(x.abs() <= threshold, x, x.detach())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, lambda x: sign(cancel(x, 1))),
        ({"threshold": None}, sign),
        ({"method": "approx_sign"}, lambda x: through(sign(x), 2 * cancel(x, 1) - cancel(x, 1) * cancel(x, 1).abs())),
        ({"bits": 3, "threshold": 0.7}, lambda x: levels(cancel(x, 0.7).clamp(0, 1), 3)),
        ({"bits": 32}, lambda x: cancel(x, 1).relu()),
    ],
)
def test_qactivation(device, settings, expected):
    assert_like_torch(device, L.QActivation(**settings), lambda p, x: expected(x), normal(4, 9))


CASES = [(1, None), (1, "binet"), (1, "xnor"), (2, None), (32, None)]


@pytest.mark.parametrize(("bits", "scaling"), CASES)
def test_qdense(device, bits, scaling):
    def expected(p, x):
        y, scale = x @ weights(p.q_weight, bits).T, p.q_weight.abs().mean(1)
        factor = {None: 1, "binet": scale, "xnor": scale.detach() * x.abs().mean(1, keepdim=True)}[scaling]
        return y * factor + p.q_bias

    assert_like_torch(device, L.QDense(5, bits=bits, scaling=scaling, name="q"), expected, normal(4, 7))


@pytest.mark.parametrize(("bits", "scaling"), CASES)
def test_qconv_pads_with_minus_one(device, bits, scaling):
    def expected(p, x):
        x = F.pad(to_first(x), (1, 1, 0, 1), value=-1)
        y, scale = F.conv2d(x, weights(p.q_weight, bits), stride=2), p.q_weight.abs().mean((1, 2, 3))[:, None, None]
        size = F.avg_pool2d(x.abs().mean(1, keepdim=True), 3, 2)
        return to_last(y * {None: 1, "binet": scale, "xnor": scale.detach() * size}[scaling]) + p.q_bias

    layer = L.QConv2D(4, 3, strides=2, padding="same", bits=bits, scaling=scaling, name="q")
    assert_like_torch(device, layer, expected, normal(2, 6, 5, 3))


def clipped_model(clip):
    return nbnn.Sequential([nbnn.Input((8,), name="x"), L.QDense(3, weight_clip=clip, name="q")], seed=0)


def largest_after_fit(model):
    model.fit(normal(16, 8), normal(16, 3), loss="mse", optimizer=nbnn.optimizers.SGD(50), steps=1)
    return np.abs(model.get_params()["q_weight"]).max()


def test_fit_clips_the_weights_as_last_configured_and_leaves_the_bias(tmp_path):
    model = clipped_model(0.5)
    assert largest_after_fit(model) == 0.5
    assert np.abs(model.get_params()["q_bias"]).max() > 0.5

    model["q"].configure(weight_clip=0.25)
    model.save(tmp_path / "m.nbnn")
    assert [largest_after_fit(each) for each in (model.clone(), nbnn.load(tmp_path / "m.nbnn"), model)] == [0.25] * 3

    model["q"].configure(weight_clip=None)
    assert largest_after_fit(model) > 1


def test_a_module_clips_the_weights():
    module = nbnn.Module(clipped_model(1), {"x": (16, 8)})
    module.init_optimizer("sgd", learning_rate=50)

    module.forward(normal(16, 8))
    module.backward(normal(16, 3))
    module.update()

    assert np.abs(module.get_params()["q_weight"]).max() == 1


def mixed_model():
    image = nbnn.Input((6, 6, 3), name="data")
    x = L.QConv2D(4, 3, padding="same", scaling="xnor")(L.QActivation(method="approx_sign")(image))
    x = L.QDense(5, bits=2)(L.Flatten()(L.QActivation(bits=2)(L.GradientCancel(2)(x))))
    return nbnn.Model(image, ops.gradient_cancel(x, 0.5), seed=0)


def test_an_export_in_stock_operators_keeps_values_and_gradients(tmp_path):
    model, x = mixed_model(), normal(2, 6, 6, 3)
    symbol, params = model.export_mxnet(tmp_path / "m")
    results = []
    for each in (model, nbnn.load(symbol, params, {"data": x.shape})):
        module = nbnn.Module(each, {"data": x.shape}, inputs_need_grad=True)
        module.forward(x)
        module.backward(normal(2, 5))
        results.append([*module.get_outputs(), *module.get_input_grads()])

    assert "det_sign" not in symbol.read_text()
    for mine, exported in zip(*results, strict=True):
        assert_close(exported, mine)


def test_its_code_builds_the_same_model():
    model, scope = mixed_model(), {}

    exec(model.to_code(), scope)

    assert scope["model"].to_config() == model.to_config()


@pytest.mark.parametrize("settings", [{"bits": 0}, {"bits": 1.0}, {"bits": 28}, {"scaling": "x"}, {"weight_clip": 0}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        L.QDense(2, **settings)
