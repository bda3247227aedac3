"""Finds means, and batch and layer normalization, among the primitives."""

import math

import numpy as np

from nbnn.formats.onnx.graph import Graph
from nbnn.formats.onnx.primitives import reduced
from nbnn.formats.onnx.steps import Step, known_number_in, number_in, operands_of, unrepeated
from nbnn.formats.onnx.values import Value, held, reshaped, tensor
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.movement import Reshape
from nbnn.graph.node import Node
from nbnn.graph.reductions import Reduce
from nbnn.graph.shapes import is_known


def mean(node: Node) -> Step | None:
    match _averaged(node):
        case x, axes:
            return Step([x], lambda graph, x: reshaped(graph, _mean_of(graph, x, axes), node.shape))
    return None


def _mean_of(graph: Graph, x: Value, axes: tuple[int, ...]) -> Value:
    if x.ndim != 4 or set(axes) != set(x.order[2:]):
        return reduced(graph, "ReduceMean", x, axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return held(graph.add("GlobalAveragePool", tensor(graph, x, x.order)), shape, x.order)


def _averaged(node: Node) -> tuple[Node, tuple[int, ...]] | None:
    """What it is the mean of, and along which axes."""
    match operands_of(node, "multiply"):
        case [total, factor]:
            total = total.inputs[0] if isinstance(total.primitive, Reshape) else total
            if isinstance(total.primitive, Reduce) and total.primitive.function == "add":
                axes, (x,) = total.primitive.axes, total.inputs
                if number_in(factor) == 1 / math.prod(x.shape[axis] for axis in axes):
                    return x, axes
    return None


def _variance_in(inverse: Node) -> tuple[Node, float]:
    """From 1 / sqrt(variance + epsilon). Anything else raises ValueError, as a failed unpacking does."""
    one, deviation = operands_of(inverse, "divide")
    (widened,) = operands_of(deviation, "sqrt")
    variance, small = operands_of(widened, "add")
    if number_in(one) != 1 or (epsilon := known_number_in(small)) is None:
        raise ValueError
    return variance, epsilon


def batch_normalization(node: Node) -> Step | None:
    """(x - mean) * (gamma * inverse) + beta, with one of each for every channel."""
    try:
        scaled, beta = operands_of(node, "add")
        centred, scale = operands_of(scaled, "multiply")
        x, centre = operands_of(centred, "subtract")
        gamma, inverse = operands_of(unrepeated(scale), "multiply")
        variance, epsilon = _variance_in(inverse)
        (channels,) = (axis for axis, size in enumerate(gamma.shape) if size != 1)
    except ValueError:
        return None
    statistics = [gamma, unrepeated(beta), unrepeated(centre), variance]
    if channels == 0 or not is_known(node.shape[channels]) or {each.shape for each in statistics} != {gamma.shape}:
        return None
    order = (0, channels, *(axis for axis in range(1, len(node.shape)) if axis != channels))

    def write(graph: Graph, x: Value, *values: Value) -> Value:
        vectors = (tensor(graph, reshaped(graph, each, [node.shape[channels]])) for each in values)
        name = graph.add("BatchNormalization", tensor(graph, x, order), *vectors, epsilon=epsilon)
        return held(name, node.shape, order)

    return Step([x, *statistics], write)


def layer_normalization(node: Node) -> Step | None:
    """centred * inverse along the last axes, then times gamma plus beta if both are there."""
    y, weights = node, []
    if (terms := operands_of(node, "add")) and (factors := operands_of(terms[0], "multiply")):
        y, weights = factors[0], [unrepeated(factors[1]), unrepeated(terms[1])]
    try:
        centred, inverse = operands_of(y.inputs[0] if isinstance(y.primitive, CustomGradient) else y, "multiply")
        x, centre = operands_of(centred, "subtract")
        variance, epsilon = _variance_in(unrepeated(inverse))
        squares, axes = _averaged(variance) or (x, ())
    except ValueError:
        return None
    first = len(node.shape) - len(axes)
    sizes, kept = node.shape[first:], (*node.shape[:first], *[1] * len(axes))
    if not (
        operands_of(squares, "multiply") == [centred, centred]
        and _averaged(unrepeated(centre)) == (x, tuple(range(first, len(node.shape))))
        and axes == tuple(range(first, len(node.shape)))
        and unrepeated(centre).shape == variance.shape == kept
        and all(map(is_known, sizes))
        and all(each.shape == (*[1] * first, *sizes) for each in weights)
    ):
        return None

    # ONNX Runtime would fuse the two into a kernel that is ten times slower on a CPU. An added axis keeps them apart.
    follows_sum = bool(operands_of(x, "add"))

    def write(graph: Graph, x: Value, *values: Value) -> Value:
        given = [tensor(graph, reshaped(graph, each, sizes)) for each in values]
        given = given or [graph.stored(np.ones(sizes, FLOAT32))]
        shape = (1, *node.shape) if follows_sum else node.shape
        rows = tensor(graph, reshaped(graph, x, shape))
        name = graph.add("LayerNormalization", rows, *given, axis=-len(sizes), epsilon=epsilon)
        return reshaped(graph, held(name, shape), node.shape)

    return Step([x, *weights], write)
