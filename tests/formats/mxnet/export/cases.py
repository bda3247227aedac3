"""Every model that is exported in the tests, with inputs and the outputs that they must give."""

import json
import runpy
from functools import partial
from typing import NamedTuple

import numpy as np

import nbnn
from tests.formats.mxnet import beyond_corpus, test_corpus, test_real_files
from tests.formats.mxnet.export import models
from tests.formats.mxnet.symbols import model_of, recorded_as
from tests.formats.mxnet.test_against_mxnet import kept
from tests.support import CORPUS, real

ZOO = ["resnet18_v1", "squeezenet1.1", "mobilenetv2_1.0", "densenet121"]


class Case(NamedTuple):
    model: nbnn.Model
    runs: list
    """Pairs of the inputs and labels by name, and the outputs."""
    tolerance: float = 1e-4


def outputs_of(model, arrays):
    outputs = model.predict([arrays[name] for name in model.input_names])
    return outputs if isinstance(outputs, list) else [outputs]


def built(name, scratch):
    model, examples = models.example(name)
    return Case(model, [(arrays, outputs_of(model, arrays)) for arrays in examples])


def recorded_outputs(recorded):
    outputs = recorded_as("out", recorded)
    return [outputs[str(index)] for index in range(len(outputs))]


def recorded_in(folder):
    recorded = np.load(folder / "case.npz")
    arrays = recorded_as("in", recorded)
    shapes = {name: array.shape for name, array in arrays.items()}
    model = nbnn.load(folder / "model-symbol.json", folder / "model-0000.params", shapes, device="reference")
    return Case(model, [(arrays, recorded_outputs(recorded))])


def corpus_graph(name, scratch):
    return recorded_in(CORPUS / "graphs" / name)


def real_checkpoint(name, scratch):
    return recorded_in(real(name))


def one_operator(name, scratch):
    return recorded_in(kept() / name)


def zoo(name, scratch):
    folder = CORPUS / "zoo" / name
    data, args, aux = runpy.run_path(str(CORPUS / "zoo_weights.py"))["build"](folder)
    model = model_of(json.loads((folder / "model-symbol.json").read_text()), args | aux, {"data": data.shape})
    return Case(model, [({"data": data}, recorded_outputs(np.load(folder / "case.npz")))], 1e-3)


BUILT = {f"built-{name}": partial(built, name) for name in models.BUILDERS}
IMPORTED = {
    **{f"corpus-{name}": partial(corpus_graph, name) for name in test_corpus.CASES},
    **{f"operator-{name}": partial(one_operator, name) for name in beyond_corpus.CASES},
    **{f"real-{name}": partial(real_checkpoint, name) for name in test_real_files.CHECKPOINTS},
    **{f"zoo-{name}": partial(zoo, name) for name in ZOO},
}
CASES = BUILT | IMPORTED
