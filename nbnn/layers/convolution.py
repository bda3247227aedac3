"""Convolution layers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

from nbnn.errors import ShapeError
from nbnn.graph.convolution import conv
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape, is_known
from nbnn.graph.windows import Padding, per_axis
from nbnn.layers.activation import ActivationSpec, activate, check_activation
from nbnn.layers.spatial import MapLayer
from nbnn.network.arguments import PADDING_WORDS, checked_padding, positive_integer, sizes_per_axis
from nbnn.network.initializers import Initializer
from nbnn.network.regularizers import RegularizerSpec


class Filtering(MapLayer):
    """What all kinds of convolution share. Each declares its own fields, since Keras orders them differently."""

    _: KW_ONLY
    bias_regularizer: RegularizerSpec = None
    activity_regularizer: RegularizerSpec = None

    family = "convolution"
    padding_words: ClassVar[tuple[str, ...]] = PADDING_WORDS

    def __post_init__(self) -> None:
        self.kernel_size: int | Sequence[int]
        self.strides: int | Sequence[int]
        self.dilation_rate: int | Sequence[int]
        self.padding: Padding
        self.activation: ActivationSpec
        self.use_bias: bool
        self.bias_initializer: str | Initializer
        super().__post_init__()
        for name in ("filters", "groups", "depth_multiplier"):
            if name in vars(self):
                setattr(self, name, positive_integer(self, name, getattr(self, name)))
        for name in ("kernel_size", "strides", "dilation_rate"):
            setattr(self, name, sizes_per_axis(self, name, getattr(self, name), self.rank))
        self.padding = checked_padding(self, self.padding, self.rank, self.padding_words)
        check_activation(self, self.activation)

    @property
    def window_padding(self) -> Padding:
        """The padding as `ops.conv` takes it. "causal" puts all of it before, so that no output sees a later input."""
        if self.padding != "causal":
            return self.padding
        each_axis = zip(per_axis(self.kernel_size, self.rank), per_axis(self.dilation_rate, self.rank), strict=True)
        return [((size - 1) * gap, 0) for size, gap in each_axis]

    def _kernel(
        self, role: str, sizes: Shape, kind: str = "kernel", window: int | None = None, limit: float | None = None
    ) -> Node:
        """Files hold it as (first, second, *window), for the two `sizes`. The node is (*window, second, first).

        `kind` is the stem of the settings that have its initializer and its regularizer.
        """
        init, regularizer = getattr(self, f"{kind}_initializer"), getattr(self, f"{kind}_regularizer")
        shape = (*sizes, *per_axis(window or self.kernel_size, self.rank))
        return self.param(role, shape, init, order=(*range(2, len(shape)), 1, 0), limit=limit, regularizer=regularizer)

    def _convolved(self, x: Node, kernel: Node, groups: int) -> Node:
        return conv(x, kernel, self.strides, self.window_padding, self.dilation_rate, groups)

    def _finished(self, y: Node) -> Node:
        if self.use_bias:
            y = y + self.param("bias", y.shape[-1:], self.bias_initializer, regularizer=self.bias_regularizer)
        return self._with_activity_penalty(activate(y, self.activation), self.activity_regularizer)


def check_groups(channels: int, filters: int, groups: int) -> None:
    if is_known(channels) and (channels % groups or filters % groups):
        raise ShapeError(f"cannot split {channels} channels and {filters} filters into {groups} groups.")


class Convolution(Filtering):
    """A convolution of any `rank`. A subclass declares `strides` and `dilation_rate` again, for their defaults."""

    filters: int
    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: Padding = "valid"
    data_format: str | None = None
    dilation_rate: int | Sequence[int] = 1
    groups: int = 1
    activation: ActivationSpec = None
    use_bias: bool = True
    kernel_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    _: KW_ONLY
    kernel_regularizer: RegularizerSpec = None

    prefix = "conv"

    def kernel_for(self, x: Node, limit: float | None = None) -> Node:
        """(*window, channels / groups, filters)."""
        check_groups(x.shape[-1], self.filters, self.groups)
        return self._kernel("weight", (self.filters, x.shape[-1] // self.groups), limit=limit)

    def transform(self, x: Node) -> Node:
        return self._finished(self._convolved(x, self.kernel_for(x), self.groups))


class Conv2D(Convolution):
    """(batch, height, width, channels) -> (batch, rows, columns, filters). The weight is (out, in, kh, kw)."""

    strides: int | Sequence[int] = (1, 1)
    dilation_rate: int | Sequence[int] = (1, 1)
