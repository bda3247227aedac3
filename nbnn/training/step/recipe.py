"""Everything that decides what a run computes, made from the checked arguments of `fit`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.data.arrays import without_free_rows
from nbnn.data.checks import Checker, ClassNames, checked_examples
from nbnn.data.examples import Examples
from nbnn.data.sources import Source
from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import INT32
from nbnn.graph.shapes import public
from nbnn.runtime.inference import refuse_time_major, row_use_of
from nbnn.training.objective.objective import Objective
from nbnn.training.optimizers.optimizers import Optimizer
from nbnn.training.settings import MOST_STEPS, checked_number
from nbnn.training.settings import checked_count as checked_count
from nbnn.training.step.timetable import TRAINING, VALIDATION, Pass, Timetable


def steps_for(epochs: int | None, steps: int | None, steps_per_epoch: int, after: int = 0) -> int:
    """The step at which a run ends that goes on for `epochs` or `steps`. Neither means one epoch."""
    if epochs is not None and steps is not None:
        raise ValueError("Give epochs or steps, not both.")
    if steps is None:
        steps = checked_count("epochs", 1 if epochs is None else epochs) * steps_per_epoch
    end = after + checked_count("steps", steps)
    if end > MOST_STEPS:
        raise ValueError(f"A run can take {MOST_STEPS:,} steps at most, but this one would take {end:,}.")
    return end


def _require_rows(objective: Objective) -> None:
    """`fit` shuffles and cuts every array along its first axis."""
    network = objective.network
    refuse_time_major(network, "fit", "Train this model with nbnn.Module, which takes arrays as they are.")
    outputs = zip(network.output_names, network.outputs, strict=True)
    for side, nodes in (("input", network.input_nodes), ("output", {name: y.node for name, y in outputs})):
        if fixed := without_free_rows(nodes):
            raise ShapeError(
                f'fit needs an axis of rows, of any size, at the start of each {side}, but "{fixed[0]}" has the shape '
                f"{public(nodes[fixed[0]].shape)}.\nTrain this model with nbnn.Module, which takes arrays as they are."
            )


def validation_share(validation_split: Any) -> float:
    return checked_number("validation_split", 0 if validation_split is None else validation_split, below=1)


def training_examples(
    objective: Objective,
    x: Any,
    y: Any,
    class_names: ClassNames,
    validation_split: Any,
    validation_data: Any,
    sample_weight: Any = None,
) -> tuple[Examples, Examples]:
    """The examples to train on, and those to validate on, which may be none."""
    share = validation_share(validation_split)
    if share and validation_data is not None:
        raise ValueError("Give validation_split or validation_data, not both.")
    _require_rows(objective)
    if isinstance(x, Source):
        examples = Examples.copied_from(Checker(objective, "", class_names)(*x.first()), x)
    else:
        examples = Examples.copied_from(checked_examples(objective, x, y, class_names, sample_weight))
    if share:
        return examples.split(share, objective.network.seed)
    if validation_data is None:
        return examples, Examples([], np.empty(0, INT32))
    if isinstance(validation_data, Source):
        first = Checker(objective, "validation ", class_names)(*validation_data.first())
        return examples, Examples.copied_from(first, validation_data)
    if not (isinstance(validation_data, list | tuple) and len(validation_data) in (2, 3)):
        raise DataError("validation_data must be a pair: (x, y), or else (x, y, sample_weight) or a source of batches.")
    x, y, *weights = validation_data
    held_out = checked_examples(objective, x, y, class_names, *weights, source="validation ")
    return examples, Examples.copied_from(held_out)


@dataclass(frozen=True, eq=False)
class Recipe:
    objective: Objective
    optimizer: Optimizer
    training: Examples
    validation: Examples
    batch_size: int
    seed: int
    validation_split: float | None = None
    optimizer_start: int = 0
    """The step from which the optimizer and its schedule count: a fork may bring a new one."""

    @property
    def has_validation_data(self) -> bool:
        return bool(len(self.validation)) and not self.validation_split

    @property
    def reported_on(self) -> Examples:
        return self.validation if len(self.validation) else self.training

    def timetable(self, epochs: int | None, steps: int | None) -> Timetable:
        validation = Pass(VALIDATION, 1, 1)
        if not self.validation.source:
            validation = Pass(VALIDATION, len(self.validation), self._validation_batch())
        if source := self.training.source:
            training = Pass(TRAINING, source.hint + 1, 1)
            end, wanted = steps_for(epochs, steps, training.batches), None if steps else epochs or 1
            return Timetable(training, validation, end, is_streamed=True, is_counted=False, wanted_epochs=wanted)
        training = Pass(TRAINING, len(self.training), min(self.batch_size, len(self.training)))
        return Timetable(training, validation, steps_for(epochs, steps, training.batches))

    def _validation_batch(self) -> int:
        rows, limit, network = len(self.validation), self.batch_size, self.objective.network
        if rows > limit:
            limit = max(limit, row_use_of(network.trace, self.validation.arrays[: len(network.inputs)]).largest_batch)
        if rows <= limit:
            return max(rows, 1)
        # A size that divides the rows saves compiling a program for a short batch.
        return next((size for size in range(limit, limit // 2, -1) if rows % size == 0), limit)
