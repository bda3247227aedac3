"""Operators that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import elementwise as maths
from nbnn.graph import functions, ops
from nbnn.graph.build_context import building
from nbnn.graph.dtype import BOOL, INT32, is_float
from nbnn.graph.elementwise import equal, not_equal, typed_map, where
from nbnn.graph.node import Node, full
from nbnn.layers.imported import functions as more
from nbnn.layers.imported.attention import dropped
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.known import as_node

Binary = Callable[[Node, Node], Node]


def like(y: Node, x: Node) -> Node:
    """ONNX's results have the type of their operands, so narrow integers wrap."""
    return y if is_float(x.dtype) else y.astype(x.dtype)


def _unary(function: Callable[[Node], Node], family: str = "op") -> Entry:
    def compute(x: Node) -> Node:
        return like(function(x), x)

    return Entry(compute, family)


def _arithmetic(function: Binary) -> Entry:
    def compute(a: Node, *b: Node) -> Node:
        return like(reduce(function, b, a), a)

    return Entry(compute)


def _comparison(function: Binary) -> Entry:
    def compute(a: Node, b: Node) -> Node:
        return function(a, b)

    return Entry(compute)


def _divide(a: Node, b: Node) -> Node:
    return a / b if is_float(a.dtype) else more.truncated_divide(a, b)


def _power(base: Node, exponent: Node) -> Node:
    if is_float(base.dtype) or is_float(exponent.dtype):
        return functions.power(base, exponent)
    y, square, small = full((), 1, INT32), base, where((exponent >= 0) & (exponent < 32), exponent, 0)
    for bit in range(5):
        y = y * where(equal(small // 2**bit % 2, 1), square, 1)
        needed = where(small >= 2 ** (bit + 1), square, 1)  # One that is not could overflow.
        square = needed * needed
    # With any other exponent, only the powers of 0, 1 and -1 fit.
    return y * functions.power(base, exponent - small).astype(INT32)


def _mod(a: Node, b: Node, *, fmod: int = 0) -> Node:
    if not fmod:
        return like(maths.mod(a, b), a)
    return maths.remainder(a, b) if is_float(a.dtype) else like(a - more.truncated_divide(a, b) * b, a)


def _mean(*parts: Node) -> Node:
    return reduce(maths.add, parts) / len(parts)


def _xor(a: Node, b: Node) -> Node:
    return typed_map("xor", INT32, a, b)


def _and(a: Node, b: Node) -> Node:
    """The carries of a sum are the bits that both have."""
    with building(wraps=True):
        return typed_map("shift_right", INT32, a + b - _xor(a, b), 1) + where((a < 0) & (b < 0), -(2**31), 0)


def _bit_shift(x: Node, bits: Node, *, direction: Literal["LEFT", "RIGHT"], is_unsigned: bool = False) -> Node:
    if is_unsigned:
        return typed_map("shift_right", INT32, x, bits)
    factor = ops.take(np.left_shift(1, np.arange(32)).astype(INT32), bits, from_end=False)
    if direction == "LEFT":
        with building(wraps=True):
            return like(where((bits >= 0) & (bits < 32), x * factor, 0), x)
    return like(where((bits >= 0) & (bits < 31), x // factor, where(x < 0, -1, 0)), x)


def _clip(x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    low, high = (x if each is None else each for each in (min, max))
    return like(maths.clip(x, low, high), x)


def _where(condition: Node, a: Node, b: Node) -> Node:
    return like(where(condition, a, b), a)


def _is_inf(x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    return (equal(x, -math.inf) & bool(detect_negative)) | (equal(x, math.inf) & bool(detect_positive))


def _cast(x: Any, *, to: str, saturate: int = 1, round_mode: str = "up") -> Any:
    """The last two attributes matter only to floats of 8 bits."""
    return x.astype(to) if getattr(x, "size", 1) == 0 else as_node(x).astype(to)


def _cast_like(x: Node, target: Node, *, saturate: int = 1, round_mode: str = "up") -> Node:
    return x.astype(target.dtype)


def _dropout(x: Node, ratio: float | None = None, training_mode: int | None = None, *, seed: int = 0) -> list[Node]:
    """It drops while nbnn trains. The mask is that of inference."""
    rate = 0.5 if ratio is None else ratio
    if training_mode and rate:
        raise ShapeError("drops at random in predictions too. Export the model in evaluation mode.")
    return [dropped(x, rate), full(x.shape, True, BOOL)]


def _gelu(x: Node, *, approximate: Literal["none", "tanh"] = "none") -> Node:
    return functions.gelu(x) if approximate == "none" else more.gelu_tanh(x)


def _elu(x: Node, *, alpha: float = 1.0) -> Node:
    return functions.elu(x, alpha)


def _celu(x: Node, *, alpha: float = 1.0) -> Node:
    return where(x > 0, x, alpha * functions.expm1(maths.minimum(x, 0) / alpha))


def _selu(x: Node, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Node:
    return gamma * functions.elu(x, alpha)


def _leaky_relu(x: Node, *, alpha: float = 0.01) -> Node:
    return functions.leaky_relu(x, alpha)


def _prelu(x: Node, slope: Node) -> Node:
    return like(functions.leaky_relu(x, slope), x)


def _hard_sigmoid(x: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return maths.clip(alpha * x + beta, 0, 1)


def _swish(x: Node, *, alpha: float = 1.0) -> Node:
    return x * functions.sigmoid(alpha * x)


def _thresholded_relu(x: Node, *, alpha: float = 1.0) -> Node:
    return where(x > alpha, x, 0)


_UNARY: dict[str, Callable[[Node], Node]] = {
    "Abs": maths.absolute,
    "Acos": more.acos,
    "Acosh": more.acosh,
    "Asin": more.asin,
    "Asinh": more.asinh,
    "Atan": more.atan,
    "Atanh": more.atanh,
    "BitwiseNot": lambda x: -1 - x,
    "Ceil": ops.ceil,
    "Cos": maths.cos,
    "Cosh": more.cosh,
    "Erf": maths.erf,
    "Exp": maths.exp,
    "Expm1": functions.expm1,
    "Floor": maths.floor,
    "Log": maths.log,
    "Log1p": functions.log1p,
    "Neg": operator.neg,
    "Not": maths.logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Round": ops.round,
    "Sign": maths.sign,
    "Sin": maths.sin,
    "Sinh": more.sinh,
    "Sqrt": maths.sqrt,
    "Tan": more.tan,
}
_ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "HardSwish": lambda x: x * functions.hard_sigmoid(x),
    "Mish": lambda x: x * maths.tanh(functions.softplus(x)),
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Softplus": functions.softplus,
    "Softsign": functions.softsign,
    "Tanh": maths.tanh,
}
_ARITHMETIC: dict[str, Binary] = {
    "Add": operator.add,
    "And": maths.logical_and,
    "BitwiseAnd": _and,
    "BitwiseOr": lambda a, b: _xor(_xor(a, b), _and(a, b)),
    "BitwiseXor": _xor,
    "Div": _divide,
    "Max": maths.maximum,
    "Min": maths.minimum,
    "Mul": operator.mul,
    "Or": maths.logical_or,
    "Pow": _power,
    "Sub": operator.sub,
    "Sum": operator.add,
    "Xor": not_equal,
}
_COMPARISONS: dict[str, Binary] = {
    "Equal": equal,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "Less": maths.less,
    "LessOrEqual": maths.less_equal,
}
_WITH_SETTINGS: dict[str, Callable[..., Node]] = {
    "Celu": _celu,
    "Clip": _clip,
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": _leaky_relu,
    "PRelu": _prelu,
    "Selu": _selu,
    "Swish": _swish,
    "ThresholdedRelu": _thresholded_relu,
}

ENTRIES = {
    **{name: _unary(each) for name, each in _UNARY.items()},
    **{name: _unary(each, "activation") for name, each in _ACTIVATIONS.items()},
    **{name: _arithmetic(each) for name, each in _ARITHMETIC.items()},
    **{name: _comparison(each) for name, each in _COMPARISONS.items()},
    **{name: Entry(each, "activation") for name, each in _WITH_SETTINGS.items()},
    "BitShift": Entry(_bit_shift),
    "Cast": Entry(_cast),
    "CastLike": Entry(_cast_like),
    "Dropout": Entry(_dropout, "regularization"),
    "Identity": Entry(lambda x: x),
    "IsInf": Entry(_is_inf),
    "IsNaN": Entry(lambda x: ops.isnan(as_node(x))),
    "Mean": Entry(_mean),
    "Mod": Entry(_mod),
    "Where": Entry(_where),
}
