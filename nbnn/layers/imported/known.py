"""Small arrays that are known before data arrives: constants, shapes, and what is computed from those."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import sizes
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import BOOL, FLOAT32, INT32, DType, nearest
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Assemble, Reshape, View, reshape, stack
from nbnn.graph.node import Array, Iota, Node, Scalar, Table, ancestry, constant, full
from nbnn.graph.reductions import Reduce
from nbnn.graph.shapes import is_known
from nbnn.graph.sizes import LARGEST_KNOWN, Number, is_free

LARGEST_INT = 2**31 - 1
_MOST_ELEMENTS = 4096


def as_node(value: Any) -> Node:
    """The ends of int64, 2**31 and the 2**56 of nbnn's exports stand for "no limit", and become those of int32."""
    if isinstance(value, Node) or is_free(value):
        return constant(value)
    array = np.asarray(value)
    if array.dtype.kind in "iu" and array.itemsize > 2 and array.size:
        beyond = array[(array > LARGEST_INT + 1) | (array < -LARGEST_INT - 1)]
        if (wrong := beyond[(abs(beyond.astype(float)) < 2**62) & (abs(beyond) != LARGEST_KNOWN)]).size:
            raise ShapeError(f"computes with the integer {wrong[0]}, and models compute in 32 bits.")
        array = np.clip(array, -LARGEST_INT - 1, LARGEST_INT).astype(INT32)
    return constant(array).astype(nearest(array.dtype))


def node_of(numbers: Any, shape: tuple[int, ...], dtype: DType = INT32) -> Node:
    """An array of these numbers, which may be free sizes."""
    return reshape(stack([full((), each, dtype) for each in numbers]), shape)


def known(node: Node) -> Array | None:
    """Its elements as Python numbers and free sizes, or None if it needs data or is too large."""
    values: dict[Node, Array] = {}
    with suppress(LookupError, ArithmeticError, ValueError), np.errstate(all="ignore"):
        for each in ancestry([node]):
            if not all(map(is_known, each.shape)) or each.size > _MOST_ELEMENTS:
                return None
            values[each] = _computed(each, [values[x] for x in each.inputs])
        return values[node]
    return None


def _array(value: Any, shape: tuple[int, ...] = ()) -> Array:
    if isinstance(value, np.ndarray):
        return value
    return np.broadcast_to(np.fromiter([value], object).reshape(()), shape)


def _computed(node: Node, inputs: list[Array]) -> Array:
    match node.primitive:
        case Scalar(value):
            return _array(_typed(value, node.dtype), node.shape)
        case Table(values) if not np.isnan(values).any():
            return values.astype(node.dtype).astype(object)
        case Iota():
            return np.arange(node.size).astype(object)
        case CustomGradient():
            return inputs[0]
        case Map(name):
            function = _FUNCTIONS[name]
            results = (_typed(function(*each), node.dtype) for each in zip(*(x.flat for x in inputs), strict=True))
            return np.fromiter(results, object).reshape(node.shape)
        case Reduce(name, axes):
            folded, fold = inputs[0], np.frompyfunc(_FUNCTIONS[name], 2, 1)
            for axis in axes:
                folded = fold.reduce(folded, axis, keepdims=True)
            return folded
        case View(starts, walks) if not any(map(is_free, starts)):
            places = [np.full(node.shape, start) for start in starts]
            for counter, (axis, step) in zip(np.indices(node.shape), walks, strict=True):
                if step:
                    places[axis] += counter * step
            return _array(inputs[0][tuple(places)], node.shape)
        case Reshape():
            return inputs[0].reshape(node.shape)
        case Assemble(regions, fill):
            whole = _array(fill, node.shape).copy()
            for part, region in zip(inputs, regions, strict=True):
                each_axis = zip(*region, part.shape, strict=True)
                whole[tuple(slice(start, start + step * size, step) for start, step, size in each_axis)] = part
            return whole
        case Gather() if not any(map(is_free, inputs[1].flat)):
            return _array(inputs[0][inputs[1].astype(int)], node.shape)
    raise LookupError


def _typed(number: Number, dtype: DType) -> Number:
    if dtype == FLOAT32 and number == number:
        return sizes.as_float32(number)
    if dtype not in (INT32, BOOL):
        raise LookupError
    return math.trunc(number)


def _quotient(a: Number, b: Number) -> Number:
    is_alike = sizes.equal(sizes.at_most(0, a), sizes.at_most(0, b))
    return sizes.where(is_alike, a // b, -(-a // b))


def _remainder(a: Number, b: Number) -> Number:
    if isinstance(a, float):
        raise LookupError
    return a - _quotient(a, b) * b


_FUNCTIONS: dict[str, Callable[..., Number]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "quotient": _quotient,
    "remainder": _remainder,
    "negative": operator.neg,
    "abs": abs,
    "floor": math.floor,
    "sqrt": sizes.FUNCTIONS["sqrt"],
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "less": lambda a, b: 1 - sizes.at_most(b, a),
    "less_equal": sizes.at_most,
    "equal": sizes.equal,
    "not_equal": lambda a, b: 1 - sizes.equal(a, b),
    "and": sizes.minimum,
    "or": sizes.maximum,
    "where": sizes.where,
    "cast": lambda x: x,
}
