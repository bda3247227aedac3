"""Small models and data, and ways to hold a run still."""

import threading
import time

import numpy as np
from numpy.testing import assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn.training.run.history import History

ENDLESS = 10**7
PATIENCE = 60


def blobs(rows=50, seed=0):
    """Three classes that four features tell apart."""
    random = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    return (random.normal(size=(rows, 4)) + 3 * np.eye(4)[y]).astype(np.float32), y


def classifier(seed=0, device="cpu", activation=None):
    layers = [nbnn.Input((4,), name="x"), L.Dense(8, "tanh"), L.Dense(3, activation, name="scores")]
    return nbnn.Sequential(layers, seed=seed, device=device)


def stateful_classifier(seed=0):
    """Has randomness and running statistics, which a run must carry across every interruption."""
    layers = [nbnn.Input((4,)), L.Dense(8), L.BatchNormalization(), L.Activation("relu"), L.Dropout(0.25), L.Dense(3)]
    return nbnn.Sequential(layers, seed=seed, device="cpu")


def linear(weight, device="cpu"):
    """Multiplies its one input by `weight`."""
    model = nbnn.Sequential([nbnn.Input((1,)), L.Dense(1, use_bias=False, name="line")], seed=0, device=device)
    model.set_params({"line_weight": [[weight]]})
    return model


def fit(model, **settings):
    return model.fit(*blobs(), **{"loss": "cross_entropy", "batch_size": 16} | settings)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def paused_run(model, **settings):
    """A run that has paused itself after its first epoch."""
    pause_once = lambda run: run.pause() if run.progress().epoch == 1 else None  # noqa: E731
    run = fit(model, callbacks=[pause_once], **{"epochs": 3} | settings)
    until(lambda: run.state == "paused")
    return run


class Gate:
    """A callback that keeps its run in the state "running" until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, run):
        self.reached.set()
        assert self.opened.wait(PATIENCE)


def assert_same(first, second):
    assert list(first) == list(second)
    for name in [*first, *["step_loss", "epoch_step"] * isinstance(first, History)]:
        assert_array_equal(first[name], second[name], err_msg=name)


def full_run(model=None, **settings):
    """With dropout, batch norm, shuffling, a short last batch, validation and a schedule. An epoch has three steps."""
    optimizer = nbnn.optimizers.Adam(nbnn.schedules.Warmup(nbnn.schedules.Cosine(0.05, steps=40), steps=4))
    usual = {"optimizer": optimizer, "validation_split": 0.2} | ({} if "epochs" in settings else {"steps": 30})
    return fit(stateful_classifier() if model is None else model, **usual | settings)


def assert_same_run(run, other):
    assert_same(run.history, other.history)
    assert_same(run.model.get_params(), other.model.get_params())


def walk(start=8, rate=1, **settings):
    """Each step moves the weight by the rate towards 0, and each is an epoch. The validation loss is least at 5."""
    usual = {"loss": "mae", "optimizer": nbnn.optimizers.SGD(rate), "validation_data": ([1], [5]), "epochs": 7}
    return linear(start).fit([1], [0], **usual | settings)


def weight_of(model):
    return model.get_params()["line_weight"].item()
