"""Module against what MXNet's own computed."""

import json

import numpy as np
import pytest

import nbnn
from tests.support import CORPUS, assert_close

GRAPHS = json.loads((CORPUS / "graphs" / "index.json").read_text())


def arrays_in(path, prefix=""):
    with np.load(path) as file:
        return {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}


def loaded(folder, **settings):
    return nbnn.load(folder / "model-symbol.json", folder / "model-0000.params", **settings)


@pytest.mark.parametrize("name", [name for name, case in GRAPHS.items() if case["train"]])
def test_outputs_gradients_and_states_of_a_training_pass(on_device, name):
    folder = CORPUS / f"graphs/{name}"
    given, outputs, out_grads, gradients, states = (
        arrays_in(folder / "case.npz", f"{kind}:") for kind in ("in", "train_out", "outgrad", "grad", "aux_after")
    )
    model = loaded(folder)
    labels = {key: given.pop(key) for key in model.label_names}
    shapes = ({key: array.shape for key, array in each.items()} for each in (given, labels))
    module = nbnn.Module(model, *shapes, inputs_need_grad=True)

    module.forward(given, labels)
    module.backward([out_grads[str(place)] for place in range(len(outputs))])

    for place, output in enumerate(module.get_outputs()):
        assert_close(output, outputs[str(place)])
    found = module.get_param_grads() | dict(zip(given, module.get_input_grads(), strict=True))
    for key, gradient in gradients.items():
        assert_close(found[key], gradient)
    for key, state in states.items():
        assert_close(model.get_params()[key], state)


@pytest.mark.parametrize("name", ["mlp_sgd", "conv_bn_adam", "generator_out_grads"])
def test_twenty_steps_of_training(on_device, name):
    folder = CORPUS / f"training/{name}"
    config = json.loads((folder / "config.json").read_text())
    batches, expected = arrays_in(folder / "batches.npz"), arrays_in(folder / "expected.npz")
    shapes = ([(key, batches[key].shape[1:]) for key in config[kind]] for kind in ("data_names", "label_names"))
    model = loaded(folder)
    module = nbnn.Module(model, *shapes, inputs_need_grad=True)
    module.init_optimizer(config["optimizer"], config["optimizer_params"])

    for step in range(config["steps"]):
        module.forward([batches["data"][step]], [batches[key][step] for key in config["label_names"]])
        module.backward([batches["out_grad"][step]] if "out_grad" in batches else None)
        module.update()
        assert_close(module.get_outputs()[0], expected["outputs"][step], 1e-3)
        assert_close(module.get_input_grads()[0], expected["input_grads"][step], 1e-3)

    trained = module.get_params()
    for key, value in nbnn.read_params(folder / "model-0020.params").items():
        assert_close(trained[key.partition(":")[2]], value, 1e-3)
    assert_close(model.predict(batches["data"][0]), expected["final_inference"], 1e-3)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_cached_op_and_a_predictor_complete_a_graph_from_their_inputs(name):
    folder = CORPUS / f"graphs/{name}"
    given, expected = arrays_in(folder / "case.npz", "in:"), arrays_in(folder / "case.npz", "out:")

    predicted = nbnn.Predictor(loaded(folder)).predict(given)

    for outputs in (nbnn.CachedOp(loaded(folder))(given), predicted if len(expected) > 1 else [predicted]):
        assert len(outputs) == len(expected)
        for place, output in enumerate(outputs):
            assert_close(output, expected[str(place)])


def test_a_label_may_be_left_out_until_its_gradient_is_needed():
    folder = CORPUS / "graphs/softmax_output"
    case = arrays_in(folder / "case.npz")
    data, model = case["in:data"], loaded(folder)
    op, module = nbnn.CachedOp(model), nbnn.Module(model, {"data": data.shape})

    module.forward(data)

    for outputs in (op(data), op(data=data, softmax_label=case["in:softmax_label"]), module.get_outputs()):
        assert_close(outputs, [case["out:0"]])
    with pytest.raises(nbnn.NbnnError, match="softmax_label"):
        module.backward()
    module.forward(data, case["in:softmax_label"])
    module.backward()
    assert_close(module.get_param_grads()["fc_weight"], case["grad:fc_weight"])


def test_a_symbol_without_weights_or_shapes_gets_both_from_a_module():
    folder = CORPUS / "training/conv_bn_adam"
    data = arrays_in(folder / "batches.npz")["data"][0]

    params = nbnn.Module(nbnn.load(folder / "model-symbol.json"), {"data": data.shape}).get_params()

    stored = nbnn.read_params(folder / "model-0000.params")
    assert {key: value.shape for key, value in params.items()} == {key[4:]: x.shape for key, x in stored.items()}
    assert all(0 < abs(value).max() <= 0.01 for key, value in params.items() if key.endswith("weight"))
