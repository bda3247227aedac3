"""What nbnn cannot do as Keras does is refused by name, and no code from a file runs."""

import io
import json
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

import nbnn
from nbnn import FormatError
from nbnn.formats import limits
from tests.formats.keras import zoo
from tests.formats.keras.zoo import MAP, ROWS, STEPS, K, functional, keras, ops
from tests.support import DATA

STORED = DATA / "keras"


class Dense(K.Dense):
    """A user's class with a built-in name."""


class Opaque(K.Layer):
    def __init__(self, thing):
        super().__init__()
        self.thing = thing

    def call(self, x):
        return x


def with_code(x):
    inner = keras.Sequential([K.Lambda(abs_of, name="deep"), K.Dense(6)])
    first, second = ops.split(K.Lambda(lambda x: x * 2, name="twice")(x), 2, 1)
    return [K.Dense(2, kernel_constraint="max_norm", name="bound")(second), Dense(2, name="own")(first), inner(x)]


def abs_of(x):
    return abs(x)


def test_one_error_lists_all_that_cannot_be_imported_and_the_graph_still_draws(tmp_path):
    model = functional(with_code, ROWS)
    model.save(tmp_path / "m.keras")
    loaded = nbnn.load(tmp_path / "m.keras")

    for error, attempt in (
        (FormatError, lambda: nbnn.from_keras(model)),
        (nbnn.ShapeError, lambda: loaded.predict([])),
    ):
        with pytest.raises(error) as raised:
            attempt()
        for part in ('"twice": Lambda holds', '"deep": Lambda', '"own": Dense is not', "kernel_constraint=MaxNorm"):
            assert part in str(raised.value)
        (raised.value.model if error is FormatError else loaded).export_graph(tmp_path / "m.svg")
        assert "twice" in (tmp_path / "m.svg").read_text()


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: K.Dense(2, abs_of), ROWS, "the activation abs_of"),
        (lambda: K.Dense(2, ops.gelu), ROWS, "the activation gelu"),
        (lambda: K.Dense(2, lora_rank=1), ROWS, "lora_rank=1"),
        (lambda: K.Dense(2, kernel_regularizer="orthogonal_regularizer"), ROWS, "OrthogonalRegularizer"),
        (lambda: K.PReLU(alpha_regularizer="l2"), ROWS, "alpha_regularizer=L2"),
        (lambda: K.BatchNormalization(renorm=True), ROWS, "renorm=True"),
        (lambda: K.MultiHeadAttention(1, 2, attention_axes=1), MAP, "attention_axes"),
        (lambda: K.MultiHeadAttention(1, 2, sliding_window=2), STEPS, "sliding_window=2"),
        (lambda: K.Resizing(4, 4, "bicubic"), MAP, "bicubic"),
        (lambda: K.Resizing(4, 4, antialias=True), MAP, "antialias=True"),
        (lambda: K.RandomCrop(4, 4), MAP, "leaves images whole"),
        (lambda: K.Masking(), MAP, "not of .batch, steps."),
        (lambda: K.Conv2D(2, 1, activation="softmax", **zoo.FIRST), MAP, "softmax along the width"),
        (lambda: K.RNN([K.GRUCell(2), K.GRUCell(2)]), STEPS, "StackedRNNCells"),
        (lambda: ops.median, ROWS, "Median is an op that nbnn does not know"),
        (lambda: lambda x: ops.round(x, 2), ROWS, "decimals=2"),
        (lambda: Opaque(object()), ROWS, "Opaque"),
    ],
)
def test_a_setting_that_nbnn_lacks_is_named(make, shape, message):
    layer = make()
    model = functional(lambda x: layer(x, x) if isinstance(layer, K.MultiHeadAttention) else layer(x), shape)

    with pytest.raises(FormatError, match=message):
        nbnn.from_keras(model)


def test_what_is_no_graph_of_whole_layers_is_refused():
    class Subclassed(keras.Model):
        def call(self, x):
            return x

    half, dense = keras.Sequential([keras.Input(ROWS), K.Dense(2)]), K.Dense(2)
    half.weights[1].trainable = False
    tied = functional(lambda x: [K.TimeDistributed(dense)(x), dense(x[:, 0])], STEPS)

    for model, message in [
        (Subclassed(), "whose graph is Python code"),
        (keras.Sequential([K.Dense(2)]), "no input yet"),
        (half, "only some of its weights frozen"),
        (tied, "shares"),
    ]:
        with pytest.raises(FormatError, match=message):
            nbnn.from_keras(model)
    with pytest.raises(TypeError, match=r"nbnn\.load"):
        nbnn.from_keras("m.keras")


def test_a_keras_that_treats_masks_otherwise_is_found_out(monkeypatch):
    model = zoo.randomized(zoo.masked(lambda x: K.GlobalAveragePooling1D()(x))())
    monkeypatch.setattr(K.GlobalAveragePooling1D, "call", lambda self, inputs, mask=None: ops.mean(inputs, 1))

    with pytest.raises(FormatError, match="padded rows"):
        nbnn.from_keras(model)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.keras")), ids=lambda path: path.stem)
def test_a_file_predicts_as_the_keras_that_wrote_it_did(path):
    recorded = np.load(path.with_suffix(".npz"))
    model = nbnn.load(path, device="reference")

    outputs = model.predict([recorded[name] for name in model.input_names])

    zoo.assert_close(outputs, recorded["outputs"], 1e-4)
    assert "CallArguments" not in {layer.title for layer in model.all_layers()}


def test_vocabularies_come_along(tmp_path):
    case = json.loads((STORED / "lookups" / "case.json").read_text())

    nbnn.load(STORED / "lookups" / "model.keras").save(tmp_path / "m.nbnn")

    zoo.assert_close(nbnn.load(tmp_path / "m.nbnn", device="reference").predict(case["inputs"]), case["outputs"])


def test_a_file_opens_without_keras():
    code = "import sys, nbnn; nbnn.load(sys.argv[1]); print({'keras', 'torch'} & sys.modules.keys())"

    assert subprocess.check_output([sys.executable, "-c", code, STORED / "3.16.keras"], text=True) == "set()\n"


def rewritten(folder, config=lambda text: text, weights=lambda file: None, version="3.16.0"):
    with zipfile.ZipFile(STORED / "3.16.keras") as whole:
        text, raw = whole.read("config.json").decode(), io.BytesIO(whole.read("model.weights.h5"))
    with h5py.File(raw, "r+") as file:
        weights(file)
    with zipfile.ZipFile(folder / "m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", config(text))
        archive.writestr("metadata.json", json.dumps({"keras_version": version}))
        archive.writestr("model.weights.h5", raw.getvalue())
    return folder / "m.keras"


@pytest.mark.parametrize("way", ["link", "external", "unwritten", "packed", "text"])
def test_an_array_must_lie_whole_in_the_file(way, tmp_path):
    def replace(file):
        group = file["layers/dense/vars"]
        bias = group["1"][()]
        del group["1"]
        if way == "link":
            with h5py.File(tmp_path / "other.h5", "w") as other:
                other["bias"] = bias
            group["1"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "bias")
            return
        bias.tofile(tmp_path / "other")
        settings = {
            "external": {"shape": bias.shape, "dtype": "f4", "external": str(tmp_path / "other")},
            "unwritten": {"shape": (10**6, 10**6), "dtype": "f4"},
            "packed": {"data": bias, "compression": "gzip"},
            "text": {"data": ["a"] * len(bias)},
        }
        group.create_dataset("1", **settings[way])

    with pytest.raises(FormatError, match=r"the array /layers/dense|do not fit"):
        nbnn.load(rewritten(tmp_path, weights=replace))


def test_files_that_are_too_large_old_or_new_say_so(tmp_path, monkeypatch):
    with pytest.raises(FormatError, match="would unpack to"):
        nbnn.load(rewritten(tmp_path, lambda text: text + " " * 2**26))
    with pytest.raises(FormatError, match="from Keras 2"):
        nbnn.load(rewritten(tmp_path, version="2.15.0"))
    with pytest.raises(nbnn.ShapeError, match=r"does not know what Keras 3\.99 did"):
        nbnn.load(rewritten(tmp_path, version="3.99.0")).require_runnable()
    with pytest.raises(nbnn.ShapeError, match="has novel=1, which nbnn lacks"):
        nbnn.load(rewritten(tmp_path, lambda text: text.replace('"units"', '"novel": 1, "units"'))).require_runnable()
    h5py.File(tmp_path / "m.h5", "w").close()
    with pytest.raises(FormatError, match="from_keras"):
        nbnn.load(tmp_path / "m.h5")
    for limit in ("LAYERS", "MODEL_DEPTH", "ARRAYS", "JSON_BYTES"):
        with monkeypatch.context() as patch, pytest.raises(FormatError, match=r"more than 1 |up to 1 "):
            patch.setattr(limits, limit, 1)
            nbnn.load(STORED / "3.16.keras")
