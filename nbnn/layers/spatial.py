"""What the layers that work on maps share: either order of channels."""

from collections.abc import Sequence
from typing import ClassVar

from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.movement import moveaxis
from nbnn.graph.node import Node
from nbnn.network.arguments import one_of
from nbnn.network.layer import DATA_FORMATS, Layer
from nbnn.network.tensor import Layout, Tensor


class MapLayer(Layer):
    """A subclass has the field `data_format`, and writes `transform` for channels-last maps."""

    rank: ClassVar[int] = 2
    """How many axes lie between the batch and the channels."""

    def __post_init__(self) -> None:
        self.data_format: str | None
        one_of(self, "data_format", self.data_format, DATA_FORMATS)

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if self.data_format is None and self.is_fresh and inputs[0].layout.channels_first:
            self.data_format = "channels_first"

    def build(self, x: Node) -> Node:
        if x.ndim != self.rank + 2:
            lengths = ("length", "height, width", "depth, height, width")[self.rank - 1]
            axes = f"channels, {lengths}" if self.data_format == "channels_first" else f"{lengths}, channels"
            raise ShapeError(f"needs a map of (batch, {axes}).\nGive the input these axes, or add a Reshape.")
        x = x.astype(FLOAT32)
        if self.data_format != "channels_first":
            return self.transform(x)
        try:
            return moveaxis(self.transform(moveaxis(x, 1, -1)), -1, 1)
        except ShapeError as error:
            if error.axis:  # It counts the axes of the moved map.
                error.axis = error.axis % (x.ndim - 1) + 1
            raise

    def transform(self, x: Node) -> Node:
        raise NotImplementedError

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return [Layout(self.data_format == "channels_first" and outputs[0].ndim > 2)]
