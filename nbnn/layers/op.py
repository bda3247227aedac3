"""The layer that an op becomes when it is applied to the tensors between layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.layers.layer import Layer
from nbnn.layers.tensor import Tensor


@dataclass(frozen=True)
class Slot:
    """Stands for one of the layer's inputs among the op's arguments."""

    index: int

    def __repr__(self) -> str:
        return f"x{self.index}"


def _substitute(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_substitute(each, kind, replace) for each in value)
    if isinstance(value, dict):
        return {key: _substitute(each, kind, replace) for key, each in value.items()}
    return replace(value) if isinstance(value, kind) else value


class Op(Layer):
    """One call of a function in `nbnn.ops`."""

    op: str
    args: Sequence[Any]
    kwargs: dict[str, Any]

    family = "op"

    @property
    def kind(self) -> str:
        return self.op

    def build(self, *inputs: Node) -> Node:
        args, kwargs = _substitute((self.args, self.kwargs), Slot, lambda slot: inputs[slot.index])
        result: Node = getattr(ops, self.op)(*args, **kwargs)
        return result


def apply_op(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    slots: dict[Tensor, Slot] = {}
    arguments = _substitute((args, kwargs), Tensor, lambda x: slots.setdefault(x, Slot(len(slots))))
    result: Tensor = Op(name, *arguments)(list(slots))
    return result
