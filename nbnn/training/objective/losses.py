"""The losses. Each gives a value for every element or row; the objective averages them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbnn.data import targets
from nbnn.data.arrays import as_numbers, fitted_shape, in_shape
from nbnn.errors import ShapeError
from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.elementwise import clip, exp, log, maximum, square, where
from nbnn.graph.functions import log1p, sigmoid
from nbnn.graph.indexing import one_hot
from nbnn.graph.node import Array, Node
from nbnn.graph.reductions import reduce_max
from nbnn.graph.shapes import Shape
from nbnn.network.masks import for_each_step
from nbnn.training.objective.logits import binary_logits, class_logits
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


class UserLoss(Loss):
    """A function of tensors. Targets of another shape than the output's reach it as they are."""

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        if fitted_shape(given.shape[1:], scores) is not None:
            given = in_shape(given, scores, label)
        return as_numbers(given, FLOAT32, label)

    def __call__(self, y_true: Node, scores: Node) -> Node:
        return for_each_step(self.formula, suited_targets(self.formula, y_true.astype(FLOAT32), scores), scores)


@dataclass(frozen=True)
class Entropy(Loss):
    """Its scores are logits, whatever the output holds."""

    from_logits: bool | None = None
    """What the output holds, if the user has said so."""


class CrossEntropy(Entropy):
    def scores(self, output: Node, channels_first: bool) -> Node:
        return class_logits(output, channels_first, self.from_logits)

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


class BinaryCrossEntropy(Entropy):
    def scores(self, output: Node, channels_first: bool) -> Node:
        return binary_logits(output, self.from_logits)

    def class_count(self, scores: Shape) -> int:
        return 2

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        return targets.probabilities(in_shape(given, scores, label), label)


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
"""Without those that say what an output holds."""
BY_NAME |= {
    f"{name}_from_{held}": replace(loss, from_logits=held == "logits")
    for name, loss in BY_NAME.items()
    if isinstance(loss, Entropy)
    for held in ("logits", "probabilities")
}


def get(loss: Any) -> Loss:
    if callable(loss):
        return UserLoss(loss)
    if not (isinstance(loss, str) and loss in BY_NAME):
        raise ValueError(f"There is no loss {loss!r}. Choose from: {', '.join(NAMES)}; or pass a function of tensors.")
    return BY_NAME[loss]
