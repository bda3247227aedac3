"""Which axes of its inputs a node keeps: place i along one of them reaches place i along one of its own."""

import math
from typing import NamedTuple

from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Node
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.shapes import Shape


class Axis(NamedTuple):
    node: Node
    number: int


def operands(node: Node) -> tuple[Node, ...]:
    """The inputs that its value follows from."""
    return node.inputs[:1] if isinstance(node.primitive, CustomGradient) else node.inputs


def kept_axes(node: Node) -> list[tuple[Axis, Axis]]:
    """Pairs of an input's axis and the node's. Axes of size 1 have no order to keep, and are left out."""
    pairs = ((x, theirs, mine) for place, x in enumerate(operands(node)) for theirs, mine in _candidates(node, place))
    return [(Axis(x, a), Axis(node, b)) for x, a, b in pairs if x.shape[a] == node.shape[b] != 1]


def _candidates(node: Node, place: int) -> list[tuple[int, int]]:
    """Those of equal size are kept."""
    x = node.inputs[place]
    match node.primitive:
        case Map() | Reduce() | Assemble() | CustomGradient():
            return [(axis, axis) for axis in range(x.ndim)]
        case View(_, walks):
            return [(walk.axis, axis) for axis, walk in enumerate(walks) if walk.step == 1]
        case Reshape():
            strides = _strides(node.shape)
            return [(a, b) for a, step in enumerate(_strides(x.shape)) for b in range(node.ndim) if strides[b] == step]
        case Contract(left=left, right=right, result=result):
            return [(axis, result.index(label)) for axis, label in enumerate((left, right)[place]) if label in result]
        case Gather():
            if place:
                return [(axis, axis) for axis in range(x.ndim)]
            return [(axis, node.ndim - x.ndim + axis) for axis in range(1, x.ndim)]
    return []


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
