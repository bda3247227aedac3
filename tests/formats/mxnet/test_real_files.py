"""Checkpoints and graphs that other people made, with MXNet from 2015 to 2.0."""

import gzip
import json

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from tests.support import real

CHECKPOINTS = [
    "lenet-2015",
    "bmxnet-mnist",
    "mobileface-v1",
    "linear-regression",
    "mobileface-v3",
    "lffd-plate-small",
    "cifar-resnet20-v1",
]


def load(name, shape=None):
    folder = real(name)
    return nbnn.load(folder / "model-symbol.json", folder / "model-0000.params", shape and {"data": shape})


def assert_predicts_as_recorded(model, name):
    recorded = np.load(real(name) / "case.npz")
    outputs = model.predict(recorded["in:data"])
    for index, y in enumerate(outputs if isinstance(outputs, list) else [outputs]):
        assert y.shape == recorded[f"out:{index}"].shape
        np.testing.assert_allclose(y, recorded[f"out:{index}"], rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def digits():
    images, labels = (
        np.frombuffer(gzip.decompress(real(f"data/t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=start)
        for name, start in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 1, 28, 28) / np.float32(255), labels


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_gives_mxnets_outputs(name):
    shape = np.load(real(name) / "case.npz")["in:data"].shape

    model = load(name, shape)

    assert model.input.shape == (None, *shape[1:])
    assert_predicts_as_recorded(model, name)


def test_a_fully_convolutional_detector_takes_any_image_size():
    model = load("lffd-plate-small", (1, 3, None, None))

    assert model.outputs[1].shape == (None, 4, None, None)
    assert_predicts_as_recorded(model, "lffd-plate-small")


def test_lenet_from_2015_scores_what_it_did(digits):
    scores = load("lenet-2015", (1, 1, 28, 28)).evaluate(*digits, loss="cross_entropy")

    assert scores["accuracy"] == pytest.approx(0.9911, abs=1e-7)


def test_lenet_is_made_of_ordinary_layers_with_or_without_its_input_shape():
    kinds = [L.Conv2D, L.Activation, L.MaxPooling2D] * 2 + [L.Flatten, L.Dense, L.Activation, L.Dense, L.Operator]

    for shape in (None, (1, 1, 28, 28)):
        model = load("lenet-2015", shape)
        assert [type(layer) for layer in model.layers[1:]] == kinds
        assert (model.input_names, model.label_names) == (["data"], ["softmax_label"])


def test_fine_tuning_leaves_frozen_layers_alone(digits):
    images, labels = digits[0][:512], digits[1][:512] % 2
    lenet = load("lenet-2015", (1, 1, 28, 28))
    before = lenet.get_params()
    lenet.trainable = False
    model = nbnn.Model(lenet.input, L.Dense(2, name="parity")(lenet.layers[-3].output), seed=0)

    model.fit(images, labels, loss="cross_entropy", epochs=10, seed=0).wait()

    assert model.evaluate(images, labels)["accuracy"] > 0.95
    for name, value in lenet.get_params().items():
        np.testing.assert_array_equal(value, before[name])


def test_a_new_layer_follows_an_imported_channels_first_map():
    lenet = load("lenet-2015", (1, 1, 28, 28))

    assert L.Conv2D(7, 3)(lenet.layers[3].output).shape == (None, 7, 10, 10)
    assert L.GlobalAveragePooling2D()(lenet.input).shape == (None, 1)


def test_bmxnets_packed_lenet_scores_what_it_did_and_packs_again(digits):
    model = load("bmxnet-mnist", (1, 1, 28, 28))
    packed = model.pack()

    assert packed.evaluate(*digits, loss="cross_entropy")["accuracy"] == pytest.approx(0.9740, abs=1e-7)
    np.testing.assert_array_equal(packed.predict(digits[0]), model.predict(digits[0]))
    assert list(packed.float_layers()) == ["convolution0", "fullyconnected0"]


def test_packed_weights_load_without_an_input_shape():
    weight = load("bmxnet-mnist").get_params()["qfullyconnected0_weight"]

    assert (weight.shape, np.unique(weight).tolist()) == ((1000, 1024), [-1, 1])


@pytest.mark.parametrize("path", ["resnet-152", "inceptionv3_ucf101"])
def test_every_node_has_the_shape_that_mxnet_infers(path):
    (listing,) = real("graphs").glob(f"{path}*-shapes.json")
    shapes = json.loads(listing.read_text())

    model = nbnn.load(real(f"graphs/{path}-symbol.json"), input_shapes=shapes["inputs"])

    found = {layer.name: layer.output.shape for layer in model.layers}
    assert {name: found[name] for name in shapes["nodes"]} == {
        name: (None, *shape[1:]) for name, shape in shapes["nodes"].items()
    }


def test_a_symbol_from_version_0_8_gets_its_states_and_multipliers():
    model = nbnn.load(real("formats/save_000800.json"), input_shapes={"data": (1, 200)})

    named = model.named_parameters()
    assert {"batchnorm0_moving_mean", "batchnorm0_moving_var"} < named.keys()
    assert (named["fc1_weight"].parameter.lr_mult, named["fc1_weight"].parameter.wd_mult) == (1.2, 0.3)
    assert named["fc1_bias"].parameter.lr_mult == 1
    assert model.predict(np.ones((1, 200))).shape == (1, 10)


def test_the_oldest_array_file_is_a_list():
    np.testing.assert_array_equal(nbnn.read_params(real("formats/legacy_ndarray.v0")), [np.arange(128)] * 6)
