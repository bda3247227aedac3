"""The layer that marks steps as padding."""

from typing import Any

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.shapes import public
from nbnn.network import masks
from nbnn.network.arguments import number
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.tensor import Tensor


class Masking(Layer):
    """Marks the steps whose features all equal `mask_value` as padding, and zeroes them.

    Called on `[x, mask]`, it takes the padding from that mask of (batch, steps), which is true at the real steps.
    """

    mask_value: float = 0.0

    family = "shape"

    def __post_init__(self) -> None:
        self.mask_value = number(self, "mask_value", self.mask_value)

    def build(self, x: Node, given: Node | None = None) -> Node:
        if x.ndim < 2:
            raise ShapeError("needs (batch, steps, ...).")
        if given is None:
            given = ops.not_equal(x, self.mask_value).sum(range(2, x.ndim))
        elif given.ndim == 3 and given.shape[2] == 1:
            given = given[:, :, 0]
        if not masks.fits(given, x):
            raise ShapeError(f"needs a mask of (batch, steps), but got {public(given.shape)}.")
        mask = given.astype(bool)
        return self.with_mask(masks.filled(x, mask), mask)


def masked(x: Tensor, mask: Any) -> Tensor:
    """What a call's `mask=` becomes: one more layer, which files and edits treat like any other."""
    return x if mask is None else Masking()(x, *as_tensors(mask, "mask="))
