"""How a node gets written, and the patterns of nodes that a single operator stands for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbnn.formats.onnx.values import Value
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Reshape, View
from nbnn.graph.node import Node, Scalar
from nbnn.graph.sizes import is_free


class Step(NamedTuple):
    """`write` takes the graph, and then the values of the operands."""

    operands: Sequence[Node]
    write: Callable[..., Value]


def operands_of(node: Node, function: str) -> list[Node]:
    """The inputs of a node that applies this scalar function to floats, or else none."""
    return list(node.inputs) if node.primitive == Map(function) and node.dtype == FLOAT32 else []


def number_in(node: Node) -> float | None:
    """The number that fills it, which may be a free size."""
    while isinstance(node.primitive, View | Reshape):
        (node,) = node.inputs
    return node.primitive.value if isinstance(node.primitive, Scalar) else None


def known_number_in(node: Node) -> float | None:
    return None if is_free(number := number_in(node)) else number


def unrepeated(node: Node) -> Node:
    """What a view repeats, if it does nothing else and adds no axis."""
    if isinstance(node.primitive, View) and len(node.primitive.starts) == len(node.shape):
        (x,), walks = node.inputs, node.primitive.walks
        if not any(node.primitive.starts) and all(
            size == 1 or (walks[axis] == (axis, 1) and size == node.shape[axis]) for axis, size in enumerate(x.shape)
        ):
            return x
    return node


def along_last_axis(node: Node) -> Node | None:
    """The vector that a view repeats along all other axes, as it does a bias."""
    if isinstance(node.primitive, View) and node.inputs[0].shape == node.shape[-1:]:
        *others, last = node.primitive.walks
        if not any(walk.step for walk in others) and (last.step == 1 or node.shape[-1] == 1):
            return node.inputs[0]
    return None
