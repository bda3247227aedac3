"""A packed model against the one that it was made from."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.api.packed_models import pack_model
from tests.layers.running import normal, run

BN, SIGN, POOL = L.BatchNormalization, L.QActivation, L.MaxPooling2D


def trained(model):
    """Norms that rise, fall and are flat, with many products exactly on their threshold."""
    random = np.random.default_rng(0)
    params = model.get_params()
    for name, value in params.items():
        if name.endswith("gamma"):
            params[name] = random.choice([-1.3, -0.2, 0, 0.7, 1.1], value.shape)
        elif name.endswith(("beta", "bias")):
            params[name] = random.choice([-0.5, 0, 0, 0.5], value.shape)
        elif name.endswith("mean"):
            params[name] = random.integers(-4, 5, value.shape)
    model.set_params(params)
    return model


def chain(shape, *layers):
    return trained(nbnn.Sequential([nbnn.Input(shape), SIGN(), *layers], seed=0, device="cpu"))


def residual():
    x = nbnn.Input((5, 5, 8))
    shared, signs = L.QConv2D(8, 3, padding="same"), SIGN()(x)
    y = BN()(shared(signs))
    z = shared(ops.det_sign(y)) + y
    joined = L.Concatenate()([SIGN()(z), signs])
    return trained(nbnn.Model(x, [L.QDense(3)(L.Flatten()(joined)), joined], seed=0, device="cpu"))


def nested():
    block = nbnn.Sequential([nbnn.Input((40,)), L.QDense(40), BN(), SIGN()])
    x = nbnn.Input((40,))
    return trained(nbnn.Model(x, L.QDense(3)(block(block(SIGN()(x)))), seed=0, device="cpu"))


def branched():
    x, towers = nbnn.Input((9,)), [nbnn.Sequential([nbnn.Input((9,)), SIGN(), L.QDense(4)]) for _ in range(2)]
    return trained(nbnn.Model(x, L.Merge(towers)([x, x]), seed=0, device="cpu"))


FIRST = {"data_format": "channels_first"}
# Each with the number of its signs that become thresholds.
MODELS = {
    "dense": (lambda: chain((70,), L.QDense(33), BN(), SIGN(), L.QDense(64, "relu"), BN(), SIGN(), L.QDense(5)), 2),
    "pool, norm": (lambda: chain((8, 7, 3), L.QConv2D(37, 3), POOL(), BN(), SIGN(), L.Flatten(), L.QDense(4)), 1),
    "norm, pool": (
        lambda: chain((8, 7, 33), L.QConv2D(9, 3, 2, "same"), BN(), POOL(2, 1, "same"), BN(), SIGN(), L.QConv2D(4, 2)),
        1,
    ),
    "sign, pool": (
        lambda: chain((9, 9, 5), L.QConv2D(6, 2, dilation_rate=2), BN(), SIGN(), POOL(), L.QConv2D(4, 1)),
        1,
    ),
    "flat norm": (lambda: chain((6, 6, 4), L.QConv2D(5, 3), BN(), POOL(), L.Flatten(), BN(), SIGN(), L.QDense(4)), 1),
    "channels first": (
        lambda: chain((3, 8, 8), L.QConv2D(35, 3, padding=2, **FIRST), BN(), POOL(), SIGN(), L.Flatten(), L.QDense(4)),
        1,
    ),
    "wide, no norm": (
        lambda: chain((16, 16, 64), L.QConv2D(64, 3, padding="same"), SIGN(), L.QConv2D(64, 3, padding="same")),
        1,
    ),
    "scaled": (
        lambda: chain((20,), L.QDense(9, scaling="xnor"), BN(), SIGN(), L.QDense(4, None, False, scaling="binet")),
        1,
    ),
    "not monotonic": (lambda: chain((20,), L.QDense(9, "gelu"), BN(), SIGN(), L.QDense(4, count_matches=True)), 0),
    "norm on rows": (lambda: chain((3, 20), L.QDense(9), BN(axis=1), SIGN(), L.QDense(4)), 0),
    "dense on a map": (lambda: chain((3, 6, 6), POOL(**FIRST), L.QDense(5), L.Flatten(), L.Dense(2)), 0),
    "signs as activations": (
        lambda: chain((9,), L.QDense(9, ops.det_sign), L.QDense(7), BN(), L.Activation(ops.approx_sign), L.QDense(4)),
        1,
    ),
    "residual": (residual, 0),
    "nested": (nested, 2),
    "branched": (branched, 0),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_packed_model_predicts_exactly_the_same(name, device):
    make, folds = MODELS[name]
    model = make()
    x = normal(8, *model.input.shape[1:])

    packed = pack_model(model.clone(), nbnn.Model, device)

    for got, want in zip(run(device, packed, x).ys, run(device, model, x).ys, strict=True):
        assert_array_equal(got, want)
    assert not any(isinstance(layer, L.QDense | L.QConv2D) for layer in packed.layers)
    assert sum(isinstance(layer, L.PackedSign) and layer.thresholds for layer in packed.layers) == folds


@pytest.mark.parametrize(
    "name", ["pool, norm", "channels first", "scaled", "dense on a map", "signs as activations", "residual"]
)
def test_it_survives_files_clones_and_code(name, tmp_path):
    model = MODELS[name][0]()
    x, packed, scope = normal(3, *model.input.shape[1:]), model.pack(), {}
    packed.save(tmp_path / "m.nbnn")
    packed.save_params(tmp_path / "m.params")
    exec(packed.to_code(), scope)
    scope["model"].load_params(tmp_path / "m.params")

    for twin in (nbnn.load(tmp_path / "m.nbnn"), packed.clone(), packed.pack(), scope["model"]):
        np.testing.assert_equal(twin.predict(x), model.predict(x))


def test_binary_layers_take_a_32nd_of_the_space():
    model = chain((4, 4, 64), L.QConv2D(32, 3, name="c"), BN(), SIGN(), L.Flatten(), L.QDense(8, None, False, name="d"))

    packed = model.pack()

    for name in ("c_weight", "d_weight"):
        assert packed.get_params()[name].dtype == np.int32
        assert packed.get_params()[name].nbytes * 32 == model.get_params()[name].nbytes
    assert packed.costs()[packed["d"]].parameter_bytes == 8 * 128 // 8


def test_layers_that_stay_in_float_are_listed(caplog):
    layers = [L.QDense(8, name="a"), SIGN(), L.QDense(8, bits=2, name="b"), SIGN(), L.QDense(8), L.Dense(2, name="c")]
    model = nbnn.Sequential([nbnn.Input((4,)), *layers], seed=0)

    packed = model.pack()

    assert packed.float_layers() == {
        "a": "its input is not binary",
        "b": "its weights have 2 bits",
        "c": "it is not a QDense or a QConv2D",
    }
    assert "a (its input is not binary)" in caplog.text
    assert_array_equal(packed.predict(normal(5, 4)), model.predict(normal(5, 4)))
    assert model.trainable


def test_a_lone_layer_on_floats_stays_as_it_is_and_is_listed():
    model = nbnn.Sequential([nbnn.Input((4,)), L.QDense(2, name="q")], seed=0)

    packed = model.pack()

    assert packed.float_layers() == {"q": "its input is not binary"}
    assert_array_equal(packed.predict(normal(5, 4)), model.predict(normal(5, 4)))


def test_mistakes_are_refused(tmp_path):
    packed = chain((8,), L.QDense(2, name="q")).pack()

    with pytest.raises(ValueError, match="nothing to pack"):
        nbnn.Sequential([nbnn.Input((4,)), L.Dense(2)]).pack()
    with pytest.raises(nbnn.TrainingError, match="nothing to train"):
        packed.fit(normal(4, 8), normal(4, 2), loss="mse")
    with pytest.raises(nbnn.DataError, match="must be integers"):
        packed.set_params({"q_weight": np.ones((2, 1))}, partial=True)
    with pytest.raises(nbnn.FormatError, match="cannot express PackedSign"):
        packed.export_mxnet(tmp_path / "m")
    with pytest.raises(nbnn.ShapeError, match="PackedSign"):
        L.PackedDense(2, 8)(nbnn.Input((1,)))
