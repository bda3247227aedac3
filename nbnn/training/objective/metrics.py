"""The metrics that are no mean over rows. The host computes them over all rows, as scikit-learn does."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nbnn.graph.node import Array


class Outcome(NamedTuple):
    """What one output gave. Each array has a line for every row or step, and then an axis of columns."""

    true: Array
    predicted: Array
    """For a classifier, both hold numbers of classes."""
    weights: Array
    scores: Array
    """One logit for each column, or one for each class. Only the metrics that rank need them."""
    classes: int
    """0 for a regression."""


class Sums:
    """What the metrics need of the outcomes so far. Only those that rank need every score."""

    def __init__(self, positive: int, *, keeps_scores: bool) -> None:
        """Of two classes, `positive` is the one that is scored."""
        self.positive, self._keeps_scores, self._origin = positive, keeps_scores, np.zeros(0)
        self.classes, self.totals = 0, np.zeros(())
        self.outcomes: list[Outcome] = []

    def add(self, outcome: Outcome) -> None:
        self.classes = outcome.classes
        self.totals = self.totals + (self._counts(outcome) if outcome.classes else self._moments(outcome))
        self.outcomes += [outcome] * self._keeps_scores

    def _counts(self, outcome: Outcome) -> Array:
        """The hits, the predictions and the true cases: of the positive class in each column, or of each class."""
        true, predicted, weights, _, classes = outcome
        if classes == 2:
            true, predicted = true == self.positive, predicted == self.positive
            return np.array([(weights * each).sum(0) for each in (true & predicted, predicted, true)])
        pairs = ((true, weights * (true == predicted)), (predicted, weights), (true, weights))
        return np.array([np.bincount(labels.ravel(), each.ravel(), classes) for labels, each in pairs])

    def _moments(self, outcome: Outcome) -> Array:
        """Around one of the targets, so that an offset costs no precision and a constant has no variance."""
        true, weights = outcome.true.astype(float), outcome.weights
        if not self.totals.any():
            self._origin = np.take_along_axis(true, weights.argmax(0)[None], 0)
        centred = true - self._origin
        values = (1, (outcome.predicted - true) ** 2, centred, centred**2)
        return np.array([np.where(weights > 0, weights * each, 0).sum(0) for each in values])

    @property
    def counts(self) -> Array:
        """Of more than two classes, only those that occur."""
        return self.totals if self.classes == 2 else self.totals[:, self.totals.any(0)]

    @property
    def means(self) -> list[Array]:
        """For each column: the squared error, the target and its square."""
        return [_ratio(each, self.totals[0]) for each in self.totals[1:]]


def _ratio(part: Array, whole: Array) -> Array:
    ratio: Array = np.divide(part, whole, out=np.zeros(len(whole)), where=whole > 0)
    return ratio


def precision(sums: Sums) -> float:
    hits, predicted, _ = sums.counts
    return float(_ratio(hits, predicted).mean())


def recall(sums: Sums) -> float:
    hits, _, true = sums.counts
    return float(_ratio(hits, true).mean())


def f1(sums: Sums) -> float:
    hits, predicted, true = sums.counts
    return float(_ratio(2 * hits, predicted + true).mean())


def _ranked(sums: Sums) -> Iterator[tuple[Array, Array]]:
    """For each class against the rest: the weight of its cases and of the others, at each score in rising order."""
    true, _, weights, scores = (np.concatenate(each) for each in zip(*(x[:4] for x in sums.outcomes), strict=True))
    if not np.isfinite(scores.max(1)).all():
        return
    if scores.shape != true.shape:
        scores = scores - np.logaddexp.reduce(scores.astype(np.float64), axis=1, keepdims=True)
        true, weights = true == np.arange(sums.classes), np.broadcast_to(weights, scores.shape)
        if sums.classes == 2:
            true, weights, scores = (each[:, [sums.positive]] for each in (true, weights, scores))
    elif not sums.positive:
        true, scores = true == 0, -scores
    for column, is_true, weight in zip(scores.T, true.T, weights.T, strict=True):
        ranks = np.unique(column, return_inverse=True)[1]
        yield np.bincount(ranks, weight * is_true), np.bincount(ranks, weight * (is_true == 0))


def auc(sums: Sums) -> float:
    """The area under the ROC curve, each class against the rest. A class that is always or never true has none."""
    areas = [
        (positive * (negative.cumsum() - negative / 2)).sum() / pairs
        for positive, negative in _ranked(sums)
        if (pairs := positive.sum() * negative.sum())
    ]
    return float(np.mean(areas)) if areas else np.nan


def average_precision(sums: Sums) -> float:
    """The mean of the precision at each true case, for each class that occurs."""
    means = []
    for positive, negative in _ranked(sums):
        if total := positive.sum():
            precisions = _ratio(positive[::-1].cumsum(), (positive + negative)[::-1].cumsum())
            means.append((positive[::-1] * precisions).sum() / total)
    return float(np.mean(means)) if means else np.nan


def rmse(sums: Sums) -> float:
    return float(np.sqrt(sums.means[0]).mean())


def r2(sums: Sums) -> float:
    """A constant column scores 1 if it is met exactly, and otherwise 0."""
    errors, mean, square = sums.means
    variances = square - mean**2
    return float(np.where(variances > 0, 1 - _ratio(errors, variances), errors == 0).mean())


Whole = Callable[[Sums], float]

CUTTING: tuple[Whole, ...] = (precision, recall, f1)
RANKING: tuple[Whole, ...] = (auc, average_precision)
OF_ONE_CLASS, OF_CLASSES = (*CUTTING, average_precision), (*CUTTING, *RANKING)
BY_NAME: dict[str, Whole] = {each.__name__: each for each in (*OF_CLASSES, rmse, r2)}
_SPELLINGS = BY_NAME | {"f1_score": f1, "roc_auc": auc, "root_mean_squared_error": rmse, "r2_score": r2}


def whole(metric: Any) -> Whole | None:
    """The one of these that a name stands for, in any letter case."""
    return _SPELLINGS.get(metric.lower()) if isinstance(metric, str) else None


def top_k(metric: Any) -> int | None:
    """For the name of an accuracy, among how many of the best scores the true class may be. Keras's names count too."""
    name = metric.lower() if isinstance(metric, str) else ""
    if found := re.fullmatch(r"top_([1-9]\d{0,8})_accuracy", name):
        return int(found[1])
    if name.removeprefix("sparse_") == "top_k_categorical_accuracy":
        return 5
    return 1 if re.fullmatch("acc|((sparse_)?categorical_|binary_)?accuracy", name) else None


def ending(name: str) -> Whole | None:
    """The one that a curve such as "val_price_rmse" shows."""
    return next((each for word, each in _SPELLINGS.items() if f"_{name.lower()}".endswith(f"_{word}")), None)
