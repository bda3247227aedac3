from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from torch.nn import functional as F

from nbnn import layers as L
from nbnn.errors import ShapeError
from nbnn.graph import ops
from tests.layers.running import assert_like_torch, network_of, normal, run, to_first


class Projection:
    def build(self, x):
        return x @ self.param("weight", (self.units, x.shape[-1])).T


class Plain(Projection, L.Layer):
    units: int


@dataclass
class Decorated(Projection, L.Layer):
    units: int = 1
    notes: list = field(default_factory=list)


class OwnInit(Projection, L.Layer):
    def __init__(self, units):
        self.units = units


class KerasStyle(Projection, L.Layer):
    def __init__(self, units, name="usual", **kwargs):
        super().__init__(name=name, **kwargs)
        self.units = units


class Inheriting(OwnInit):
    family: ClassVar[str] = "dense"


class Extending(L.Dense):
    def __init__(self, units, name=None):
        super().__init__(units, use_bias=False, name=name)


@pytest.mark.parametrize("kind", [Plain, Decorated, OwnInit, KerasStyle, Inheriting, Extending])
def test_each_way_to_declare_a_layer_takes_the_common_arguments(kind):
    layer = kind(3, name="mine", trainable=False)

    network = network_of(layer, normal(1, 4))

    assert {name: value.shape for name, value in network.get_params().items()} == {"mine_weight": (3, 4)}
    assert not network.learned_parameters()
    assert "name='mine'" in repr(layer)
    assert len({kind(3), kind(3)}) == 2


def test_an_own_layer_is_named_after_its_class_and_needs_no_gradient(device):
    assert_like_torch(device, OwnInit(3), lambda p, x: F.linear(x, p.own_init1_weight), normal(2, 4))


def test_several_inputs_and_outputs(device):
    class Gate(L.Layer):
        def build(self, a, b):
            share = ops.sigmoid(self.param("logit", a.shape[-1], "zeros"))
            return a * share, b * (1 - share)

    def expected(p, a, b):
        return a * p.gate1_logit.sigmoid() - b * (1 - p.gate1_logit.sigmoid())

    assert_like_torch(device, lambda *x: ops.subtract(*Gate()(x)), expected, normal(2, 3), normal(2, 3, seed=1))
    with pytest.raises(ShapeError, match='Gate "gate1" takes 2 inputs, but got 1'):
        Gate()(L.Input(3))


def test_feature_axis_stores_a_parameter_of_a_flattened_map_channels_first(device):
    class Weigh(L.Layer):
        def build(self, x):
            return (x * self.param("gain", x.shape[-1], feature_axis=0)).sum(1)

    assert_like_torch(
        device,
        lambda x: Weigh()(L.Flatten()(x)),
        lambda p, x: to_first(x).flatten(1) @ p.weigh1_gain,
        normal(2, 2, 3, 4),
    )


def test_state_that_only_training_touches_exists_from_the_start(device):
    class Total(L.Layer):
        def build(self, x):
            if self.training:
                self.update("sum", self.param("sum", x.shape[1:], "zeros", kind="state") + x.sum(0))
            return x * 2

    x = np.ones((3, 2), np.float32)
    network = network_of(Total(), x)
    assert network.count_params() == 2

    for training in (True, False, True):
        run(device, network, x, training=training)

    assert_array_equal(network.get_params()["total1_sum"], [6, 6])


def test_a_gradient_may_be_given_by_hand(device):
    class Reverse(L.Layer):
        def build(self, x):
            return ops.custom_gradient(x, {x: lambda dy: -dy})

    x = normal(2, 3)

    got = run(device, network_of(Reverse(), x), x, dy=x)

    assert_array_equal([got.y, got.input_grads[0]], [x, -x])


@pytest.mark.parametrize(
    ("methods", "error", "text"),
    [
        ({}, TypeError, r"Mine needs a method build\(self, x\)"),
        ({"build": lambda self, input_shape: None}, TypeError, "place of Keras's build and call"),
        ({"build": lambda self, x: None}, TypeError, "Mine.build must return the results of nbnn.ops"),
        ({"build": lambda self, x: L.Dense(2)(x)}, TypeError, r"Keep it on self, as in self\.dense = Dense"),
        ({"build": lambda self, x: x if x.sum() > 0 else -x}, TypeError, r"Use ops\.where"),
        ({"build": lambda self, x: self.param("w", x.shape)}, ShapeError, r'"mine1" needs a known size for its w'),
        ({"build": lambda self, x: self.param("w", (None, 3))}, ShapeError, "positive integers for the shape of its w"),
        ({"build": lambda self, x: self.update("w", self.param("w", 3))}, ValueError, 'kind="state"'),
        (
            {"build": lambda self, x: self.update("w", x + self.param("w", 3, kind="state"))},
            ShapeError,
            r"cannot update its w of \(3,\) with a value of \(None, 3\)",
        ),
        ({"__init__": lambda self: self.param("w", 3)}, RuntimeError, "only inside its build method"),
    ],
)
def test_mistakes_in_an_own_layer_are_explained(methods, error, text):
    with pytest.raises(error, match=text):
        type(L.Layer)("Mine", (L.Layer,), methods)()(L.Input(3))
