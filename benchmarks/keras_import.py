"""Times the import of Keras's applications, from memory and from a file, beside Keras's own loading."""

import os
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras
from meters import seconds_of

import nbnn

if __name__ == "__main__":
    print("| model | from_keras, s | nbnn.load, s | Keras's load_model, s | nbnn.load's peak memory / weights |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("ResNet50", "MobileNetV2", "EfficientNetB0"):
            model = getattr(keras.applications, name)(weights=None)
            model.save(path := Path(folder, "model.keras"))
            ways = partial(nbnn.from_keras, model), partial(nbnn.load, path), partial(keras.saving.load_model, path)
            times = " | ".join(f"{min(seconds_of(way) for _ in range(2)):.2f}" for way in ways)
            tracemalloc.start()
            nbnn.load(path)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"| {name} | {times} | {peak / (4 * model.count_params()):.2f} |", flush=True)
