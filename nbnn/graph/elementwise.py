"""The elementwise primitive: the scalar functions that every back end implements, with their derivatives."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import DTypeLike

from nbnn.graph.dtype import BOOL, FLOAT32, INT32, DType, is_float, stored_as
from nbnn.graph.movement import broadcast_to
from nbnn.graph.node import Node, Operand, Primitive, Scalar, constant, full
from nbnn.graph.op_listener import heard_as
from nbnn.graph.shapes import broadcast_shapes


@dataclass(frozen=True)
class Map(Primitive):
    """Applies a scalar function to inputs of one shape.

    | on              | functions                                                               |
    |-----------------|-------------------------------------------------------------------------|
    | floats and ints | add subtract multiply negative abs maximum minimum (both keep a NaN)    |
    | floats and ints | less less_equal equal not_equal (all give booleans)                     |
    | floats          | divide exp log sqrt tanh erf floor                                      |
    | ints, wrapping  | xor, shift_right (zeros come in), remainder (of positive numbers)       |
    | ints            | differing_bits (the popcount of their xor)                              |
    | booleans        | and or                                                                  |
    | any             | where, cast (float to int truncates and saturates, and NaN gives 0)     |
    """

    function: str

    def gradient(self, node: Node, dy: Node, index: int) -> Node | None:
        rule = _DERIVATIVES[self.function][index]
        return None if rule is None else rule(dy, node, *node.inputs)


def _map(function: str, inputs: list[Node], dtype: DType) -> Node:
    shape = broadcast_shapes([x.shape for x in inputs])
    return Node(Map(function), [broadcast_to(x, shape) for x in inputs], shape, dtype)


def _numbers(*operands: Operand) -> list[Node]:
    """The operands in one type: float if any is, else int."""
    nodes = [constant(operand) for operand in operands]
    dtype = FLOAT32 if any(is_float(node.dtype) for node in nodes) else INT32
    return [cast(node, dtype) for node in nodes]


def _arithmetic(function: str, *operands: Operand) -> Node:
    inputs = _numbers(*operands)
    return _map(function, inputs, inputs[0].dtype)


def typed_map(function: str, dtype: DType, *operands: Operand) -> Node:
    """Apply a function that takes and gives one type only."""
    return _map(function, [cast(operand, dtype) for operand in operands], dtype)


def cast(x: Operand, dtype: DTypeLike) -> Node:
    """Convert to float32, int32, uint8 or bool."""
    x, dtype = constant(x), stored_as(dtype)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return not_equal(x, 0)
    if dtype == FLOAT32 and isinstance(x.primitive, Scalar):
        return full(x.shape, x.primitive.value)
    # Bytes and booleans convert by way of int, so back ends need few conversions.
    return _map("cast", [x if INT32 in (x.dtype, dtype) else cast(x, INT32)], dtype)


def add(a: Operand, b: Operand) -> Node:
    return _arithmetic("add", a, b)


def subtract(a: Operand, b: Operand) -> Node:
    return _arithmetic("subtract", a, b)


def multiply(a: Operand, b: Operand) -> Node:
    return _arithmetic("multiply", a, b)


def divide(a: Operand, b: Operand) -> Node:
    return typed_map("divide", FLOAT32, a, b)


@heard_as("maximum")
def maximum(a: Operand, b: Operand) -> Node:
    """The larger of the two. At a tie each gets half of the gradient."""
    return _arithmetic("maximum", a, b)


@heard_as("minimum")
def minimum(a: Operand, b: Operand) -> Node:
    """The smaller of the two. At a tie each gets half of the gradient."""
    return _arithmetic("minimum", a, b)


def negative(x: Operand) -> Node:
    return _arithmetic("negative", x)


def absolute(x: Operand) -> Node:
    return _arithmetic("abs", x)


@heard_as("exp")
def exp(x: Operand) -> Node:
    return typed_map("exp", FLOAT32, x)


@heard_as("log")
def log(x: Operand) -> Node:
    return typed_map("log", FLOAT32, x)


@heard_as("sqrt")
def sqrt(x: Operand) -> Node:
    return typed_map("sqrt", FLOAT32, x)


@heard_as("tanh")
def tanh(x: Operand) -> Node:
    return typed_map("tanh", FLOAT32, x)


@heard_as("erf")
def erf(x: Operand) -> Node:
    return typed_map("erf", FLOAT32, x)


@heard_as("floor")
def floor(x: Operand) -> Node:
    return typed_map("floor", FLOAT32, x)


def remainder(a: Operand, b: Operand) -> Node:
    """For integers with a >= 0 and b > 0."""
    return typed_map("remainder", INT32, a, b)


def less(a: Operand, b: Operand) -> Node:
    return _map("less", _numbers(a, b), BOOL)


def less_equal(a: Operand, b: Operand) -> Node:
    return _map("less_equal", _numbers(a, b), BOOL)


@heard_as("equal")
def equal(a: Operand, b: Operand) -> Node:
    return _map("equal", _numbers(a, b), BOOL)


@heard_as("not_equal")
def not_equal(a: Operand, b: Operand) -> Node:
    return _map("not_equal", _numbers(a, b), BOOL)


def logical_and(a: Operand, b: Operand) -> Node:
    return typed_map("and", BOOL, a, b)


def logical_or(a: Operand, b: Operand) -> Node:
    return typed_map("or", BOOL, a, b)


def logical_not(x: Operand) -> Node:
    return equal(x, 0)


@heard_as("where")
def where(condition: Operand, a: Operand, b: Operand) -> Node:
    """`a` where the condition holds, else `b`."""
    choices = _numbers(a, b)
    return _map("where", [cast(condition, BOOL), *choices], choices[0].dtype)


def sign(x: Node) -> Node:
    """-1, 0 or 1."""
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def square(x: Node) -> Node:
    return x * x


@heard_as("clip")
def clip(x: Node, low: Operand, high: Operand) -> Node:
    """Limit `x` to a range. The gradient passes at both bounds."""
    return where(x < low, low, where(x > high, high, x))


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
    "abs": (lambda dy, y, x: dy * sign(x),),
    "exp": (lambda dy, y, x: dy * y,),
    "log": (lambda dy, y, x: dy / x,),
    "sqrt": (lambda dy, y, x: dy * 0.5 / y,),
    "tanh": (lambda dy, y, x: dy * (1 - y * y),),
    "erf": (lambda dy, y, x: dy * exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "floor": (None,),
    "where": (None, lambda dy, y, c, a, b: where(c, dy, 0), lambda dy, y, c, a, b: where(c, 0, dy)),
}
