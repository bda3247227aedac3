"""Follows an axis from the input of a primitive to its result."""

import math
from typing import NamedTuple

from nbnn.graph.autodiff import CustomGradient, custom_gradient
from nbnn.graph.indexing import Gather, ScatterAdd
from nbnn.graph.movement import Reshape, View
from nbnn.graph.node import Node, arange
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Scan

BATCH_ROWS = "rows of the batch"


def batch_rows(count: int) -> Node:
    """0, 1, 2, ... under a name. The workers of a cluster share out all that follows from it."""
    return custom_gradient(arange(count), {}, BATCH_ROWS)


class Axis(NamedTuple):
    node: Node
    number: int


class Place(NamedTuple):
    """Where an axis lies now. A reshape may have merged it with `outer` elements before it and `inner` ones after."""

    axis: int
    outer: int = 1
    inner: int = 1

    @property
    def is_alone(self) -> bool:
        return (self.outer, self.inner) == (1, 1)


def operands(node: Node) -> tuple[Node, ...]:
    """The inputs that its value follows from."""
    return node.inputs[:1] if isinstance(node.primitive, CustomGradient) else node.inputs


def kept_axes(node: Node) -> list[tuple[Axis, Axis]]:
    """Pairs of an input's axis and the node's. Axes of size 1 have no order to keep, and are left out."""
    pairs = []
    for index, x in enumerate(operands(node)):
        for axis, size in enumerate(x.shape):
            place = None if size == 1 else followed(node, index, Place(axis))
            is_flipped = place and isinstance(node.primitive, View) and node.primitive.walks[place.axis].step != 1
            if place and node.shape[place.axis] == size and not is_flipped:
                pairs.append((Axis(x, axis), Axis(node, place.axis)))
    return pairs


def followed(node: Node, index: int, place: Place) -> Place | None:
    """Where an axis of input `index` lies in the node. None if its elements are mixed, or a view has none or several.

    A view may have cut or reversed the axis, and an assembly may have made it longer.
    """
    axes = _axes_after(node, index, place.axis)
    if isinstance(node.primitive, Reshape):
        return _reshaped(node, place)
    return (
        place._replace(axis=axes[0]) if len(axes) == 1 and not isinstance(node.primitive, Scan | ScatterAdd) else None
    )


def varying_after(node: Node, index: int, axis: int) -> list[int]:
    """The axes along which the node may vary, because input `index` does along this one."""
    place = _reshaped(node, Place(axis)) if isinstance(node.primitive, Reshape) else None
    return _axes_after(node, index, axis) if place is None else [place.axis]


def _axes_after(node: Node, index: int, axis: int) -> list[int]:
    match node.primitive:
        case View(_, walks):
            return [each for each, walk in enumerate(walks) if walk.step and walk.axis == axis]
        case Reduce(_, axes):
            return [] if axis in axes else [axis]
        case Contract(left, right, result):
            return [each for each, label in enumerate(result) if label == (left, right)[index][axis]]
        case Gather() if index == 0:
            return [axis + node.inputs[1].ndim - 1] if axis else []
        case Reshape() | Scan() | ScatterAdd():
            return [each for each, size in enumerate(node.shape) if size != 1]
    return [axis]


def _reshaped(node: Node, place: Place) -> Place | None:
    shape = node.inputs[0].shape
    size = shape[place.axis] // (place.outer * place.inner)
    after = place.inner * math.prod(shape[place.axis + 1 :])
    for axis in reversed(range(node.ndim)):
        if node.shape[axis] % (size * after) == 0:
            return Place(axis, node.shape[axis] // (size * after), after)
        after, rest = divmod(after, node.shape[axis])
        if rest != 0:
            break
    return None
