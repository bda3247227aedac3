"""The loss of a model that ignores its inputs: the mean or the median of the targets, or the shares of the classes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbnn.backends.reference import evaluate
from nbnn.data.arrays import batch_variables
from nbnn.data.dataset import Dataset
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.node import Array, Node
from nbnn.network.trace import STRUCTURE
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.store import present_values
from nbnn.training.objective import losses
from nbnn.training.objective.heads import Head
from nbnn.training.objective.objective import Objective, inference_trace, output_facts

_MOST_VALUES, _MOST_ROWS_FROM_DISK = 2**22, 20_000
_HUBER_ROUNDS = 30
# For a feature whose targets are all missing.
_LEAST_WEIGHT = 1e-200


class ConstantGuess(NamedTuple):
    """The guess is the best one for the training rows, and the same for every row, such as the mean image.

    On a source of batches, it takes all classes as equally likely.
    """

    loss: float
    val_loss: float | None
    """None without validation rows, and with class weights, under which a model does not aim at a low val_loss."""
    is_sampled: bool
    """Whether the targets were so many that a random part of the rows stands for all."""


class _Targets(NamedTuple):
    values: Array
    """(places, features), or labels as (places, 1)."""
    weights: Array
    """Of the same shape. Their total is the mean weight of a real place."""


def constant_guess(objective: Objective, training: Dataset, validation: Dataset) -> ConstantGuess | None:
    """None where it cannot be known, as for a loss of the user's, or one that a layer adds."""
    heads = objective.heads
    if not (heads and all(head.loss.formula in _GUESSES for head in heads)) or penalties_in(objective) is None:
        return None
    if not training.is_replayable:
        return _equal_shares(objective, validation)
    is_validated = validation.is_replayable and len(validation) and not any(head.class_weights for head in heads)
    sides = [training, validation] if is_validated else [training]
    rows = [_sampled_rows(objective, each) for each in sides]
    by_head = zip(*(_targets(objective, *each) for each in zip(sides, rows, strict=True)), strict=True)
    totals = np.zeros(len(sides))
    for head, targets in zip(heads, by_head, strict=True):
        if not targets[0].weights.any():
            return None
        loss_of = _GUESSES[head.loss.formula](targets[0], head.loss, _classes(objective, head))
        totals += [head.weight * (loss_of(each.values) * each.weights).sum() for each in targets]
    is_sampled = sum(map(len, rows)) < sum(map(len, sides))
    return ConstantGuess(float(totals[0]), float(totals[1]) if is_validated else None, is_sampled)


def penalties_in(objective: Objective) -> list[Node] | None:
    """Those on weights, which a constant guess is spared. None if layers add other losses too."""
    with STRUCTURE:
        if not output_facts(objective.network).adds_losses:
            return []
        trace, _ = inference_trace(objective.network)
    return list(trace.penalties.values()) if len(trace.penalties) == len(trace.losses) else None


def _equal_shares(objective: Objective, validation: Dataset) -> ConstantGuess | None:
    """A source's targets are not known ahead, but to take all classes as equally likely costs the same for any."""
    heads = objective.heads
    if any(objective.weighted) or not all(head.classifies and head.class_weights is None for head in heads):
        return None
    loss = sum(head.weight * math.log(_classes(objective, head)) for head in heads)
    return ConstantGuess(loss, loss if validation.is_replayable and len(validation) else None, False)


def _classes(objective: Objective, head: Head) -> int:
    """0 for a regression."""
    shape = objective.network.outputs[head.place].node.shape
    return head.loss.class_count(shape[1:2] if head.channels_first else shape[1:]) or 0


def _needed(objective: Objective) -> slice:
    """Which of a batch's arrays. Masks follow from the inputs."""
    return slice(0 if any(head.is_masked for head in objective.heads) else len(objective.network.inputs), None)


def _sampled_rows(objective: Objective, data: Dataset) -> Array:
    most = max(_MOST_VALUES // sum(math.prod(each.shape[1:]) for each in data.arrays[_needed(objective)]), 1)
    most = most if data.is_resident else min(most, _MOST_ROWS_FROM_DISK)
    if len(data) <= most:
        return data.rows
    return data.rows[np.sort(np.random.default_rng(0).choice(len(data), most, replace=False))]


def _targets(objective: Objective, data: Dataset, rows: Array) -> list[_Targets]:
    arrays = [np.asarray(on_host(each[rows])) for each in data.arrays[_needed(objective)]]
    heads, first = objective.heads, len(objective.network.inputs) - _needed(objective).start
    targets, given = arrays[first : first + len(heads)], arrays[first + len(heads) :]
    ones = np.ones(len(rows))
    masks = iter(_masks(objective, arrays) if first else ())
    return [
        _by_place(head, y, given[place] if given else ones, next(masks) if head.is_masked else ones)
        for place, (head, y) in enumerate(zip(heads, targets, strict=True))
    ]


def _masks(objective: Objective, arrays: list[Array]) -> list[Array]:
    """Only the few operations that lead to them are computed."""

    def masks(batch: Sequence[Node]) -> list[Node]:
        return [each.mask for each in objective.judged(*objective.traced(batch)) if each.mask is not None]

    batch = batch_variables(arrays, len(arrays[0]))
    with STRUCTURE:
        nodes = trace_inference(masks, batch)
    weights = {each.node: value for each, value in present_values(objective.network.all_parameters()).items()}
    return evaluate(nodes, weights | dict(zip(batch, arrays, strict=True)))


def _by_place(head: Head, y: Array, weights: Array, mask: Array) -> _Targets:
    is_entropy = isinstance(head.loss, losses.CrossEntropy)
    has_labels = y.dtype.kind != "f" and is_entropy
    counts = head.loss.counted_among(y) if head.loss.ignores else np.ones(y.shape, bool)
    y = np.where(counts, y, 0)
    if has_labels:
        y, counts = y[..., None], counts[..., None]
    weights, mask = (
        np.repeat(each.reshape(len(y), -1), y.size // each.size, axis=1).reshape(y.shape) for each in (weights, mask)
    )
    mask = mask * counts
    # A cross-entropy sums over the classes, where other losses take the mean of the features.
    weights = weights * mask * ((y.shape[-1] if is_entropy else 1) / max(mask.sum(dtype=float), 1))
    if head.class_weights is not None:
        table = np.array(head.class_weights)
        if is_entropy:
            weights = weights * (table[y] if has_labels else (y @ table)[..., None])
        else:
            weights = weights * (y * (table[1] - table[0]) + table[0])
    features = y.shape[-1] if is_entropy else math.prod(y.shape[1 + head.step_axes :])
    if head.channels_first and head.step_axes and not is_entropy:
        features, y, weights = y.shape[1], np.moveaxis(y, 1, -1), np.moveaxis(weights, 1, -1)
    return _Targets((y if has_labels else y.astype(float)).reshape(-1, features), weights.reshape(-1, features))


LossOf = Callable[[Array], Array]
"""From targets to the loss of the guess for each."""


def _mean(values: Array, weights: Array) -> Array:
    mean: Array = np.average(values, axis=0, weights=weights + _LEAST_WEIGHT)
    return mean


def _median(values: Array, weights: Array) -> Array:
    return np.quantile(values, 0.5, axis=0, weights=weights + _LEAST_WEIGHT, method="inverted_cdf")


def _surprise(shares: Array, places: int) -> Array:
    """What was never seen counts as if it had been half a time."""
    surprise: Array = -np.log(np.where(shares > 0, shares, 0.5 / places))
    return surprise


def _class_shares(targets: _Targets, loss: losses.Entropy, classes: int) -> LossOf:
    (values, weights), spread = targets, loss.label_smoothing
    is_one_hot = values.dtype.kind == "f"
    shares = _mean(*targets) if is_one_hot else np.bincount(values[:, 0], weights[:, 0], classes) / weights.sum()
    surprise = _surprise(shares * (1 - spread) + spread / classes, len(values))
    by_class = surprise * (1 - spread) + surprise.mean() * spread
    return lambda y: y * by_class if is_one_hot else by_class[y]


def _share_of_ones(targets: _Targets, loss: losses.Entropy, _: int) -> LossOf:
    def smoothed(y: Array) -> Array:
        return y * (1 - loss.label_smoothing) + loss.label_smoothing / 2

    share = smoothed(_mean(*targets))
    of_one, of_zero = (_surprise(each, len(targets.values)) for each in (share, 1 - share))
    return lambda y: of_zero + smoothed(y) * (of_one - of_zero)


def _least_squares(targets: _Targets, *_: object) -> LossOf:
    mean = _mean(*targets)
    return lambda y: np.square(y - mean)


def _least_deviations(targets: _Targets, *_: object) -> LossOf:
    median = _median(*targets)
    return lambda y: np.abs(y - median)


def _least_huber(targets: _Targets, loss: losses.Huber, _: int) -> LossOf:
    """By reweighted least squares."""
    (values, weights), delta = targets, loss.delta
    centre = _median(values, weights)
    for _ in range(_HUBER_ROUNDS):
        centre = _mean(values, weights / np.maximum(np.abs(values - centre), delta))
    return lambda y: np.where((error := np.abs(y - centre)) < delta, error**2 / 2, delta * (error - delta / 2))


_GUESSES: dict[losses.Formula, Callable[[_Targets, Any, int], LossOf]] = {
    losses.cross_entropy: _class_shares,
    losses.binary_cross_entropy: _share_of_ones,
    losses.squared_error: _least_squares,
    losses.absolute_error: _least_deviations,
    losses.huber: _least_huber,
}
