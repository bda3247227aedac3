"""One output of a network, and how it is judged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.data.arrays import without_ones
from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32, INT32, is_float
from nbnn.graph.elementwise import where
from nbnn.graph.indexing import take
from nbnn.graph.movement import broadcast_to, moveaxis, reshape
from nbnn.graph.node import Node, full
from nbnn.graph.reductions import argmax
from nbnn.graph.shapes import public
from nbnn.training.objective import losses, metrics
from nbnn.training.objective.losses import Formula, Loss
from nbnn.training.objective.metrics import Whole

Metric = str | Formula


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
    class_weights: tuple[float, ...] | None = None

    @property
    def has_own_loss(self) -> bool:
        return type(self.loss) is losses.UserLoss

    @property
    def classifies(self) -> bool:
        return isinstance(self.loss, losses.CrossEntropy | losses.BinaryCrossEntropy)

    def scores(self, output: Node) -> Node:
        with self._named_in_errors(output):
            if not output.ndim:
                raise ShapeError("needs an axis of rows.")
            return self.loss.scores(output, self.channels_first)

    def measure(self, y_true: Node, output: Node, weights: Node | None = None, training: bool = False) -> list[Node]:
        """The loss and then each metric, with one value for each row. Those of whole sets have 0 in its place."""
        scores = self.scores(output)
        with self._named_in_errors(output):
            loss = self.loss(y_true, scores)
            if training and self.class_weights is not None:
                loss = loss * self._class_weight(y_true, np.array(self.class_weights, FLOAT32))
            values = [loss, *(self._metric(each, y_true, output, scores) for each in self.metrics)]
            return [by_row(value, output.shape[0], weights) for value in values]

    def _class_weight(self, y_true: Node, table: Any) -> Node:
        if isinstance(self.loss, losses.BinaryCrossEntropy):
            return y_true.astype(FLOAT32) * float(table[1] - table[0]) + float(table[0])
        return take(table, y_true)[..., None] if not is_float(y_true.dtype) else (y_true * table).sum(-1, keepdims=True)

    def _metric(self, metric: Metric, y_true: Node, output: Node, scores: Node) -> Node:
        if metric == "accuracy":
            return self.loss.accuracy(y_true, scores, self.channels_first)
        if whole := metrics.whole(metric):
            self.outcome(whole, y_true, output, None)  # So that a mistake shows before training.
            return full(output.shape, 0)
        measure = losses.get(metric)
        if type(measure) is type(self.loss) and measure.class_count(scores.shape[1:]):
            return measure(y_true, scores)
        if isinstance(metric, str) and y_true.shape != output.shape:
            raise ShapeError(f'needs targets of its own shape for the metric "{metric}".')
        return measure(y_true.astype(FLOAT32), measure.scores(output, self.channels_first))

    def outcome(self, metric: Whole, y_true: Node, output: Node, weights: Node | None) -> list[Node]:
        """The fields of a `metrics.Outcome`, by row."""
        if metric in metrics.OF_CLASSES:
            true, predicted, scores, classes = self.decisions(y_true, output)
        elif y_true.shape == output.shape:
            true, predicted, scores, classes = y_true.astype(FLOAT32), output.astype(FLOAT32), output, 0
        else:
            raise ShapeError(f'needs targets of its own shape for the metric "{metric.__name__}".')
        spread = full(true.shape, 1) if weights is None else broadcast_to(_aligned(weights, true), true.shape)
        fields = [true, predicted, spread, scores if metric is metrics.auc else predicted]
        return [*(each if each.ndim > 1 else each[:, None] for each in fields), full(true.shape[:1], classes, INT32)]

    def decisions(self, y_true: Node | None, output: Node) -> tuple[Node, Node, Node, int]:
        """The true and the predicted classes, the scores behind them, and how many classes there are."""
        scores = self.scores(output).astype(FLOAT32)
        given = full(scores.shape, 0) if y_true is None else y_true
        if self.channels_first and not isinstance(self.loss, losses.CrossEntropy):
            given = moveaxis(given, 1, -1) if given.shape == scores.shape else given
            scores = moveaxis(scores, 1, -1)
        if isinstance(self.loss, losses.BinaryCrossEntropy) or scores.ndim < 2 or scores.shape[-1] == 1:
            cut = 0 if self.classifies else self.loss.threshold(given, scores)
            return (reshape(given, scores.shape) > 0.5).astype(INT32), (scores > cut).astype(INT32), scores, 2
        labels = argmax(given.astype(FLOAT32)) if given.shape == scores.shape else reshape(given, scores.shape[:-1])
        return labels.astype(INT32)[..., None], argmax(scores)[..., None], scores, scores.shape[-1]

    @contextmanager
    def _named_in_errors(self, output: Node) -> Iterator[None]:
        try:
            yield
        except ShapeError as error:
            shape = (None, *public(output.shape[1:])) if output.ndim else ()
            raise ShapeError(f'The loss or a metric of the output "{self.name}" {shape} {error}') from error


def by_row(value: Any, rows: int, weights: Node | None = None) -> Node:
    """The mean of each row. A value without rows counts for them all."""
    if not isinstance(value, Node):
        raise TypeError(f"A loss or metric must return the result of nbnn.ops, but gave {value!r}.")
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
            f"Return a value for each {'step' if steps else 'row'}, and leave the mean to nbnn."
        )
    left = iter(steps)
    return reshape(weights, (value.shape[0], *(next(left, 1) if size > 1 else 1 for size in value.shape[1:])))
