"""Reading and adding to rows that are chosen by computed indices."""

from dataclasses import dataclass

from nbnn.graph import sizes
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import clip, equal
from nbnn.graph.movement import expand_dims, reshape
from nbnn.graph.node import Node, Operand, Primitive, arange, constant


@dataclass(frozen=True)
class Gather(Primitive):
    """The rows of a table at the given indices, which are in range."""

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        table, indices = node.inputs
        rows = reshape(dy, (indices.size, *table.shape[1:]))
        return Node(ScatterAdd(), (rows, reshape(indices, (-1,))), table.shape, FLOAT32)


@dataclass(frozen=True)
class ScatterAdd(Primitive):
    """Zeros, with each row of the first input added, in order, at its index in the second."""

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        return take(dy, node.inputs[1])


def take(table: Operand, indices: Node) -> Node:
    """The rows `table[indices]`. Indices are clipped into range, so none reads outside the table."""
    table = constant(table)
    indices = clip(indices.astype(INT32), 0, sizes.minimum(table.shape[0], 2**31) - 1)
    return Node(Gather(), (table, indices), indices.shape + table.shape[1:], table.dtype)


def one_hot(indices: Node, classes: int) -> Node:
    """A new last axis with 1 at each index and 0 elsewhere."""
    return equal(expand_dims(indices, -1), arange(classes)).astype(FLOAT32)
