"""The examples that a run trains and validates on."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.errors import DataError
from nbnn.graph.node import INT, Array, variable
from nbnn.graph.shapes import Shape
from nbnn.layers.table import frames
from nbnn.runtime.arrays import as_rows, batch_variables, input_arrays, without_free_rows
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.naming import one_for_each, target_aliases
from nbnn.runtime.tables import encoded_inputs, matched, refuse_unknown_ids, spread, tables_in
from nbnn.training import targets
from nbnn.training.objective import Head, Objective
from nbnn.training.weighting import sample_weights

ClassNames = dict[str, list[str]]
"""For each output with text labels, the label of each class."""

# Keep the streams that are drawn from one seed apart. The parameters' streams have no such third entry.
_SPLIT_STREAM, _SHUFFLE_STREAM = 1, 2
_SAMPLED_PIECES = 64


def checked_examples(
    objective: Objective, x: Any, y: Any, class_names: ClassNames, sample_weight: Any = None, *, source: str = ""
) -> list[Array]:
    """The arrays that the objective takes. Text labels that are new to the model go into `class_names`."""
    network, heads = objective.network, objective.heads
    inputs = input_arrays(encoded_inputs(network, x, source), network.input_nodes, source, network.label_names)
    _check_order(x, y, sample_weight, source)
    refuse_unknown_ids(network, inputs, source)
    if not len(inputs[0]):
        raise DataError(f"The {source}inputs have no rows.")
    # Losses drop the axes of size 1 from their scores, and the axis of rows must not be among them.
    twice = len(inputs[0]) == 1 and not without_free_rows(network.input_nodes)
    nodes = batch_variables(inputs, 2) if twice else [variable(array.shape, array.dtype) for array in inputs]
    outputs = trace_inference(network.trace, nodes)
    arrays, shapes = [], []
    for head, given in zip(heads, gathered_targets(objective, y, source).values(), strict=True):
        output = outputs[head.place]
        label, scores = f'the {source}targets for "{head.name}"', head.scores(output).shape
        count = max(output.shape[0] // 2, 1) if twice else output.shape[0]
        if frames.is_table(given):
            given = (frames.values_of if head.classifies else frames.numbers_of)(given, label)
        rows = as_rows(given, 1 if count > 1 else output.ndim, label)
        if len(rows) != count:
            counted = f"the {source}inputs" if count == len(inputs[0]) else f'the output "{head.name}"'
            raise DataError(f"There are {count} rows in {counted}, but {len(rows)} in {label}.")
        arrays.append(checked_targets(head, scores[1:], rows, class_names, label))
        shapes.append((count, *scores[1:]))
    weights = sample_weights(objective, sample_weight, shapes, source) if any(objective.weighted) else []
    return inputs + arrays + weights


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
            class_names[head.name] = _new_class_names(rows, classes, head.name, label)
        rows = targets.number_texts(rows, class_names[head.name], label)
    return head.loss.checked_targets(rows, scores, head.channels_first, label)


def _new_class_names(labels: Array, classes: int, output: str, label: str) -> list[str]:
    names = targets.class_names_in(labels, label)
    if len(names) > classes:
        raise DataError(f"The model scores {classes} classes, but there are {len(names)} different labels in {label}.")
    if len(names) < classes:
        raise DataError(
            f"Only {len(names)} of the model's {classes} classes occur in {label}, so their numbers are unknown.\n"
            f'List all {classes} in order, with model.class_names = {{"{output}": [...]}}, or pass integer labels.'
        )
    return names


def _owned(array: Array) -> Array:
    """The array in C order, safe from the user's later changes. A memory map that programs can read stays in place."""
    mapped = isinstance(array, np.memmap) and array.filename is not None
    # The user's own arrays arrive as views, so one that owns its data was made by a conversion.
    usable = (mapped or array.flags.owndata) and array.flags.c_contiguous and array.flags.aligned
    return np.asarray(array) if usable else np.array(array, order="C")


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of arrays: those for the inputs, then those for the targets."""

    arrays: list[Array]
    rows: Array

    @classmethod
    def copied_from(cls, arrays: list[Array]) -> "Examples":
        return cls([_owned(array) for array in arrays], np.arange(len(arrays[0]), dtype=INT))

    def __len__(self) -> int:
        return len(self.rows)

    def fingerprint(self, most_bytes: float = math.inf) -> str:
        """A hash of the whole arrays. Of one that is larger than `most_bytes`, evenly spread pieces stand for it."""
        digest = hashlib.sha256()
        for array in self.arrays:
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            data = array.reshape(-1).view(np.uint8)
            stride = len(data) if len(data) <= most_bytes else len(data) // _SAMPLED_PIECES
            length = len(data) if len(data) <= most_bytes else int(most_bytes) // _SAMPLED_PIECES
            for start in range(0, len(data), max(stride, 1)):
                digest.update(data[start : start + length].data)
        return digest.hexdigest()

    def split(self, share: float, seed: int) -> tuple["Examples", "Examples"]:
        """Those to train on, and a random `share` to validate on. A larger share holds every smaller one."""
        held_out = max(round(len(self) * share), 1)
        if held_out >= len(self):
            raise DataError(f"validation_split={share} of {len(self)} row(s) leaves none to train on.")
        return self.holding_out(np.random.default_rng([seed, 0, _SPLIT_STREAM]).permutation(self.rows)[:held_out])

    def holding_out(self, rows: Array) -> tuple["Examples", "Examples"]:
        """All other rows of the arrays, and those."""
        chosen = np.zeros(len(self.arrays[0]), bool)
        chosen[rows] = True
        others, held_out = (Examples(self.arrays, np.flatnonzero(each).astype(INT)) for each in (~chosen, chosen))
        return others, held_out

    def shuffle_into(self, orders: Array, seed: int, block: int) -> None:
        """Fill each row of `orders` with one epoch's order. Further rows would not change those before them."""
        random = np.random.default_rng([seed, block, _SHUFFLE_STREAM])
        random.permuted(np.broadcast_to(self.rows, orders.shape), axis=1, out=orders)
