"""Seeded runs that are healthy, or broken on purpose, on tables, images and sequences.

`python -m tests.training.run.study FIRST_SEED` prints the verdict on 40 of each kind.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from nbnn.optimizers import SGD, Adam, RMSprop
from sklearn import datasets

import nbnn
from nbnn import layers as L


class Task(NamedTuple):
    layers: Callable
    x: np.ndarray
    y: np.ndarray
    loss: str
    epochs: int
    sgd_rate: float


def _dense(features, *last):
    return lambda: [nbnn.Input((features,)), L.Dense(32, activation="relu"), L.Dense(*last)]


def _standard(x):
    return (x - x.mean(0)) / x.std(0)


@cache
def tasks():
    rng = np.random.default_rng(0)
    digits, (patients, progress) = datasets.load_digits(), datasets.load_diabetes(return_X_y=True)
    tumours, is_benign = datasets.load_breast_cancer(return_X_y=True)
    images, labels = digits.images[:800, ..., None] / 16, digits.target[:800]
    words = rng.integers(1, 12, (600, 10)) * (np.arange(10) < rng.integers(4, 11, (600, 1)))
    is_cheerful = ((words > 6).sum(1) > ((words > 0) & (words < 6)).sum(1)).astype(int)
    waves = np.sin(rng.uniform(0, 7, (600, 1)) + rng.uniform(0.3, 0.8, (600, 1)) * np.arange(13))
    waves += rng.normal(0, 0.1, waves.shape)

    def convolution():
        return [nbnn.Input((8, 8, 1)), L.Conv2D(6, 3, activation="relu"), L.Flatten(), L.Dense(10)]

    def autoencoder():
        return [nbnn.Input((8, 8, 1)), L.Flatten(), L.Dense(16, activation="relu"), L.Dense(64), L.Reshape((8, 8, 1))]

    def reader():
        return [nbnn.Input((10,), dtype="int32"), L.Embedding(12, 8, mask_zero=True), L.GRU(8), L.Dense(2)]

    def forecaster():
        return [nbnn.Input((12, 1)), L.Conv1D(8, 3, activation="relu"), L.Flatten(), L.Dense(1)]

    return {
        "diabetes": Task(_dense(10, 1), _standard(patients), progress, "mse", 40, 3e-4),
        "tumours": Task(_dense(30, 1), _standard(tumours), is_benign, "binary_cross_entropy", 12, 0.05),
        "digits": Task(_dense(64, 10), digits.data[:800] / 16, labels, "cross_entropy", 15, 0.1),
        "convolution": Task(convolution, images, labels, "cross_entropy", 12, 0.1),
        "autoencoder": Task(autoencoder, images, images, "mse", 25, 1.0),
        "words": Task(reader, words, is_cheerful, "cross_entropy", 12, 0.5),
        "waves": Task(forecaster, waves[:, :12, None], waves[:, 12], "mse", 12, 0.03),
    }


def _fit(task, rng, optimizer, **changed):
    model = nbnn.Sequential(task.layers(), seed=int(rng.integers(2**31)), device="cpu")
    given = {"x": task.x, "y": task.y, "epochs": task.epochs, "validation_split": rng.choice([0, 0.2])} | changed
    run = model.fit(loss=task.loss, optimizer=optimizer, **given)
    with suppress(nbnn.TrainingError):
        run.wait()
    return run


def _draw(seed):
    name = list(tasks())[seed % len(tasks())]
    return name, tasks()[name], np.random.default_rng(seed)


def healthy_run(seed):
    name, task, rng = _draw(seed)
    # Its targets are in the hundreds, which takes Adam long.
    rate = rng.uniform(0.003, 0.01) * (5 if name == "diabetes" else 1)
    optimizer = [Adam(rate), RMSprop(rate), SGD(task.sgd_rate * rng.uniform(0.7, 1.4))][rng.integers(3)]
    return f"{name}, {type(optimizer).__name__}", _fit(task, rng, optimizer)


FAULTS = ("a huge rate", "a tiny rate", "shuffled targets", "blank inputs", "a huge rate later", "huge inputs")


def broken_run(seed):
    name, task, rng = _draw(seed)
    fault = FAULTS[seed % len(FAULTS)]
    if fault == "huge inputs" and (name == "words" or "entropy" in task.loss):
        fault = "a huge rate"  # A classifier can get over them.
    huge = task.sgd_rate * 10 ** rng.uniform(3.5, 4.5)
    optimizer, changed = {
        "a huge rate": (SGD(huge), {}),
        "a tiny rate": (Adam(10 ** rng.uniform(-8, -6)), {}),
        "shuffled targets": (Adam(0.01), {"y": rng.permutation(task.y), "validation_split": 0.2}),
        "blank inputs": (Adam(0.01), {"x": np.ones_like(task.x)}),
        "a huge rate later": (SGD(task.sgd_rate), {"changes": {int(rng.integers(40, 120)): {"learning_rate": huge}}}),
        "huge inputs": (SGD(task.sgd_rate), {"x": task.x * 1000}),
    }[fault]
    return f"{name}, {fault}", _fit(task, rng, optimizer, **changed)


def diverging_run(seed):
    """It overflows, or blows up without."""
    name, task, rng = _draw(seed)
    rate = task.sgd_rate * 10 ** rng.uniform(3.5, 5)
    optimizer = [SGD(rate), SGD(rate / 3, momentum=0.9), Adam(10 ** rng.uniform(1.5, 3))][rng.integers(3)]
    if rng.integers(3):
        return f"{name}, {type(optimizer).__name__}", _fit(task, rng, optimizer)
    return f"{name}, later", _fit(task, rng, SGD(task.sgd_rate), changes={60: {"learning_rate": rate}})


def trains_after_retry(run):
    """Whether the model then beats the mean, or the shares of the classes, by a fifth."""
    with suppress(nbnn.TrainingError):
        run.retry().wait()
        rows, inputs, y = run.split.training_rows if run.split else slice(None), *run._loop.recipe.training.arrays
        return run.model.evaluate(inputs[rows], y[rows])["loss"] < 0.8 * _constant_loss(run, y[rows])
    return False


def _constant_loss(run, y):
    if run._loop.recipe.objective.arguments["loss"] == "mse":
        return float(y.var(axis=0).mean())
    shares = np.bincount(y.astype(int).ravel()) / y.size
    return float(-(shares * np.log(shares)).sum())


def is_flagged(run):
    return (verdict := run.verdict()) is not None and verdict.is_broken


def study(seeds, tell=lambda *_: None):
    """How many healthy runs were flagged, how many broken ones, and how many diverging ones trained after `retry`."""
    counts = []
    for make, judge in ((healthy_run, is_flagged), (broken_run, is_flagged), (diverging_run, trains_after_retry)):
        counts.append(0)
        for seed in seeds:
            name, run = make(seed)
            verdict = run.verdict()
            counts[-1] += (outcome := judge(run))
            tell(seed, name, outcome, verdict, f"rate {run.learning_rate:.3g}")
    return counts


if __name__ == "__main__":
    print(study(range(int(sys.argv[1]), int(sys.argv[1]) + 40), print))
