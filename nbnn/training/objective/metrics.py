"""The metrics that are no mean over rows. The host computes them from all rows at once, as scikit-learn does."""

from collections.abc import Callable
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
    """One logit for each column, or one for each class. Only the AUC needs them."""
    classes: int


def _ratio(part: Array, whole: Array) -> Array:
    ratio: Array = np.divide(part, whole, out=np.zeros(len(whole)), where=whole > 0)
    return ratio


def _counts(outcome: Outcome) -> Array:
    """The hits, the predictions and the true cases: of the class 1 in each column, or of each class that occurs."""
    true, predicted, weights, _, classes = outcome
    if classes == 2:
        return np.array([(weights * each).sum(0) for each in (true * predicted, predicted, true)])
    pairs = ((true, weights * (true == predicted)), (predicted, weights), (true, weights))
    counts = np.array([np.bincount(labels.ravel(), each.ravel(), classes) for labels, each in pairs])
    return counts[:, counts.any(0)]


def precision(outcome: Outcome) -> float:
    hits, predicted, _ = _counts(outcome)
    return float(_ratio(hits, predicted).mean())


def recall(outcome: Outcome) -> float:
    hits, _, true = _counts(outcome)
    return float(_ratio(hits, true).mean())


def f1(outcome: Outcome) -> float:
    hits, predicted, true = _counts(outcome)
    return float(_ratio(2 * hits, predicted + true).mean())


def auc(outcome: Outcome) -> float:
    """The area under the ROC curve, each class against the rest. A class that is always or never true has none."""
    true, _, weights, scores, classes = outcome
    if not np.isfinite(scores.max(1)).all():
        return np.nan
    if scores.shape != true.shape:
        scores = scores - np.logaddexp.reduce(scores.astype(np.float64), axis=1, keepdims=True)
        true, weights = true == np.arange(classes), np.broadcast_to(weights, scores.shape)
    areas = []
    for column, is_true, weight in zip(scores.T, true.T, weights.T, strict=True):
        ranks = np.unique(column, return_inverse=True)[1]
        positive, negative = np.bincount(ranks, weight * is_true), np.bincount(ranks, weight * (is_true == 0))
        if pairs := positive.sum() * negative.sum():
            areas.append((positive * (negative.cumsum() - negative / 2)).sum() / pairs)
    return float(np.mean(areas)) if areas else np.nan


def _column_means(values: Array, weights: Array) -> Array:
    return _ratio((values * weights).sum(0), weights.sum(0))


def _squared_errors(outcome: Outcome) -> Array:
    return _column_means((outcome.predicted.astype(np.float64) - outcome.true) ** 2, outcome.weights)


def rmse(outcome: Outcome) -> float:
    return float(np.sqrt(_squared_errors(outcome)).mean())


def r2(outcome: Outcome) -> float:
    """A constant column scores 1 if it is met exactly, and otherwise 0."""
    errors, true = _squared_errors(outcome), outcome.true.astype(np.float64) - outcome.true[0]
    variances = _column_means((true - _column_means(true, outcome.weights)) ** 2, outcome.weights)
    return float(np.where(variances > 0, 1 - _ratio(errors, variances), errors == 0).mean())


Whole = Callable[[Outcome], float]

OF_CLASSES: tuple[Whole, ...] = (precision, recall, f1, auc)
BY_NAME: dict[str, Whole] = {each.__name__: each for each in (*OF_CLASSES, rmse, r2)}
_SPELLINGS = BY_NAME | {"f1_score": f1, "roc_auc": auc, "root_mean_squared_error": rmse, "r2_score": r2}


def whole(metric: Any) -> Whole | None:
    """The one of these that a name stands for, in any letter case."""
    return _SPELLINGS.get(metric.lower()) if isinstance(metric, str) else None


def ending(name: str) -> Whole | None:
    """The one that a curve such as "val_price_rmse" shows."""
    return next((each for word, each in _SPELLINGS.items() if f"_{name.lower()}".endswith(f"_{word}")), None)
