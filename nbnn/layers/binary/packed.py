"""The layers of a packed model. Between them signs travel as bits, 32 to an int32 word, with the channels last."""

from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph.bits import WORD_BITS, differing_conv, differing_dense, pack_bits
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import logical_not, typed_map
from nbnn.graph.movement import moveaxis
from nbnn.graph.node import Node
from nbnn.graph.shapes import ceil_div, is_known
from nbnn.graph.windows import Padding, per_axis
from nbnn.layers.activation import ActivationSpec, activate, check_activation
from nbnn.layers.binary.quantized import matches
from nbnn.network.arguments import checked_padding, one_of, positive_integer, sizes_per_axis
from nbnn.network.layer import DATA_FORMATS, Layer
from nbnn.network.tensor import Layout, Tensor


class PackedSign(Layer):
    """(..., channels) -> (..., words), with a bit of 0 where x < 0 and of 1 elsewhere.

    With `thresholds`, each channel has an integer in the place of 0, and its bit in `invert` turns the answer round.
    """

    thresholds: bool = False
    data_format: str | None = None

    family = "activation"

    def __post_init__(self) -> None:
        one_of(self, "data_format", self.data_format, DATA_FORMATS)

    def build(self, x: Node) -> Node:
        x = moveaxis(x, 1, -1) if self.data_format == "channels_first" else x
        if x.ndim < 2 or not is_known(x.shape[-1]):
            raise ShapeError("needs an axis of channels, of a known size, after the batch.")
        if not self.thresholds:
            return pack_bits(logical_not(x < 0))
        words = pack_bits(x >= self.param("threshold", x.shape[-1:], "zeros", kind="state", dtype=INT32))
        return typed_map(
            "xor", INT32, words, self.param("invert", words.shape[-1:], "zeros", kind="state", dtype=INT32)
        )

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        # A map whose channels come first stays one if it is packed along its last axis, for a dense layer.
        return [Layout(inputs[0].layout.channels_first and self.data_format != "channels_first")]


class PackedDense(Layer):
    """A one-bit `QDense` on words: (..., words) -> (..., units). `fan_in` of the bits count, and the others are 0."""

    units: int
    fan_in: int
    activation: ActivationSpec = None
    use_bias: bool = False
    use_scale: bool = False
    count_matches: bool = False

    family = "dense"

    def __post_init__(self) -> None:
        _check_settings(self, "units", "fan_in")

    def build(self, x: Node) -> Node:
        if x.dtype != INT32 or x.ndim < 2 or x.shape[-1] * WORD_BITS < self.fan_in:
            raise ShapeError(f"needs {self.fan_in} bits in int32 words.\nPut a PackedSign before it.")
        weight = self.param("weight", (self.units, x.shape[-1]), "zeros", kind="state", order=(1, 0), dtype=INT32)
        return _output(self, differing_dense(x, weight), self.fan_in)


class PackedConv2D(Layer):
    """A one-bit `QConv2D` on (batch, height, width, words) that hold `channels` bits. `data_format` is its output's."""

    filters: int
    kernel_size: int | Sequence[int]
    channels: int
    strides: int | Sequence[int] = (1, 1)
    padding: Padding = "valid"
    data_format: str | None = None
    dilation_rate: int | Sequence[int] = (1, 1)
    activation: ActivationSpec = None
    use_bias: bool = False
    use_scale: bool = False
    count_matches: bool = False

    family = "convolution"
    prefix = "packed_conv"

    def __post_init__(self) -> None:
        _check_settings(self, "filters", "channels")
        one_of(self, "data_format", self.data_format, DATA_FORMATS)
        self.padding = checked_padding(self, self.padding, 2)
        for name in ("kernel_size", "strides", "dilation_rate"):
            setattr(self, name, sizes_per_axis(self, name, getattr(self, name), 2))

    def build(self, x: Node) -> Node:
        words, (height, width) = ceil_div(self.channels, WORD_BITS), per_axis(self.kernel_size, 2)
        if x.dtype != INT32 or x.ndim != 4 or x.shape[-1] != words:
            raise ShapeError(f"needs a map of {self.channels} bits in int32 words.\nPut a PackedSign before it.")
        shape = (self.filters, words, height, width)
        kernel = self.param("weight", shape, "zeros", kind="state", order=(2, 3, 1, 0), dtype=INT32)
        differing = differing_conv(x, kernel, self.strides, self.padding, self.dilation_rate)
        y = _output(self, differing, self.channels * height * width)
        return moveaxis(y, -1, 1) if self.data_format == "channels_first" else y

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return [Layout(self.data_format == "channels_first")]


Packed = PackedDense | PackedConv2D


def _check_settings(layer: Packed, *counts: str) -> None:
    for name in counts:
        setattr(layer, name, positive_integer(layer, name, getattr(layer, name)))
    check_activation(layer, layer.activation)


def _output(layer: Packed, differing: Node, fan_in: int) -> Node:
    y = (fan_in - 2 * differing).astype(FLOAT32)
    if layer.count_matches:
        y = matches(y, fan_in)
    if layer.use_scale:
        y = y * layer.param("scale", y.shape[-1:], "ones")
    if layer.use_bias:
        y = y + layer.param("bias", y.shape[-1:], "zeros")
    return activate(y, layer.activation)
