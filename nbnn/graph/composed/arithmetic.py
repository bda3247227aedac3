"""Rounding, remainders, and the sine and the cosine."""

import math

from nbnn.graph.composed.parts import custom_gradient
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import clip, equal, floor, not_equal, where
from nbnn.graph.node import Node, Operand, constant

# They add up to pi. The first three have 8 bits each, so that their products with a count of half turns are exact.
_PI_PARTS = (201 / 2**6, 253 / 2**18, 170 / 2**26, math.pi - 201 / 2**6 - 253 / 2**18 - 170 / 2**26)


def ceil(x: Operand) -> Node:
    return -floor(-constant(x))


def round_to_even(x: Operand) -> Node:
    """The nearest whole number, and of two the even one. It has no slope: `round_ste` has."""
    below = floor(x)
    excess = x - below
    return below + ((excess > 0.5) | (equal(excess, 0.5) & _is_odd(below)))


def floor_divide(a: Operand, b: Operand) -> Node:
    """`a // b`. Integers stay integers, and are exact up to 2**24."""
    a, b = constant(a), constant(b)
    estimate = floor(a / b)
    if FLOAT32 in (a.dtype, b.dtype):
        return estimate
    # A device may multiply by the reciprocal, and then end just beside a whole number.
    whole = estimate.astype(INT32)
    left = where(b < 0, whole * b - a, a - whole * b)
    return whole + (left >= abs(b)) - (left < 0)


def mod(a: Operand, b: Operand) -> Node:
    """`a % b`, which has the sign of `b`."""
    return a - floor_divide(a, b) * b


def isnan(x: Node) -> Node:
    return not_equal(x, x)


def sin(x: Operand) -> Node:
    """Accurate to float32 rounding for angles up to 100,000."""
    angle = constant(x).astype(FLOAT32)
    return custom_gradient(_wave(angle, lead=0), {angle: lambda dy: dy * _wave(angle, lead=0.5)})


def cos(x: Operand) -> Node:
    """Accurate to float32 rounding for angles up to 100,000."""
    angle = constant(x).astype(FLOAT32)
    return custom_gradient(_wave(angle, lead=0.5), {angle: lambda dy: -dy * _wave(angle, lead=0)})


def central_sin(x: Node) -> Node:
    """The sine between -pi/2 and pi/2, by its series."""
    squared = x * x
    series = squared * (1 / math.factorial(13))
    for power in (11, 9, 7, 5, 3):
        series = (series + (-1) ** (power // 2) / math.factorial(power)) * squared
    return x + x * series


def _wave(x: Node, lead: float) -> Node:
    """sin(x + lead * pi)."""
    half_turns = floor(x * (1 / math.pi) + (lead + 0.5))
    removed = half_turns - lead
    for part in _PI_PARTS:
        x = x - removed * part
    # Nothing is left of the phase of a huge angle, but its sine must still be in range.
    y = clip(central_sin(clip(x, -2, 2)), -1, 1)
    return where(_is_odd(half_turns), -y, y)


def _is_odd(whole: Node) -> Node:
    half = whole * 0.5
    return floor(half) < half
