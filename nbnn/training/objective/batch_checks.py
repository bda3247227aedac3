"""Checks inputs, targets and weights, and turns them into the arrays that an objective takes."""

from functools import partial
from typing import Any

import numpy as np

from nbnn.data import frames, lazy_rows, targets
from nbnn.data.arrays import as_numbers, as_rows, batch_variables, without_free_rows
from nbnn.data.batches import Parts
from nbnn.data.checks import check_order, checked_inputs
from nbnn.data.dataset import Dataset
from nbnn.data.entries import one_for_each, target_aliases
from nbnn.data.tables import matched, spread
from nbnn.errors import DataError
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array, variable
from nbnn.graph.shapes import BATCH, Shape, is_known
from nbnn.network.tensor import Tensor
from nbnn.runtime.calls import trace_inference
from nbnn.training.objective.label_ranges import LabelRange, label_ranges
from nbnn.training.objective.objective import Head, Objective, inference_trace
from nbnn.training.objective.sample_weights import sample_weights
from nbnn.training.objective.trace_cache import remembered

ClassNames = dict[str, list[str]]
"""For each output with text labels, the label of each class."""


def checked_for(objective: Objective, data: Dataset, class_names: ClassNames, source: str = "") -> Any:
    """The data set with the arrays that the objective takes. Text labels that are new go into `class_names`."""
    if not data.is_resident:
        _learn_classes(objective, data, class_names, source)
    data = data.checked(Checker(objective, source, class_names))
    weights = data.arrays[len(objective.network.inputs) + len(objective.heads) :]
    if data.is_replayable and weights and not any(each.any() for each in weights):
        raise DataError(f"The {source}sample weights are all 0, so there is nothing to measure.")
    for head, given in zip(objective.heads, data.arrays[len(objective.network.inputs) :], strict=False):
        if data.is_resident and head.loss.ignores and not head.loss.counted_among(given).any():
            raise DataError(f'The loss ignores all of the {source}targets for "{head.name}".')
    return data


def _learn_classes(objective: Objective, data: Dataset, names: ClassNames, source: str) -> None:
    """Read on until each head with text labels has met all of its classes."""
    for head in (each for each in objective.heads if each.classifies and each.name not in names):
        label = f'the {source}targets for "{head.name}"'

        def labels(parts: Parts, name: str = head.name, label: str = label) -> list[Array]:
            given = gathered_targets(objective, parts.y, source)[name]
            return [lazy_rows.converted(given, partial(as_rows, rank=1, label=label))]

        labelled = data.checked(labels)
        if not targets.is_text(first := labelled.arrays[0][:1] if data.is_replayable else labelled.arrays[0]):
            continue
        output = inference_trace(objective.network)[1][head.place]
        classes = head.loss.class_count(head.scores(output).shape) or 0
        found = set(targets.class_names_in(first, label))
        for (part,) in (
            labelled.survey("Finding the classes", "set model.classes first") if len(found) < classes else ()
        ):
            found.update(targets.class_names_in(part, label))
            if len(found) >= classes:
                break
        names[head.name] = new_class_names(np.array(sorted(found)), classes, head.name, label)


class Checker:
    """Makes the arrays that an objective takes. It traces the network at most once for each shape of inputs."""

    def __init__(self, objective: Objective, source: str = "", class_names: ClassNames | None = None) -> None:
        self._objective, self._source = objective, source
        self._class_names = dict(objective.network.class_names) if class_names is None else class_names
        self._scoring = tuple((head.place, type(head.loss)) for head in objective.heads)
        self._ranges: dict[tuple[str, Shape, Shape], list[LabelRange]] = {}

    def __call__(self, parts: Parts) -> list[Array]:
        objective, source, (x, y, sample_weight) = self._objective, self._source, parts
        inputs = checked_inputs(objective.network, x, source)
        check_order(parts, source)
        if not len(inputs[0]):
            raise DataError(f"The {source}inputs have no rows.")
        if sample_weight is not None and not any(objective.weighted):
            raise DataError("It has sample weights, but the first batch had none.")
        form = (self._scoring, *((each.shape, each.dtype) for each in inputs))
        traced = remembered(objective.network, form, partial(self.traced, inputs))
        found = zip(objective.heads, gathered_targets(objective, y, source).values(), traced, strict=True)
        arrays = inputs + [self._targets(head, given, *each, len(inputs[0])) for head, given, each in found]
        if not any(objective.weighted):
            return arrays
        return arrays + sample_weights(objective, sample_weight, [scores for _, scores in traced], source)

    def traced(self, inputs: list[Array]) -> list[tuple[int, Shape]]:
        """For each head, the rank of its output and the shape of its scores."""
        network = self._objective.network
        if all(map(_has_fixed_rows, (*network.inputs, *network.outputs))):
            wired = [(head, network.outputs[head.place].node) for head in self._objective.heads]
            return [(y.ndim, (len(inputs[0]), *head.scores(y).shape[1:])) for head, y in wired]
        # Losses drop the axes of size 1 from their scores, and the axis of rows must not be among them.
        twice = len(inputs[0]) == 1 and not without_free_rows(network.input_nodes)
        nodes = batch_variables(inputs, 2) if twice else [variable(array.shape, array.dtype) for array in inputs]
        outputs, found = trace_inference(network.trace, nodes), []
        for head in self._objective.heads:
            output = outputs[head.place]
            count = max(output.shape[0] // 2, 1) if twice else output.shape[0]
            found.append((output.ndim, (count, *head.scores(output).shape[1:])))
        return found

    def _targets(self, head: Head, given: Any, rank: int, scores: Shape, input_rows: int) -> Array:
        source, count = self._source, scores[0]
        label = f'the {source}targets for "{head.name}"'
        if frames.is_table(given) and head.loss.ignore_missing:
            given = _with_gaps(given)
        elif frames.is_table(given) and not head.classifies:
            given = frames.numbers_of(given, label)
        rows = given if lazy_rows.is_large(given) else as_rows(given, 1 if count > 1 else rank, label)
        if rows.shape[0] != count:
            counted = f"the {source}inputs" if count == input_rows else f'the output "{head.name}"'
            raise DataError(f"There are {count} rows in {counted}, but {rows.shape[0]} in {label}.")

        def checked(part: Array) -> Array:
            part = checked_targets(head, scores[1:], as_rows(part, 1, label), self._class_names, label)
            for each in self.label_ranges(head, part.shape[1:], scores[1:]):
                each.check(part, label)
            return part

        return lazy_rows.converted(rows, checked)

    def label_ranges(self, head: Head, row: Shape, scores: Shape) -> list[LabelRange]:
        if head.classifies:
            return []
        if (key := (head.name, row, scores)) not in self._ranges:
            own = [head.loss.formula] * head.has_own_loss + [each for each in head.metrics if callable(each)]
            self._ranges[key] = [each for formula in own for each in label_ranges(formula, (2, *row), (2, *scores))]
        return self._ranges[key]


def _has_fixed_rows(x: Tensor) -> bool:
    """Whether the number of rows is all that the wiring leaves open."""
    return x.node.shape[:1] == (BATCH,) and all(map(is_known, x.node.shape[1:]))


def gathered_targets(objective: Objective, y: Any, source: str = "") -> dict[str, Any]:
    """By the names of the heads, as the user has them. Those of outputs without a loss may be left out."""
    names, wanted = objective.network.output_names, [head.name for head in objective.heads]
    if not wanted:
        return {}
    network, what = objective.network, f"{source}output"
    if y is None:
        raise DataError(f"The loss needs {source}targets, but got NoneType. Give y, or batches of (x, y).")
    if frames.is_frame(y):
        return spread(network, y, {head.name: network.outputs[head.place] for head in objective.heads}, what)
    if len(wanted) < len(names) and isinstance(y, list | tuple) and len(y) == len(names):
        y = dict(zip(names, y, strict=True))
    unjudged = [name for name in names if name not in wanted]
    found = one_for_each(y, wanted, "target", target_aliases(network), unjudged)
    return matched(network, dict(zip(wanted, found, strict=True)), what)


def checked_targets(head: Head, scores: Shape, rows: Array, class_names: ClassNames, label: str) -> Array:
    """The targets of one output, as its loss takes them. `scores` is the shape of one row of the head's scores."""
    classes = head.loss.class_count(scores)
    gaps = None
    if head.loss.ignore_missing and rows.dtype == object:
        gaps = (rows != rows) | np.equal(rows, None)  # type: ignore[call-overload]
        rows = np.where(gaps, next(iter(rows[~gaps]), 0), rows)
    if classes and targets.is_text(rows):
        if head.name not in class_names:
            class_names[head.name] = new_class_names(rows, classes, head.name, label)
        rows = targets.number_texts(rows, class_names[head.name], label)
    if gaps is not None:
        rows = np.where(gaps, np.nan, as_numbers(rows, FLOAT32, label))
    return head.loss.checked(rows, scores, head.channels_first, label)


def _with_gaps(table: Any) -> Array:
    """Its values, with NaN for those that are missing."""
    columns = [np.where(each.missing, np.nan, each.values.astype(object)) for each in frames.columns_of(table)]
    return np.column_stack(columns).reshape(frames.opened(table).shape)


def new_class_names(labels: Array, classes: int, output: str, label: str) -> list[str]:
    names = targets.class_names_in(labels, label)
    if len(names) > classes:
        raise DataError(f"The model scores {classes} classes, but there are {len(names)} different labels in {label}.")
    if len(names) < classes:
        raise DataError(
            f"Only {len(names)} of the model's {classes} classes occur in {label}, so their numbers are unknown.\n"
            f'List all {classes} in order, with model.class_names = {{"{output}": [...]}}, or pass integer labels.'
        )
    return names
