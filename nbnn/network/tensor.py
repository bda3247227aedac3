"""The tensors between layers, and the calls that connect them."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from nbnn.display import Displayable
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.operators import Operators
from nbnn.graph.shapes import PublicShape, public, settled_shape
from nbnn.network import hooks
from nbnn.network.padding import Padding

AnyLayer = Any
"""A `Layer`, in the modules that that class is built on."""


class _NoShape(tuple[None, ...]):
    def __repr__(self) -> str:
        return "?"


SHAPELESS = variable((), name="shapeless")
"""The node of a tensor of which not even the number of axes is known yet."""


@dataclass(frozen=True, eq=False)
class Layout:
    """What a tensor's axes mean, where its shape does not tell."""

    channels_first: bool = False
    feature_order: Array | None = None
    """For a flattened map: where along the last axis each feature lies, listed in channels-first order."""
    paddings: tuple[Padding, ...] = ()
    """Where it has padded steps. Inside a nested model, this leaves out the masks that come from outside."""


@dataclass(eq=False)
class Call:
    """One use of a layer. A shared layer has several."""

    layer: AnyLayer
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...] = ()

    def __post_init__(self) -> None:
        self.take(self.inputs)

    def take(self, inputs: tuple[Tensor, ...]) -> None:
        self.inputs = inputs
        for x in inputs:
            _USES.setdefault(x, []).append(weakref.ref(self))


# Weak, so that a tensor keeps no later layer alive, and outside the tensors, so that their copies start without.
_USES: weakref.WeakKeyDictionary[Tensor, list[weakref.ref[Call]]] = weakref.WeakKeyDictionary()


class Tensor(Operators, Displayable):
    """An output of a layer: a shape and a place in the graph, with no values."""

    def __init__(self, like: Node, call: Call, layout: Layout) -> None:
        self.call = call
        self.become(like, layout)

    def become(self, like: Node, layout: Layout) -> None:
        self.node = like if like is SHAPELESS else variable(settled_shape(like.shape), like.dtype)
        self.layout = layout

    @property
    def uses(self) -> list[Call]:
        """The calls that take it, but for those that failed or were rewired."""
        calls = dict.fromkeys(reference() for reference in _USES.get(self, ()))
        return [call for call in calls if call and call in call.layer.calls and any(x is self for x in call.inputs)]

    @property
    def has_shape(self) -> bool:
        """False after an input without a shape, or an unknown operator, in an imported graph."""
        return self.node is not SHAPELESS

    @property
    def shape(self) -> PublicShape:
        """With the batch axis, and None for each size that varies."""
        return public(self.node.shape) if self.has_shape else _NoShape()

    @property
    def ndim(self) -> int:
        return self.node.ndim

    @property
    def dtype(self) -> str:
        return self.node.dtype.name

    @property
    def layer(self) -> AnyLayer:
        """The layer that gave it."""
        return self.call.layer

    @property
    def name(self) -> str:
        name: str = self.layer.name
        return name

    def _apply_op(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        return cast(Tensor, hooks.apply_op(name, args, kwargs))

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.shape} {self.dtype}>"
