"""Keras's layer needs TensorFlow, so what it gave for these texts and settings is recorded in tests/data."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from tests.support import DATA

KERAS = json.loads((DATA / "keras_text_vectorization.json").read_text("utf-8"))
REVIEWS = [
    f"{start} film was {word}!" for start in ("The", "This long", "a") for word in ("good", "bad", "Fine", "dull")
]
MOODS = ["glad", "sad"] * 6


@pytest.mark.parametrize("case", KERAS["cases"], ids=lambda case: str(case["settings"]))
def test_the_vocabulary_and_the_output_are_those_of_keras(case, device_name):
    layer = L.TextVectorization(**case["settings"])
    if "vocabulary" not in case["settings"]:
        layer.adapt(KERAS["adapted_to"])

    found = nbnn.Sequential([nbnn.Input((1,), dtype="string"), layer], device=device_name).predict(KERAS["texts"])

    assert layer.get_vocabulary() == case["vocabulary"]
    assert_allclose(found, case["output"], atol=1e-5)


def by_embedding(length=None):
    words = L.TextVectorization(20, output_sequence_length=length)
    return [words, L.Embedding(20, 4, mask_zero=True), L.GlobalAveragePooling1D()]


@pytest.mark.parametrize(
    "layers",
    [by_embedding, lambda: by_embedding(6), lambda: [L.TextVectorization(output_mode="tf_idf", ngrams=2)]],
)
def test_it_adapts_in_fit_and_every_kind_of_file_keeps_it(layers, tmp_path):
    def build():
        return nbnn.Sequential([*layers(), L.Dense(2)], seed=0, device="cpu")

    model, frame = build(), pd.DataFrame({"review": REVIEWS})
    model.fit(frame, MOODS, loss="cross_entropy", optimizer=nbnn.optimizers.Adam(0.05), epochs=40)
    later = ["so GOOD, this film", "dull"]
    model.save(tmp_path / "m.nbnn")
    model.save_params(tmp_path / "m.safetensors")
    model.export_onnx(tmp_path / "m.onnx")
    (fresh := build()).load_params(tmp_path / "m.safetensors")

    assert_array_equal(model.predict_classes(later), ["glad", "sad"])
    assert_array_equal(nbnn.load(tmp_path / "m.nbnn").predict(later), model.predict(later))
    assert_array_equal(fresh.predict(np.array(later)[:, None]), model.predict(later))
    assert_allclose(model.predict({"review": later[1], "stars": 1}), model.predict(later)[1:], atol=1e-5)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, model.encode(later))
    assert_allclose(exported, model.predict(later), atol=1e-4)


def test_the_words_of_validation_rows_stay_unknown():
    model = nbnn.Sequential([*by_embedding(), L.Dense(2)], device="reference")

    model.fit([*REVIEWS[:11], "unheard"], MOODS, loss="cross_entropy", validation_split=0.1, shuffle=False)

    assert {"film", "unheard"} & set(model.layers[0].get_vocabulary()) == {"film"}


def test_a_model_of_texts_nests_under_an_input_of_one_text():
    inner = nbnn.Sequential([L.TextVectorization(vocabulary=["a", "b"], output_sequence_length=4)])
    text = nbnn.Input((1,), dtype="string")

    assert nbnn.Model(text, inner(text), device="reference").predict(["b a c"]).tolist() == [[3, 2, 1, 0]]


def test_mistakes_are_named():
    model = nbnn.Sequential([L.TextVectorization(vocabulary=["a"])], device="reference")
    with pytest.raises(nbnn.DataError, match="has None, where TextVectorization needs text"):
        model.predict(["a", None])
    with pytest.raises(nbnn.DataError, match="one text for each row"):
        model.predict([["a", "b"]])
    with pytest.raises(TypeError, match="takes no function"):
        L.TextVectorization(standardize=str.lower)
