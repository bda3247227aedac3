"""Stores a model and its prediction in tests/data/keras, under the version of the Keras that is installed."""

import zipfile

import numpy as np

from tests.formats.keras import zoo
from tests.formats.keras.zoo import K, keras, ops
from tests.support import DATA

image, ids = keras.Input((6, 6, 2), name="image"), keras.Input((None,), dtype="int32", name="ids")
seen = keras.Sequential([K.RandomFlip(), K.Conv2D(2, 3), K.BatchNormalization(), K.Dropout(0.5), K.Flatten()])(image)
steps = K.Dense(3)(K.Embedding(8, 2, mask_zero=True)(ids))
read = K.GRU(2)(K.Bidirectional(K.LSTM(2, return_sequences=True))(steps))
rows = K.Reshape((8, 4))(seen)
seen = ops.mean(K.MultiHeadAttention(2, 2)(rows, rows)[:, 1:] * 2, 1)
model = zoo.randomized(keras.Model([image, ids], K.Dense(2)(K.Concatenate()([seen, read]))))

path = DATA / "keras" / f"{keras.__version__.rpartition('.')[0]}.keras"
model.save(path)
with zipfile.ZipFile(path) as plain:
    members = {name: plain.read(name) for name in plain.namelist()}
with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
    for name, contents in members.items():
        packed.writestr(name, contents)
arrays = zoo.inputs_for(model)
np.savez(path.with_suffix(".npz"), image=arrays[0], ids=arrays[1], outputs=zoo.predicted(model, arrays)[0])
