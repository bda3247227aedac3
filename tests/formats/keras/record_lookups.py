"""Stores a model with lookups, and its prediction, in tests/data/keras. These layers need TensorFlow."""

import json
import os

os.environ["KERAS_BACKEND"] = "tensorflow"

import numpy as np

import nbnn
from tests.formats.keras import zoo
from tests.formats.keras.zoo import K, keras
from tests.support import DATA, assert_close

texts = [["The cat, sat."], ["a dog and a cat"], ["Ünï cat DOG"]]
inputs = {"words": texts, "bag": texts, "kind": [["x"], ["y"], ["x"]], "code": [[5], [9], [9]], "codes": [[5, 0]] * 3}
lookups = {
    "words": K.TextVectorization(),
    "bag": K.TextVectorization(6, output_mode="tf_idf", ngrams=2),
    "kind": K.StringLookup(output_mode="one_hot"),
    "code": K.IntegerLookup(output_mode="one_hot"),
    "codes": K.IntegerLookup(vocabulary=[5, 9], mask_token=0, num_oov_indices=2, output_mode="count"),
}
for name in list(lookups)[:4]:
    lookups[name].adapt(inputs[name])
tensors = [
    keras.Input((len(rows[0]),), dtype="int64" if "code" in name else "string", name=name)
    for name, rows in inputs.items()
]
words, bag, *others = (lookups[x.name](x) for x in tensors)
words = K.GlobalAveragePooling1D()(K.Embedding(9, 2, mask_zero=True)(words))
model = zoo.randomized(keras.Model(tensors, K.Dense(2)(K.Concatenate()([words, K.Flatten()(bag), *others]))))
model.save(DATA / "keras" / "lookups" / "model.keras")

unseen = {"words": ["one new, cat"], "bag": ["Ünï cat cat bird"], "kind": ["z"], "code": [7], "codes": [3, 4]}
inputs = {name: [*rows, unseen[name]] for name, rows in inputs.items()}
arrays = [np.array(rows, int if "code" in name else object) for name, rows in inputs.items()]
(outputs,) = zoo.predicted(model, arrays)
assert_close(nbnn.from_keras(model).predict(arrays), outputs)
(DATA / "keras" / "lookups" / "case.json").write_text(json.dumps({"inputs": inputs, "outputs": outputs.tolist()}))
