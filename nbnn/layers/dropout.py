"""Dropout."""

from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph import random
from nbnn.graph.node import FLOAT, Node
from nbnn.layers.arguments import integer, number
from nbnn.layers.layer import Layer
from nbnn.layers.tracing import current_trace


class Dropout(Layer):
    """In training, zeroes a share `rate` of the elements and scales up the rest.

    `noise_shape` includes the batch. It has 1 for an axis along which the choice is shared, and None for the others.
    """

    rate: float
    noise_shape: Sequence[int | None] | None = None
    seed: int | None = None

    family = "regularization"

    def __post_init__(self) -> None:
        self.rate = number(self, "rate", self.rate, 0, 1)
        if self.rate == 1:
            raise ValueError("Dropout needs a rate below 1: it is the share that is dropped, not the share kept.")
        if self.seed is not None:
            self.seed = integer(self, "seed", self.seed)

    def build(self, x: Node) -> Node:
        x, noise_shape = x.astype(FLOAT), self.noise_shape or x.shape
        if len(noise_shape) != x.ndim:
            raise ShapeError(f"needs one entry for each axis in noise_shape, but got {self.noise_shape}.")
        key = random.fold_in(current_trace().next_key(), (self.seed or 0) % 2**31)
        sizes = [given or size for given, size in zip(noise_shape, x.shape, strict=True)]
        dropped = random.dropout(key, x, self.rate, sizes)
        return dropped if self.training and self.rate else x
