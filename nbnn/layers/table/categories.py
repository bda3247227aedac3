"""Turns numbers of categories into features."""

from nbnn.graph import ops
from nbnn.graph.composed.entropies import class_numbers
from nbnn.graph.node import Node
from nbnn.graph.sizes import equal, holds
from nbnn.network.arguments import one_of, positive_integer
from nbnn.network.layer import Layer

MODES = ("one_hot", "multi_hot", "count")


def encoded(indices: Node, depth: int, mode: str) -> Node:
    """An index outside 0 to `depth - 1` sets nothing. A last axis of size 1 gives way to the categories."""
    # Only "one_hot" gives another result for that, so only it asks a free axis.
    is_single = indices.ndim > 1 and (
        holds(equal(indices.shape[-1], 1)) if mode == "one_hot" else indices.shape[-1] == 1
    )
    hot = ops.one_hot(indices[..., 0] if is_single else indices, depth)
    if mode == "one_hot" or indices.ndim == 1 or is_single:
        return hot
    return (ops.sum if mode == "count" else ops.max)(hot, -2)


class CategoryEncoding(Layer):
    """Integers from 0 to `num_tokens - 1`, as floats: (..., n) -> (..., num_tokens).

    "multi_hot" marks and "count" counts the tokens along the last axis. "one_hot" keeps that axis if it is over 1.
    """

    num_tokens: int
    output_mode: str = "multi_hot"

    def __post_init__(self) -> None:
        self.num_tokens = positive_integer(self, "num_tokens", self.num_tokens)
        one_of(self, "output_mode", self.output_mode, MODES)

    @property
    def _id_limit(self) -> tuple[str, int] | None:
        return ("num_tokens", self.num_tokens) if type(self).build is CategoryEncoding.build else None

    def build(self, x: Node) -> Node:
        return encoded(class_numbers(x, self.num_tokens), self.num_tokens, self.output_mode)
