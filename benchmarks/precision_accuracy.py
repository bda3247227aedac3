"""Trains the network of the Fashion-MNIST example in both precisions, and gives its accuracy on the test set."""

import gzip
import os
import statistics
from pathlib import Path

import numpy as np
from report import header, row

import nbnn
from nbnn import layers as L

FOLDER = Path(os.environ.get("FASHION_MNIST_DIR") or "/usr/share/datasets/fashion-mnist")
SEEDS = range(3)


def load(part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (gzip.decompress(next(FOLDER.glob(f"{part}-{x}-*.gz")).read_bytes()) for x in ("images", "labels"))
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1), np.frombuffer(labels, np.uint8, offset=8)


def accuracy(precision: str, seed: int) -> float:
    stages = ([L.Conv2D(count, 3, activation="relu"), L.MaxPooling2D(2), L.BatchNormalization()] for count in (32, 64))
    layers = [L.Rescaling(1 / 255), *next(stages), *next(stages), L.Flatten(), L.Dense(128, "relu"), L.Dense(10)]
    model = nbnn.Sequential([nbnn.Input((28, 28, 1)), *layers], seed=seed)
    model.precision = precision
    for rate, epochs in ((2e-3, 2), (3e-4, 1)):
        settings = {"optimizer": nbnn.optimizers.Adam(rate), "epochs": epochs, "seed": seed + epochs}
        model.fit(*load("train"), loss="cross_entropy", batch_size=64, **settings).wait()
    return model.evaluate(*load("t10k"))["accuracy"]


if __name__ == "__main__":
    header("precision", *(f"seed {seed}" for seed in SEEDS), "mean")
    for each in ("float32", "bfloat16"):
        results = [accuracy(each, seed) for seed in SEEDS]
        row(each, *(f"{result:.2%}" for result in [*results, statistics.mean(results)]))
