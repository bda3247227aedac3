"""Counter-based random numbers: a hash of a key and a position, so every back end draws the same bits."""

import math
from collections.abc import Sequence

from nbnn.graph.build_context import building
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import typed_map, where
from nbnn.graph.movement import broadcast_to, reshape
from nbnn.graph.node import Node, Operand, arange
from nbnn.graph.op_listener import heard_as


def _xor(a: Operand, b: Operand) -> Node:
    return typed_map("xor", INT32, a, b)


def _shift_right(x: Node, bits: int) -> Node:
    return typed_map("shift_right", INT32, x, bits)


def _scramble(x: Node) -> Node:
    """MurmurHash3's finalizer: a permutation of the 32-bit integers in which each bit affects every other."""
    for bits, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = _xor(x, _shift_right(x, bits)) * (factor - 2**32)
    return _xor(x, _shift_right(x, 16))


@heard_as("fold_in")
def fold_in(key: Node, number: Operand) -> Node:
    """A new key, for a step or a layer. A key is an int32 scalar."""
    with building(wraps=True):
        return _scramble(_scramble(key + 0x3C6EF372) + number)


@heard_as("random_uniform")
def uniform(key: Node, shape: Sequence[int]) -> Node:
    """Floats in [0, 1)."""
    counter = reshape(arange(math.prod(shape)), shape)
    # The key enters twice, or two keys would give shifted copies of one stream.
    with building(wraps=True):
        bits = _scramble(_xor(_scramble(counter + key), key))
    return _shift_right(bits, 8) * 2.0**-24


def dropout(key: Node, x: Node, rate: float, noise_shape: Sequence[int]) -> Node:
    """Zero a share `rate` of the elements and scale up the rest. Axes of size 1 in `noise_shape` share the choice."""
    kept = heard_as("broadcast_to")(broadcast_to)(uniform(key, noise_shape) >= rate, x.shape)
    return where(kept, x * (1 / (1 - rate)), 0)
