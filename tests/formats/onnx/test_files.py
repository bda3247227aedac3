"""What the file holds, and how it is written."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import numpy_helper

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.formats.onnx import exporter
from tests.formats.onnx.checking import (
    assert_agrees,
    assert_exports,
    declared_shape,
    exported,
    model_of,
    operators,
    runner,
)
from tests.support import assert_close, real


def metadata(written):
    return {each.key: json.loads(each.value) for each in written.metadata_props}


def small():
    return nbnn.Sequential([nbnn.Input((3,)), L.Dense(2)], seed=0, device="reference")


def test_a_convolutional_net_is_one_operator_a_layer_with_its_names():
    layers = [
        *(L.Conv2D(4, 3), L.BatchNormalization(), L.ReLU(), L.MaxPooling2D(), L.Conv2D(5, 3, activation="relu")),
        *(L.GlobalAveragePooling2D(), L.Dropout(0.5), L.Dense(2, "softmax", name="scores")),
    ]
    image = nbnn.Input((None, None, 3), name="image")
    model = nbnn.Sequential([image, *layers], device="reference")

    written = assert_exports(model, [(2, 8, 11)])

    assert " ".join(operators(written)) == (
        "Transpose Conv BatchNormalization Relu MaxPool Conv Relu GlobalAveragePool Squeeze Gemm Softmax"
    )
    assert [(x.name, declared_shape(x)) for x in (*written.graph.input, *written.graph.output)] == [
        ("image", ["batch", "image_axis1", "image_axis2", 3]),
        ("scores", ["batch", 2]),
    ]
    stored = {each.name: numpy_helper.to_array(each) for each in written.graph.initializer}
    assert stored.keys() >= model.get_params().keys()
    np.testing.assert_array_equal(stored["conv1_weight"], model.get_params()["conv1_weight"])
    assert (written.ir_version, written.opset_import[0].version) == (8, 18)


@pytest.mark.parametrize(
    ("layer", "op"),
    [(L.LSTM(3), "LSTM"), (L.GRU(3), "GRU"), (L.SimpleRNN(3), "RNN"), (L.LayerNormalization(), "LayerNormalization")],
)
def test_a_standard_layer_becomes_its_own_operator(layer, op):
    written = assert_exports(model_of(layer, (None, 4)))

    assert op in operators(written)
    assert not {"Scan", "ReduceMean"} & set(operators(written))


def test_a_shared_and_nested_model_keeps_its_weights_once():
    tower = nbnn.Sequential([nbnn.Input((40,)), L.Dense(5, "tanh")])
    model = model_of(lambda a, b: [L.Merge(mode="cos")([tower(a), tower(b)]), tower(a) * 2 - b[:, :5]], (40,), (40,))

    written = assert_exports(model)

    assert [list(each.dims) for each in written.graph.initializer].count([40, 5]) == 1


def test_outputs_may_repeat_and_feed_each_other():
    def wire(x):
        y = L.Dense(3)(x)
        return [y, y, L.Dropout(0.1)(y), L.ReLU()(y), L.Dropout(0.1)(x)]

    model = model_of(wire, (3,))

    assert [y.name for y in assert_exports(model).graph.output] == model.output_names


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int32", "int64", "float64"])
def test_an_input_has_the_type_that_it_was_given(dtype):
    model = model_of(L.Conv2D(2, 1), nbnn.Input((2, 2, 3), dtype=dtype))

    (declared,) = assert_exports(model).graph.input

    assert onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type) == dtype


class Sampling(nbnn.Layer):
    def build(self, x):
        self.add_loss(ops.square(x).mean())
        return x * self.param("scale", x.shape[-1:], "ones") + ops.random_normal(self.random_key(), x.shape)


def test_an_own_layer_and_its_loaded_trace_draw_anew_at_each_call(tmp_path):
    model = model_of(Sampling(), (None, 3))
    model.save(tmp_path / "m.nbnn")
    loaded = nbnn.load(tmp_path / "m.nbnn", device="reference")

    assert not isinstance(loaded.layers[-1], Sampling)
    for run in (runner(exported(model)), runner(exported(loaded))):
        first, second = (run([np.zeros((10, 300, 3), np.float32)])[0].ravel() for _ in range(2))
        np.testing.assert_allclose([first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [0, 1, 0], atol=0.05)


class Block(nbnn.Layer):
    def __post_init__(self):
        self.reader, self.norm = L.GRU(4, return_sequences=True), L.LayerNormalization()

    def build(self, x):
        return self.norm(x + self.reader(L.ReLU()(x)))


def test_a_layer_that_calls_layers_exports_under_a_mask(tmp_path):
    model = model_of(lambda ids: Block()(L.Embedding(5, 4, mask_zero=True)(ids)), nbnn.Input((None,), dtype="int32"))
    model.save(tmp_path / "m.nbnn")

    assert_exports(model)
    assert_exports(nbnn.load(tmp_path / "m.nbnn", device="reference"))


def test_it_waits_for_training_and_keeps_the_labels_and_the_encoding_of_a_table():
    frame = pd.read_csv(real("data/penguins.csv")).dropna()
    x = frame[["island", "bill_length_mm", "sex", "body_mass_g"]]
    model = nbnn.Sequential([L.TableEncoder(x, name="table"), L.Dense(3, name="species")], device="reference")

    model.fit(x, frame.species, loss="cross_entropy", epochs=2)
    written = exported(model)

    assert_close(runner(written)(list(model.encode(x).values()))[0], model.predict(x))
    assert metadata(written)["class_names"] == {"species": ["Adelie", "Chinstrap", "Gentoo"]}
    assert metadata(written)["columns"][model.input_names[0]] == list(x)
    assert metadata(written)["vocabularies"]["table"]["island"] == ["Biscoe", "Dream", "Torgersen"]


def test_a_regression_answers_in_the_units_of_its_targets():
    x = np.random.default_rng(0).random((32, 3), np.float32)
    model = nbnn.Sequential([nbnn.Input((3,)), L.Normalization(), L.Dense(1), L.TargetScaling()], device="reference")

    model.fit(x, 1e6 + 1e4 * x[:, 0], loss="mse")

    assert_agrees(model, run := runner(exported(model)), [x])
    assert abs(run([x])[0].mean() - 1.005e6) < 1e4


def test_text_goes_in_as_the_numbers_of_its_vocabulary():
    lookup = L.StringLookup(name="words")
    model = nbnn.Sequential([nbnn.Input((None,), dtype="string"), lookup], device="reference")
    with pytest.raises(nbnn.FormatError, match='"words" has no vocabulary'):
        exported(model)
    lookup.set_vocabulary(["éft", "ox"])

    written = exported(model)

    assert metadata(written) == {"vocabularies": {"words": ["[UNK]", "éft", "ox"]}}
    assert runner(written)(list(model.encode(np.array([["ox", "ant", "éft"]])).values()))[0].tolist() == [[2, 0, 1]]


def test_a_model_that_is_too_large_is_refused_and_the_old_file_stays(tmp_path, monkeypatch):
    (path := tmp_path / "m.onnx").write_bytes(b"old")
    monkeypatch.setattr(exporter, "MOST_BYTES", 31)

    with pytest.raises(nbnn.FormatError, match="less than 2 GiB"):
        small().export_onnx(path)

    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_the_same_model_gives_the_same_bytes():
    assert exported(small()) == exported(small())


def test_a_missing_package_is_named_with_its_remedy():
    code = "import sys, nbnn; sys.modules['onnx'] = None; x = nbnn.Input((1,)); nbnn.Model(x, x).export_onnx('m.onnx')"

    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)

    assert 'pip install ".[onnx]"' in result.stderr.splitlines()[-1]
