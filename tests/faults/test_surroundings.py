"""What users bring with them: bare machines, old symbol files, GPUs that do not work, and readers without a kernel."""

import json
from functools import cache

import nbformat
import numpy as np
import pytest
from nbconvert import HTMLExporter
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import views
from nbnn.backends import cuda, selection
from tests.api.samples import blobs, classifier, fit
from tests.process.test_scripts import script


def test_graphs_and_curves_are_drawn_without_other_programs_or_a_network(monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = script(
        "from nbnn import views\n"
        "heard = set()\n"
        "sys.addaudithook(lambda event, _: heard.add(event))\n"
        "run = fit(classifier(device='reference')).wait()\n"
        "print([{'image/png', 'image/svg+xml'} <= views.mimebundle(each)[0].keys() for each in (run.model, run)])\n"
        "print(heard & {'socket.connect', 'socket.getaddrinfo'})"
    )

    assert result.stdout == "[True, True]\nset()\n"


def test_html_without_widget_state_shows_the_stills():
    run = fit(classifier()).wait()
    outputs = [nbformat.v4.new_output("display_data", views.mimebundle(each)[0]) for each in (run.model, run)]
    for output in outputs:
        output.data["application/vnd.jupyter.widget-view+json"] = {"model_id": "gone", "version_major": 2}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)])

    html, _ = HTMLExporter(template_name="basic").from_notebook_node(notebook)

    assert html.count("data:image/") == 2
    assert "widget-view" not in html


def test_a_merge_that_does_not_fit_names_itself_its_inputs_the_axis_and_one_that_works():
    inputs = [L.Input((2, 3), name="left"), L.Input((4, 3), name="right")]

    with pytest.raises(nbnn.ShapeError) as caught:
        L.Merge(mode="concat", name="both")(inputs)

    for part in ('"both"', "left", "(None, 2, 3)", "right", "(None, 4, 3)", "axis 1 differs", "concat_axis=1"):
        assert part in str(caught.value)


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
def test_attributes_are_found_under_each_key_and_those_left_out_are_mxnets(key, tmp_path):
    names = ["data", "bn_gamma", "bn_beta", "bn_moving_mean", "bn_moving_var"]
    nodes = [{"op": "null", "name": name, "inputs": []} for name in names]
    nodes.append({"op": "BatchNorm", "name": "bn", "inputs": [[place, 0] for place in range(5)]})
    nodes.append({"op": "Activation", "name": "act", "inputs": [[5, 0]], key: {"act_type": "tanh"}})
    path = tmp_path / "m-symbol.json"
    path.write_text(json.dumps({"nodes": nodes, "arg_nodes": list(range(5)), "heads": [[6, 0]]}))
    model = nbnn.load(path, input_shapes={"data": (1, 1)})
    model.set_params({"bn_gamma": [7], "bn_beta": [0], "bn_moving_mean": [0], "bn_moving_var": [0.009]})

    # The scale is fixed at 1, and the root of the variance plus 0.001 is 0.1.
    assert_allclose(model.predict([[0.05]]), [[np.tanh(0.5)]], rtol=1e-5)


def test_a_broken_gpu_is_passed_over_with_its_reason_unless_it_was_asked_for(monkeypatch):
    def refuse():
        raise nbnn.DeviceError("It cannot compute.")

    monkeypatch.setattr(cuda, "open_gpu", refuse)
    for name in ("_open", "_automatic"):
        monkeypatch.setattr(selection, name, cache(getattr(selection, name).__wrapped__))

    device, reason = selection.choose("auto")
    assert (device.name, reason) == ("cpu", "It cannot compute.")
    for call in (lambda model: model.predict(blobs()[0]), lambda model: fit(model).wait()):
        with pytest.raises(nbnn.NbnnError, match="It cannot compute"):
            call(classifier(device="cuda"))
