"""Seconds from inserting a layer into a model of 50 layers to the end of its first step."""

import statistics

import numpy as np
from meters import seconds_of
from report import header, row

import nbnn
from nbnn import layers as L

ROWS, CLASSES = 64, 10


def dense(width: int) -> L.Dense:
    return L.Dense(width, "relu")


def convolution(width: int) -> L.Conv2D:
    return L.Conv2D(width, 3, padding="same")


def after_edits(name: str, shape: tuple[int, ...], layers: list, new_layer) -> None:
    model = nbnn.Sequential([nbnn.Input(shape), *layers, L.Dense(CLASSES)], seed=0)
    x, y = np.random.default_rng(0).random((ROWS, *shape)), np.arange(ROWS) % CLASSES

    def edit_and_step(edit: int) -> None:
        model.insert(new_layer(20 + edit), after=model.layers[5 + 5 * edit])
        model.fit(x, y, loss="cross_entropy", steps=1).wait()

    model.fit(x, y, loss="cross_entropy", steps=1).wait()
    times = [seconds_of(edit_and_step, edit) for edit in range(5)]
    row(name, f"{statistics.median(times):.2f} s", f"{min(times):.2f} to {max(times):.2f}")


if __name__ == "__main__":
    header("50 layers", "median", "range")
    after_edits("dense", (8,), [dense(16 + each) for each in range(49)], dense)
    blocks = [layer for _ in range(16) for layer in (convolution(16), L.BatchNormalization(), L.Activation("relu"))]
    after_edits("convolutional", (16, 16, 3), [*blocks, L.GlobalAveragePooling2D()], convolution)
