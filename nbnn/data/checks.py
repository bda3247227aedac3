"""Checks inputs and targets, and turns them into the arrays that an objective takes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from nbnn.backends.transfers import as_array
from nbnn.data import frames, on_disk, targets
from nbnn.data.arrays import (
    as_rows,
    batch_variables,
    check_row_counts,
    checked_array,
    input_arrays,
    without_free_rows,
)
from nbnn.data.batches import Parts
from nbnn.data.entries import one_for_each, require, target_aliases
from nbnn.data.tables import (
    encoded_input,
    encoded_inputs,
    gathered_inputs,
    matched,
    spread,
    tables_in,
)
from nbnn.errors import DataError
from nbnn.graph.node import Array, variable
from nbnn.graph.shapes import BATCH, Shape, is_known
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor
from nbnn.runtime.calls import trace_inference
from nbnn.training.objective.objective import Head, Objective
from nbnn.training.objective.sample_weights import sample_weights
from nbnn.training.objective.trace_cache import remembered

ClassNames = dict[str, list[str]]
"""For each output with text labels, the label of each class."""


def checked_inputs(network: Network, x: Any, source: str = "") -> list[Array]:
    """An array for each input. Of a large one on disk, only the first row is looked at."""
    if not on_disk.holds_large(x):
        return input_arrays(encoded_inputs(network, x, source), network.input_nodes, source, network.label_names)
    found, nodes = gathered_inputs(network, x, source), network.input_nodes
    require(found, network.input_names, "input")
    labels = {name: f'the {source}input "{name}"' for name in nodes}

    def checked(name: str, given: Any) -> Array:
        return checked_array(encoded_input(network, name, given, source), nodes[name], labels[name])

    inputs = [on_disk.converted(found[name], partial(checked, name)) for name in nodes]
    check_row_counts(inputs, list(labels.values()))
    return inputs


def checked_examples(
    objective: Objective, x: Any, y: Any, class_names: ClassNames, sample_weight: Any = None, *, source: str = ""
) -> list[Array]:
    """The arrays that the objective takes. Text labels that are new to the model go into `class_names`."""
    arrays = Checker(objective, source, class_names)(Parts(x, y, sample_weight))
    weights = arrays[len(objective.network.inputs) + len(objective.heads) :]
    if weights and not any(each.any() for each in weights):
        raise DataError(f"The {source}sample weights are all 0, so there is nothing to measure.")
    return arrays


class Checker:
    """Makes the arrays that an objective takes. It traces the network at most once for each shape of inputs."""

    def __init__(self, objective: Objective, source: str = "", class_names: ClassNames | None = None) -> None:
        self._objective, self._source = objective, source
        self._class_names = dict(objective.network.class_names) if class_names is None else class_names
        self._scoring = tuple((head.place, type(head.loss)) for head in objective.heads)

    def __call__(self, parts: Parts) -> list[Array]:
        objective, source, (x, y, sample_weight) = self._objective, self._source, parts
        x, y, sample_weight = map(_as_arrays, (x, y, sample_weight))
        inputs = checked_inputs(objective.network, x, source)
        _check_order(x, y, sample_weight, source)
        if not len(inputs[0]):
            raise DataError(f"The {source}inputs have no rows.")
        if sample_weight is not None and not any(objective.weighted):
            raise DataError("It has sample weights, but the first batch had none.")
        form = (self._scoring, *((each.shape, each.dtype) for each in inputs))
        traced = remembered(objective.network, form, partial(self._traced, inputs))
        found = zip(objective.heads, gathered_targets(objective, y, source).values(), traced, strict=True)
        arrays = [self._targets(head, given, *each, len(inputs[0])) for head, given, each in found]
        shapes = [scores for _, scores in traced]
        return (
            inputs
            + arrays
            + (sample_weights(objective, sample_weight, shapes, source) if any(objective.weighted) else [])
        )

    def _traced(self, inputs: list[Array]) -> list[tuple[int, Shape]]:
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
        source, names, count = self._source, self._class_names, scores[0]
        label = f'the {source}targets for "{head.name}"'
        if frames.is_table(given):
            given = (frames.values_of if head.classifies else frames.numbers_of)(given, label)
        is_large = on_disk.is_large(given)
        rows = given if is_large else as_rows(given, 1 if count > 1 else rank, label)
        if rows.shape[0] != count:
            counted = f"the {source}inputs" if count == input_rows else f'the output "{head.name}"'
            raise DataError(f"There are {count} rows in {counted}, but {rows.shape[0]} in {label}.")
        if is_large and head.classifies and head.name not in names and targets.is_text(np.asarray(rows[:1])):
            texts = {text for each in on_disk.slices_of([rows]) for text in targets.class_names_in(rows[each], label)}
            classes = head.loss.class_count(scores[1:]) or 0
            names[head.name] = new_class_names(np.array(sorted(texts)), classes, head.name, label)
        return on_disk.converted(rows, lambda part: checked_targets(head, scores[1:], part, names, label))


def _has_fixed_rows(x: Tensor) -> bool:
    """Whether the number of rows is all that the wiring leaves open."""
    return x.node.shape[:1] == (BATCH,) and all(map(is_known, x.node.shape[1:]))


def _as_arrays(given: Any) -> Any:
    """Another library's arrays, which stay on the GPU if they are there. They may be in a dict or a list."""
    if isinstance(given, Mapping):
        return {name: _as_arrays(each) for name, each in given.items()}
    if isinstance(given, list | tuple) and given and _is_foreign(given[0]):
        return list(map(_as_arrays, given))
    return as_array(given) if _is_foreign(given) else given


def _is_foreign(given: Any) -> bool:
    return hasattr(type(given), "__dlpack_device__") and not isinstance(given, np.ndarray)


def _check_order(x: Any, y: Any, sample_weight: Any, source: str) -> None:
    for first in tables_in(x)[:1]:
        for what, given in (("inputs", x), ("targets", y), ("sample weights", sample_weight)):
            for table in tables_in(given):
                frames.refuse_other_order(first, table, f"the {source}{what}")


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
    if classes and targets.is_text(rows):
        if head.name not in class_names:
            class_names[head.name] = new_class_names(rows, classes, head.name, label)
        rows = targets.number_texts(rows, class_names[head.name], label)
    return head.loss.checked_targets(rows, scores, head.channels_first, label)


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
