"""Rounding."""

from nbnn.graph.dtype import is_float
from nbnn.graph.elementwise import equal, floor, not_equal
from nbnn.graph.node import Node, Operand, constant


def ceil(x: Operand) -> Node:
    """The smallest whole number that is not below x. Floats stay floats."""
    return -floor(-constant(x))


def round_to_even(x: Operand) -> Node:
    """The nearest whole number, and of two the even one. It has no slope: `round_ste` has."""
    below = floor(x)
    if not is_float(below.dtype):
        return below
    excess, half = x - below, below * 0.5
    return below + ((excess > 0.5) | (equal(excess, 0.5) & (floor(half) < half)))


def isnan(x: Node) -> Node:
    """True where x is NaN."""
    return not_equal(x, x)
