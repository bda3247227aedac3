"""The layer that an op becomes when it is applied to the tensors between layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.movement import index_keys
from nbnn.graph.node import Node, variable
from nbnn.graph.op_listener import listening
from nbnn.graph.shapes import BATCH, normalize_axes
from nbnn.graph.sizes import free_axis
from nbnn.network import hooks, layouts, masks
from nbnn.network.layer import Layer
from nbnn.network.tensor import Layout, Tensor
from nbnn.network.trace import current_trace
from nbnn.trees import mapped

_BROADCASTING = {"add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "clip", "where"}
_BROADCASTING |= {"less", "less_equal", "equal", "not_equal", "logical_and", "logical_or"}
_REARRANGING = {"sum", "max", "min", "mean", "argmax", "transpose", "moveaxis"}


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
        if self.op in _BROADCASTING and len({x.ndim for x in inputs if x.node.shape[:1] == (BATCH,)}) > 1:
            raise ShapeError(
                "needs inputs with the same number of axes, or it would match the batch with another axis.\n"
                "Add axes of size 1, with a Reshape or as in x[:, None]."
            )

    def build(self, *inputs: Node) -> Node:
        args, kwargs = _substitute((self.args, self.kwargs), Slot, lambda slot: inputs[slot.index])
        result: Node = getattr(ops, self.op)(*args, **kwargs)
        return result

    def inherited_mask(self, inputs: Sequence[Node], y: Node) -> Node | None:
        x, mask = inputs[0], current_trace().masks.get(inputs[0])
        if self.op in _BROADCASTING:
            return masks.merged(inputs, y)
        if self.op == "concatenate":
            parts = _substitute(self.argument(0, "parts"), Slot, lambda slot: inputs[slot.index])
            return masks.concatenated(parts, self.argument(1, "axis") or 0, y)
        if mask is None or y.ndim < 2:
            return None
        if self.op == "subscript":
            return _subscripted(mask, self.argument(1, "key"), x.ndim)
        if self.op == "flip":
            axes = [axis for axis in normalize_axes(self.argument(1, "axis"), x.ndim) if axis < 2]
            return ops.flip(mask, axes) if axes else mask
        if self.op in _REARRANGING:
            # Free sizes tell the batch and the steps from axes that happen to be as long.
            leading = (BATCH, free_axis("steps"))
            with listening(None):
                stays = self.build(variable((*leading, *[2] * (x.ndim - 2)))).shape[:2] == leading
            return mask if stays else None
        return super().inherited_mask(inputs[:1], y)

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


def _subscripted(mask: Node, key: Any, rank: int) -> Node | None:
    """Slices of the batch and the steps apply to the mask too."""
    leading = tuple(index_keys(key, rank)[:2])
    return mask[leading] if all(isinstance(each, slice) for each in leading) else None


@hooks.apply_op.provided
def apply_op(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    slots: dict[Tensor, Slot] = {}
    arguments = _substitute((args, kwargs), Tensor, lambda x: slots.setdefault(x, Slot(len(slots))))
    # The op runs again at each trace, and must not see what the caller does to its arrays meanwhile.
    arguments = _substitute(arguments, np.ndarray, np.copy)
    result: Tensor = Op(name, *arguments)(list(slots))
    return result
