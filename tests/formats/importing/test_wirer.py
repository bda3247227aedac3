"""The importer's core, with a dialect of a few operators."""

from collections.abc import Sequence

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.formats.importing.source import Ref, SourceGraph, SourceInput, SourceOutput, Step, Stored
from nbnn.formats.importing.wirer import require_known, wired
from nbnn.graph.node import Node
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.operator import TableOperator

RANDOM = np.random.default_rng(0)


def _linear(x: Node, weight: Node, bias: Node | None = None):
    return x @ weight.T + (0 if bias is None else bias)


def _view(x: Node, shape: Sequence[int]):
    return ops.reshape(x, shape)


class Small(TableOperator):
    table = {  # noqa: RUF012
        "linear": Entry(_linear),
        "view": Entry(_view),
        "size": Entry(lambda x, axis: x.shape[axis], sizes_only=True),
        "times": Entry(lambda a, b: a * b),
        "first": Entry(lambda x, count: x[:, :count]),
        "halves": Entry(lambda x: ops.split(x, 2, -1)),
    }


RULES = {
    "linear": lambda wirer, x, w, b=None: wirer.layer(L.Dense(w.shape[0], use_bias=bool(b)), x, weight=w, bias=b),
    "item": lambda wirer, parts, index: parts[index],
    "same": lambda wirer, x: x,
}


def step(name, op, *arguments, outputs=None):
    return Step(op, [Ref(x) if isinstance(x, str) else x for x in arguments], {}, outputs or [name], name)


def imported(shapes, steps, **values):
    inputs = [SourceInput(name, shape) for name, shape in shapes.items()]
    network = wired(SourceGraph(inputs, values, steps, [SourceOutput(Ref(steps[-1].name))]), Small, RULES)
    return nbnn.Model(network.inputs, network.outputs, device="reference")


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def test_a_weight_with_one_use_goes_to_a_built_in_layer_under_its_own_name():
    w, b, x = normal(3, 4), normal(3), normal(2, 4)

    model = imported({"x": (None, 4)}, [step("fc", "linear", "x", "w", "b")], w=Stored("a.w", w), b=Stored("a.b", b))

    assert isinstance(model["fc"], L.Dense)
    assert list(model.get_params()) == ["a.w", "a.b"]
    assert_allclose(model.predict(x), x @ w.T + b, rtol=1e-5)


def test_a_tied_weight_stays_one_even_through_an_alias():
    w, x = normal(4, 4), normal(2, 4)
    steps = [step("v", "same", "w"), step("one", "linear", "x", "v"), step("two", "linear", "one", "v")]

    model = imported({"x": (None, 4)}, steps, w=Stored("w", w))

    assert model.count_params() == 16
    assert_allclose(model.predict(x), x @ w.T @ w.T, rtol=1e-5)


def test_a_frozen_weight_beside_a_learned_one_stays_frozen():
    w, b = Stored("w", normal(3, 4), frozen=True), Stored("b", normal(3))

    model = imported({"x": (None, 4)}, [step("fc", "linear", "x", "w", "b")], w=w, b=b)

    assert [each.shape for each in model.learned_parameters()] == [(3,)]


def test_sizes_are_folded_and_keep_inputs_of_different_lengths_apart():
    steps = [step("n", "size", "b", 1), step("m", "times", "n", 2), step("y", "times", "a", "m")]
    a, b = normal(2, 3), normal(2, 5)

    model = imported({"a": ("batch", "s"), "b": ("batch", "t")}, steps)

    assert [layer.name for layer in model.layers] == ["a", "b", "y"]
    assert_allclose(model.predict([a, b]), a * 10)


def test_the_size_of_a_slice_holds_for_an_input_shorter_than_the_slice():
    steps = [step("cut", "first", "x", 10), step("n", "size", "cut", 1), step("y", "times", "cut", "n")]

    model = imported({"x": ("batch", "t")}, steps)

    assert [model.predict(np.ones((1, length)))[0, 0] for length in (7, 12)] == [7, 10]


def test_one_of_several_results_is_picked():
    x = normal(2, 4)

    model = imported({"x": (None, 4)}, [step("parts", "halves", "x", outputs="both"), step("y", "item", "both", 1)])

    assert_allclose(model.predict(x), x[:, 2:])


def test_one_error_lists_all_that_cannot_be_imported_and_the_graph_draws():
    steps = [
        step("block.shaped", "view", "x", "x"),
        step("block.odd", "odd", "block.shaped", outputs="several"),
        step("picked", "item", "several", 2),
        step("fc", "linear", "picked", "w"),
        step("last", "rare", "fc"),
    ]
    model = imported({"x": (None, 4)}, steps, w=Stored("w", normal(3, 4)))

    with pytest.raises(nbnn.FormatError) as caught:
        require_known(model)

    assert str(caught.value).splitlines()[1:] == [
        '  The node "block.shaped": view needs its shape before data arrives, but the graph takes that from data.',
        '  The node "block.odd" has the operator odd, which nbnn does not know.',
        '  The node "last" has the operator rare, which nbnn does not know.',
    ]
    assert model.count_params() == 12
    assert "rare" in model.to_graphviz().source
