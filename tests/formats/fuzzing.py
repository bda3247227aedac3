"""Feeds damaged files to every reader, under caps on memory and time, and prints each case that ends badly.

python -m tests.formats.fuzzing READER FIRST_SEED COUNT
"""

import contextlib
import io
import json
import logging
import math
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil

import nbnn
from nbnn import layers as L
from nbnn.errors import DataError, DeviceError, FormatError, NbnnError, TrainingError
from nbnn.formats.native.nbnn_file import read_contents, write_checked
from nbnn.formats.native.run_file import read_run
from nbnn.formats.weights.array_file import ArrayFile
from nbnn.formats.weights.safetensors_writer import Stored
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import is_float
from nbnn.graph.node import ancestry, variable
from nbnn.network.trace import Trace, tracing
from nbnn.training.run import autosave
from tests.formats import models
from tests.formats.mutations import mutated, mutated_arrays, mutated_bytes, mutated_header, mutated_message
from tests.formats.mxnet.beyond_corpus import CASES
from tests.formats.onnx.graphs import EVERY_GRAPH
from tests.formats.onnx.node_cases import plain_cases

DATA = Path(__file__).parents[1] / "data"
MOST_BYTES, MOST_CPU_SECONDS = 2**31, 10
MOST_COMPUTED = 10**5
X, Y = np.linspace(-1, 1, 24, dtype=np.float32).reshape(8, 3), np.array(["a", "b"] * 4)


class OutOfTime(BaseException):
    """No reader catches it."""


def use(model, shapes=None):
    """What a user does next. A model may refuse with one of nbnn's errors."""
    with contextlib.suppress(NbnnError), contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
        model.summary()
        model.require_runnable(shapes)
        inputs = [variable([size or 5 for size in x.shape], x.node.dtype) for x in model.inputs]
        for training in (True, False):
            with tracing(Trace(training)):
                outputs = model.trace(inputs)
            seeds = [(y, variable(y.shape)) for y in outputs if is_float(y.dtype)]
            with contextlib.suppress(NotImplementedError):
                gradients(seeds, [each.node for each in model.learned_parameters()])
        if all(math.prod(node.shape) < MOST_COMPUTED for node in ancestry([*inputs, *outputs])):
            model.device = "reference"
            nbnn.CachedOp(model)(*(np.ones(x.shape, x.dtype) for x in inputs))
            json.dumps(model.to_config())
            model.get_params()


@cache
def saved_model(make, folder):
    make().save(path := folder / f"{make.__name__}.nbnn")
    return path


@cache
def config_of(make):
    return make().to_config()


def small_model():
    return nbnn.Sequential([nbnn.Input((3,)), L.BatchNormalization(), L.Dense(2)], seed=0, device="reference")


@cache
def saved_run(folder):
    autosave.SECONDS_BETWEEN_SAVES, nbnn.settings.runs_folder = 0, folder
    optimizer = nbnn.optimizers.SGD(nbnn.schedules.Cosine(0.1, 9), momentum=0.5)
    arguments = {"batch_size": 3, "validation_split": 0.25, "metrics": ["accuracy"], "class_weight": "balanced"}
    changes = {1: {"learning_rate": 0.2}, 5: {"learning_rate": 0.01}}
    run = small_model().fit(X, Y, loss="cross_entropy", optimizer=optimizer, epochs=3, changes=changes, **arguments)
    run.wait()
    run.rewind(3)
    run.stop()
    run.join()
    nbnn.settings.runs_folder = None
    return run.saved_to


def write_damaged(path, whole, contents, keys, chance):
    """Most get a checksum that holds, or they would be refused for that alone."""
    document, arrays = contents
    if (way := chance.random()) < 0.2:
        damaged, change = (mutated_bytes if way < 0.1 else mutated_header)(whole.read_bytes(), chance)
        path.write_bytes(damaged)
        return change
    if way < 0.35 and arrays:
        arrays, change = mutated_arrays(arrays, chance)
    else:
        document, change = mutated(document, chance)
    text = json.dumps(document)
    write_checked(path, {keys[0]: "1", keys[1]: text}, text, {key: Stored.of(each) for key, each in arrays.items()})
    return change


# Each reader writes its file and yields what it has changed. Then it reads, and yields again. The rest is use.


def config(chance, path):
    make = chance.choice(models.EVERY_MODEL)
    document, change = mutated(config_of(make), chance)
    yield f"{make.__name__}, {change}"
    model = nbnn.from_config(json.dumps(document))
    yield
    use(model)


def model(chance, path):
    made = [saved_model(make, path.parent) for make in chance.sample(models.EVERY_MODEL, 4)]
    whole = chance.choice([*made, chance.choice(sorted(DATA.glob("nbnn/*.nbnn")))])
    yield f"{whole.name}, {write_damaged(path, whole, read_contents(whole), ('nbnn.version', 'nbnn.graph'), chance)}"
    loaded = nbnn.load(path)
    yield
    use(loaded)


def symbol(chance, path):
    name, (whole, spec) = chance.choice(list(CASES.items()))
    whole = json.loads(json.dumps(whole))
    for node in whole["nodes"]:
        if node["name"] in spec["shapes"]:
            node["attrs"] = {"__shape__": str(spec["shapes"][node["name"]])}
    # The attributes are where most of the arithmetic starts.
    if whole["nodes"][-1]["attrs"] and chance.random() < 0.6:
        whole["nodes"][-1]["attrs"], change = mutated(whole["nodes"][-1]["attrs"], chance)
    else:
        whole, change = mutated(whole, chance)
    path.write_text(json.dumps(whole))
    yield f"{name}, {change}"
    loaded = nbnn.load(path)
    yield
    use(loaded)


@cache
def saved_by_keras(name, folder):
    zoo = import_module("tests.formats.keras.zoo")
    zoo.MODELS[name]().save(path := folder / f"{name}.keras")
    return path


def keras_zoo(chance, path):
    """Every layer that nbnn takes, in files that the installed Keras writes."""
    name = chance.choice(list(import_module("tests.formats.keras.zoo").MODELS))
    yield from keras(chance, path, saved_by_keras(name, path.parent))


def keras(chance, path, whole=None):
    whole = whole or chance.choice(sorted(DATA.glob("keras/**/*.keras")))
    with zipfile.ZipFile(whole) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if (way := chance.random()) < 0.1:
        damaged, change = mutated_bytes(whole.read_bytes(), chance)
        path.write_bytes(damaged)
    else:
        if way < 0.25:
            members["model.weights.h5"], change = mutated_bytes(members["model.weights.h5"], chance)
        else:
            document, change = mutated(json.loads(members["config.json"]), chance)
            members["config.json"] = json.dumps(document)
        with zipfile.ZipFile(path, "w") as archive:
            for name, contents in members.items():
                archive.writestr(name, contents)
    yield f"{whole.name}, {change}"
    loaded = nbnn.load(path)
    yield
    use(loaded)


def onnx(chance, path):
    whole = chance.choice(EVERY_GRAPH)() if chance.random() < 0.5 else chance.choice(plain_cases()).model
    if chance.random() < 0.25:
        damaged, change = mutated_bytes(whole.SerializeToString(), chance)
    else:
        damaged, change = mutated_message(whole, chance)
    path.write_bytes(damaged)
    yield f"{whole.graph.name}, {change}"
    with contextlib.suppress(DeviceError):  # It says that an array would not fit in memory.
        loaded = nbnn.load(path)
        yield
        use(loaded)


def params(chance, path):
    whole = chance.choice(sorted(DATA.glob("conformance/params/*.params")))
    damaged, change = mutated_bytes(whole.read_bytes(), chance)
    path.write_bytes(damaged)
    yield f"{whole.name}, {change}"
    nbnn.read_params(path)
    small_model().load_params(path, partial=True)


def weights(chance, path):
    target, whole = small_model(), path.with_suffix(chance.choice([".params", ".safetensors"]))
    target.save_params(whole)
    mutate = mutated_header if whole.suffix == ".safetensors" and chance.random() < 0.7 else mutated_bytes
    damaged, change = mutate(whole.read_bytes(), chance)
    path.write_bytes(damaged)
    yield f"{whole.name}, {change}"
    for read in (ArrayFile, target.preview_params):
        with contextlib.suppress(FormatError):
            read(path)
    target.load_params(path, partial=chance.random() < 0.5)
    yield
    use(target)


def run(chance, path):
    whole = saved_run(path.parent)
    yield write_damaged(path, whole, read_run(whole), ("nbnn.run.version", "nbnn.run"), chance)
    # Nothing tells a changed fingerprint or split from other data.
    with contextlib.suppress(DataError):
        resumed = nbnn.resume(path, X, Y, callbacks=[])
        yield
        with contextlib.suppress(TrainingError):
            resumed.stop()
        repr(resumed), resumed.progress(), resumed.history["step_loss"], resumed.changes


READERS = {each.__name__: each for each in (config, model, symbol, keras, keras_zoo, onnx, params, weights, run)}


def out_of_time(*_):
    raise OutOfTime


def cap_memory(nbytes=None):
    if sys.platform == "linux":
        _, most = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (nbytes or most, most))


def fault_of(reader, seed, path):
    """None for a good end, which before the file has been read may be a FormatError."""
    case = reader(random.Random(seed), path)
    change, was_read = next(case), False
    cap_memory(psutil.Process().memory_info().vms + MOST_BYTES)
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
    try:
        next(case, None)
        was_read = True
        next(case, None)
    except (Exception, OutOfTime) as error:
        causes = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        # Without the cap, the allocation might have succeeded.
        if was_read or not isinstance(error, FormatError) or isinstance(causes[-1], MemoryError):
            frames = traceback.extract_tb(causes[-1].__traceback__)[-3:]
            trail = " ".join(f"{Path(each.filename).name}:{each.lineno}" for each in frames)
            return f"{reader.__name__} {seed} {'use' if was_read else 'read'}: {error!r:.150} at {trail} ({change})"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        cap_memory()
    return None


def main(names, first, count):
    logging.disable()
    warnings.simplefilter("ignore", RuntimeWarning)  # Odd numbers overflow.
    warnings.filterwarnings("ignore", module="keras")
    signal.signal(signal.SIGPROF, out_of_time)
    with tempfile.TemporaryDirectory() as folder:
        for name in names.split(","):
            for seed in range(int(first), int(first) + int(count)):
                with contextlib.redirect_stdout(io.StringIO()):
                    fault = fault_of(READERS[name], seed, Path(folder) / "damaged")
                if fault:
                    print(ascii(fault), flush=True)
            print(f"{name}: {count} cases", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
