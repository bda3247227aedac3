"""Writes small symbols, and runs imported networks as MXNet's executor would."""

import json
from types import SimpleNamespace

import numpy as np

import nbnn
from nbnn.formats.mxnet import network_from_symbol
from nbnn.formats.params import read_params
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import variable
from nbnn.network.trace import Trace, tracing
from tests.support import assert_close, compute


def symbol(*nodes, heads=None):
    """Each node is (op, name, input names, attributes). A name that is no earlier node's becomes a variable."""
    described, places = [], {}

    def port(name):
        name, _, output = name.partition(":")
        if name not in places:
            places[name] = len(described)
            described.append({"op": "null", "name": name, "inputs": []})
        return [places[name], int(output or 0), 0]

    for op, name, inputs, attributes in nodes:
        ports = [port(each) for each in inputs.split()]
        places[name] = len(described)
        described.append({"op": op, "name": name, "inputs": ports, "attrs": {k: str(v) for k, v in attributes.items()}})
    return {
        "nodes": described,
        "heads": [port(name) for name in heads or [nodes[-1][1]]],
        "arg_nodes": [place for place, node in enumerate(described) if node["op"] == "null"],
        "attrs": {"mxnet_version": ["int", 10901]},
    }


def model_of(document, arrays=None, input_shapes=None):
    network = network_from_symbol(document, "model.json", arrays, input_shapes)
    return nbnn.Model(network.inputs, network.outputs, seed=0, device="reference")


def open_case(folder):
    """The network of a folder of the corpus, its inputs and labels, and all that was recorded."""
    recorded = dict(np.load(folder / "case.npz"))
    inputs = {key[3:]: array for key, array in recorded.items() if key.startswith("in:")}
    document = json.loads((folder / "model-symbol.json").read_text())
    shapes = {name: array.shape for name, array in inputs.items()}
    return (
        network_from_symbol(document, folder.name, read_params(folder / "model-0000.params"), shapes),
        inputs,
        recorded,
    )


def execute(device, network, inputs, training=False, out_grads=None):
    """One pass. With `out_grads`, also the gradients and the new states, by name and in the layouts of files."""
    nodes = {name: variable(array.shape) for name, array in inputs.items()}
    values = {nodes[name]: array for name, array in inputs.items()}
    values |= {parameter.node: parameter.value for parameter in network.all_parameters()}
    labels = None if out_grads is None else {name: nodes[name] for name in network.label_names if name in nodes}
    with tracing(Trace(training, labels=labels)) as trace:
        outputs = network.trace([nodes[name] for name in network.input_names])
    named = {name: each.parameter for name, each in network.named_parameters().items()}
    grads, states = {}, {}
    if out_grads is not None:
        seeds = [variable(array.shape) for array in out_grads]
        values |= dict(zip(seeds, out_grads, strict=True))
        sources = {name: nodes[name] for name in network.input_names}
        sources |= {name: each.node for name, each in named.items() if each.kind == "learned"}
        found = gradients(list(zip(outputs, seeds, strict=True)), list(sources.values()))
        grads = dict(zip(sources, found, strict=True))
        states = {name: trace.updates.get(each, each.node) for name, each in named.items() if each.kind == "state"}
    results = iter(compute(device, [*outputs, *grads.values(), *states.values()], values))
    return SimpleNamespace(
        outputs=[next(results) for _ in outputs],
        grads={name: named[name].to_public(next(results)) if name in named else next(results) for name in grads},
        states={name: next(results) for name in states},
    )


def recorded_as(kind, recorded):
    return {key.partition(":")[2]: array for key, array in recorded.items() if key.startswith(f"{kind}:")}


def assert_outputs(got, kind, recorded):
    want = recorded_as(kind, recorded)
    assert len(got) == len(want)
    for index, y in enumerate(got):
        assert_close(y, want[str(index)])


def assert_as_recorded(device, folder):
    network, inputs, recorded = open_case(folder)

    assert_outputs(execute(device, network, inputs).outputs, "out", recorded)

    if "train_out:0" in recorded:
        out_grads = [recorded[f"outgrad:{index}"] for index in range(len(network.outputs))]
        got = execute(device, network, inputs, training=True, out_grads=out_grads)
        assert_outputs(got.outputs, "train_out", recorded)
        for name, want in recorded_as("grad", recorded).items():
            assert_close(got.grads[name], want)
        assert got.states.keys() == recorded_as("aux_after", recorded).keys()
        for name, want in recorded_as("aux_after", recorded).items():
            assert_close(got.states[name], want)
