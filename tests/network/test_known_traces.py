"""A built-in layer like an earlier one is connected without a trace, and comes out the same."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import nbnn
from nbnn import Input, Sequential
from nbnn import layers as L
from nbnn.network import known_traces
from nbnn.network.layer import Layer
from tests.formats.models import EVERY_MODEL


@pytest.fixture
def traced(monkeypatch):
    """The titles of the layers that are traced when they are connected, with nothing known at first."""
    titles, first_trace = [], Layer._first_trace
    monkeypatch.setattr(known_traces, "_known", {})
    monkeypatch.setattr(Layer, "_first_trace", lambda x, *rest: titles.append(x.title) or first_trace(x, *rest))
    return titles


def description(model):
    tensors = [y for layer in model.all_layers() for call in layer.calls for y in call.outputs]
    return (
        [(repr(y.node.shape), y.dtype, y.layout.channels_first, len(y.layout.paddings)) for y in tensors],
        [
            {name: x for name, x in vars(each).items() if name not in ("node", "initializer")}
            for each in model.all_parameters()
        ],
        [list(layer.own_parameters) for layer in model.all_layers()],
    )


@pytest.mark.parametrize("make", EVERY_MODEL)
def test_a_model_is_the_same_whether_its_layers_are_traced_or_known(make, traced, monkeypatch):
    make()
    known = make()
    monkeypatch.setattr(known_traces, "_key", lambda *_: None)
    plain = make()

    for model in (known, plain):
        model._set_seed(0)
        model.initialize()
    assert_equal(description(known), description(plain))


def test_only_layers_with_new_settings_or_shapes_are_traced(traced):
    Sequential([Input((4,)), L.Dense(4), L.Dense(4), L.Dense(4, use_bias=False), L.Dense(5), L.Dense(5), L.Dense(5)])

    assert len(traced) == 4


def test_numbers_that_are_equal_and_of_other_types_are_other_settings(traced):
    x = Input((2,), dtype="int32")

    assert [(x + 1).dtype, (x + 1.0).dtype, (x + 1).dtype] == ["int32", "float32", "int32"]
    assert len(traced) == 2


def test_statistics_from_before_the_connection_reach_each_layer(traced):
    for shift in (None, 1, 5, 5):
        layer = L.Normalization()
        if shift:
            layer.adapt(np.array([[shift - 1.0], [shift + 1.0]]))
        model = Sequential([Input((1,)), layer])

        assert_array_equal(model.get_params()["normalization1_mean"], [shift or 0])


def test_a_users_function_is_traced_each_time(traced):
    count = [1]

    def repeated(x):
        return nbnn.ops.concatenate([x] * count[0], -1)

    first = L.Dense(2, repeated)(Input((2,)))
    count[0] = 2

    assert (first.shape, L.Dense(2, repeated)(Input((2,))).shape) == ((None, 2), (None, 4))


def test_what_is_known_keeps_no_layer_alive(traced):
    layer = weakref.ref(Sequential([Input((3,)), L.Dense(2)]).layers[0])
    gc.collect()

    assert known_traces._known
    assert layer() is None
