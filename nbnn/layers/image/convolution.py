"""Transposed, depthwise and separable convolutions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from nbnn.graph.convolution import conv, conv_transpose
from nbnn.graph.node import Node
from nbnn.graph.windows import Padding, Window, as_pair, per_axis
from nbnn.layers.activation import ActivationSpec
from nbnn.layers.convolution import Filtering, check_groups
from nbnn.network.arguments import is_integer
from nbnn.network.initializers import Initializer
from nbnn.network.regularizers import RegularizerSpec


class TransposedConvolution(Filtering):
    """Of any `rank`. A subclass declares `strides` and `dilation_rate` again, for their defaults."""

    filters: int
    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: Padding = "valid"
    output_padding: int | Sequence[int] | None = None
    data_format: str | None = None
    dilation_rate: int | Sequence[int] = 1
    activation: ActivationSpec = None
    use_bias: bool = True
    kernel_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    groups: int = 1
    _: KW_ONLY
    kernel_regularizer: RegularizerSpec = None

    prefix = "conv_transpose"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (given := self.output_padding) is None:
            return
        extras = given if isinstance(given, Sequence) else [given] * self.rank
        limits = tuple(max(window.stride, window.dilation) for window in self._windows())
        fitting = [is_integer(extra) and 0 <= extra < limit for extra, limit in zip(extras, limits, strict=False)]
        if len(extras) != self.rank or not all(fitting):
            raise ValueError(
                f"{type(self).__name__} needs one integer or {self.rank} for output_padding, from 0 to less than "
                f"its strides or dilation_rate, {limits}, but got {given!r}."
            )
        self.output_padding = tuple(map(int, extras))

    def transform(self, x: Node) -> Node:
        check_groups(x.shape[-1], self.filters, self.groups)
        kernel = self._kernel("weight", (x.shape[-1], self.filters // self.groups))
        paddings = [self.padding] * self.rank if isinstance(self.padding, str | int) else self.padding
        extras = [None] * self.rank if self.output_padding is None else per_axis(self.output_padding, self.rank)
        cropping = list(map(_cropping, self._windows(), paddings, extras))
        strides, gaps = per_axis(self.strides, self.rank), per_axis(self.dilation_rate, self.rank)
        return self._finished(conv_transpose(x, kernel, strides, cropping, gaps, self.groups))

    def _windows(self) -> list[Window]:
        settings = (per_axis(each, self.rank) for each in (self.kernel_size, self.strides, self.dilation_rate))
        return [Window(size, stride, dilation=gap) for size, stride, gap in zip(*settings, strict=True)]


class Conv2DTranspose(TransposedConvolution):
    """Spreads each pixel over a window, so `strides` enlarge the map. The weight is (in, out / groups, kh, kw).

    "same" gives `strides` times the height and width. Integer `padding` is cropped from the result and
    `output_padding` is added at its far ends, as in PyTorch.
    """

    strides: int | Sequence[int] = (1, 1)
    dilation_rate: int | Sequence[int] = (1, 1)


def _cropping(window: Window, padding: str | int | tuple[int, int], extra: int | None) -> tuple[int, int]:
    """What to cut from each end of all that the windows reach. A negative width extends it. The words are Keras's."""
    overlap = window.span - window.stride
    if padding == "valid":
        return 0, min(overlap, 0) if extra is None else -extra
    if padding == "same":
        total = overlap if extra is None else window.span - window.span % 2 - extra
        before = max(total // 2, 0)
        return before, total - before
    before, after = as_pair(padding)
    return before, after - (extra or 0)


class DepthwiseConvolution(Filtering):
    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: Padding = "valid"
    depth_multiplier: int = 1
    data_format: str | None = None
    dilation_rate: int | Sequence[int] = 1
    activation: ActivationSpec = None
    use_bias: bool = True
    depthwise_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    _: KW_ONLY
    depthwise_regularizer: RegularizerSpec = None

    prefix = "depthwise"

    def transform(self, x: Node) -> Node:
        return self._finished(_channel_by_channel(self, x, "weight"))


class DepthwiseConv2D(DepthwiseConvolution):
    """Gives each channel `depth_multiplier` filters of its own. The weight is (in * depth_multiplier, 1, kh, kw)."""

    strides: int | Sequence[int] = (1, 1)
    dilation_rate: int | Sequence[int] = (1, 1)


class SeparableConvolution(Filtering):
    filters: int
    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: Padding = "valid"
    data_format: str | None = None
    dilation_rate: int | Sequence[int] = 1
    depth_multiplier: int = 1
    activation: ActivationSpec = None
    use_bias: bool = True
    depthwise_initializer: str | Initializer = "glorot_uniform"
    pointwise_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    _: KW_ONLY
    depthwise_regularizer: RegularizerSpec = None
    pointwise_regularizer: RegularizerSpec = None

    prefix = "separable"

    def transform(self, x: Node) -> Node:
        y = _channel_by_channel(self, x, "depthwise_weight")
        mixing = self._kernel("pointwise_weight", (self.filters, y.shape[-1]), "pointwise", window=1)
        return self._finished(conv(y, mixing))


class SeparableConv2D(SeparableConvolution):
    """A `DepthwiseConv2D`, then a 1 x 1 `Conv2D`. It has a `depthwise_weight`, a `pointwise_weight` and one bias."""

    strides: int | Sequence[int] = (1, 1)
    dilation_rate: int | Sequence[int] = (1, 1)


def _channel_by_channel(layer: DepthwiseConvolution | SeparableConvolution, x: Node, role: str) -> Node:
    kernel = layer._kernel(role, (x.shape[-1] * layer.depth_multiplier, 1), "depthwise")
    return layer._convolved(x, kernel, groups=x.shape[-1])
