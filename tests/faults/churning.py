"""Builds, trains and drops models of different shapes. `python -m tests.faults.churning 500` prints what is held."""

import gc
import sys
import threading
from functools import partial

import numpy as np
import psutil
from llvmlite.binding import ResourceTracker

import nbnn
from nbnn import layers as L
from nbnn.network.network import Network
from nbnn.training.run.controller import Controller
from nbnn.views.graph.view import GraphView
from nbnn.views.run.view import RunView


def build(features, units):
    return nbnn.Sequential([nbnn.Input((features,)), L.Dense(units, activation="relu"), L.Dense(1)])


def use_a_model(number):
    features, units = 2 + number % 25, 2 + number // 25
    x = np.random.default_rng(number).random((16, features), np.float32)
    y, model = x[:, :1], build(features, units)
    data = ([(x, y)],) if number % 7 == 1 else (x, y)
    run = model.fit(*data, loss="mse", epochs=2).wait()
    model.predict(x)
    model.predict(x)
    if number % 7 == 2:
        run.fork(1, learning_rate=0.1).wait()
    if number % 7 == 3:
        for view in (GraphView(model), RunView(run)):
            view.still()
            view.close()
    if number % 21 == 4:
        nbnn.sweep(partial(build, features), {"units": [units, units + 1]}, x, y, loss="mse", epochs=1).wait()


def held():
    gc.collect()
    kinds, process = [type(each) for each in gc.get_objects()], psutil.Process()
    return {
        "models and runs": sum(issubclass(each, Network | Controller) for each in kinds),
        "libraries": kinds.count(ResourceTracker),
        "objects": len(kinds),
        "threads": threading.active_count(),
        "files": process.num_handles() if psutil.WINDOWS else process.num_fds(),
        "megabytes": process.memory_info().rss >> 20,
    }


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        use_a_model(number)
        if number % 50 == 49:
            print(number + 1, held(), flush=True)
