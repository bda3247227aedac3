"""The losses and the metrics. Each gives a value for every element or row; the objective averages them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.data import targets
from nbnn.data.arrays import as_numbers, fitted_shape, in_shape
from nbnn.errors import ShapeError
from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.elementwise import clip, equal, exp, log, maximum, square, where
from nbnn.graph.functions import log1p, sigmoid
from nbnn.graph.indexing import one_hot
from nbnn.graph.movement import moveaxis, reshape
from nbnn.graph.node import Array, Node, Operand, full
from nbnn.graph.reductions import argmax, reduce_max
from nbnn.graph.shapes import Shape
from nbnn.training.objective.logits import binary_logits, class_logits
from nbnn.training.objective.ranges import range_of
from nbnn.training.objective.target_shapes import Formula as Formula
from nbnn.training.objective.target_shapes import suited_targets


@dataclass(frozen=True)
class Loss:
    """Compares an output with targets of its own shape."""

    formula: Formula

    def scores(self, output: Node, channels_first: bool) -> Node:
        """What `formula` takes as the predictions."""
        return output

    def class_count(self, scores: Shape) -> int | None:
        """How many classes it tells apart, if it classifies. Shapes here leave out the batch."""
        return None

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        return as_numbers(in_shape(given, scores, label), FLOAT32, label)

    def __call__(self, y_true: Node, scores: Node) -> Node:
        return self.formula(y_true.astype(FLOAT32), scores)

    def accuracy(self, y_true: Node, scores: Node, channels_first: bool) -> Node:
        if scores.ndim < 2 or scores.shape[1 if channels_first else -1] == 1:
            return equal(reshape(y_true, scores.shape) > 0.5, scores > self.threshold(y_true, scores))
        if channels_first:
            y_true = moveaxis(y_true, 1, -1) if y_true.shape == scores.shape else y_true
            scores = moveaxis(scores, 1, -1)
        labels = argmax(y_true.astype(FLOAT32)) if y_true.shape == scores.shape else reshape(y_true, scores.shape[:-1])
        return equal(argmax(scores), labels)

    def threshold(self, y_true: Node, scores: Node) -> Operand:
        """Above it, a single score stands for the class 1."""
        return 0.5


class UserLoss(Loss):
    """A function of tensors. Targets of another shape than the output's reach it as they are."""

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        if fitted_shape(given.shape[1:], scores) is not None:
            given = in_shape(given, scores, label)
        return as_numbers(given, FLOAT32, label)

    def __call__(self, y_true: Node, scores: Node) -> Node:
        return self.formula(suited_targets(self.formula, y_true.astype(FLOAT32), scores), scores)

    def threshold(self, y_true: Node, scores: Node) -> Operand:
        """An estimate of the target 1 can overshoot, but a logit or a margin cannot. The loss tells which it takes."""
        if range_of(scores).is_unit:
            return 0.5
        at_one, beyond = (self(full(y_true.shape, 1), full(scores.shape, score)).mean() for score in (1, 2))
        return where(beyond <= at_one, 0.0, 0.5)


class CrossEntropy(Loss):
    def scores(self, output: Node, channels_first: bool) -> Node:
        return class_logits(output, channels_first)

    def class_count(self, scores: Shape) -> int:
        return scores[-1]

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        *places, classes = scores
        if fitted_shape(given.shape[1:], tuple(places)) is not None:
            return targets.class_numbers(in_shape(given, tuple(places), label), classes, label)
        one_hot_rows = np.moveaxis(given, 1, -1) if channels_first and given.ndim > 2 else given
        if fitted_shape(one_hot_rows.shape[1:], scores) is None:
            raise ShapeError(
                f"The model needs labels of the shape {(None, *places)}, or one-hot rows of {classes} classes, "
                f"for {label}, but got {given.shape}."
            )
        return targets.distributions(in_shape(one_hot_rows, scores, label), label)

    def __call__(self, y_true: Node, scores: Node) -> Node:
        return self.formula(y_true, scores)

    def accuracy(self, y_true: Node, scores: Node, channels_first: bool) -> Node:
        # Its scores have their classes last already.
        return super().accuracy(y_true, scores, channels_first=False)


class BinaryCrossEntropy(Loss):
    def scores(self, output: Node, channels_first: bool) -> Node:
        return binary_logits(output)

    def class_count(self, scores: Shape) -> int:
        return 2

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        return targets.probabilities(in_shape(given, scores, label), label)

    def accuracy(self, y_true: Node, scores: Node, channels_first: bool) -> Node:
        return equal(y_true > 0.5, scores > 0)


def cross_entropy(y_true: Node, logits: Node) -> Node:
    """For integer labels, or for float distributions along the last axis."""
    labelled = not is_float(y_true.dtype)
    wanted = one_hot(y_true, logits.shape[-1]) if labelled else y_true
    shifted = logits - reduce_max(logits, -1, keepdims=True)
    powers = exp(shifted)
    total = powers.sum(-1, keepdims=True)
    # A class that is masked with -inf must not turn its weight of 0 into a NaN.
    matched = where(wanted > 0, wanted * shifted, 0).sum(-1, keepdims=True)
    mass = 1 if labelled else wanted.sum(-1, keepdims=True)
    value = log(total) - matched if labelled else log(total) * mass - matched
    return custom_gradient(value, {logits: lambda dy: (powers * (mass / total) - wanted) * dy})


def binary_cross_entropy(y_true: Node, logits: Node) -> Node:
    value = maximum(logits, 0) - logits * y_true + log1p(exp(-abs(logits)))
    return custom_gradient(value, {logits: lambda dy: (sigmoid(logits) - y_true) * dy})


def squared_error(y_true: Node, y_pred: Node) -> Node:
    return square(y_pred - y_true)


def absolute_error(y_true: Node, y_pred: Node) -> Node:
    return abs(y_pred - y_true)


def huber(y_true: Node, y_pred: Node) -> Node:
    """Half the squared error up to an error of 1, and linear beyond."""
    error = y_pred - y_true
    slope = clip(error, -1, 1)
    return custom_gradient(slope * (error - slope * 0.5), {error: lambda dy: dy * slope})


BY_NAME: dict[str, Loss] = {
    "cross_entropy": CrossEntropy(cross_entropy),
    "binary_cross_entropy": BinaryCrossEntropy(binary_cross_entropy),
    "mse": Loss(squared_error),
    "mae": Loss(absolute_error),
    "huber": Loss(huber),
}
NAMES = tuple(BY_NAME)


def get(loss: Any) -> Loss:
    if callable(loss):
        return UserLoss(loss)
    if not (isinstance(loss, str) and loss in BY_NAME):
        raise ValueError(f"There is no loss {loss!r}. Choose from: {', '.join(NAMES)}; or pass a function of tensors.")
    return BY_NAME[loss]
