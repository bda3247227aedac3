"""Layers that rearrange each row."""

import math
from collections.abc import Sequence

import numpy as np

from nbnn.graph.movement import moveaxis, reshape
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape, is_known
from nbnn.layers.arguments import one_of
from nbnn.layers.layer import Layer
from nbnn.layers.spatial import DATA_FORMATS
from nbnn.layers.tensor import Layout, Tensor


def _flattened(channels_last: Shape) -> Layout:
    """The layout of a map's features, or none in particular if this is no map."""
    size = math.prod(channels_last)
    if len(channels_last) < 3 or not is_known(size) or channels_last[-1] in (1, size):
        return Layout()
    return Layout(feature_order=np.arange(size).reshape(-1, channels_last[-1]).T.ravel())


def _reshaped(x: Tensor, y: Node) -> Layout:
    if y.shape == x.node.shape:
        return x.layout
    if x.layout.channels_first:
        return Layout(channels_first=y.ndim > 2)
    return _flattened(x.node.shape[1:]) if y.ndim == 2 else Layout()


class Flatten(Layer):
    """(batch, ...) -> (batch, features), in C order. `data_format="channels_first"` moves the channels last first."""

    data_format: str | None = None

    family = "shape"

    def __post_init__(self) -> None:
        one_of(self, "data_format", self.data_format, DATA_FORMATS)

    def build(self, x: Node) -> Node:
        if self.data_format == "channels_first" and x.ndim > 2:
            x = moveaxis(x, 1, -1)
        return reshape(x, (x.shape[0], -1))

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        shape = inputs[0].node.shape
        if self.data_format == "channels_first" and len(shape) > 2:
            return [_flattened((*shape[2:], shape[1]))]
        return [_reshaped(inputs[0], outputs[0])]


class Reshape(Layer):
    """(batch, ...) -> (batch, *target_shape). One size may be -1."""

    target_shape: Sequence[int]

    family = "shape"

    def __post_init__(self) -> None:
        self.target_shape = tuple(self.target_shape)

    def build(self, x: Node) -> Node:
        return reshape(x, (x.shape[0], *self.target_shape))

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return [_reshaped(inputs[0], outputs[0])]
