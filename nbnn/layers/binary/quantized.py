"""Dense and convolution layers that keep float weights for training, and compute with quantized ones."""

import math
from collections.abc import Sequence

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.windows import plan_windows
from nbnn.layers.activation import activate
from nbnn.layers.binary.activations import FLOAT_BITS, checked_bits, to_levels
from nbnn.layers.convolution import Conv2D
from nbnn.layers.dense import Dense
from nbnn.network.arguments import number, one_of

# Keeps weights that are all 0 from giving NaN.
_LEAST_SPREAD = 1e-12


class QDense(Dense):
    """A `Dense` whose weights count as -1 or +1, or as one of 2 ** bits levels between. Its input stays as it comes.

    `scaling="binet"` multiplies each unit by the mean size of its float weights. "xnor" does so without a gradient,
    and multiplies by the mean size of the input too. Each update ends by clipping the weights to ±`weight_clip`.
    `count_matches` gives (product + fan-in) / 2, as BMXNet does: for signs, the number that agree.
    """

    bits: int = 1
    scaling: str | None = None
    weight_clip: float | None = 1.0
    count_matches: bool = False

    prefix = "qdense"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_settings(self)

    def build(self, x: Node) -> Node:
        weight = self.weight_for(x, _limit(self))
        size = abs(x).sum(-1, keepdims=True) / x.shape[-1] if self.scaling == "xnor" else None
        return finish(self, x @ _quantized(weight, self.bits), weight, size)


class QConv2D(Conv2D):
    """A `Conv2D` with the weights and the settings of a `QDense`. It pads with -1, which a bit can hold."""

    bits: int = 1
    scaling: str | None = None
    weight_clip: float | None = 1.0
    count_matches: bool = False

    prefix = "qconv"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_settings(self)

    def transform(self, x: Node) -> Node:
        kernel = self.kernel_for(x, _limit(self))
        windows = plan_windows(x.shape[1:-1], kernel.shape[:-2], self.strides, self.padding, self.dilation_rate)
        x = ops.pad(x, [(0, 0), *((each.before, each.after) for each in windows), (0, 0)], -1)
        product = ops.conv(x, _quantized(kernel, self.bits), self.strides, "valid", self.dilation_rate, self.groups)
        return finish(self, product, kernel, self._input_size(x, kernel.shape[:-2]) if self.scaling == "xnor" else None)

    def _input_size(self, x: Node, window: Sequence[int]) -> Node:
        """The mean of |x| under each window."""
        box = ops.full((*window, 1, 1), 1)
        total = ops.conv(abs(x).sum(-1, keepdims=True), box, self.strides, "valid", self.dilation_rate)
        return total / (x.shape[-1] * math.prod(window))


Quantized = QDense | QConv2D


def _check_settings(layer: Quantized) -> None:
    layer.bits = checked_bits(layer, layer.bits)
    one_of(layer, "scaling", layer.scaling, (None, "binet", "xnor"))
    if layer.weight_clip is not None:
        layer.weight_clip = number(layer, "weight_clip", layer.weight_clip, 0)
        if not layer.weight_clip:
            raise ValueError(f"{layer.title} would lose its weights with weight_clip=0. For no clipping, use None.")


def _limit(layer: Quantized) -> float:
    return math.inf if layer.weight_clip is None else layer.weight_clip


def _quantized(weight: Node, bits: int) -> Node:
    """For several bits, as in DoReFa-Net (arXiv:1606.06160)."""
    if bits == FLOAT_BITS:
        return weight
    if bits == 1:
        return ops.det_sign(weight)
    squashed = ops.tanh(weight)
    return 2 * to_levels(squashed / (2 * ops.maximum(ops.max(abs(squashed)), _LEAST_SPREAD)) + 0.5, bits) - 1


def fan_in(weight: Node) -> int:
    return math.prod(weight.shape[:-1])


def weight_scale(weight: Node) -> Node:
    """The mean size of each unit's weights."""
    return abs(weight).mean(tuple(range(weight.ndim - 1)))


def matches(product: Node, count: int) -> Node:
    """How many of `count` pairs of signs agree."""
    return (product + count) * 0.5


def finish(layer: Quantized, product: Node, weight: Node, input_size: Node | None = None) -> Node:
    """From the product, with its channels last, to the layer's output. An input of signs needs no `input_size`."""
    y = matches(product, fan_in(weight)) if layer.count_matches else product
    if input_size is not None:
        y = y * input_size
    if layer.scaling is not None:
        y = y * weight_scale(weight if layer.scaling == "binet" else ops.stop_gradient(weight))
    if layer.use_bias:
        y = y + layer.param("bias", weight.shape[-1:], layer.bias_initializer, regularizer=layer.bias_regularizer)
    return layer._with_activity_penalty(activate(y, layer.activation), layer.activity_regularizer)
