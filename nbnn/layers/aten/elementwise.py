"""Arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import BOOL, FLOAT32, is_float
from nbnn.graph.elementwise import remainder
from nbnn.graph.node import Node, Scalar
from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.imported import functions
from nbnn.layers.imported.entry import Entry

_LARGEST = float(np.finfo(FLOAT32).max)


def _unary(function: Callable[[Node], Any], family: str = "op") -> Entry:
    def compute(x: Node) -> Any:
        return function(x)

    return Entry(compute, family)


def _binary(function: Callable[[Node, Node], Any]) -> Entry:
    def compute(x: Node, other: Node) -> Any:
        return function(x, other)

    return Entry(compute)


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else x * factor


def _add(x: Node, other: Node, alpha: float = 1) -> Node:
    return x + scaled(other, alpha)


def _sub(x: Node, other: Node, alpha: float = 1) -> Node:
    return x - scaled(other, alpha)


def _rsub(x: Node, other: Node, alpha: float = 1) -> Node:
    return other - scaled(x, alpha)


def _div(x: Node, other: Node, rounding_mode: Literal["floor", "trunc"] | None = None) -> Node:
    if rounding_mode is None:
        return x / other
    return x // other if rounding_mode == "floor" else functions.truncated_divide(x, other)


def _pow(x: Node, exponent: Node) -> Any:
    if is_float(x.dtype) or is_float(exponent.dtype):
        return ops.power(x, exponent)
    if isinstance(exponent.primitive, Scalar) and type(exponent.primitive.value) is int:
        return ops.power(x, exponent.primitive.value)
    return ops.round(ops.power(x, exponent))


def _clamp(x: Node, min: Node | None = None, max: Node | None = None) -> Any:
    return ops.clip(x, min, max)


def _where(condition: Node, x: Node, other: Node) -> Any:
    return ops.where(condition, x, other)


def _masked_fill(x: Node, mask: Node, value: Node) -> Any:
    return ops.where(mask, value, x)


def _lerp(x: Node, end: Node, weight: Node) -> Node:
    return x + weight * (end - x)


def _round(x: Node, decimals: int = 0) -> Any:
    return ops.round(x * 10.0**decimals) / 10.0**decimals if decimals else ops.round(x)


def _nan_to_num(x: Node, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Any:
    y = ops.where(ops.equal(x, math.inf), _LARGEST if posinf is None else posinf, x)
    y = ops.where(ops.equal(x, -math.inf), -_LARGEST if neginf is None else neginf, y)
    return ops.where(ops.isnan(x), nan or 0, y)


def _on_booleans(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*operands: Node) -> Any:
        if any(x.dtype != BOOL for x in operands):
            raise ShapeError("works on booleans only, and not on the bits of integers.")
        return function(*operands)

    return checked


def _xor(x: Node, other: Node) -> Any:
    return ops.not_equal(x.astype(BOOL), other.astype(BOOL))


def _gelu(x: Node, approximate: Literal["none", "tanh"] = "none") -> Any:
    return ops.gelu(x) if approximate == "none" else functions.gelu_tanh(x)


def _elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    return scaled(ops.where(x > 0, x, alpha * ops.expm1(scaled(ops.clip(x, None, 0), input_scale))), scale)


def _celu(x: Node, alpha: float = 1) -> Node:
    return _elu(x, alpha, 1, 1 / alpha)


def _leaky_relu(x: Node, negative_slope: float) -> Any:
    return ops.leaky_relu(x, negative_slope)


def _prelu(x: Node, weight: Node) -> Any:
    return ops.leaky_relu(x, ops.reshape(weight, (-1, *[1] * (x.ndim - 2))))


def _hardtanh(x: Node, min_val: float, max_val: float) -> Any:
    return ops.where(x <= min_val, min_val, ops.where(x >= max_val, max_val, x))


def _softplus(x: Node, beta: float, threshold: float) -> Any:
    return ops.where(scaled(x, beta) > threshold, x, scaled(ops.softplus(scaled(x, beta)), 1 / beta))


def _threshold(x: Node, threshold: float, value: float) -> Any:
    return ops.where(x <= threshold, value, x)


def _glu(x: Node, dim: int) -> Any:
    values, gates = ops.split(x, 2, dim)
    return values * ops.sigmoid(gates)


def _softmax(x: Node, dim: int, half_to_float: bool = False) -> Any:
    return ops.softmax(x, dim)


def _log_softmax(x: Node, dim: int, half_to_float: bool = False) -> Any:
    return ops.log_softmax(x, dim)


_OF_OPS = "abs ceil cos erf exp expm1 floor isnan log log1p logical_not rsqrt sign sin sqrt square"
_UNARY: dict[str, Callable[[Node], Any]] = {
    **{name: getattr(ops, name) for name in _OF_OPS.split()},
    **{name: getattr(functions, name) for name in "tan asin acos atan sinh cosh asinh acosh atanh".split()},  # noqa: SIM905
    "neg": ops.negative,
    "sgn": ops.sign,
    "trunc": functions.truncated,
    "frac": lambda x: x - functions.truncated(x),
    "reciprocal": lambda x: 1 / x,
    "erfc": lambda x: 1 - ops.erf(x),
    "exp2": lambda x: ops.power(2.0, x),
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "isinf": lambda x: ops.equal(abs(x), math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "bitwise_not": _on_booleans(ops.logical_not),
    "detach": ops.stop_gradient,
    "to": lambda x: x,
}
_BINARY: dict[str, Callable[[Node, Node], Any]] = {
    "mul": ops.multiply,
    "floor_divide": ops.floor_divide,
    "remainder": ops.mod,
    "fmod": remainder,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "atan2": functions.atan2,
    "hypot": lambda a, b: ops.sqrt(a * a + b * b),
    "logaddexp": lambda a, b: ops.maximum(a, b) + ops.log1p(ops.exp(-abs(a - b))),
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    "logical_and": ops.logical_and,
    "logical_or": ops.logical_or,
    "logical_xor": _xor,
    "bitwise_and": _on_booleans(ops.logical_and),
    "bitwise_or": _on_booleans(ops.logical_or),
    "bitwise_xor": _on_booleans(_xor),
}
PLAIN_ACTIVATIONS = {
    **{name: name for name in ("relu", "relu6", "selu", "silu", "mish", "sigmoid", "tanh")},
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
}
"""nbnn's name for each one that has no settings."""
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "gelu": _gelu,
    "elu": _elu,
    "celu": _celu,
    "leaky_relu": _leaky_relu,
    "prelu": _prelu,
    "hardtanh": _hardtanh,
    "softplus": _softplus,
    "threshold": _threshold,
    "glu": _glu,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
}

ENTRIES = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{name: _unary(ACTIVATIONS[ours], "activation") for name, ours in PLAIN_ACTIVATIONS.items()},
    **{name: Entry(function, "activation") for name, function in _ACTIVATIONS.items()},
    "log_sigmoid": _unary(ops.log_sigmoid, "activation"),
    "add": Entry(_add),
    "sub": Entry(_sub),
    "rsub": Entry(_rsub),
    "div": Entry(_div),
    "pow": Entry(_pow),
    "clamp": Entry(_clamp),
    "where": Entry(_where),
    "masked_fill": Entry(_masked_fill),
    "lerp": Entry(_lerp),
    "round": Entry(_round),
    "nan_to_num": Entry(_nan_to_num),
}
