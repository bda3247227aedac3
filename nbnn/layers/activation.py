"""Activations, as layers and as arguments of other layers."""

from collections.abc import Callable
from typing import Any

from nbnn.graph import functions, ops
from nbnn.graph.node import FLOAT, Node
from nbnn.layers.arguments import one_of
from nbnn.layers.layer import Layer

ActivationSpec = str | Callable[[Node], Node] | None

ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "linear": lambda x: x,
    "relu": ops.relu,
    "relu6": ops.relu6,
    "leaky_relu": ops.leaky_relu,
    "elu": ops.elu,
    "selu": ops.selu,
    "gelu": ops.gelu,
    "silu": ops.silu,
    "swish": ops.silu,
    "sigmoid": ops.sigmoid,
    "hard_sigmoid": ops.hard_sigmoid,
    "tanh": ops.tanh,
    "softplus": ops.softplus,
    "softsign": ops.softsign,
    "exponential": ops.exp,
    "softmax": ops.softmax,
    "log_softmax": ops.log_softmax,
}


def check_activation(layer: Layer, activation: Any) -> None:
    if isinstance(activation, Layer):
        raise TypeError(f"{type(layer).__name__} takes a name or a function as its activation. Add a layer after it.")
    if not (activation is None or callable(activation)):
        one_of(layer, "activation", activation, list(ACTIVATIONS))


def activate(x: Node, activation: ActivationSpec) -> Node:
    return (activation if callable(activation) else ACTIVATIONS[activation or "linear"])(x)


class Activation(Layer):
    """Applies a function, given by name or as a function of ops."""

    activation: ActivationSpec

    family = "activation"

    def __post_init__(self) -> None:
        check_activation(self, self.activation)

    def build(self, x: Node) -> Node:
        return activate(x.astype(FLOAT), self.activation)


class ReLU(Layer):
    """x above `threshold`, up to `max_value`, and `negative_slope * (x - threshold)` below it."""

    max_value: float | None = None
    negative_slope: float = 0.0
    threshold: float = 0.0

    family = "activation"
    prefix = "relu"

    def build(self, x: Node) -> Node:
        x = x.astype(FLOAT)
        plain = not (self.negative_slope or self.threshold)
        y: Node = ops.relu(x) if plain else ops.where(x > self.threshold, x, (x - self.threshold) * self.negative_slope)
        return y if self.max_value is None else ops.minimum(y, self.max_value)


class LeakyReLU(Layer):
    negative_slope: float = 0.3

    family = "activation"
    prefix = "leaky_relu"

    def build(self, x: Node) -> Node:
        return functions.leaky_relu(x, self.negative_slope)


class Softmax(Layer):
    axis: int = -1

    family = "activation"

    def build(self, x: Node) -> Node:
        return functions.softmax(x, self.axis)
