"""Finds the logits behind an output, so that a model trains alike with and without its last softmax or sigmoid."""

import math
from itertools import permutations

from nbnn.data.arrays import without_ones
from nbnn.errors import ShapeError
from nbnn.graph.autodiff import custom_gradient, stop_gradient
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import Map, equal, exp, log, maximum, where
from nbnn.graph.functions import log1p, log_softmax, softplus
from nbnn.graph.movement import Assemble, Reshape, View, moveaxis, reshape
from nbnn.graph.node import Node, Scalar
from nbnn.graph.reductions import Reduce, argmax, positions, reduce_max
from nbnn.training.objective.ranges import function_name, range_of, softmax_axis, unmoved

_LEAST_PROBABILITY = 1e-7


def holds_logits(output: Node, *, is_binary: bool) -> bool | None:
    """False for values between 0 and 1, True for those that turn negative, and None where the graph proves neither."""
    found = range_of(output)
    if found.is_unit:
        return False
    # Among classes, the logarithms of probabilities are logits. A single one is not.
    return True if _turns_negative(output) or (found.high <= 0 and not is_binary) else None


def _turns_negative(node: Node) -> bool:
    """What has both signs still does once it is lowered, as a scaled cosine is by its margin."""
    if range_of(node).reach:
        return True
    if (node := before_reshapes(node)).primitive == Map("add"):
        return any(range_of(shift).high <= 0 and _turns_negative(x) for x, shift in permutations(node.inputs))
    return node.primitive == Map("subtract") and range_of(node.inputs[1]).low >= 0 and _turns_negative(node.inputs[0])


def _takes_logits(output: Node, stated: bool | None, *, is_binary: bool) -> bool:
    if (found := holds_logits(output, is_binary=is_binary) if stated is None else stated) is None:
        name = "binary_" * is_binary + "cross_entropy"
        raise ShapeError(
            "cannot tell whether it holds logits or probabilities: the graph shows neither that it turns negative, "
            f'nor that it stays between 0 and 1.\nSay which, with loss="{name}_from_logits" or '
            f'"{name}_from_probabilities". Or end the model in {"a sigmoid" if is_binary else "a softmax"}, or in a '
            "Dense with no activation."
        )
    return found


def class_logits(output: Node, channels_first: bool = False, from_logits: bool | None = None) -> Node:
    """Logits of the shape (batch, ..., classes). Other axes of size 1 are dropped."""
    last = before_reshapes(output)
    axis = None if from_logits else softmax_axis(last)
    if axis is not None and without_ones(last.shape) == without_ones(output.shape):
        logits = last.inputs[1]
    elif axis == last.ndim - 1 and last.shape[-1] == output.shape[-1]:
        logits, axis = reshape(last.inputs[1], output.shape), -1
    else:
        logits = output.astype(FLOAT32) if _takes_logits(output, from_logits, is_binary=False) else _log_of(output)
        wide = [axis for axis in range(1, output.ndim) if output.shape[axis] > 1]
        axis = 1 if channels_first else max(wide, default=-1)
    if logits.ndim < 2 or logits.shape[axis] < 2 or axis == 0:
        raise ShapeError('needs a score for each of two or more classes.\nFor one score, use "binary_cross_entropy".')
    logits = moveaxis(logits, axis, -1)
    return reshape(logits, (output.shape[0], *without_ones(logits.shape[1:])))


def binary_logits(output: Node, from_logits: bool | None = None) -> Node:
    """Logits of the output's shape."""
    last = before_reshapes(output)
    if (axis := softmax_axis(last)) is not None and last.shape[axis] == 1:
        raise ShapeError("ends in a softmax of one score, which is always 1.\nUse a sigmoid, or no activation.")
    if _takes_logits(output, from_logits, is_binary=True):
        return output.astype(FLOAT32)
    odds = _log_odds(output)
    return _safe_log(output) - _safe_log(1 - output) if odds is None else odds


def _log_of(probabilities: Node) -> Node:
    odds = _log_odds(probabilities)
    return _safe_log(probabilities) if odds is None else -softplus(-odds)


def _safe_log(x: Node) -> Node:
    # The gradient passes the floor, or a confident mistake would never be corrected.
    return log(custom_gradient(maximum(x, _LEAST_PROBABILITY), {x: lambda dy: dy}))


def _log_odds(p: Node) -> Node | None:
    """log(p / (1 - p)), from the logits, for probabilities that were only picked, moved or taken from 1."""
    if function_name(p) == "sigmoid":
        return p.inputs[1].astype(FLOAT32)
    if (axis := softmax_axis(p)) is not None and p.shape[axis] > 1:
        return _softmax_odds(p.inputs[1].astype(FLOAT32), axis)
    match p.primitive:
        case Map("divide") if (exponent := _exponent_in_logistic(p)) is not None:
            return -exponent
        case Map("subtract") if range_of(p.inputs[0])[:2] == (1, 1):
            odds = _log_odds(p.inputs[1])
            return None if odds is None else -odds
        case Reshape() | View() | Assemble(_, None) | Reduce("maximum" | "minimum"):
            parts = [odds for x in p.inputs if (odds := _log_odds(x)) is not None]
            return Node(p.primitive, parts, p.shape, FLOAT32) if len(parts) == len(p.inputs) else None
    return None


def _exponent_in_logistic(p: Node) -> Node | None:
    """The x in 1 / (1 + exp(x)), whose own gradient is NaN where the exponential overflows."""
    one, total = p.inputs
    for other, power in permutations(total.inputs) if total.primitive == Map("add") else ():
        if power.primitive == Map("exp") and all(unmoved(x).primitive == Scalar(1) for x in (one, other)):
            return power.inputs[0]
    return None


def _softmax_odds(logits: Node, axis: int) -> Node:
    """Only the likeliest class can be so near 1 that 1 - p is lost, so it is set against the others directly."""
    is_top = equal(positions(logits.shape, [axis]), argmax(logits, axis, keepdims=True))
    others = where(is_top, -math.inf, logits)
    second = stop_gradient(reduce_max(others, axis, keepdims=True))
    of_top = logits - second - log(exp(others - second).sum(axis, keepdims=True))
    log_p = log_softmax(logits, axis)
    return where(is_top, of_top, log_p - log1p(-where(is_top, 0, exp(log_p))))


def before_reshapes(node: Node) -> Node:
    """A subscript that drops an axis of size 1 is one too."""
    while isinstance(node.primitive, Reshape | View) and node.size == node.inputs[0].size:
        walks = [walk for walk in getattr(node.primitive, "walks", ()) if walk.step]
        if walks != sorted(walks) or any(walk.step != 1 for walk in walks):
            break
        node = node.inputs[0]
    return node
