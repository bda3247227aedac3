"""A tensor as the symbol holds it, which need not be as the model sees it.

MXNet computes on channels-first maps. So a channels-last tensor is held in whichever order its last operator gave, and
is moved only when another order is asked for.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export.array_moves import offer, permuted, transposed
from nbnn.formats.mxnet.export.nodes import constant, node
from nbnn.formats.mxnet.symbol import Port
from nbnn.formats.native.traces.steps import map_leaves
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT16
from nbnn.graph.node import Array, Node
from nbnn.graph.node import constant as constant_node
from nbnn.graph.operators import Operators
from nbnn.graph.shapes import Shape

Order = tuple[int, ...]


@dataclass(eq=False)
class Held(Operators):
    """`nbnn.ops` and arithmetic work on it, and add to the symbol. MXNet holds it as float32, with an axis or more."""

    port: Port
    like: Node
    """Has the shape and type that the model sees."""
    order: Order = ()
    """Which of the model's axes each held axis is. By default they are in order."""
    features: Array | None = None
    """Along the model's last axis: which of its elements each held element is, unless they are in order."""
    _moved: dict[Order, Port] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.order = self.order or tuple(range(self.ndim))
        offer(self.port, self.held_shape)

    @property
    def shape(self) -> Shape:
        return self.like.shape

    @property
    def ndim(self) -> int:
        return self.like.ndim

    @property
    def held_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def is_in_order(self) -> bool:
        return self.order == tuple(range(self.ndim))

    def held_axis(self, axis: int) -> int:
        return self.order.index(axis % self.ndim)

    def arranged(self, order: Sequence[int] = (), features: Array | None = None) -> Port:
        """With its axes and features as asked for, by default as the model sees them."""
        order = tuple(order or range(self.ndim))
        if order not in self._moved:
            self._moved[order] = transposed(self.port, self.held_shape, [self.order.index(axis) for axis in order])
        if features is None and self.features is None:
            return self._moved[order]
        places = np.arange(self.shape[-1]) if self.features is None else np.argsort(self.features)
        return permuted(
            self._moved[order], order.index(self.ndim - 1), places if features is None else places[features]
        )

    @property
    def unshuffled(self) -> Port:
        """With its axes as they are held, and its features in order."""
        return self.arranged(self.order)

    def through(self, op: str, *others: Port, **attributes: Any) -> Held:
        """The result of an operator that leaves every element in its place."""
        return self.replaced(node(op, self.port, *others, **attributes))

    def replaced(self, port: Port) -> Held:
        return Held(port, self.like, self.order, self.features)

    def seen_as(self, like: Node) -> Held:
        is_same = (like.shape, like.dtype) == (self.shape, self.like.dtype)
        return self if is_same else Held(self.port, like, self.order, self.features)

    def _apply_op(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Held:
        return apply_op(name, args, kwargs)


RULES: dict[str, Callable[..., Held]] = {}
"""By the name of an op. Rules are written with the operators of `Held`, so `rules.py` enters them."""


def apply_op(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Held:
    if name not in RULES:
        raise FormatError(f"it uses ops.{name}, for which MXNet has no operator that gives the same numbers.")
    function = ops.BY_NAME[name]
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    like = function(*map_leaves(call.args, lambda leaf: leaf.like if isinstance(leaf, Held) else leaf))
    result: Held = RULES[name](like, *call.args)
    if like.dtype == FLOAT16:  # Whatever is held is float32.
        result = result.through("Cast", dtype="float16").through("Cast", dtype="float32")
    return result.seen_as(like)


def as_held(operand: Any) -> Held:
    """A number or an array becomes a constant."""
    return operand if isinstance(operand, Held) else Held(constant(np.asarray(operand)), constant_node(operand))


def shared_order(operands: Sequence[Held], rank: int) -> Order:
    """One order for operands that meet. A map that has been moved stays so, since more convolutions may follow."""
    return next((x.order for x in operands if x.ndim == rank and not x.is_in_order), tuple(range(rank)))


def without_axes(order: Order, removed: Sequence[int]) -> Order:
    return tuple(axis - sum(each < axis for each in removed) for axis in order if axis not in removed)
