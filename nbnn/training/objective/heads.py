"""One output of a network, and how it is judged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from nbnn.data.arrays import without_ones
from nbnn.errors import ShapeError
from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.dtype import FLOAT32, INT32, is_float
from nbnn.graph.elementwise import equal, where
from nbnn.graph.indexing import take
from nbnn.graph.movement import broadcast_to, moveaxis, reshape
from nbnn.graph.node import Node, arange, constant, full
from nbnn.graph.operators import as_operand
from nbnn.graph.reductions import argmax
from nbnn.graph.shapes import public
from nbnn.layers.table.target_scaling import TargetScaling
from nbnn.training.objective import losses, metrics
from nbnn.training.objective.folds import Fold, unfolded
from nbnn.training.objective.logits import before_reshapes
from nbnn.training.objective.losses import Formula, Loss
from nbnn.training.objective.metrics import Whole

Metric = str | Formula

_BY_ROW = "Return a value for each {}, and leave the mean to nbnn."


class Term(NamedTuple):
    """A loss or a metric on one batch. Over many, it is the total of `size * mean` over that of `size * share`."""

    mean: Node
    """For each row. Padding adds 0 to it."""
    share: Node | None = None
    """How much of each row counts. None is all of it."""
    size: int = 1
    """How many values each row has."""


@dataclass(frozen=True)
class Head:
    name: str
    loss: Loss
    metrics: tuple[Metric, ...]
    channels_first: bool
    place: int = 0
    """Among the network's outputs."""
    weight: float = 1.0
    """Of its loss in the total."""
    is_masked: bool = False
    step_axes: int = 0
    """How many axes after the rows it takes to cover those that are masked or of any size."""
    # The rest follows from the data.
    class_weights: tuple[float, ...] | None = None
    folds: tuple[Fold, ...] = ()
    """Of the loss and of each metric, if any is a function."""
    has_labels: bool = False
    """Under a loss that is no cross-entropy: whether the targets stand for classes all the same."""
    threshold: float | None = None
    """Under a loss that is no cross-entropy: above it, a score stands for the class 1."""
    pos_label: tuple[int, str | int] | None = None
    """The number and the label of the class that precision, recall and F1 are about, if the user chose one."""
    gradient_factors: tuple[float, ...] | None = None
    """For each feature of the `TargetScaling` that the output comes from."""

    @property
    def has_own_loss(self) -> bool:
        return type(self.loss) is losses.UserLoss

    @property
    def classifies(self) -> bool:
        return isinstance(self.loss, losses.Entropy)

    @property
    def measures(self) -> list[tuple[Metric | None, Fold]]:
        """None is the loss."""
        listed = [None, *self.metrics]
        return list(zip(listed, self.folds or [Fold.NONE] * len(listed), strict=True))

    def scores(self, output: Node) -> Node:
        with self.named_in_errors(output):
            if not output.ndim:
                raise ShapeError("needs an axis of rows.")
            return self.loss.scores(output, self.channels_first)

    def counted(self, y_true: Node, mask: Node | None, weights: Node | None) -> tuple[Node, Node | None, Node | None]:
        """The same three, with 0 in each where the loss ignores a target."""
        if not self.loss.ignores:
            return y_true, mask, weights
        counts = self.loss.counts(y_true)
        share = counts.astype(FLOAT32)
        mask, weights = (share if each is None else share * _aligned(each, share) for each in (mask, weights))
        return where(counts, y_true, 0), mask, weights

    def terms(
        self, y_true: Node, output: Node, mask: Node | None = None, weights: Node | None = None, training: bool = False
    ) -> list[Term]:
        """One for each of `measures`. `weights` are those of the samples, times the mask."""
        if training and self.gradient_factors is not None:
            output = self._with_gradient_factors(output, self.gradient_factors)
        scores, rows, terms = self.scores(output), output.shape[0], []
        with self.named_in_errors(output):
            for metric, fold in self.measures:
                value = self.values(metric, y_true, output, scores)
                if metric is None and training and self.class_weights is not None:
                    value = value * self._class_weight(y_true, np.array(self.class_weights, FLOAT32))
                if fold.needs_all_rows and weights is not None and (mask is not None or value.shape[:1] != (rows,)):
                    what = "weights" if mask is None else "a mask"
                    raise ShapeError(f"folds the rows, so {what} cannot apply.\n{_BY_ROW.format('row or step')}")
                own = self._like_decisions(weights, scores) if metrics.top_k(metric) else weights
                value, counted = unfolded(value, fold, [y_true, output], rows), mask if metric is None else own
                term = Term(by_row(value, rows, own) if not metrics.whole(metric) else full((rows,), 0))
                if not (fold.needs_all_rows or metrics.whole(metric)):
                    term = Term(term.mean, None if counted is None else by_row(counted, rows), value.size // rows or 1)
                terms.append(term)
        return terms

    def values(self, metric: Metric | None, y_true: Node, output: Node, scores: Node) -> Node:
        """Of the loss or a metric, for each element or row. One that the host computes has 0 in their place."""
        if k := metrics.top_k(metric):
            true, predicted, ranked, _ = self._decisions(y_true, scores)
            return equal(true, predicted) if k == 1 else _is_among_best(true, ranked, k)
        if whole := metrics.whole(metric):
            self._outcome(whole, y_true, output, scores)  # So that a mistake shows before training.
            return full(output.shape, 0)
        measure = self.loss if metric is None else losses.get(metric)
        if metric is None or (type(measure) is type(self.loss) and self.classifies):
            value = measure(y_true, scores)
        elif isinstance(metric, str) and measure.judges_steps and y_true.shape != output.shape:
            raise ShapeError(f'needs targets of its own shape for the metric "{metric}".')
        else:
            value = measure(y_true.astype(FLOAT32), measure.scores(output, self.channels_first))
        if not isinstance(value := as_operand(value), Node):
            raise TypeError(f"A loss or metric must return the result of nbnn.ops, but gave {value!r}.")
        return value

    def _with_gradient_factors(self, output: Node, factors: tuple[float, ...]) -> Node:
        scaled = before_reshapes(output)
        shape = cast(TargetScaling, scaled.origin).shape_of_statistics(scaled.shape)
        table = np.array(factors, FLOAT32).reshape(shape)
        return custom_gradient(output, {output: lambda dy: reshape(reshape(dy, scaled.shape) * table, output.shape)})

    def _class_weight(self, y_true: Node, table: Any) -> Node:
        if isinstance(self.loss, losses.BinaryCrossEntropy):
            return y_true.astype(FLOAT32) * float(table[1] - table[0]) + float(table[0])
        if is_float(y_true.dtype):
            return (y_true * constant(table)).sum(-1, keepdims=True)
        return take(table, y_true, from_end=False)[..., None]  # The host has checked the labels.

    def outcome(self, metric: Whole, y_true: Node, output: Node, weights: Node | None) -> list[Node]:
        """The fields of a `metrics.Outcome`, by row."""
        true, predicted, scores, classes = self._outcome(metric, y_true, output, self.scores(output))
        weights = self._like_decisions(weights, output)
        spread = full(true.shape, 1) if weights is None else broadcast_to(_aligned(weights, true), true.shape)
        fields = [true, predicted, spread, scores if metric in metrics.RANKING else predicted]
        if classes in (0, 2) and true.shape == scores.shape and self._ends_in_steps(true):
            fields = [each[..., None] for each in fields]  # Steps are no columns.
        return [*fields, full(true.shape[:1], classes, INT32)]

    def _outcome(self, metric: Whole, y_true: Node, output: Node, scores: Node) -> tuple[Node, Node, Node, int]:
        if metric in metrics.RANKING and self.has_labels and self.threshold is None and y_true.shape == output.shape:
            # It only ranks the scores, so any cut will do.
            is_single = self.has_one_score(self._channels_last(scores))
            return replace(self, threshold=0 if is_single else None)._decisions(y_true, scores)
        if metric in metrics.OF_CLASSES:
            return self._decisions(y_true, scores)
        if y_true.shape != output.shape:
            raise ShapeError(f'needs targets of its own shape for the metric "{metric.__name__}".')
        true, predicted = (self._channels_last(x.astype(FLOAT32)) for x in (y_true, output))
        return true, predicted, predicted, 0

    def decisions(self, y_true: Node | None, output: Node) -> tuple[Node, Node, Node, int]:
        """The true and the predicted classes, the scores behind them, and how many classes there are."""
        scores = self.scores(output)
        with self.named_in_errors(output):
            return self._decisions(full(scores.shape, 0) if y_true is None else y_true, scores)

    def _decisions(self, given: Node, scores: Node) -> tuple[Node, Node, Node, int]:
        scores, is_entropy = scores.astype(FLOAT32), isinstance(self.loss, losses.CrossEntropy)
        if not is_entropy:
            given = self._channels_last(given) if given.shape == scores.shape else given
            scores = self._channels_last(scores)
        cut = 0 if isinstance(self.loss, losses.BinaryCrossEntropy) else self.threshold
        if cut is not None:
            return (reshape(given, scores.shape) > 0.5).astype(INT32), (scores > cut).astype(INT32), scores, 2
        if not is_entropy and self.has_one_score(scores):
            raise ShapeError(NO_THRESHOLD)
        labels = argmax(given.astype(FLOAT32)) if given.shape == scores.shape else reshape(given, scores.shape[:-1])
        return labels.astype(INT32)[..., None], argmax(scores)[..., None], scores, scores.shape[-1]

    def has_one_score(self, scores: Node) -> bool:
        """For each row or step. The channels come last."""
        return scores.shape[-1] == 1 or self._ends_in_steps(scores)

    def _like_decisions(self, weights: Node | None, scores: Node) -> Node | None:
        """Weights for each element, as where targets are ignored, have their channels where the output has."""
        return self._channels_last(weights) if weights is not None and weights.shape == scores.shape else weights

    def _ends_in_steps(self, x: Node) -> bool:
        return x.ndim == 1 + self.step_axes and not self.channels_first

    def _channels_last(self, x: Node) -> Node:
        return moveaxis(x, 1, -1) if self.channels_first else x

    @contextmanager
    def named_in_errors(self, output: Node) -> Iterator[None]:
        try:
            yield
        except ShapeError as error:
            if str(error).startswith("The loss or"):
                raise
            shape = (None, *public(output.shape[1:])) if output.ndim else ()
            raise ShapeError(f'The loss or a metric of the output "{self.name}" {shape} {error}') from error


NO_THRESHOLD = (
    "cannot tell above which score the class is 1: that takes labels of 0 and 1, or of -1 and 1, and a loss that "
    "shows whether it scores logits or estimates of them.\nEnd the model in a sigmoid, or cut the scores yourself, "
    "as in model.predict(x) > 0 or metrics=[lambda t, p: ops.equal(p > 0, t > 0)]."
)


def _is_among_best(labels: Node, scores: Node, k: int) -> Node:
    """Of equal scores the first is the best, as in `argmax`, so a constant output does not score 1."""
    if labels.shape == scores.shape:
        raise ShapeError(f"needs a score for each of several classes, of which one is true, for a top-{k} accuracy.")
    classes = arange(scores.shape[-1])
    own = where(equal(classes, labels), scores, 0).sum(-1, keepdims=True)
    is_behind = (scores < own) | (equal(scores, own) & (classes >= labels))
    return where(is_behind, 0, 1).sum(-1, keepdims=True) < k


def by_row(value: Node, rows: int, weights: Node | None = None) -> Node:
    """The mean of each row. A value without rows counts for them all."""
    if weights is not None:
        weights = _aligned(weights, value)
        value = where(weights > 0, value.astype(FLOAT32) * weights, 0)
    if value.shape[:1] == (rows,):
        return value.mean(range(1, value.ndim)) if value.size > rows else reshape(value.astype(FLOAT32), (rows,))
    return broadcast_to(value.mean(), (rows,))


def _aligned(weights: Node, value: Node) -> Node:
    """The weights of rows or of steps, along the first axes of the value."""
    steps = without_ones(weights.shape[1:])
    if value.shape[:1] != weights.shape[:1] or without_ones(value.shape[1:])[: len(steps)] != steps:
        raise ShapeError(
            f"gives {public(value.shape)}, to which weights or a mask of {public(weights.shape)} cannot apply.\n"
            + _BY_ROW.format("step" if steps else "row")
        )
    left = iter(steps)
    return reshape(weights, (value.shape[0], *(next(left, 1) if size > 1 else 1 for size in value.shape[1:])))
