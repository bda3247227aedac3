"""Graphs that lack an input shape, or have an unknown operator."""

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.errors import ShapeError
from nbnn.views.graph.diagram import diagram_of
from nbnn.views.graph.view import graph_still
from tests.formats.mxnet.symbols import model_of, symbol
from tests.layers.running import normal
from tests.support import assert_close

SMALL = symbol(
    ("Convolution", "conv", "data w", {"kernel": (1, 1), "num_filter": 2, "no_bias": True}),
    ("FullyConnected", "fc", "conv fc_weight", {"num_hidden": 4, "no_bias": True}),
)
ARRAYS = {"w": normal(2, 3, 1, 1), "fc_weight": normal(4, 8)}
X, SHAPES = normal(5, 3, 2, 2), {"data": (5, 3, 2, 2)}
Y = np.einsum("nchw,oc->nohw", X, ARRAYS["w"][..., 0, 0]).reshape(5, -1) @ ARRAYS["fc_weight"].T


def test_without_a_shape_it_draws_saves_and_names_what_is_missing(tmp_path, capsys):
    model = model_of(SMALL, ARRAYS)

    model.summary()
    model.save_params(tmp_path / "w.params")

    assert "38 parameters" in capsys.readouterr().out
    np.testing.assert_array_equal(nbnn.read_params(tmp_path / "w.params")["arg:w"], ARRAYS["w"])
    assert {arrow.shape for arrow in diagram_of(model).arrows} == {"?"}
    assert "conv" in graph_still(model).svg
    with pytest.raises(ShapeError, match=r'(?s)"data" has no shape.*input_shapes'):
        model.predict(X)


def test_a_shape_that_comes_later_completes_it_and_keeps_the_weights():
    model = model_of(SMALL, ARRAYS)
    clone = model.clone()

    model.require_runnable(SHAPES)

    assert model["conv"].output.shape == (None, 2, 2, 2)
    assert_close(model.predict(X), Y)
    assert not clone.output.has_shape
    clone.require_runnable(SHAPES)
    assert_close(clone.predict(X), Y)


def test_weights_may_come_before_the_shape_and_after_the_symbol(tmp_path):
    nbnn.write_params(tmp_path / "w.params", ARRAYS)
    model = model_of(SMALL)

    model.load_params(tmp_path / "w.params")
    model.require_runnable(SHAPES)

    assert_close(model.predict(X), Y)


def test_a_shape_that_does_not_fit_changes_nothing():
    model = model_of(SMALL, ARRAYS)

    with pytest.raises(ShapeError, match=r'"fc" holds a weight of \(4, 8\)'):
        model.require_runnable({"data": (5, 3, 3, 3)})

    assert not model["conv"].output.has_shape
    model.require_runnable(SHAPES)
    assert_close(model.predict(X), Y)


def test_calling_it_on_a_tensor_completes_it():
    model = nbnn.Sequential([nbnn.Input((3, 2, 2)), model_of(SMALL, ARRAYS)])

    assert_close(model.predict(X), Y)


def test_layers_that_were_added_meanwhile_are_completed_too():
    imported = model_of(SMALL, ARRAYS)
    model = nbnn.Model(imported.input, L.Conv2D(7, 2)(imported["conv"].output) * 2)

    model.require_runnable(SHAPES)

    assert model.output.shape == (None, 7, 1, 1)


def test_an_unknown_operator_is_marked_and_what_precedes_it_runs():
    document = symbol(("relu", "first", "data", {}), ("Odd", "odd", "first", {"k": 1}), ("exp", "last", "odd:1", {}))

    model = model_of(document, input_shapes={"data": (1, 3)})

    diagram = diagram_of(model)
    assert [box.name for box in diagram.boxes if "cannot run" in box.tags] == ["odd"]
    assert [arrow.shape for arrow in diagram.arrows] == ["(batch, 3)", "(batch, 3)", "?", "?"]
    with pytest.raises(ShapeError, match='"odd" has the operator Odd'):
        model.fit(np.ones((1, 3)), np.ones((1, 3)), loss="mse")
    assert_close(nbnn.Model(model.input, model["first"].output).predict([[-1, 0, 2]]), [[0, 0, 2]])


@pytest.mark.parametrize(("noted", "shape"), [("(1, 3, 2, 2)", "(None, 3, 2, 2)"), ("(0, 3, 0, 0)", "?")])
def test_a_shape_in_the_file_is_used_if_it_is_enough(noted, shape):
    document = {**SMALL, "nodes": [{**SMALL["nodes"][0], "attrs": {"__shape__": noted}}, *SMALL["nodes"][1:]]}

    assert str(model_of(document, ARRAYS).input.shape) == shape
