"""The arrays that training keeps from one step to the next, beside the weights."""

from typing import NamedTuple

from nbnn.graph.dtype import FLOAT32, DType
from nbnn.graph.node import Node, variable
from nbnn.graph.shapes import Shape
from nbnn.network.parameter import Parameter


class Slot(NamedTuple):
    """It starts at 0. One that belongs to a parameter has that one's shape, and its layout in files."""

    name: str
    parameter: Parameter | None = None
    shape: Shape = ()
    dtype: DType = FLOAT32
    follows_weights: bool = False
    """Whether it goes back to 0 when other weights are put in the place of those that training reached."""


class Variables(dict[Slot, Node]):
    """The variable of each slot, which is made when it is first asked for."""

    def __missing__(self, slot: Slot) -> Node:
        shape = slot.shape if slot.parameter is None else slot.parameter.node.shape
        return self.setdefault(slot, variable(shape, slot.dtype, slot.name))
