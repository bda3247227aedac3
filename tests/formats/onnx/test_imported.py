"""MXNet's graphs, imported and then exported, against what MXNet computed."""

import json

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.layers.mxnet.table import ALIASES, OPERATORS
from tests.formats.mxnet.beyond_corpus import CASES as BEYOND_CORPUS
from tests.formats.mxnet.symbols import assert_outputs, open_case
from tests.formats.mxnet.test_against_mxnet import kept
from tests.formats.mxnet.test_corpus import CASES
from tests.formats.mxnet.test_real_files import CHECKPOINTS, load
from tests.formats.onnx.checking import assert_agrees, assert_exports, exported, model_of, runner
from tests.support import CORPUS, real

UNRECORDED = {
    "_full": {"shape": (1, 4), "value": 2.5},
    "_ones": {"shape": (1, 4)},
    "_arange": {"start": 1, "stop": 3, "step": 0.5},
    "amp_cast": {"dtype": "float32"},
    **{op: {} for op in ("round_ste", "approx_sign", "det_sign", "_contrib_gradcancel")},
}
OVER_THE_BATCH = {"prod-0", "prod-2"}


def assert_as_recorded(folder):
    network, inputs, recorded = open_case(folder)
    model = nbnn.Model(network.inputs, network.outputs, device="reference")
    arrays = [inputs[name].astype(np.float32) for name in model.input_names]

    run = runner(exported(model))

    assert_outputs(run(arrays), "out", recorded)
    assert_agrees(
        model,
        run,
        [array if x.shape[0] else np.concatenate([array] * 2) for x, array in zip(model.inputs, arrays, strict=True)],
    )


def test_every_operator_has_a_case():
    files = (CORPUS / "graphs" / case / "model-symbol.json" for case in CASES)
    documents = [*(json.loads(file.read_text()) for file in files), *(each for each, _ in BEYOND_CORPUS.values())]

    assert OPERATORS.keys() - UNRECORDED.keys() <= {
        ALIASES.get(node["op"], node["op"]) for each in documents for node in each["nodes"]
    }


@pytest.mark.parametrize("case", CASES)
def test_a_graph_of_the_corpus(case):
    assert_as_recorded(CORPUS / "graphs" / case)


@pytest.mark.parametrize("case", sorted(BEYOND_CORPUS.keys() - OVER_THE_BATCH))
def test_an_operator_beyond_the_corpus(case):
    assert_as_recorded(kept() / case)


@pytest.mark.parametrize("op", UNRECORDED)
def test_an_operator_without_a_recording_gives_what_predict_does(op):
    layer = L.Operator(op, UNRECORDED[op])

    assert_exports(model_of(lambda x: x * layer() if op in ("_full", "_ones", "_arange") else layer(x), (4,)))


@pytest.mark.parametrize("case", sorted(OVER_THE_BATCH))
def test_a_product_over_the_batch_takes_any_number_of_rows(case):
    network, inputs, recorded = open_case(kept() / case)
    run = runner(exported(nbnn.Model(network.inputs, network.outputs)))

    assert_outputs(run([inputs["data"]]), "out", recorded)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_real_checkpoint(name):
    recorded = np.load(real(name) / "case.npz")
    x = recorded["in:data"].astype(np.float32)
    model = load(name, (1, 3, None, None) if name == "lffd-plate-small" else x.shape)

    assert_outputs(runner(exported(model))([x]), "out", recorded)
