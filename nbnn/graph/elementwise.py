"""The elementwise primitive: the scalar functions that every back end implements, with their derivatives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbnn.graph.build_context import build_context, building
from nbnn.graph.dtype import (
    BOOL,
    FLOAT32,
    HALVES,
    INT32,
    DType,
    cast_target,
    computed_in,
    is_float,
    promoted,
)
from nbnn.graph.movement import Reshape, View, broadcast_to
from nbnn.graph.node import Iota, Node, Operand, Primitive, Scalar, constant, full
from nbnn.graph.op_listener import heard_as
from nbnn.graph.shapes import broadcast_shapes
from nbnn.graph.sizes import is_free


@dataclass(frozen=True)
class Map(Primitive):
    """Applies a scalar function to inputs of one shape.

    | on              | functions                                                               |
    |-----------------|-------------------------------------------------------------------------|
    | floats and ints | add subtract multiply negative abs maximum minimum (both keep a NaN)    |
    | floats and ints | less less_equal equal not_equal (all give booleans)                     |
    | floats and ints | remainder (with the sign of the first, as in C)                         |
    | floats          | divide exp log sqrt tanh erf floor sin cos, power (of a base from 0 up) |
    | ints            | quotient (rounded towards 0; here and in remainder, by neither 0 nor -1)|
    | ints, wrapping  | xor, shift_right (zeros come in)                                        |
    | ints            | differing_bits (the popcount of their xor)                              |
    | booleans        | and or                                                                  |
    | any             | where, cast (float to int truncates and saturates, and NaN gives 0)     |

    Floats are float32 and ints int32. A narrower type is cast to and from the one of its kind only.
    """

    function: str
    wraps: bool = field(default=False, compare=False, repr=False)

    def gradient(self, node: Node, dy: Node, index: int) -> Node | None:
        rule = _DERIVATIVES[self.function][index]
        return None if rule is None else rule(dy, node, *node.inputs)


_shared_map = cache(Map)


def _map(function: str, inputs: list[Node], dtype: DType) -> Node:
    shape = broadcast_shapes([x.shape for x in inputs])
    return Node(_shared_map(function, build_context().wraps), [broadcast_to(x, shape) for x in inputs], shape, dtype)


def in_float32(function: Callable[..., Node]) -> Callable[..., Node]:
    """For a function that takes several steps, so that a narrower float is rounded only once."""

    @wraps(function)
    def widened(x: Node, *args: Any, **kwargs: Any) -> Node:
        return cast(function(cast(x, FLOAT32), *args, **kwargs), result_type(x, floating=True))

    return widened


def result_type(*operands: Operand, floating: bool = False) -> DType:
    """As in NumPy, a Python number has a kind but no width."""
    arrays = [constant(x).dtype for x in operands if not isinstance(x, int | float)]
    numbers = (constant(x).dtype for x in operands if isinstance(x, int | float))
    return promoted(arrays, floating=floating or any(map(is_float, numbers)))


def _widened(x: Operand, dtype: DType) -> Node:
    return cast(cast(x, dtype) if dtype in HALVES else x, computed_in(dtype))


def _arithmetic(function: str, *operands: Operand, floating: bool = False) -> Node:
    # Most need no promotion.
    if all(type(x) is float or (type(x) is Node and x.dtype is FLOAT32) for x in operands):
        return _map(function, list(map(constant, operands)), FLOAT32)
    dtype = result_type(*operands, floating=floating)
    return cast(_map(function, [_widened(x, dtype) for x in operands], computed_in(dtype)), dtype)


def _comparison(function: str, a: Operand, b: Operand) -> Node:
    if _rounds_integers(a, b):
        a, b = subtract(a, b), 0
    dtype = result_type(a, b)
    return _map(function, [_widened(a, dtype), _widened(b, dtype)], BOOL)


def _rounds_integers(a: Operand, b: Operand) -> bool:
    """Whether a float meets an integer that may be above 2**24. NumPy would go on in float64."""

    def may_be_large(x: Operand) -> bool:
        if type(x) is float or (type(x) is Node and x.dtype is FLOAT32):
            return False
        while isinstance((x := constant(x)).primitive, View | Reshape):
            x = x.inputs[0]
        return x.dtype == INT32 and not isinstance(x.primitive, Iota | Scalar)

    return (may_be_large(a) or may_be_large(b)) and result_type(a, b) == FLOAT32


def _in_two_floats(operand: Operand) -> tuple[Node, Operand]:
    """The nearest float32, and what that leaves out."""
    x = constant(operand)
    if isinstance(operand, int | float) and not is_free(operand) and abs(operand) < 2**32:
        near = float(np.float32(operand))
        return full((), near), operand - near
    if x.dtype != INT32:
        return cast(x, FLOAT32), 0.0
    rounded = minimum(cast(x, FLOAT32), 2.0**31 - 2**7)
    with building(wraps=True):  # It cannot, which spares a check.
        return rounded, cast(x - cast(rounded, INT32), FLOAT32)


def _sum(function: str, a: Operand, b: Operand) -> Node:
    if not _rounds_integers(a, b):
        return _arithmetic(function, a, b)
    large, small = (_arithmetic(function, *parts) for parts in zip(_in_two_floats(a), _in_two_floats(b), strict=True))
    return large + small


def typed_map(function: str, dtype: DType, *operands: Operand) -> Node:
    """Apply a function that takes and gives one type only."""
    return _map(function, [cast(operand, dtype) for operand in operands], dtype)


def cast(x: Operand, dtype: DTypeLike) -> Node:
    """Convert to bool, or to a type of up to 32 bits but uint32. A float must fit int32 to become one; NaN gives 0."""
    if type(x) is Node and x.dtype is dtype:
        return x
    x, dtype = constant(x), cast_target(dtype)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return not_equal(x, 0)
    if dtype == FLOAT32 and isinstance(x.primitive, Scalar):
        return full(x.shape, x.primitive.value)
    # By way of the types that devices compute in, so that back ends need few conversions.
    for between in (computed_in(x.dtype), computed_in(dtype), dtype):
        x = x if x.dtype == between else _map("cast", [x], between)
    return x


def add(a: Operand, b: Operand) -> Node:
    """a + b, with NumPy's broadcasting."""
    return _sum("add", a, b)


def subtract(a: Operand, b: Operand) -> Node:
    """a - b, with NumPy's broadcasting."""
    return _sum("subtract", a, b)


def multiply(a: Operand, b: Operand) -> Node:
    """a * b, with NumPy's broadcasting."""
    return _arithmetic("multiply", a, b)


def divide(a: Operand, b: Operand) -> Node:
    """a / b, with NumPy's broadcasting. Integers give floats."""
    return _arithmetic("divide", a, b, floating=True)


@heard_as("maximum")
def maximum(a: Operand, b: Operand) -> Node:
    """The larger of the two. At a tie each gets half of the gradient."""
    return _arithmetic("maximum", a, b)


@heard_as("minimum")
def minimum(a: Operand, b: Operand) -> Node:
    """The smaller of the two. At a tie each gets half of the gradient."""
    return _arithmetic("minimum", a, b)


def negative(x: Operand) -> Node:
    """-x."""
    return _arithmetic("negative", x)


def absolute(x: Operand) -> Node:
    """The absolute value. Its gradient at 0 is 0."""
    return _arithmetic("abs", x)


@heard_as("exp")
def exp(x: Operand) -> Node:
    """e to the power of x."""
    return _arithmetic("exp", x, floating=True)


@heard_as("log")
def log(x: Operand) -> Node:
    """The natural logarithm, which is -inf at 0 and NaN below it."""
    return _arithmetic("log", x, floating=True)


@heard_as("sqrt")
def sqrt(x: Operand) -> Node:
    """The square root, which is NaN below 0."""
    return _arithmetic("sqrt", x, floating=True)


@heard_as("tanh")
def tanh(x: Operand) -> Node:
    """The hyperbolic tangent."""
    return _arithmetic("tanh", x, floating=True)


@heard_as("erf")
def erf(x: Operand) -> Node:
    """The Gaussian error function."""
    return _arithmetic("erf", x, floating=True)


@heard_as("floor")
def floor(x: Operand) -> Node:
    """The largest whole number that is not above x. Floats stay floats."""
    return _arithmetic("floor", x) if is_float(result_type(x)) else cast(x, INT32)


@heard_as("sin")
def sin(x: Operand) -> Node:
    """The sine of an angle in radians."""
    return _arithmetic("sin", x, floating=True)


@heard_as("cos")
def cos(x: Operand) -> Node:
    """The cosine of an angle in radians."""
    return _arithmetic("cos", x, floating=True)


def remainder(a: Operand, b: Operand) -> Node:
    """With the sign of `a`. An integer `b` is neither 0 nor -1."""
    return _arithmetic("remainder", a, b)


@heard_as("floor_divide")
def floor_divide(a: Operand, b: Operand) -> Node:
    """`a // b`. Integers stay integers, and give 0 where `b` is 0."""
    return _divmod(a, b)[0]


@heard_as("mod")
def mod(a: Operand, b: Operand) -> Node:
    """`a % b`, which has the sign of `b`."""
    return _divmod(a, b)[1]


def _divmod(first: Operand, second: Operand) -> tuple[Node, Node]:
    dtype = result_type(first, second)
    if type(second) is float and second.is_integer() and 0 < abs(second) < 2**31 and _rounds_integers(first, second):
        whole, rest = _divmod(first, int(second))
        return cast(whole, dtype), cast(rest, dtype)
    whole, rest = _floored(_widened(first, dtype), _widened(second, dtype))
    return cast(whole, dtype), cast(rest, dtype)


def _floored(a: Node, b: Node) -> tuple[Node, Node]:
    if is_float(a.dtype):
        rest = remainder(a, b)
        whole = where(equal(b, 0), floor(a / b), _nearest_whole((a - rest) / b))
    else:
        by_sign = (b >= -1) & (b <= 0)
        divisor = where(by_sign, 1, b)
        rest, whole = remainder(a, divisor), where(by_sign, a * clip(b, -1, 0), _arithmetic("quotient", a, divisor))
    is_short = where(b < 0, rest > 0, rest < 0)
    with building(wraps=True):  # Only where it is not short.
        return whole - is_short, where(is_short, rest + b, rest)


def _nearest_whole(x: Node) -> Node:
    below = floor(x)
    return below + (x - below > 0.5)


def less(a: Operand, b: Operand) -> Node:
    """a < b, as booleans."""
    return _comparison("less", a, b)


def less_equal(a: Operand, b: Operand) -> Node:
    """a <= b, as booleans."""
    return _comparison("less_equal", a, b)


@heard_as("equal")
def equal(a: Operand, b: Operand) -> Node:
    """a == b, as booleans."""
    return _comparison("equal", a, b)


@heard_as("not_equal")
def not_equal(a: Operand, b: Operand) -> Node:
    """a != b, as booleans."""
    return _comparison("not_equal", a, b)


def logical_and(a: Operand, b: Operand) -> Node:
    """True where both are nonzero."""
    return typed_map("and", BOOL, a, b)


def logical_or(a: Operand, b: Operand) -> Node:
    """True where either is nonzero."""
    return typed_map("or", BOOL, a, b)


def logical_not(x: Operand) -> Node:
    """True where x is zero."""
    return equal(x, 0)


@heard_as("where")
def where(condition: Operand, a: Operand, b: Operand) -> Node:
    """`a` where the condition holds, else `b`."""
    dtype = result_type(a, b)
    choices = _widened(a, dtype), _widened(b, dtype)
    return cast(_map("where", [cast(condition, BOOL), *choices], computed_in(dtype)), dtype)


def sign(x: Node) -> Node:
    """-1, 0 or 1, as a float. A NaN stays."""
    return cast(_sign(x, where(equal(x, x), 0.0, math.nan)), result_type(x, floating=True))


def _sign(x: Node, otherwise: Operand = 0.0) -> Node:
    return where(x > 0, 1.0, where(x < 0, -1.0, otherwise))


def square(x: Node) -> Node:
    """x * x."""
    return x * x


@heard_as("clip")
def clip(x: Node, low: Operand, high: Operand) -> Node:
    """Limit `x` to a range. The gradient passes at both bounds. `x` as a bound leaves that side open."""
    if {type(low), type(high)} <= {int, float} and low <= high:
        return where(x < low, low, where(x > high, high, x))
    raised = where((x < low) | not_equal(low, low), low, x)
    return raised if high is x else where((raised > high) | not_equal(high, high), high, raised)


def _share_of_extreme(dy: Node, y: Node, mine: Node, other: Node) -> Node:
    return where(equal(mine, y), where(equal(other, y), dy * 0.5, dy), 0)


_EXTREME = (_share_of_extreme, lambda dy, y, a, b: _share_of_extreme(dy, y, b, a))

# One rule for each input, taking dy, the result and the inputs.
_DERIVATIVES: dict[str, tuple[Callable[..., Node] | None, ...]] = {
    "add": (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy),
    "subtract": (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy),
    "multiply": (lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a),
    "divide": (lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -(dy / b) * y),
    "maximum": _EXTREME,
    "minimum": _EXTREME,
    "negative": (lambda dy, y, x: -dy,),
    "abs": (lambda dy, y, x: dy * _sign(x),),
    "exp": (lambda dy, y, x: dy * y,),
    "log": (lambda dy, y, x: dy / x,),
    "sqrt": (lambda dy, y, x: dy * 0.5 / y,),
    "tanh": (lambda dy, y, x: dy * (1 - y * y),),
    "erf": (lambda dy, y, x: dy * exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "floor": (None,),
    "sin": (lambda dy, y, x: dy * cos(x),),
    "cos": (lambda dy, y, x: -dy * sin(x),),
    "remainder": (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy * _nearest_whole((a - y) / b)),
    "cast": (lambda dy, y, x: dy,),  # Gradients are float32 throughout.
    "where": (None, lambda dy, y, c, a, b: where(c, dy, 0), lambda dy, y, c, a, b: where(c, 0, dy)),
}
