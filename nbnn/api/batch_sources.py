"""Fits, evaluates and predicts on data that comes in parts: from a source of batches, or from a large file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nbnn.data import batches, targets
from nbnn.data.arrays import batch_variables
from nbnn.data.checks import ClassNames, checked_inputs, gathered_targets, new_class_names
from nbnn.data.on_disk import slices_of
from nbnn.data.sources import REITERABLE, Source
from nbnn.errors import DataError, ShapeError
from nbnn.graph.node import INT, Array, Node, ancestry, variable
from nbnn.network.parameter import settle
from nbnn.runtime.calls import Function, trace_inference
from nbnn.runtime.inference import Inference
from nbnn.training.objective.objective import Objective, inference_trace
from nbnn.training.run.controller import Controller
from nbnn.training.run.scheduler import SCHEDULER

if TYPE_CHECKING:
    from nbnn.api.model import Model

_NOISY_BATCH = 256


def source_in(model: Model, x: Any, y: Any = None, sample_weight: Any = None, *, has_loss: bool) -> Source | None:
    is_list = isinstance(x, list | tuple)
    if (is_list and y is not None) or not batches.is_source(x, model, needs_targets=has_loss):
        return None
    if y is not None or sample_weight is not None:
        raise ValueError("A source gives batches of (x, y) or (x, y, sample_weight), so leave y and sample_weight out.")
    return _free(Source(x, model._as_wired()))


def validation_in(model: Model, given: Any, training: Source | None) -> Any:
    """`validation_data`, as a `Source` if it is one."""
    if given is None or _is_pair(given, model) or not batches.is_source(given, model, needs_targets=True):
        return given
    source = Source(given, model._as_wired(), "validation source")
    if training and training.given is given and source.has_one_cursor:
        raise ValueError("This source cannot be read twice at a time, so validation_data needs one of its own.")
    return _free(source)


def _is_pair(given: Any, model: Model) -> bool:
    """Whether it is (x, y) or (x, y, weights), and no list of two or three batches."""
    if not (isinstance(given, list | tuple) and len(given) in (2, 3)):
        return False
    if not all(isinstance(each, list | tuple | dict) for each in given):
        return True
    first = given[0]
    if isinstance(first, dict):
        return first.keys() != getattr(given[1], "keys", list)()
    is_batch = len(first) > len(model.inputs) or any(isinstance(each, list | tuple | dict) for each in first)
    return not (
        is_batch and batches.is_source(given, model, needs_targets=isinstance(first, tuple) and len(first) <= 3)
    )


def _free(source: Source) -> Source:
    if source.has_one_cursor:
        SCHEDULER.wait(lambda run: isinstance(run, Controller) and run.reads(source.given), "read its source")
    return source


def check_passes(source: Source | None, held_out: Any, split: Any, epochs: Any) -> None:
    if source and split:
        raise ValueError("validation_split needs arrays. For a source of batches, give validation_data.")
    for each in (source, held_out):
        if isinstance(each, Source) and each.is_one_shot and isinstance(epochs, int) and epochs > 1:
            raise DataError(
                f"The {each.name} is an iterator, which gives its batches only once, but epochs={epochs}.\n{REITERABLE}"
            )


def learn_classes(objective: Objective, source: Source, names: ClassNames, most: int | None) -> None:
    """Read on until each head with text labels has met all of its classes."""
    outputs, (first,) = inference_trace(objective.network)[1], source.first()
    if first.y is None:
        return
    for head in objective.heads:
        label = f'the targets for "{head.name}"'
        given = gathered_targets(objective, first.y)[head.name]
        if not head.classifies or head.name in names or not targets.is_text(np.asarray(given)):
            continue
        classes = head.loss.class_count(head.scores(outputs[head.place]).shape) or 0
        found = set(targets.class_names_in(np.asarray(given), label))
        if len(found) < classes:
            for parts in source.survey(most, "Finding the classes", "set model.classes first"):
                found.update(targets.class_names_in(np.asarray(gathered_targets(objective, parts.y)[head.name]), label))
                if len(found) >= classes:
                    break
        names[head.name] = new_class_names(np.array(sorted(found)), classes, head.name, label)


def checked_batches(source: Source, check: Callable[[batches.Parts], list[Array]]) -> Iterator[list[Array]]:
    number = -1
    for number, parts in enumerate(source.whole_pass()):
        try:
            yield check(parts)
        except (DataError, ShapeError) as error:
            raise type(error)(f"In batch {number} of the {source.name}: {error}") from None
    if number < 0:
        raise source.emptiness()


def sliced(arrays: Sequence[Array], batch_size: int | None) -> Iterator[list[Array]]:
    return ([array[rows] for array in arrays] for rows in slices_of(arrays, batch_size or 1))


class PartByPart:
    """Runs a function on one part after another. If it draws noise, each part gets noise of its own."""

    def __init__(self, inference: Inference, function: Function, batch_size: int | None) -> None:
        self._inference, self._function, self._batch_size = inference, function, batch_size
        self._rows = 0
        self._draws: bool | None = None

    def __call__(self, arrays: list[Array]) -> list[Array]:
        before, self._rows = self._rows, self._rows + len(arrays[0])
        if before and self._draws is None:
            key = variable((), INT)
            self._draws = key in set(ancestry(self._numbered([*batch_variables(arrays, 2), key])))
        if not self._draws:
            return self._inference.run(self._function, arrays, self._batch_size)
        size, results = self._batch_size or _NOISY_BATCH, []
        for start in range(0, len(arrays[0]), size):
            batch = [array[start : start + size] for array in arrays]
            results.append(self._inference.call(self._numbered, [*batch, np.array(before + start, INT)]))
        return list(map(_joined, zip(*results, strict=True)))

    def _numbered(self, batch: Sequence[Node]) -> Sequence[Node]:
        return trace_inference(self._function, batch[:-1], batch[-1])


def input_parts(model: Model, x: Any, batch_size: int | None) -> Iterator[list[Array]]:
    """The inputs in a source or in large arrays. A source's targets are ignored."""
    settle(model.all_parameters(), write=False)
    if source := source_in(model, x, has_loss=False):
        return checked_batches(source, lambda parts: model._input_arrays(parts.x))
    return sliced(checked_inputs(model, x), batch_size)


def predicted(inference: Inference, function: Any, parts: Iterable[list[Array]], batch_size: int | None) -> list[Array]:
    results = map(PartByPart(inference, function, batch_size), parts)
    return list(map(_joined, zip(*results, strict=True)))


def _joined(parts: Sequence[Array]) -> Array:
    if len(shapes := {each.shape[1:] for each in parts}) > 1:
        raise ShapeError(
            f"The rows of an output have several shapes, such as {shapes.pop()} and {shapes.pop()}, so no one array "
            "can hold them.\nCall predict for each batch."
        )
    return np.concatenate(parts)
