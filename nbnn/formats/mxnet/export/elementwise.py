"""Rules for the ops that work element by element. A rule takes a node like the result, then the op's arguments."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export.array_moves import broadcast, reshaped
from nbnn.formats.mxnet.export.held import Held, as_held, shared_order
from nbnn.formats.mxnet.export.nodes import constant, node
from nbnn.formats.mxnet.symbol import Port
from nbnn.graph import ops
from nbnn.graph.dtype import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, is_float
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape

Rule = Callable[..., Held]


class _Operand(NamedTuple):
    port: Port
    shape: Shape


def _aligned(y: Node, operands: Sequence[Any]) -> tuple[list[_Operand], Callable[[Port], Held]]:
    """The operands with one rank and one arrangement, and what makes the result from an array so arranged."""
    tensors = [x for x in operands if isinstance(x, Held)]
    order = shared_order(tensors, y.ndim)
    features = next((x.features for x in tensors if x.features is not None), None)

    def align(x: Any) -> _Operand:
        extra = y.ndim - len(shape := x.shape if isinstance(x, Held) else np.shape(x))
        target = tuple(shape[axis - extra] if axis >= extra else 1 for axis in order)
        picks = features if shape and shape[-1] != 1 else None
        if not isinstance(x, Held):
            values = np.asarray(x) if picks is None else np.take(x, picks, -1)
            return _Operand(constant(values.reshape((1,) * extra + shape).transpose(order)), target)
        own = [axis - extra for axis in order if axis >= extra]
        return _Operand(reshaped(x.arranged(own, picks), tuple(shape[axis] for axis in own), target), target)

    return list(map(align, operands)), lambda port: Held(port, y, order, features)


def _binary(of_equal_shapes: str, broadcasting: str, with_scalar: str, scalar_first: str) -> Rule:
    def rule(y: Node, a: Any, b: Any) -> Held:
        if isinstance(b, Real):
            return as_held(a).through(f"_{with_scalar}_scalar", scalar=float(b))
        if isinstance(a, Real):
            return as_held(b).through(f"_{scalar_first}_scalar", scalar=float(a))
        (left, right), result = _aligned(y, [a, b])
        op = of_equal_shapes if left.shape == right.shape else f"broadcast_{broadcasting}"
        return result(node(op, left.port, right.port))

    return rule


def _named_alike(name: str, scalar_first: str | None = None) -> Rule:
    return _binary(f"broadcast_{name}", name, name, scalar_first or name)


def _where(y: Node, condition: Any, a: Any, b: Any) -> Held:
    """MXNet's `where` does not broadcast."""
    operands, result = _aligned(y, [condition, a, b])
    target = tuple(
        y.shape[axis] for axis in shared_order([x for x in (condition, a, b) if isinstance(x, Held)], y.ndim)
    )
    return result(node("where", *(broadcast(*each, target) for each in operands)))


def _clip(y: Node, x: Any, low: Any, high: Any) -> Held:
    if isinstance(low, Real) and isinstance(high, Real) and float(low) <= float(high):
        return as_held(x).through("clip", a_min=float(low), a_max=float(high))
    raised: Held = ops.where(as_held(x) < low, low, x)
    return raised if high is x else ops.where(raised > high, high, raised)


def _leaky_relu(y: Node, x: Held, slope: Any) -> Held:
    # With a slope outside this range, MXNet's kernels give wrong gradients or values.
    if isinstance(slope, Real) and 0 <= float(slope) <= 1:
        return x.through("LeakyReLU", act_type="leaky", slope=float(slope))
    return ops.where(x > 0, x, x * slope)


def _elu(y: Node, x: Held, alpha: Any) -> Held:
    if isinstance(alpha, Real):
        return x.through("LeakyReLU", act_type="elu", slope=float(alpha))
    return ops.where(x > 0, x, ops.elu(x) * alpha)


def _cast(y: Node, operand: Any, dtype: Any) -> Held:
    x = as_held(operand)
    if y.dtype in (FLOAT32, FLOAT16, x.like.dtype) or x.like.dtype == BOOL:
        return x
    if y.dtype == BFLOAT16:
        raise FormatError("it casts to bfloat16, which MXNet's Cast lacks.")
    if y.dtype == BOOL:
        return x.through("_not_equal_scalar", scalar=0)
    whole = x.through("trunc") if is_float(x.like.dtype) else x
    if y.dtype == INT32:
        return whole
    least, count = np.iinfo(y.dtype).min, 2 ** (8 * y.dtype.itemsize)
    wrapped: Held = (whole - least) % count + least if least else whole % count
    return wrapped


def _floor_divide(y: Node, a: Any, b: Any) -> Held:
    quotient: Held = ops.floor((as_held(a) - as_held(a) % b) / b + 0.5)
    return quotient


def _unary(op: str, **attributes: Any) -> Rule:
    return lambda y, x: as_held(x).through(op, **attributes)


_SAME_NAME = ("negative", "abs", "sign", "square", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "erf", "floor")

RULES: dict[str, Rule] = {
    **{name: _unary(name) for name in (*_SAME_NAME, "sin", "cos", "logical_not")},
    **{name: _unary("Activation", act_type=name) for name in ("relu", "sigmoid", "tanh", "softsign")},
    **{name: _unary("LeakyReLU", act_type=name) for name in ("selu", "gelu")},
    **{name: _named_alike(name) for name in ("maximum", "minimum", "equal", "not_equal", "logical_and", "logical_or")},
    "add": _binary("elemwise_add", "add", "plus", "plus"),
    "subtract": _binary("elemwise_sub", "sub", "minus", "rminus"),
    "multiply": _binary("elemwise_mul", "mul", "mul", "mul"),
    "divide": _binary("elemwise_div", "div", "div", "rdiv"),
    "power": _named_alike("power", "rpower"),
    "mod": _named_alike("mod", "rmod"),
    "floor_divide": _floor_divide,
    "less": _named_alike("lesser", "greater"),
    "less_equal": _named_alike("lesser_equal", "greater_equal"),
    "stop_gradient": _unary("BlockGrad"),
    "softplus": _unary("Activation", act_type="softrelu"),
    "relu6": _unary("clip", a_min=0, a_max=6),
    "hard_sigmoid": _unary("hard_sigmoid", alpha=1 / 6, beta=0.5),
    "elu": _elu,
    "silu": lambda y, x: x * ops.sigmoid(x),
    "leaky_relu": _leaky_relu,
    "where": _where,
    "clip": _clip,
    "cast": _cast,
}
