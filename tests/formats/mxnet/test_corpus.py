"""Imported graphs against what MXNet 1.9.1 computed."""

import json
import runpy

import numpy as np
import pytest

import nbnn
from nbnn.formats.mxnet import network_from_symbol
from tests.formats.mxnet.symbols import assert_as_recorded, open_case
from tests.support import CORPUS, assert_close

CASES = sorted(path.parent.name for path in (CORPUS / "graphs").glob("*/case.npz"))


def test_every_graph_of_the_corpus_is_tested():
    assert sorted(json.loads((CORPUS / "graphs/index.json").read_text())) == CASES


@pytest.mark.parametrize("case", CASES)
def test_a_graph_computes_what_mxnet_does(case, device):
    assert_as_recorded(device, CORPUS / "graphs" / case)


@pytest.mark.parametrize("case", CASES)
def test_a_graph_keeps_mxnets_variables_and_arrays(case, tmp_path):
    folder = CORPUS / "graphs" / case
    listed = json.loads((folder.parent / "index.json").read_text())[case]
    network, _, recorded = open_case(folder)

    nbnn.Model(network.inputs, network.outputs).clone().save_params(tmp_path / "again.params")

    assert sorted(network.input_names + network.label_names) == sorted(listed["inputs"])
    assert network.input_names == [name for name in listed["arguments"] if name in network.input_names]
    stored, again = (dict(nbnn.read_params(path)) for path in (folder / "model-0000.params", tmp_path / "again.params"))
    assert again.keys() == stored.keys()
    for name, array in stored.items():
        np.testing.assert_array_equal(again[name], array)
    for index, y in enumerate(network.outputs):
        sizes = zip(y.shape, recorded[f"out:{index}"].shape, strict=True)
        assert all(size in (None, true_size) for size, true_size in sizes)


@pytest.mark.parametrize("name", ["resnet18_v1", "squeezenet1.1", "mobilenetv2_1.0", "densenet121"])
def test_a_full_size_gluon_export_gives_mxnets_logits(name):
    folder = CORPUS / "zoo" / name
    data, args, aux = runpy.run_path(str(CORPUS / "zoo_weights.py"))["build"](folder)
    document = json.loads((folder / "model-symbol.json").read_text())

    network = network_from_symbol(document, name, args | aux, {"data": data.shape})

    model = nbnn.Model(network.inputs, network.outputs, device="cpu")
    assert model.output.shape == (None, 1000)
    assert_close(model.predict(data, batch_size=2), np.load(folder / "case.npz")["out:0"], 1e-3)
