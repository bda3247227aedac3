"""Activations, as layers and as arguments of other layers."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, cast

from nbnn.graph import functions, ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.shapes import normalize_axes
from nbnn.network import masks
from nbnn.network.arguments import integer, number, one_of, positive_integer
from nbnn.network.definition import as_defined
from nbnn.network.initializers import Initializer
from nbnn.network.layer import Layer
from nbnn.network.trace import is_tracing

ActivationSpec = str | Layer | Callable[[Node], Node] | None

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
    "hard_silu": lambda x: x * ops.hard_sigmoid(x),
    "hard_swish": lambda x: x * ops.hard_sigmoid(x),
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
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
    # Any other layer may have parameters, which no model would know of.
    is_other_layer = isinstance(activation, Layer) and type(activation) not in (Activation, ReLU, LeakyReLU, Softmax)
    if is_other_layer or isinstance(activation, type):
        raise TypeError(
            f"{type(layer).__name__} takes a name, a function or a layer such as ReLU() as its activation, "
            f"but got {activation!r}."
        )
    if not (activation is None or callable(activation)):
        one_of(layer, "activation", activation, list(ACTIVATIONS))


def activate(x: Node, activation: ActivationSpec) -> Node:
    if isinstance(activation, Layer):
        return cast(Node, as_defined(activation).build(x))
    return (activation if callable(activation) else ACTIVATIONS[activation or "linear"])(x)


class Activation(Layer):
    """Applies a function, given by name or as a function of ops. A softmax is over the channels of a map."""

    activation: ActivationSpec

    family = "activation"

    def __post_init__(self) -> None:
        check_activation(self, self.activation)

    def build(self, x: Node) -> Node:
        x, function = x.astype(FLOAT32), self.activation
        if self._arriving.channels_first:
            function = ACTIVATIONS[function] if isinstance(function, str) else function
            function = ops.softmax if isinstance(function, Softmax) and function.axis is None else function
            for over_axis in (ops.softmax, ops.log_softmax):
                if function is over_axis:
                    return over_axis(x, 1)
        return activate(x, function)


class ReLU(Layer):
    """x above `threshold`, up to `max_value`, and `negative_slope * (x - threshold)` below it."""

    max_value: float | None = None
    negative_slope: float = 0.0
    threshold: float = 0.0

    family = "activation"
    prefix = "relu"

    def __post_init__(self) -> None:
        if self.max_value is not None:
            self.max_value = number(self, "max_value", self.max_value, 0)
        self.negative_slope = number(self, "negative_slope", self.negative_slope, 0)
        self.threshold = number(self, "threshold", self.threshold)

    def build(self, x: Node) -> Node:
        x = x.astype(FLOAT32)
        plain = not (self.negative_slope or self.threshold)
        y = ops.relu(x) if plain else ops.where(x > self.threshold, x, (x - self.threshold) * self.negative_slope)
        return y if self.max_value is None else ops.where(y >= self.max_value, self.max_value, y)


class LeakyReLU(Layer):
    """x above 0, and `negative_slope * x` below it."""

    negative_slope: float = 0.3

    family = "activation"
    prefix = "leaky_relu"

    def __post_init__(self) -> None:
        self.negative_slope = number(self, "negative_slope", self.negative_slope, 0)

    def build(self, x: Node) -> Node:
        return functions.leaky_relu(x, self.negative_slope)


class PReLU(Layer):
    """x above 0, and a learned slope times x below it. Elements share a slope along `shared_axes`, counted from 1.

    The weight has the axes that are not shared, so `shared_axes=(1, 2)` gives a map PyTorch's slope for each channel.
    """

    alpha_initializer: str | Initializer = "zeros"
    _: KW_ONLY
    shared_axes: int | Sequence[int] | None = None

    family = "activation"
    prefix = "prelu"

    def __post_init__(self) -> None:
        if (given := self.shared_axes) is not None:
            axes = given if isinstance(given, Sequence) else [given]
            self.shared_axes = tuple(positive_integer(self, "shared_axes", axis) for axis in axes)

    def build(self, x: Node) -> Node:
        shared = (0, *normalize_axes(self.shared_axes or (), x.ndim))
        sizes = [size for axis, size in enumerate(x.shape) if axis not in shared]
        feature_axis = None if x.ndim - 1 in shared else -1
        slopes = self.param("weight", sizes or 1, self.alpha_initializer, feature_axis=feature_axis)
        shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
        return functions.leaky_relu(x.astype(FLOAT32), ops.reshape(slopes, shape))

    @property
    def mixes_features(self) -> bool:
        return False


class Softmax(Layer):
    """exp(x), scaled to sum to 1 along `axis`: by default the last, or 1 on a channels-first map. It skips padding."""

    axis: int | None = None

    family = "activation"

    def __post_init__(self) -> None:
        if self.axis is not None:
            self.axis = integer(self, "axis", self.axis)

    def build(self, x: Node) -> Node:
        channels = 1 if self._arriving.channels_first else -1
        axis = channels if self.axis is None else self.axis
        x, mask = self._apart(x) if axis in (1, 1 - x.ndim) and is_tracing() else (x, None)
        y = ops.softmax(masks.filled(x, mask, masks.NEVER), axis)
        return y if mask is None else self.with_mask(y, mask)
