"""The layer that an op becomes when it is applied to the tensors between layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.shapes import BATCH
from nbnn.network import hooks, layouts
from nbnn.network.layer import Layer
from nbnn.network.padded_ops import ELEMENTWISE
from nbnn.network.tensor import Layout, Tensor
from nbnn.trees import mapped


@dataclass(frozen=True)
class Slot:
    """Stands for one of the layer's inputs among the op's arguments."""

    index: int

    def __repr__(self) -> str:
        return f"x{self.index}"


def _substitute(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    return mapped(lambda leaf: replace(leaf) if isinstance(leaf, kind) else leaf, value)


class Op(Layer):
    """One call of a function in `nbnn.ops`."""

    op: str
    args: Sequence[Any]
    kwargs: dict[str, Any]

    family = "op"

    @property
    def kind(self) -> str:
        return self.op

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if self.op in ELEMENTWISE and len({x.ndim for x in inputs if x.node.shape[:1] == (BATCH,)}) > 1:
            raise ShapeError(
                "needs inputs with the same number of axes, or it would match the batch with another axis.\n"
                "Add axes of size 1, with a Reshape or as in x[:, None]."
            )

    def build(self, *inputs: Node) -> Node:
        args, kwargs = _substitute((self.args, self.kwargs), Slot, lambda slot: inputs[slot.index])
        result: Node = getattr(ops, self.op)(*args, **kwargs)
        return result

    def argument(self, place: int, name: str) -> Any:
        return self.args[place] if place < len(self.args) else self.kwargs.get(name)

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        x, y = inputs[0], outputs[0]
        if self.op in ("reshape", "squeeze", "expand_dims"):
            return [layouts.reshaped(x, y)]
        if self.op in ("transpose", "moveaxis"):
            return [layouts.transposed(x, layouts.axis_order(self.build, x.ndim))]
        if self.op == "concatenate":
            parts = self.argument(0, "parts")
            return [layouts.joined([inputs[each.index] for each in parts if isinstance(each, Slot)], y)]
        return super().output_layouts(inputs, outputs)


@hooks.apply_op.provided
def apply_op(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    slots: dict[Tensor, Slot] = {}
    arguments = _substitute((args, kwargs), Tensor, lambda x: slots.setdefault(x, Slot(len(slots))))
    # The op runs again at each trace, and must not see what the caller does to its arrays meanwhile.
    arguments = _substitute(arguments, np.ndarray, np.copy)
    result: Tensor = Op(name, *arguments)(list(slots))
    return result
