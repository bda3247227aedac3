"""Finds the logits behind an output, so that a model trains alike with and without its last softmax or sigmoid."""

import re

from nbnn.errors import ShapeError
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.elementwise import Map, log, maximum
from nbnn.graph.movement import Assemble, Reshape, View, moveaxis, reshape
from nbnn.graph.node import FLOAT, Node, Scalar, Table, topological
from nbnn.runtime.arrays import without_ones

_LEAST_PROBABILITY = 1e-7
# What averaging, dropout and the like are made of.
_MIXING = (Map("add"), Map("multiply"), Map("divide"), Map("maximum"), Map("where"))


def class_logits(output: Node, channels_first: bool = False) -> Node:
    """Logits of the shape (batch, ..., classes). Other axes of size 1 are dropped."""
    last = _before_reshapes(output)
    axis = _softmax_axis(last)
    if axis is not None and without_ones(last.shape) == without_ones(output.shape):
        logits = last.inputs[1]
    elif axis == last.ndim - 1 and last.shape[-1] == output.shape[-1]:
        logits, axis = reshape(last.inputs[1], output.shape), -1
    else:
        logits = _safe_log(output) if _holds_probabilities(output) else output.astype(FLOAT)
        wide = [axis for axis in range(1, output.ndim) if output.shape[axis] > 1]
        axis = 1 if channels_first else max(wide, default=-1)
    if logits.ndim < 2 or logits.shape[axis] < 2 or axis == 0:
        raise ShapeError('needs a score for each of two or more classes.\nFor one score, use "binary_cross_entropy".')
    logits = moveaxis(logits, axis, -1)
    return reshape(logits, (output.shape[0], *without_ones(logits.shape[1:])))


def binary_logits(output: Node) -> Node:
    """Logits of the output's shape."""
    last = _before_reshapes(output)
    if _function_name(last) == "sigmoid":
        return reshape(last.inputs[1], output.shape)
    if (axis := _softmax_axis(last)) is not None and last.shape[axis] == 1:
        raise ShapeError("ends in a softmax of one score, which is always 1.\nUse a sigmoid, or no activation.")
    return _safe_log(output) - _safe_log(1 - output) if _holds_probabilities(output) else output.astype(FLOAT)


def _safe_log(x: Node) -> Node:
    return log(maximum(x, _LEAST_PROBABILITY))


def _before_reshapes(node: Node) -> Node:
    while isinstance(node.primitive, Reshape):
        node = node.inputs[0]
    return node


def _function_name(node: Node) -> str:
    return node.primitive.name if isinstance(node.primitive, CustomGradient) else ""


def _softmax_axis(node: Node) -> int | None:
    match = re.fullmatch(r"softmax(?: over (-?\d+))?", _function_name(node))
    return int(match[1] or -1) % node.ndim if match else None


def _holds_probabilities(output: Node) -> bool:
    """Whether it only moves and mixes the results of softmaxes and sigmoids, as the average of an ensemble does."""

    def mixed(node: Node) -> list[Node]:
        mixes = node.primitive in _MIXING or isinstance(node.primitive, Reshape | View | Assemble)
        return [x for x in node.inputs if x.dtype == FLOAT] if mixes else []

    ends = [node for node in topological([output], mixed) if not mixed(node)]
    computed = [node for node in ends if not isinstance(node.primitive, Scalar | Table)]
    return bool(computed) and all(_function_name(node).startswith(("softmax", "sigmoid")) for node in computed)
