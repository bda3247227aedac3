"""How a node gets written, and the patterns of nodes that a single operator stands for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbnn.formats.onnx.sampled import Sampled
from nbnn.formats.onnx.sizes import ONE
from nbnn.formats.onnx.values import Value
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Reshape, View
from nbnn.graph.node import Scalar


class Step(NamedTuple):
    """`write` takes the graph, and then the values of the operands."""

    operands: Sequence[Sampled]
    write: Callable[..., Value]


def operands_of(node: Sampled, function: str) -> list[Sampled]:
    """The inputs of a node that applies this scalar function to floats, or else none."""
    return node.inputs if node.primitive == Map(function) and node.dtype == FLOAT32 else []


def numbers_in(node: Sampled) -> list[float]:
    """The number that fills it in each sample, or none."""
    while isinstance(node.primitive, View | Reshape):
        (node,) = node.inputs
    return [each.primitive.value for each in node.nodes if isinstance(each.primitive, Scalar)]


def number_in(node: Sampled) -> float | None:
    """The one number that fills it, whatever the sizes."""
    numbers = set(numbers_in(node))
    return numbers.pop() if len(numbers) == 1 else None


def unrepeated(node: Sampled) -> Sampled:
    """What a view repeats, if it does nothing else and adds no axis."""
    if isinstance(node.primitive, View) and len(node.primitive.starts) == len(node.shape):
        (x,), walks = node.inputs, node.primitive.walks
        if all(
            size == ONE or (walks[axis] == (axis, 1) and size == node.shape[axis]) for axis, size in enumerate(x.shape)
        ):
            return x
    return node


def along_last_axis(node: Sampled) -> Sampled | None:
    """The vector that a view repeats along all other axes, as it does a bias."""
    if isinstance(node.primitive, View) and node.inputs[0].shape == node.shape[-1:]:
        *others, last = node.primitive.walks
        if not any(walk.step for walk in others) and (last.step == 1 or node.shape[-1] == ONE):
            return node.inputs[0]
    return None


def first_input(node: Sampled) -> Sampled:
    return node.samples.across(each.inputs[:1] for each in node.nodes)[0]


def argument(node: Sampled, name: str) -> Sampled:
    """A tensor that the op which gave `node` was called with."""
    return node.samples.across([call.arguments[name]] for call in node.calls)[0]
