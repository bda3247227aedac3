"""Kills processes at random points of a save, and checks what they leave. It forks, so it needs a process of its own.

python -m tests.formats.killing COUNT
"""

import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nbnn
from nbnn import layers as L
from nbnn.formats.native.run_file import read_run, write_run
from nbnn.formats.weights.safetensors_writer import Stored


def model_of(value):
    model = nbnn.Sequential([nbnn.Input((300,)), *(L.Dense(300) for _ in range(3))], seed=0)
    model.set_params({name: np.full(shape, value, np.float32) for name, shape in model.parameter_shapes().items()})
    return model


def loaded(path):
    model = model_of(0)
    model.load_params(path)
    return model.get_params()


def save_run(model, path):
    write_run(path, {}, {name: Stored.of(array) for name, array in model.get_params().items()})


# By the name of the file: how to save a model, and how to get its arrays back.
WAYS = {
    "m.nbnn": (nbnn.Model.save, lambda path: nbnn.load(path).get_params()),
    "m.params": (nbnn.Model.save_params, loaded),
    "m.safetensors": (nbnn.Model.save_params, loaded),
    "m": (nbnn.Model.export_mxnet, lambda path: nbnn.load(f"{path}-symbol.json", f"{path}-0000.params").get_params()),
    "m.nbnn-run": (save_run, lambda path: read_run(path).arrays),
}


def values_in(arrays):
    return set(np.unique(np.concatenate([each.ravel() for each in arrays.values()])))


def kill_while(work, seconds):
    ready, tell = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(tell, b".")
            while True:
                work()
        finally:
            os._exit(1)
    os.read(ready, 1)
    time.sleep(seconds)
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    os.close(ready)
    os.close(tell)


def main(count):
    old, new, chance, cut_short = model_of(1), model_of(2), random.Random(0), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for turn in range(count):
            file_name, (save, read) = list(WAYS.items())[turn % len(WAYS)]
            path, began = folder / file_name, time.perf_counter()
            save(old, path)
            seconds = time.perf_counter() - began
            assert not list(folder.glob(".*")), "a save did not clear up after the one that was killed"

            kill_while(lambda save=save, path=path: save(new, path), chance.uniform(0, 3 * seconds))

            assert values_in(read(path)) in ({1}, {2})
            cut_short += any(folder.glob(".*"))
    print(f"{count} kills, {cut_short} of them while a file was being written")


if __name__ == "__main__":
    main(int(sys.argv[1]))
