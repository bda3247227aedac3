"""Cross-entropies for use inside a layer or a loss, with Keras's names and arguments."""

from nbnn.errors import ShapeError
from nbnn.graph import functions
from nbnn.graph.composed.parts import arange, take
from nbnn.graph.elementwise import clip, equal, log, where
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node
from nbnn.graph.op_listener import heard_as
from nbnn.graph.shapes import differing_axes, public

_EPSILON = 1e-7
_softplus = heard_as("softplus")(functions.softplus)
_log_softmax = heard_as("log_softmax")(functions.log_softmax)


def log_sigmoid(x: Node) -> Node:
    """log(sigmoid(x)), which stays finite where the sigmoid rounds to 0."""
    return -_softplus(-x)


def binary_crossentropy(target: Node, output: Node, from_logits: bool = False) -> Node:
    """One value for each element. Probabilities are kept 1e-7 away from 0 and 1; logits need no such care."""
    _check_alike(target, output)
    if from_logits:
        return _softplus(output) - output * target
    probability = clip(output, _EPSILON, 1 - _EPSILON)
    return -(target * log(probability) + (1 - target) * log(1 - probability))


def categorical_crossentropy(target: Node, output: Node, from_logits: bool = False) -> Node:
    """For distributions along the last axis, which is summed over."""
    _check_alike(target, output)
    logs = _log_softmax(output) if from_logits else log(clip(output / output.sum(-1, keepdims=True), _EPSILON, 1))
    # A class that is masked with -inf must not turn its weight of 0 into a NaN.
    return -where(equal(target, 0), 0, target * logs).sum(-1)


def sparse_categorical_crossentropy(target: Node, output: Node, from_logits: bool = False) -> Node:
    """For class numbers, with or without a last axis of size 1."""
    labels = class_numbers(reshape(target, (*output.shape[:-1], 1)), output.shape[-1])
    return categorical_crossentropy(equal(labels, arange(output.shape[-1])), output, from_logits)


def class_numbers(labels: Node, classes: int) -> Node:
    """The labels as integers. One that names no class is an error, where a one-hot row would be all zeros."""
    numbers: Node = take(arange(classes), where(labels < 0, classes, labels))
    return numbers


def _check_alike(target: Node, output: Node) -> None:
    if target.ndim != output.ndim or differing_axes([target.shape, output.shape]):
        raise ShapeError(
            f"needs a target in the output's shape, {public(output.shape)}, but got {public(target.shape)}.\n"
            "For class numbers, use ops.sparse_categorical_crossentropy."
        )
