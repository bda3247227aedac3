"""Operators that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Literal

from nbnn.errors import ShapeError
from nbnn.graph import elementwise as maths
from nbnn.graph import functions, quantizers, random
from nbnn.graph.autodiff import stop_gradient
from nbnn.graph.elementwise import equal, exp, floor, log, not_equal, sign, sqrt, where
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, full
from nbnn.graph.shapes import differing_axes, normalize_axes, public
from nbnn.layers.imported.functions import cosh, sinh, truncated
from nbnn.layers.mxnet.attributes import Axes, Count, DataType, Share
from nbnn.layers.mxnet.entry import Entry, Slot
from nbnn.network import initializers
from nbnn.network.trace import current_trace

Binary = Callable[[Node, Node], Node]


def cube_root(x: Node) -> Node:
    return sign(x) * functions.power(abs(x), 1 / 3)


_ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "relu": functions.relu,
    "sigmoid": functions.sigmoid,
    "tanh": maths.tanh,
    "softsign": functions.softsign,
}

_UNARY: dict[str, Callable[[Node], Node]] = {
    "_copy": lambda x: x,
    "BlockGrad": stop_gradient,
    "zeros_like": lambda x: full(x.shape, 0),
    "ones_like": lambda x: full(x.shape, 1),
    "negative": operator.neg,
    "abs": maths.absolute,
    "sign": sign,
    "reciprocal": lambda x: 1 / x,
    "square": maths.square,
    "sqrt": sqrt,
    "rsqrt": functions.rsqrt,
    "cbrt": cube_root,
    "rcbrt": lambda x: 1 / cube_root(x),
    "exp": exp,
    "expm1": functions.expm1,
    "log": log,
    "log1p": functions.log1p,
    "log2": lambda x: log(x) * (1 / math.log(2)),
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "sin": maths.sin,
    "cos": maths.cos,
    "sinh": sinh,
    "cosh": cosh,
    "erf": maths.erf,
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "trunc": truncated,
    "fix": truncated,
    # Halves go away from zero in `round`, and down in `rint`.
    "round": quantizers.round_away,
    "rint": lambda x: floor(x) + (x - floor(x) > 0.5),
    "logical_not": maths.logical_not,
    "_contrib_div_sqrt_dim": lambda x: x * (1 / math.sqrt(x.shape[-1])),
}


def _modulo(a: Node, b: Node) -> Node:
    return where(equal(b, 0), 0, maths.mod(a, b))


# The operator for equal shapes, the one that broadcasts, and the stem of those with a scalar.
_BINARY: dict[tuple[str, str, str], Binary] = {
    ("elemwise_add", "broadcast_add", "plus"): operator.add,
    ("elemwise_sub", "broadcast_sub", "minus"): operator.sub,
    ("elemwise_mul", "broadcast_mul", "mul"): operator.mul,
    ("elemwise_div", "broadcast_div", "div"): operator.truediv,
    ("_mod", "broadcast_mod", "mod"): _modulo,
    ("_power", "broadcast_power", "power"): functions.power,
    ("_hypot", "broadcast_hypot", "hypot"): lambda a, b: sqrt(a * a + b * b),
    # At a tie the left operand gets the whole gradient.
    ("_maximum", "broadcast_maximum", "maximum"): lambda a, b: where(a < b, b, a),
    ("_minimum", "broadcast_minimum", "minimum"): lambda a, b: where(a > b, b, a),
    ("_equal", "broadcast_equal", "equal"): equal,
    ("_not_equal", "broadcast_not_equal", "not_equal"): not_equal,
    ("_greater", "broadcast_greater", "greater"): operator.gt,
    ("_greater_equal", "broadcast_greater_equal", "greater_equal"): operator.ge,
    ("_lesser", "broadcast_lesser", "lesser"): operator.lt,
    ("_lesser_equal", "broadcast_lesser_equal", "lesser_equal"): operator.le,
    ("_logical_and", "broadcast_logical_and", "logical_and"): maths.logical_and,
    ("_logical_or", "broadcast_logical_or", "logical_or"): maths.logical_or,
    ("_logical_xor", "broadcast_logical_xor", "logical_xor"): lambda a, b: not_equal(equal(a, 0), equal(b, 0)),
}
_WITH_SCALAR_ON_THE_LEFT = ("minus", "div", "mod", "power")


def _require_one_shape(*parts: Node) -> None:
    if len({x.ndim for x in parts}) > 1 or differing_axes([x.shape for x in parts]):
        raise ShapeError(f"needs equal shapes, but got {' and '.join(str(public(x.shape)) for x in parts)}.")


def _unary(function: Callable[[Node], Node], family: str = "op") -> Entry:
    return Entry(lambda data: function(data), family)


def _binary(function: Binary, *, broadcasts: bool) -> Entry:
    def compute(lhs: Node, rhs: Node) -> Node:
        if not broadcasts:
            _require_one_shape(lhs, rhs)
        return function(lhs, rhs)

    return Entry(compute, "merge")


def _with_scalar(function: Binary, *, on_the_left: bool) -> Entry:
    def compute(data: Node, *, scalar: float = 1.0, is_int: bool = True) -> Node:
        return function(full((), scalar), data) if on_the_left else function(data, full((), scalar))

    return Entry(compute)


def _add_n(*parts: Node, num_args: Count | None = None) -> Node:
    _require_one_shape(*parts)
    return reduce(maths.add, parts)


def _activation(data: Node, *, act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]) -> Node:
    return functions.softplus(data) if act_type == "softrelu" else _ACTIVATIONS[act_type](data)


def _leaky_relu(
    data: Node,
    gamma: Slot | None = None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Node:
    if gamma is not None:
        channels = gamma.given_shape or data.shape[1:2] or data.shape
        slopes = gamma(channels, initializers.Constant(0.25))
        return functions.leaky_relu(
            data, reshape(slopes, (-1,) + (1,) * (data.ndim - 2)) if slopes.ndim == 1 else slopes
        )
    if act_type == "rrelu":
        trace = current_trace()
        share = random.uniform(trace.next_key(), data.shape) if trace.training else 0.5
        return functions.leaky_relu(data, lower_bound + (upper_bound - lower_bound) * share)
    if act_type in ("selu", "gelu"):
        return functions.selu(data) if act_type == "selu" else functions.gelu(data)
    return functions.elu(data, slope) if act_type == "elu" else functions.leaky_relu(data, slope)


def _hard_sigmoid(data: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    y = data * alpha + beta
    return where(y <= 0, 0, where(y >= 1, 1, y))


def _smooth_l1(data: Node, *, scalar: float = 1.0) -> Node:
    steepness = full((), scalar * scalar)
    return where(abs(data) * steepness > 1, abs(data) - 0.5 / steepness, data * data * steepness * 0.5)


def _clip(data: Node, *, a_min: float, a_max: float) -> Node:
    return maths.clip(data, a_min, a_max) if a_min <= a_max else where(data > a_max, a_max, a_min)


def as_type(data: Node, *, dtype: DataType) -> Node:
    """The values that `dtype` would hold. Operators hand them on in float32."""
    if dtype in ("int32", "int64"):
        return truncated(data)
    return data if dtype == "float64" else data.astype(dtype)


def _where(condition: Node, x: Node, y: Node) -> Node:
    if condition.ndim == 1:
        _require_one_shape(x, y)
        return where(reshape(condition, (-1,) + (1,) * (x.ndim - 1)), x, y)
    _require_one_shape(condition, x, y)
    return where(condition, x, y)


def _dropout(data: Node, *, p: Share = 0.5, mode: Literal["training", "always"] = "training", axes: Axes = ()) -> Node:
    trace, shared = current_trace(), normalize_axes(axes, data.ndim)
    if not (p and (trace.training or mode == "always")):
        return data
    return random.dropout(trace.next_key(), data, p, [1 if a in shared else n for a, n in enumerate(data.shape)])


ENTRIES = {
    **{name: _unary(function, "activation") for name, function in _ACTIVATIONS.items()},
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function, broadcasts=False) for (name, _, _), function in _BINARY.items()},
    **{name: _binary(function, broadcasts=True) for (_, name, _), function in _BINARY.items()},
    **{f"_{stem}_scalar": _with_scalar(function, on_the_left=False) for (_, _, stem), function in _BINARY.items()},
    **{
        f"_r{stem}_scalar": _with_scalar(function, on_the_left=True)
        for (_, _, stem), function in _BINARY.items()
        if stem in _WITH_SCALAR_ON_THE_LEFT
    },
    "add_n": Entry(_add_n, "merge"),
    "Activation": Entry(_activation, "activation"),
    "LeakyReLU": Entry(_leaky_relu, "activation", lambda a: ["data", "gamma"] if a.act_type == "prelu" else ["data"]),
    "hard_sigmoid": Entry(_hard_sigmoid, "activation"),
    "smooth_l1": Entry(_smooth_l1),
    "clip": Entry(_clip),
    "Cast": Entry(as_type),
    "amp_cast": Entry(as_type),
    "where": Entry(_where, "merge"),
    "Dropout": Entry(_dropout, "regularization", problem=lambda a: "needs p below 1" if a.p == 1 else None),
}
