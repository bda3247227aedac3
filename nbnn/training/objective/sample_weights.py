"""Checks the weights of samples and of classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from nbnn.data import frames
from nbnn.data.arrays import as_numbers, as_rows, refuse_where, without_ones
from nbnn.data.dataset import Dataset
from nbnn.data.entries import by_name
from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape
from nbnn.training.objective import losses
from nbnn.training.objective.heads import Head
from nbnn.training.objective.objective import Objective, inference_trace
from nbnn.training.objective.samples import counted_targets
from nbnn.training.settings import checked_number


def sample_weights(objective: Objective, given: Any, scores: Sequence[Shape], source: str) -> list[Array]:
    """An array for each head, with a weight for each row or for each step. `scores` has the shapes of the heads'."""
    names = objective.network.output_names
    is_list = isinstance(given, list | tuple) and len(given) == len(names)
    if isinstance(given, Mapping) or (is_list and all(each is None or frames.rank_of(each) for each in given)):
        found = by_name(given, names, "sample weight")
    else:
        found = dict.fromkeys(names, given)
    if not objective.heads:
        raise ValueError("sample_weight weighs the losses of outputs, and no output has one.")
    arrays = []
    for head, (rows, *places) in zip(objective.heads, scores, strict=True):
        label, each = f'the {source}sample weights for "{head.name}"', found.get(head.name)
        weights = np.ones(rows, FLOAT32) if each is None else as_rows(each, 1, label)
        steps = without_ones(weights.shape[1:])
        if len(weights) != rows:
            raise DataError(f"There are {rows} rows of targets, but {len(weights)} in {label}.")
        most = without_ones(tuple(places[:-1] if isinstance(head.loss, losses.CrossEntropy) else places))
        if steps != most[: len(steps)]:
            raise ShapeError(f"One number for each row or step is needed for {label}, but got {weights.shape}.")
        weights = as_numbers(weights.reshape(rows, *steps), FLOAT32, label).astype(FLOAT32, copy=False)
        refuse_where(weights < 0, weights, label, "which is negative")
        arrays.append(weights)
    return arrays


def with_class_weights(
    objective: Objective, given: Any, data: Dataset, class_names: Mapping[str, list[str]]
) -> Objective:
    """`data` is that to train on, which "balanced" counts."""
    if given is None:
        return objective
    names = [head.name for head in objective.heads if head.classifies]
    if not names:
        raise ValueError("class_weight needs one of the cross-entropies as a loss. For others, use sample_weight.")
    is_by_output = isinstance(given, Mapping) and not any(isinstance(each, Real) for each in given.values())
    found = by_name(given, names, "output") if is_by_output else dict.fromkeys(names, given)
    heads, outputs = list(objective.heads), inference_trace(objective.network)[1]
    for place, head in enumerate(heads):
        if found.get(head.name) is not None:
            classes = head.loss.class_count(head.scores(outputs[head.place]).shape) or 0
            if isinstance(found[head.name], str) and found[head.name] == "balanced":
                why = ('class_weight="balanced"', "give the weight of each class")
                parts: Iterable[Array]
                if head.is_masked or head.loss.ignores:
                    unweighted = (each[: len(objective.network.inputs) + len(heads)] for each in data.survey(*why))
                    parts = (y[real > 0] for y, real in counted_targets(objective, head, unweighted))
                else:
                    parts = data.survey_of(len(objective.network.inputs) + place, *why)
                weights = _balanced(sum((_counts(head, each, classes) for each in parts), np.zeros(classes)))
            else:
                weights = _listed(found[head.name], classes, class_names.get(head.name, []))
            heads[place] = replace(head, class_weights=tuple(weights))
    return replace(objective, heads=tuple(heads))


def _counts(head: Head, targets: Array, classes: int) -> Array:
    if isinstance(head.loss, losses.BinaryCrossEntropy):
        return np.array([targets.size - (ones := targets.sum(dtype=float)), ones])
    if not is_float(targets.dtype):
        return np.bincount(targets.ravel(), minlength=classes)
    return np.asarray(targets.reshape(-1, classes).sum(0, dtype=float))


def _balanced(counts: Array) -> list[float]:
    """Each class that occurs gets the same total, and the mean weight of the rows is 1."""
    return [float(counts.sum() / (np.count_nonzero(counts) * count)) if count else 1.0 for count in counts]


def _listed(given: Any, classes: int, names: Sequence[str]) -> list[float]:
    if hasattr(given, "items"):
        pairs = list(given.items())
    elif np.shape(given) == (classes,):
        pairs = list(enumerate(given))
    else:
        raise ValueError(f'class_weight must be "balanced", a dict by class, or {classes} numbers, but got {given!r}.')
    weights, numbers = [1.0] * classes, {key: n for keys in (range(classes), names) for n, key in enumerate(keys)}
    for label, weight in pairs:
        if label not in numbers:
            known = list(names) or f"0 to {classes - 1}"
            raise ValueError(f"class_weight names the class {label!r}, but the classes are {known}.")
        weights[numbers[label]] = checked_number(f"The weight of the class {label!r}", weight)
    return weights
