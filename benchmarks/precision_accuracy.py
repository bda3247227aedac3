"""Trains the networks of three examples in both precisions, and gives their accuracy on the test sets."""

import gzip
import os
import statistics
import sys
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
from report import header, row

import nbnn
from nbnn import layers as L

FOLDER = Path(os.environ.get("FASHION_MNIST_DIR") or "/usr/share/datasets/fashion-mnist")
SEEDS = range(3)


def load(part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (gzip.decompress(next(FOLDER.glob(f"{part}-{x}-*.gz")).read_bytes()) for x in ("images", "labels"))
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1), np.frombuffer(labels, np.uint8, offset=8)


def fashion(precision: str, seed: int) -> float:
    stages = ([L.Conv2D(count, 3, activation="relu"), L.MaxPooling2D(2), L.BatchNormalization()] for count in (32, 64))
    layers = [L.Rescaling(1 / 255), *next(stages), *next(stages), L.Flatten(), L.Dense(128, "relu"), L.Dense(10)]
    model = nbnn.Sequential([nbnn.Input((28, 28, 1)), *layers], seed=seed)
    model.precision = precision
    for rate, epochs in ((2e-3, 2), (3e-4, 1)):
        settings = {"optimizer": nbnn.optimizers.Adam(rate), "epochs": epochs, "seed": seed + epochs}
        model.fit(*load("train"), loss="cross_entropy", batch_size=64, **settings).wait()
    return model.evaluate(*load("t10k"))["accuracy"]


def fine_tuned(notebook: str, precision: str, seed: int) -> float:
    """All its cells but the last, which compares with others."""
    cells = nbformat.read(Path(__file__).parents[1] / "examples" / notebook, 4).cells
    names = {"partial": partial}
    for cell in [each.source for each in cells if each.cell_type == "code"][:-1]:
        exec(cell.replace("model.fit(", f"partial(model.fit, seed={seed})("), names)
        if "from_torch" in cell:
            names["model"].precision = precision
    targets = names["y_test"] if "y_test" in names else names["labels"][names["test"]]
    return names["model"].evaluate(names["x_test"], targets)["accuracy"]


EXAMPLES = {
    "Fashion-MNIST": fashion,
    "ResNet-18": partial(fine_tuned, "08_fine_tuning.ipynb"),
    "MiniLM": partial(fine_tuned, "14_text_fine_tuning.ipynb"),
}

if __name__ == "__main__":
    header("example", "precision", *(f"seed {seed}" for seed in SEEDS), "mean")
    for name in sys.argv[1:] or EXAMPLES:
        for each in ("float32", "bfloat16"):
            results = [EXAMPLES[name](each, seed) for seed in SEEDS]
            row(name, each, *(f"{result:.2%}" for result in [*results, statistics.mean(results)]))
