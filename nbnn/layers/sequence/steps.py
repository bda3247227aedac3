"""Small layers that repeat, reorder or drop along the steps."""

from collections.abc import Sequence
from dataclasses import field

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.layers.dropout import Dropout
from nbnn.layers.sequence.embedding import require_sequence
from nbnn.network import layouts
from nbnn.network.arguments import is_integer, positive_integer
from nbnn.network.layer import Layer
from nbnn.network.tensor import Layout, Tensor


class RepeatVector(Layer):
    """(batch, features) -> (batch, n, features)."""

    n: int

    family = "shape"

    def __post_init__(self) -> None:
        self.n = positive_integer(self, "n", self.n)

    def build(self, x: Node) -> Node:
        if x.ndim != 2:
            raise ShapeError("needs (batch, features).")
        return ops.broadcast_to(x[:, None], (x.shape[0], self.n, x.shape[1]))


class Permute(Layer):
    """Reorders the axes after the batch, which count from 1: `Permute((2, 1))` swaps steps and features."""

    dims: Sequence[int]

    family = "shape"

    def __post_init__(self) -> None:
        dims = self.dims
        if not (isinstance(dims, Sequence) and all(map(is_integer, dims)) and {*dims} == {*range(1, len(dims) + 1)}):
            raise ValueError(f"Permute needs each axis after the batch once, counted from 1, but got {dims!r}.")
        self.dims = tuple(map(int, dims))

    def build(self, x: Node) -> Node:
        return ops.transpose(x, (0, *self.dims))

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return [layouts.transposed(inputs[0], (0, *self.dims))]


class SpatialDropout1D(Dropout):
    """Drops whole features: the same ones at every step of a row."""

    noise_shape: Sequence[int | None] | None = field(default=(None, 1, None), init=False)

    prefix = "dropout"

    def build(self, x: Node) -> Node:
        require_sequence(x)
        return super().build(x)
