"""The examples that a run trains and validates on."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count as counting
from typing import Any, cast

import numpy as np

from nbnn.errors import DataError
from nbnn.graph.node import BYTE, INT, Array, variable
from nbnn.graph.shapes import BATCH, Shape, is_known
from nbnn.layers.network import Network
from nbnn.layers.table import frames
from nbnn.layers.tensor import Tensor
from nbnn.runtime.arrays import (
    as_rows,
    batch_variables,
    check_row_counts,
    checked_array,
    input_arrays,
    without_free_rows,
)
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.exchange import as_array, is_on_gpu
from nbnn.runtime.naming import one_for_each, require, target_aliases
from nbnn.runtime.tables import (
    encoded_input,
    encoded_inputs,
    gathered_inputs,
    matched,
    spread,
    tables_in,
)
from nbnn.training import lazy, orders, targets
from nbnn.training.batches import Parts
from nbnn.training.objective import Head, Objective
from nbnn.training.remembering import remembered
from nbnn.training.sources import Source
from nbnn.training.weighting import sample_weights

ClassNames = dict[str, list[str]]
"""For each output with text labels, the label of each class."""

# Keep the streams that are drawn from one seed apart. The parameters' streams have no such third entry.
_SPLIT_STREAM, _SHUFFLE_STREAM = 1, 2
_SAMPLED_PIECES = 64
# Epochs are shuffled and uploaded in blocks of about this many rows, so that short epochs need no Python between them.
_BLOCK_ROWS = 2**20

SAMPLED = "sampled "
"""Begins a fingerprint that some rows stand for."""


def checked_inputs(network: Network, x: Any, source: str = "") -> list[Array]:
    """An array for each input. Of a large one on disk, only the first row is looked at."""
    if not lazy.holds_large(x):
        return input_arrays(encoded_inputs(network, x, source), network.input_nodes, source, network.label_names)
    found, nodes = gathered_inputs(network, x, source), network.input_nodes
    require(found, network.input_names, "input")
    labels = {name: f'the {source}input "{name}"' for name in nodes}

    def checked(name: str, given: Any) -> Array:
        return checked_array(encoded_input(network, name, given, source), nodes[name], labels[name])

    inputs = [lazy.converted(found[name], partial(checked, name)) for name in nodes]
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
        is_large = lazy.is_large(given)
        rows = given if is_large else as_rows(given, 1 if count > 1 else rank, label)
        if rows.shape[0] != count:
            counted = f"the {source}inputs" if count == input_rows else f'the output "{head.name}"'
            raise DataError(f"There are {count} rows in {counted}, but {rows.shape[0]} in {label}.")
        if is_large and head.classifies and head.name not in names and targets.is_text(np.asarray(rows[:1])):
            texts = {text for each in lazy.slices_of([rows]) for text in targets.class_names_in(rows[each], label)}
            classes = head.loss.class_count(scores[1:]) or 0
            names[head.name] = new_class_names(np.array(sorted(texts)), classes, head.name, label)
        return lazy.converted(rows, lambda part: checked_targets(head, scores[1:], part, names, label))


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


def _owned(array: Array) -> Array:
    """The array in C order, safe from the user's later changes. A memory map that programs can read stays in place."""
    if lazy.is_lazy(array):
        return array
    if is_on_gpu(array):
        return cast(Array, lazy.LazyRows(array.copy(), np.asarray))
    mapped = isinstance(array, np.memmap) and array.filename is not None
    # The user's own arrays arrive as views, so one that owns its data was made by a conversion.
    usable = (mapped or array.flags.owndata) and array.flags.c_contiguous and array.flags.aligned
    return np.asarray(array) if usable else np.array(array, order="C")


def _is_on_disk(array: Any) -> bool:
    return isinstance(array, lazy.LazyRows) and not is_on_gpu(array.stored)


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of arrays: those for the inputs, then those for the targets."""

    arrays: list[Array]
    rows: Array
    source: Source | None = None
    """Where all batches come from, if the arrays hold only the first."""

    @classmethod
    def copied_from(cls, arrays: list[Array], source: Source | None = None) -> "Examples":
        count = len(arrays[0])
        rows = orders.all_rows(count) if any(map(_is_on_disk, arrays)) else np.arange(count, dtype=INT)
        return cls([_owned(array) for array in arrays], rows, source)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_on_disk(self) -> bool:
        return any(map(_is_on_disk, self.arrays))

    @property
    def epochs_in_block(self) -> int:
        return max(_BLOCK_ROWS // len(self), 1)

    def parts_at(self, place: int, objective: Objective, most_batches: int | None) -> Iterator[Array]:
        """All rows of one array, a part at a time."""
        if self.source is None:
            return (self.arrays[place][rows] for rows in lazy.parts_of(self.rows, self.arrays[place : place + 1]))
        batches = self.source.survey(most_batches, 'class_weight="balanced"', "give the weight of each class")
        return (arrays[place] for arrays in map(Checker(objective), batches))

    def with_wide_labels(self, places: Iterable[int]) -> "Examples":
        """Class numbers at those places of `arrays` as int32, though they are kept as bytes."""
        arrays = list(self.arrays)
        for place in (each for each in places if arrays[each].dtype == BYTE):
            arrays[place] = cast(Array, lazy.LazyRows(arrays[place], partial(np.asarray, dtype=INT)))
        return replace(self, arrays=arrays)

    def identity(self, stored: str | None = None, *, is_sampled: bool = False) -> str:
        """What a run's file knows its data by. If it is to be compared with a `stored` one, it is of that kind."""
        if self.source is not None:
            return "source"
        if not (is_sampled if stored is None else stored.startswith(SAMPLED)):
            return self.fingerprint()
        rows = orders.spread(orders.all_rows(len(self.arrays[0])), _SAMPLED_PIECES)
        sample = Examples([np.ascontiguousarray(array[rows]) for array in self.arrays], rows)
        return f"{SAMPLED}{len(self.arrays[0])} {sample.fingerprint()}"

    def fingerprint(self, most_bytes: float = math.inf) -> str:
        """A hash of the whole arrays. Of one that is larger than `most_bytes`, evenly spread pieces stand for it."""
        if most_bytes < math.inf and any(map(lazy.is_lazy, self.arrays)):
            return self.identity(SAMPLED)
        digest = hashlib.sha256()
        for array in self.arrays:
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            if lazy.is_lazy(array):
                for rows in lazy.slices_of([array]):
                    digest.update(array[rows].tobytes())
                continue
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
        if orders.is_computed(self.rows):
            rows = orders.shuffled(self.rows, [seed, 0, _SPLIT_STREAM])
            sides = (orders.stretch_of(rows, held_out, len(rows)), orders.stretch_of(rows, 0, held_out))
            return Examples(self.arrays, sides[0]), Examples(self.arrays, sides[1])
        return self.holding_out(np.random.default_rng([seed, 0, _SPLIT_STREAM]).permutation(self.rows)[:held_out])

    def holding_out(self, rows: Array) -> tuple["Examples", "Examples"]:
        """All other rows of the arrays, and those."""
        chosen = np.zeros(len(self.arrays[0]), bool)
        chosen[rows] = True
        others, held_out = (Examples(self.arrays, np.flatnonzero(each).astype(INT)) for each in (~chosen, chosen))
        return others, held_out

    def orders_from(self, epoch: int, seed: int) -> Iterator[Array]:
        """The order of the rows in each epoch from that one on."""
        if orders.is_computed(self.rows):
            yield from (orders.shuffled(self.rows, [seed, each, _SHUFFLE_STREAM]) for each in counting(epoch))
        first, skipped = divmod(epoch, self.epochs_in_block)
        for block in counting(first):
            listed = np.empty((self.epochs_in_block, len(self)), INT)
            self.shuffle_into(listed, seed, block)
            yield from listed[skipped * (block == first) :]

    def shuffle_into(self, listed: Array, seed: int, block: int) -> None:
        """Fill each row of `listed` with one epoch's order. Further rows would not change those before them."""
        random = np.random.default_rng([seed, block, _SHUFFLE_STREAM])
        random.permuted(np.broadcast_to(self.rows, listed.shape), axis=1, out=listed)
