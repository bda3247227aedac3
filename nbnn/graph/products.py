"""Sums of products: the one primitive behind dense layers and convolutions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32, DType, computed_in, promoted
from nbnn.graph.movement import broadcast_to, expand_dims, squeeze
from nbnn.graph.node import Node, Operand, Primitive, constant
from nbnn.graph.shapes import broadcast_shapes, may_equal, public

Labels = tuple[str, ...]


@dataclass(frozen=True)
class Contract(Primitive):
    """An einsum of two inputs. Each label names an axis in at least two of the three arrays, and in none twice.

    `term` is the scalar function whose values are summed: multiply, or differing_bits for ints. The inputs are widened
    to `accumulator`, in which the terms are made and summed. A device may round the factors to `precision` first.
    """

    left: Labels
    right: Labels
    result: Labels
    term: str = "multiply"
    accumulator: DType = FLOAT32
    precision: str = "float32"

    def count_terms(self, node: Node) -> int:
        sizes = zip((*self.left, *self.right), (*node.inputs[0].shape, *node.inputs[1].shape), strict=True)
        return math.prod(dict(sizes).values())

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        a, b = node.inputs
        if index == 0:
            return contract(dy, self.result, b, self.right, self.left)
        return contract(a, self.left, dy, self.result, self.right)


def contract(
    a: Node, left: Sequence[str], b: Node, right: Sequence[str], result: Sequence[str], term: str = "multiply"
) -> Node:
    sizes = dict(zip(left, a.shape, strict=True))
    for axis, (label, size) in enumerate(zip(right, b.shape, strict=True)):
        if not may_equal(sizes.setdefault(label, size), size):
            mine = list(left).index(label)
            raise ShapeError(
                f"cannot multiply {public(a.shape)} by {public(b.shape)}: "
                f"axis {mine} of the first must equal axis {axis} of the second.",
                axis=mine,
            )
    dtype = promoted([a.dtype, b.dtype])
    primitive = Contract(tuple(left), tuple(right), tuple(result), term, wide := computed_in(dtype))
    total = Node(primitive, (a.astype(wide), b.astype(wide)), [sizes[label] for label in result], wide)
    return total if dtype == wide else total.astype(dtype)


def labels(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def matmul(a: Operand, b: Operand) -> Node:
    """NumPy's matrix product: leading axes are stacks, and broadcast."""
    a, b = constant(a), constant(b)
    if not (a.ndim and b.ndim):
        raise ShapeError("cannot take the matrix product of a scalar.")
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1)
    if b.ndim == 2:
        rows = labels("row", a.ndim - 1)
        return contract(a, [*rows, "k"], b, "kn", [*rows, "n"])
    if a.ndim == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    stacks = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    a, b = (broadcast_to(x, stacks + x.shape[-2:]) for x in (a, b))
    lead = labels("stack", len(stacks))
    return contract(a, [*lead, *"mk"], b, [*lead, *"kn"], [*lead, *"mn"])
