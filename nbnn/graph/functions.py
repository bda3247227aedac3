"""Activations and other functions that are composed of primitives, in forms that keep float32 accurate."""

import math
from collections.abc import Sequence

from nbnn.graph.autodiff import custom_gradient, stop_gradient
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.elementwise import (
    cast,
    equal,
    erf,
    exp,
    floor,
    in_float32,
    log,
    maximum,
    minimum,
    not_equal,
    result_type,
    sqrt,
    tanh,
    typed_map,
    where,
)
from nbnn.graph.movement import broadcast_to
from nbnn.graph.node import Node, Operand, Scalar, constant, full
from nbnn.graph.reductions import reduce_max
from nbnn.graph.shapes import broadcast_shapes
from nbnn.graph.sizes import is_free

_LARGEST_MULTIPLIED_POWER = 8


def rsqrt(x: Node) -> Node:
    """1 / sqrt(x)."""
    return 1 / sqrt(x)


def power(base: Operand, exponent: Operand) -> Node:
    """`base ** exponent`. A negative base needs a whole exponent.

    Integers stay integers under an exponent that is a Python int from 0 up. Other powers are floats.
    """
    dtype = result_type(base, exponent)
    if not is_float(dtype) and type(exponent) is int and exponent >= 0:
        return _whole_power(constant(base).astype(dtype), exponent)
    y = _float_power(constant(base).astype(FLOAT32), constant(exponent).astype(FLOAT32))
    return cast(y, dtype) if is_float(dtype) else y


def _whole_power(x: Node, exponent: int) -> Node:
    y = full(x.shape, 1, x.dtype)
    for bit in f"{exponent:b}":
        y = y * y * x if bit == "1" else y * y
    return y


def _float_power(x: Node, p: Node) -> Node:
    if isinstance(p.primitive, Scalar) and not p.ndim and not is_free(p.primitive.value):
        value = p.primitive.value
        if value == 0.5:
            return sqrt(x)
        if value == -0.5:
            return where(equal(x, -math.inf), 0, 1 / abs(sqrt(x)))
        if abs(value) <= _LARGEST_MULTIPLIED_POWER and value == int(value):
            return math.prod([x if value > 0 else 1 / x] * abs(int(value)), start=full(x.shape, 1))
    shape = broadcast_shapes([x.shape, p.shape])
    x, p = broadcast_to(x, shape), broadcast_to(p, shape)
    y = _signed_power(x, p)
    return custom_gradient(
        y,
        [
            (x, lambda dy: where(equal(p, 0), 0, dy * p * _signed_power(x, p - 1))),
            (p, lambda dy: where(equal(x, 0), 0, dy * y * log(x))),
        ],
    )


def _signed_power(x: Node, p: Node) -> Node:
    magnitude, is_whole = typed_map("power", FLOAT32, abs(x), p), equal(p, floor(p))
    signed = where(is_whole & not_equal(p * 0.5, floor(p * 0.5)), -magnitude, magnitude)
    return where(x < 0, where(is_whole | (equal(x, -math.inf) & equal(p, p)), signed, math.nan), magnitude)


@in_float32
def log1p(x: Node) -> Node:
    """log(1 + x), accurate near 0."""
    near_zero = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x * (1 / 7)))))))
    return custom_gradient(where(abs(x) < 1 / 16, near_zero, log(1 + x)), {x: lambda dy: dy / (1 + x)})


@in_float32
def expm1(x: Node) -> Node:
    """exp(x) - 1, accurate near 0."""
    half = tanh(x * 0.5)
    return custom_gradient(where(x < 1, 2 * half / (1 - half), exp(x) - 1), {x: lambda dy: dy * exp(x)})


def relu(x: Node) -> Node:
    """max(x, 0), with slope 0 at 0."""
    y = maximum(x, 0)
    # Testing y, and not x, lets the compiler drop x once the forward pass is done.
    return custom_gradient(y, {x: lambda dy: where(y > 0, dy, 0)})


def relu6(x: Node) -> Node:
    """x, limited to the range from 0 to 6."""
    y = minimum(maximum(x, 0), 6)
    return custom_gradient(y, {x: lambda dy: where((y > 0) & (y < 6), dy, 0)})


def leaky_relu(x: Node, negative_slope: Operand = 0.2) -> Node:
    """x above 0, and `negative_slope * x` below it."""
    return where(x > 0, x, x * negative_slope)


def elu(x: Node, alpha: float = 1.0) -> Node:
    """x above 0, and `alpha * (exp(x) - 1)` below it."""
    y = where(x > 0, x, alpha * expm1(x))
    return custom_gradient(y, {x: lambda dy: where(x > 0, dy, dy * (y + alpha))})


def selu(x: Node) -> Node:
    """An `elu` that is scaled to keep a mean of 0 and a variance of 1 (arXiv:1706.02515)."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@in_float32
def gelu(x: Node) -> Node:
    """The exact form, with erf."""

    def slope(dy: Node) -> Node:
        # Of -x, so that this erf is not the one of the forward pass, which would be kept in memory until now.
        return dy * (0.5 - 0.5 * erf(x * -math.sqrt(0.5)) + x * exp(x * x * -0.5) * (1 / math.sqrt(math.tau)))

    return custom_gradient(x * 0.5 * (1 + erf(x * math.sqrt(0.5))), {x: slope})


@in_float32
def sigmoid(x: Node) -> Node:
    """1 / (1 + exp(-x))."""
    # The rule uses the result, so that a gradient of this gradient does not go through an exponential that overflows.
    y: Node = custom_gradient(1 / (1 + exp(-x)), {x: lambda dy: dy * y * (1 - y)}, name="sigmoid")
    return y


def hard_sigmoid(x: Node) -> Node:
    """A straight line from 0 at x = -3 to 1 at x = 3, and flat beyond."""
    return relu6(x + 3) / 6


def silu(x: Node) -> Node:
    """x * sigmoid(x), also called swish."""
    return x * sigmoid(x)


@in_float32
def softplus(x: Node) -> Node:
    """log(1 + exp(x)), without overflow."""
    return custom_gradient(maximum(x, 0) + log1p(exp(-abs(x))), {x: lambda dy: dy * sigmoid(x)})


def softsign(x: Node) -> Node:
    """x / (1 + |x|)."""
    return x / (1 + abs(x))


def _shifted(x: Node, axis: int | Sequence[int]) -> Node:
    return x - stop_gradient(reduce_max(x, axis, keepdims=True))


@in_float32
def softmax(x: Node, axis: int | Sequence[int] = -1) -> Node:
    """exp(x), scaled to sum to 1 along `axis`. Large values do not overflow."""
    powers = exp(_shifted(x, axis))
    y = powers * (1 / powers.sum(axis, keepdims=True))
    name = "softmax" if axis in (-1, x.ndim - 1) else f"softmax over {axis}"
    return custom_gradient(y, {x: lambda dy: y * (dy - (dy * y).sum(axis, keepdims=True))}, name)


@in_float32
def log_softmax(x: Node, axis: int | Sequence[int] = -1) -> Node:
    """log(softmax(x)), which stays finite where the softmax rounds to 0."""
    shifted = _shifted(x, axis)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))
