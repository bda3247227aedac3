"""Layers that normalize each step of each row by itself."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.shapes import normalize_axes
from nbnn.network import masks
from nbnn.network.arguments import integer, number
from nbnn.network.initializers import Initializer
from nbnn.network.layer import Layer
from nbnn.network.regularizers import RegularizerSpec


class _AlongAxes(Layer):
    axis: int | Sequence[int] = -1
    epsilon: float = 1e-3

    family = "normalization"

    def __post_init__(self) -> None:
        self.epsilon = number(self, "epsilon", self.epsilon, 0)
        if isinstance(self.axis, Sequence):
            self.axis = tuple(integer(self, "axis", each) for each in self.axis)
        else:
            self.axis = integer(self, "axis", self.axis)

    def _axes(self, x: Node) -> Sequence[int]:
        axes = normalize_axes(self.axis, x.ndim)
        if not axes or 0 in axes:
            raise ShapeError("needs axes after the batch, and cannot use the batch itself.", axis=0)
        return axes

    def _per_element(self, x: Node, name: str, init: str | Initializer, regularizer: RegularizerSpec = None) -> Node:
        axes = self._axes(x)
        feature_axis = -1 if axes[-1] == x.ndim - 1 else None
        shape = [x.shape[axis] for axis in axes]
        values = self.param(name, shape, init, feature_axis=feature_axis, regularizer=regularizer)
        return ops.reshape(values, [size if axis in axes else 1 for axis, size in enumerate(x.shape)])


class LayerNormalization(_AlongAxes):
    """Gives each step of each row a mean of 0 and a variance of 1 along `axis`, then scales and shifts it."""

    center: bool = True
    scale: bool = True
    beta_initializer: str | Initializer = "zeros"
    gamma_initializer: str | Initializer = "ones"
    _: KW_ONLY
    beta_regularizer: RegularizerSpec = None
    gamma_regularizer: RegularizerSpec = None

    prefix = "layer_norm"

    def build(self, x: Node) -> Node:
        axes = self._axes(x)
        y = standardized(x.astype(FLOAT32), axes, self.epsilon, masks.is_padded(x, axes))
        if self.scale:
            y = y * self._per_element(x, "gamma", self.gamma_initializer, self.gamma_regularizer)
        return y + self._per_element(x, "beta", self.beta_initializer, self.beta_regularizer) if self.center else y


class RMSNormalization(_AlongAxes):
    """x / sqrt(mean(x ** 2) + epsilon) * gamma, with the mean along `axis`."""

    epsilon: float = 1e-6

    prefix = "rms_norm"

    def build(self, x: Node) -> Node:
        x = x.astype(FLOAT32)
        y = x * ops.rsqrt(ops.square(x).mean(self._axes(x), keepdims=True) + self.epsilon)
        return y * self._per_element(x, "gamma", "ones")


def standardized(x: Node, axes: Sequence[int], epsilon: float, is_padded: bool = False) -> Node:
    centred = x - x.mean(axes, keepdims=True)
    inverse = ops.rsqrt(ops.square(centred).mean(axes, keepdims=True) + epsilon)
    y = centred * inverse

    # Written out, the gradient needs two sums, of which neither waits for the other.
    def gradient(dy: Node) -> Node:
        return (dy - dy.mean(axes, keepdims=True) - y * (dy * y).mean(axes, keepdims=True)) * inverse

    return y if is_padded else ops.custom_gradient(y, {x: gradient})
