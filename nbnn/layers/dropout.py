"""Dropout, and noise."""

from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph import ops, random
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.network.arguments import integer, number
from nbnn.network.layer import Layer
from nbnn.network.trace import current_trace


def checked_rate(layer: Layer, name: str, rate: float) -> float:
    if number(layer, name, rate, 0, 1) == 1:
        raise ValueError(f"{layer.title} needs a {name} below 1: it is the share that is dropped, not the share kept.")
    return float(rate)


def _key(seed: int | None) -> Node:
    return ops.fold_in(current_trace().next_key(), (seed or 0) % 2**31)


def dropout_factors(layer: Layer, rate: float, shape: Sequence[int], seed: int | None) -> Node | None:
    """For layers with dropout inside: what to multiply by, or None if nothing is dropped."""
    if not (rate and layer.training):
        return None
    return ops.where(ops.random_uniform(_key(seed), shape) >= rate, 1 / (1 - rate), 0.0)


class Dropout(Layer):
    """In training, zeroes a share `rate` of the elements and scales up the rest.

    `noise_shape` includes the batch. It has 1 for an axis along which the choice is shared, and None for the others.
    """

    rate: float
    noise_shape: Sequence[int | None] | None = None
    seed: int | None = None

    family = "regularization"

    def __post_init__(self) -> None:
        self.rate = checked_rate(self, "rate", self.rate)
        if self.seed is not None:
            self.seed = integer(self, "seed", self.seed)

    def build(self, x: Node) -> Node:
        x, noise_shape = x.astype(FLOAT32), self.noise_shape or x.shape
        if len(noise_shape) != x.ndim:
            raise ShapeError(f"needs one entry for each axis in noise_shape, but got {self.noise_shape}.")
        sizes = [given or size for given, size in zip(noise_shape, x.shape, strict=True)]
        dropped = random.dropout(_key(self.seed), x, self.rate, sizes)
        return dropped if self.training and self.rate else x


class GaussianNoise(Layer):
    """In training, adds noise with a mean of 0 and the deviation `stddev`."""

    stddev: float
    seed: int | None = None

    family = "regularization"
    prefix = "noise"

    def __post_init__(self) -> None:
        self.stddev = number(self, "stddev", self.stddev, 0)
        if self.seed is not None:
            self.seed = integer(self, "seed", self.seed)

    def build(self, x: Node) -> Node:
        x, key = x.astype(FLOAT32), _key(self.seed)
        return x + ops.random_normal(key, x.shape) * self.stddev if self.training and self.stddev else x
