"""Functions of each element that are no public ops."""

import math

from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.elementwise import cos, equal, exp, floor, floor_divide, log, mod, not_equal, sin, sqrt, tanh, where
from nbnn.graph.functions import expm1, log1p
from nbnn.graph.node import Node


def truncated(x: Node) -> Node:
    return where(x < 0, -floor(-x), floor(x))


def truncated_divide(a: Node, b: Node) -> Node:
    """Rounded towards 0, as in C."""
    if is_float(a.dtype) or is_float(b.dtype):
        return truncated(a / b)
    whole = floor_divide(a, b)
    return whole + ((whole < 0) & not_equal(mod(a, b), 0))


def gelu_tanh(x: Node) -> Node:
    return x * 0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def tan(x: Node) -> Node:
    return sin(x) / cos(x)


def atan(x: Node) -> Node:
    x = x.astype(FLOAT32)
    small = where(abs(x) > 1, 1 / abs(x), abs(x))
    # Half of the angle, and half again, is small enough for a short series.
    for _ in range(2):
        small = small / (1 + sqrt(1 + small * small))
    square = small * small
    angle = 4 * small * (1 - square * (1 / 3 - square * (1 / 5 - square * (1 / 7 - square * (1 / 9)))))
    angle = where(abs(x) > 1, math.pi / 2 - angle, angle)
    return custom_gradient(where(x < 0, -angle, angle), {x: lambda dy: dy / (1 + x * x)})


def atan2(y: Node, x: Node) -> Node:
    is_steep = abs(y) > abs(x)
    over, under = where(is_steep, x, y), where(is_steep, y, x)
    angle = atan(over / where(equal(under, 0), 1, under))
    half_turn = where(y < 0, -math.pi, math.pi)
    return where(is_steep, half_turn * 0.5 - angle, where(x < 0, angle + half_turn, angle))


def asin(x: Node) -> Node:
    return 2 * atan(x / (1 + sqrt((1 - x) * (1 + x))))


def acos(x: Node) -> Node:
    return 2 * atan(sqrt(1 - x) / sqrt(1 + x))


def sinh(x: Node) -> Node:
    return (expm1(x) - expm1(-x)) * 0.5


def cosh(x: Node) -> Node:
    return (exp(x) + exp(-x)) * 0.5


def asinh(x: Node) -> Node:
    x = x.astype(FLOAT32)
    size = where(abs(x) > 1e8, log(abs(x)) + math.log(2), log1p(abs(x) + x * x / (1 + sqrt(1 + x * x))))
    return custom_gradient(where(x < 0, -size, size), {x: lambda dy: dy / sqrt(1 + x * x)})


def acosh(x: Node) -> Node:
    return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))


def atanh(x: Node) -> Node:
    return (log1p(x) - log1p(-x)) * 0.5
