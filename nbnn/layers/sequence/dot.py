"""Products of two tensors, row by row."""

from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.shapes import may_equal, normalize_axis
from nbnn.layers.merge_layer import inverse_norm
from nbnn.network.arguments import integer
from nbnn.network.layer import Layer


class Dot(Layer):
    """Sums products along one axis of each input: (batch, *others of the first, *others of the second), or (batch, 1).

    With `normalize`, the results are cosines.
    """

    axes: int | Sequence[int]
    normalize: bool = False

    family = "merge"

    def __post_init__(self) -> None:
        axes = self.axes if isinstance(self.axes, Sequence) else (self.axes, self.axes)
        if len(axes) != 2:
            raise ValueError(f"Dot needs one axis, or one for each of its two inputs, but got {self.axes!r}.")
        self.axes = tuple(integer(self, "axes", axis) for axis in axes)

    def build(self, first: Node, second: Node) -> Node:
        assert isinstance(self.axes, Sequence)
        a, b = (self._summed_axis_last(x, axis) for x, axis in zip((first, second), self.axes, strict=True))
        if not may_equal(a.shape[-1], b.shape[-1]):
            raise ShapeError(f"needs equal sizes on the axes {self.axes}.")
        left, right = (ops.reshape(x, (x.shape[0], -1, x.shape[-1])) for x in (a, b))
        shape = (*a.shape[1:-1], *b.shape[1:-1]) or (1,)
        return ops.reshape(left @ ops.moveaxis(right, 1, 2), (a.shape[0], *shape))

    def _summed_axis_last(self, x: Node, axis: int) -> Node:
        if normalize_axis(axis, x.ndim) == 0:
            raise ShapeError("cannot sum along axis 0, which is the batch.", axis=0)
        moved = ops.moveaxis(x.astype(FLOAT32), axis, -1)
        return moved * inverse_norm(moved) if self.normalize else moved
