"""Layers that rearrange each row."""

from collections.abc import Iterable, Sequence

from nbnn.errors import ShapeError
from nbnn.graph.movement import moveaxis, reshape
from nbnn.graph.node import Node
from nbnn.network.arguments import is_integer, one_of
from nbnn.network.layer import DATA_FORMATS, Layer
from nbnn.network.layouts import flattened, reshaped
from nbnn.network.tensor import Layout, Tensor


class Flatten(Layer):
    """(batch, ...) -> (batch, features), in C order. `data_format="channels_first"` moves the channels last first."""

    data_format: str | None = None

    family = "shape"

    def __post_init__(self) -> None:
        one_of(self, "data_format", self.data_format, DATA_FORMATS)

    @property
    def _only_rearranges(self) -> bool:
        return type(self).build is Flatten.build

    def build(self, x: Node) -> Node:
        if self.data_format == "channels_first" and x.ndim > 2:
            x = moveaxis(x, 1, -1)
        return reshape(x, (x.shape[0], -1))

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        shape = inputs[0].node.shape
        if self.data_format == "channels_first" and len(shape) > 2:
            return [flattened((*shape[2:], shape[1]))]
        return [reshaped(inputs[0], outputs[0])]


class Reshape(Layer):
    """(batch, ...) -> (batch, *target_shape). One size may be -1."""

    target_shape: Sequence[int]

    family = "shape"

    def __post_init__(self) -> None:
        sizes = tuple(self.target_shape) if isinstance(self.target_shape, Iterable) else (self.target_shape,)
        if not all(is_integer(size) and (size > 0 or size == -1) for size in sizes) or sizes.count(-1) > 1:
            raise ShapeError(
                f"Reshape needs positive sizes without the batch, and at most one -1, but got {self.target_shape!r}."
            )
        self.target_shape = tuple(map(int, sizes))

    @property
    def _only_rearranges(self) -> bool:
        return type(self).build is Reshape.build

    def build(self, x: Node) -> Node:
        return reshape(x, (x.shape[0], *self.target_shape))

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return [reshaped(inputs[0], outputs[0])]
