"""Cells and detectors, as MXNet wired and computed them in `build_with_mxnet`."""

import json

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.backends.selection import choose
from tests.formats.mxnet.symbols import (
    assert_as_recorded,
    assert_outputs,
    execute,
    model_of,
    open_case,
    recorded_as,
    symbol,
)
from tests.formats.mxnet.test_against_mxnet import kept
from tests.formats.onnx.checking import exported, runner
from tests.support import assert_close

GRAPHS = sorted(each.name for each in kept().glob("graph-*"))


@pytest.fixture
def opened():
    def load(name, edit=str, **shapes):
        recorded, folder = np.load(kept() / name / "case.npz"), kept() / name
        arrays = recorded_as("in", recorded)
        document = json.loads(edit((folder / "model-symbol.json").read_text()))
        shapes = {name: array.shape for name, array in arrays.items()} | shapes
        return model_of(document, nbnn.read_params(folder / "model-0000.params"), shapes), arrays, recorded

    return load


def as_list(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_computes_what_mxnet_recorded(name, device_name):
    assert_as_recorded(choose(device_name).device, kept() / name)


@pytest.mark.parametrize("name", ["graph-yolo", "graph-ssd-train"])
def test_a_detector_runs_on_every_device(name, device):
    network, inputs, recorded = open_case(kept() / name)

    assert_outputs(execute(device, network, inputs).outputs, "out", recorded)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_batch_stays_free(name, opened):
    # With the batch on another axis in each input, the user says which sizes are free.
    model, arrays, recorded = opened(
        name, **({"data": (3, None, 4), "length": (None,)} if "lengths-tnc" in name else {})
    )
    later_rows = np.s_[:, 1:] if name.endswith("tnc") else np.s_[1:]

    outputs = as_list(model.predict({key: x[later_rows] if key == "data" else x[1:] for key, x in arrays.items()}))

    assert_close(outputs[0], recorded["out:0"][later_rows])


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_is_saved_and_exported_whole(name, opened, tmp_path):
    model, arrays, recorded = opened(name)

    model.save(tmp_path / "model.nbnn")

    for path in ([tmp_path / "model.nbnn"], model.export_mxnet(tmp_path / "model")):
        assert_outputs(as_list(nbnn.load(*path, device="reference").predict(arrays)), "out", recorded)
    assert_outputs(runner(exported(model))([arrays[name] for name in model.input_names]), "out", recorded)


def test_the_detectors_operators_open_under_their_old_names(opened):
    model, arrays, recorded = opened("graph-ssd-train", lambda text: text.replace("_contrib_", ""))

    assert_outputs(model.predict(arrays), "out", recorded)


@pytest.mark.parametrize(("name", "boxes"), [("graph-ssd-deploy", 4 * (2 * 2 + 1)), ("graph-yolo", 10)])
def test_a_detector_takes_pictures_of_any_size(name, boxes, opened):
    model, arrays, recorded = opened(name, data=(1, 2, None, None))
    small, in_onnx = arrays["data"][..., :4, :4], runner(exported(model))

    assert model.predict(small).shape == (3, boxes, 6)
    assert_close(in_onnx([small])[0], model.predict(small))
    for y in (model.predict(arrays["data"]), *in_onnx([arrays["data"]])):
        assert_close(y, recorded["out:0"])


def test_a_module_trains_a_detector_with_its_objects_as_the_label(opened):
    model, arrays, recorded = opened("graph-ssd-train")
    module = nbnn.Module(model, {"data": arrays["data"].shape}, {"objects": arrays["objects"].shape})

    module.forward(arrays["data"], arrays["objects"])
    module.backward()

    assert len(module.param_names) == 14
    for name, gradient in module.get_param_grads().items():
        assert_close(gradient, recorded[f"grad:{name}"])


@pytest.mark.parametrize(("count", "k"), [(1, 1), (2, 0), (129, 0), (5000, 7), (5000, 400)])
def test_the_largest_are_found_in_order_and_ties_keep_theirs(count, k, device_name):
    x = nbnn.Input((count,))
    values = np.random.default_rng(0).integers(-50, 50, (3, count)).astype(np.float32)

    places = nbnn.Model(x, L.Operator("topk", {"k": k})(x), device=device_name).predict(values)

    np.testing.assert_array_equal(places, np.argsort(-values, kind="stable")[:, : k or None])


def test_sizes_that_nothing_tells_are_refused_by_name():
    document = symbol(("_zeros", "open", "", {"shape": (0, 0)}), ("broadcast_add", "sum", "data open", {}))

    with pytest.raises(nbnn.FormatError, match='"open" has sizes of 0'):
        model_of(document)


def test_offsets_for_other_anchors_are_refused():
    document = symbol(("MultiBoxDetection", "found", "data offsets anchors", {}))

    with pytest.raises(nbnn.ShapeError, match=r"needs offsets of \(2, 20\), but got \(2, 24\)"):
        model_of(document, None, {"data": (2, 3, 5), "offsets": (2, 24), "anchors": (1, 5, 4)})
