"""A node of the graph, and the primitives that have no inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nbnn.errors import ShapeError
from nbnn.graph.build_context import build_context, building
from nbnn.graph.dtype import FLOAT32, INT32, DType, is_float, nearest, stored_as
from nbnn.graph.operators import Operators
from nbnn.graph.shapes import BATCH, Shape, public
from nbnn.graph.sizes import LARGEST_KNOWN, as_number, as_size, at_least, is_empty, is_free

Array = NDArray[Any]
T = TypeVar("T")


def made_by(origin: object | None) -> AbstractContextManager[object]:
    """Record `origin`, usually a layer, on every node that is made meanwhile."""
    return building(origin=origin)


class Primitive:
    """What a node computes. Two nodes with equal primitives, shapes and inputs have the same value."""

    def gradient(self, node: Node, dy: Node, index: int) -> Node | None:
        """What input `index` of `node` receives when the node receives `dy`. None means nothing."""
        raise NotImplementedError(f"{type(self).__name__} has no gradient.")


class Node(Operators):
    """An array that is yet to be computed. Nodes never change, and compare by identity."""

    def __init__(self, primitive: Primitive, inputs: Sequence[Node], shape: Sequence[int], dtype: DType) -> None:
        self.primitive = primitive
        self.inputs = tuple(inputs)
        self.shape: Shape = tuple(shape)
        for size in self.shape:
            if size is not BATCH and (type(size) is not int or not 0 < size <= LARGEST_KNOWN):
                self.shape = _checked(self.shape)
                break
        self.dtype = dtype
        self.origin = build_context().origin

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{type(self.primitive).__name__} {public(self.shape)} {self.dtype}>"


def _checked(shape: Shape) -> Shape:
    sizes = tuple(as_size(size if is_free(size) else int(size)) for size in shape)
    if any(map(is_empty, sizes)):
        raise ShapeError(f"cannot work with an empty array, of {public(sizes)}.")
    return tuple(at_least(size, 1) for size in sizes)


@dataclass(frozen=True, eq=False)
class Variable(Primitive):
    """A buffer that is bound when the program is compiled: an input, a parameter, a state or an output."""

    name: str


@dataclass(frozen=True)
class Scalar(Primitive):
    """One number, in every element. It is a `Size` if it follows from free sizes."""

    value: float


@dataclass(frozen=True, eq=False)
class Table(Primitive):
    """An array that is part of the graph."""

    values: Array


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, 2, ... along its one axis."""


Operand = Node | float | Array


def variable(shape: Sequence[int], dtype: DTypeLike = FLOAT32, name: str = "") -> Node:
    return Node(Variable(name), (), shape, nearest(dtype))


def full(shape: Sequence[int], value: float, dtype: DTypeLike = FLOAT32) -> Node:
    """An array with `value` in every element."""
    kind = nearest(dtype)
    if kind != stored_as(kind):  # Back ends write numbers of the other types only.
        return full(shape, value, stored_as(kind)).astype(kind)
    if is_free(value := as_number(value)):
        return Node(Scalar(value if is_float(kind) else math.trunc(value)), (), shape, kind)
    # Adding 0 turns -0.0 into 0.0, which the compiler takes it for, since they compare equal.
    return Node(Scalar(float(value) + 0 if is_float(kind) else int(value)), (), shape, kind)


def arange(size: int) -> Node:
    """The integers from 0 up to `size`."""
    return Node(Iota(), (), (size,), INT32)


def constant(value: Operand) -> Node:
    """A number or an array as a node. A node comes back as it is."""
    if isinstance(value, Node):
        return value
    if is_free(value := as_number(value)):
        return full((), value, INT32 if isinstance(value, int) else FLOAT32)
    if isinstance(value, int) and not isinstance(value, bool):
        return full((), value, INT32 if -(2**31) <= value < 2**31 else FLOAT32)
    values = np.array(value, order="C")
    if values.dtype.kind in "iu" and values.size and not -(2**31) <= values.min() <= values.max() < 2**31:
        values = values.astype(float)  # Like a Python int, and not wrapped.
    if values.ndim == 0:
        return full((), values.item(), stored_as(values.dtype))
    return Node(Table(values), (), values.shape, stored_as(values.dtype))


def topological(roots: Iterable[T], inputs_of: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `roots` depend on, inputs first, in depth-first order. Depth costs no recursion."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        item, pending = stack[-1]
        for following in pending:
            if following not in seen:
                seen.add(following)
                stack.append((following, iter(inputs_of(following))))
                break
        else:
            stack.pop()
            if item is not None:
                order.append(item)
    return order


def ancestry(roots: Iterable[Node], leaves: Container[Node] = ()) -> list[Node]:
    """The roots and all that they are computed from, inputs first. What `leaves` are computed from is left out."""
    return topological(roots, lambda node: () if node in leaves else node.inputs)
