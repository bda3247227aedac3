"""Each loss head at ranks 1 to 4, against MXNet's recordings."""

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from tests.formats.mxnet.beyond_corpus import CASES
from tests.formats.mxnet.symbols import open_case
from tests.formats.mxnet.test_against_mxnet import kept
from tests.support import assert_close

HEADS = [name for name in CASES if name.partition("-")[0].endswith(("output", "loss"))]
HEADS.remove("softmaxoutput-2")  # It has labels that are no class, which a Module refuses.


@pytest.mark.parametrize("name", HEADS)
def test_a_module_gives_mxnets_gradient(name):
    network, arrays, recorded = open_case(kept() / name)
    (data,), labels = network.input_names, {name: arrays[name] for name in network.label_names}
    model = nbnn.Model(network.inputs, network.outputs, device="reference")
    module = nbnn.Module(model, arrays[data].shape, inputs_need_grad=True)

    module.forward(arrays[data], labels)
    module.backward()

    assert_close(module.get_input_grads()[0], recorded[f"grad:{data}"])


@pytest.mark.parametrize("shape", [(5, 1), (5, 3), (5, 3, 2), (5, 3, 2, 2)])
@pytest.mark.parametrize("normalization", ["null", "batch", "valid"])
def test_under_fit_the_loss_alone_scales_the_gradient(shape, normalization):
    head = L.Operator("MakeLoss", {"normalization": normalization, "grad_scale": 7})
    dense = L.Dense(shape[-1], kernel_initializer="zeros", name="fc")
    model = nbnn.Sequential([nbnn.Input(shape[1:]), dense, head], device="reference")

    model.fit(np.zeros(shape), np.ones(shape), loss="mse", optimizer=nbnn.optimizers.SGD(1), steps=1).wait()

    assert_close(model.get_params()["fc_bias"], np.full(shape[-1], 2 / shape[-1]))
