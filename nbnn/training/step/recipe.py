"""Everything that decides what a run computes, made from the checked arguments of `fit`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbnn.data.dataset import Dataset
from nbnn.data.row_orders import EpochOrders
from nbnn.data.splits import Split
from nbnn.runtime.inference import row_use_of
from nbnn.runtime.store import Values
from nbnn.training.objective.learnability import refuse_unlearnable
from nbnn.training.objective.objective import Objective
from nbnn.training.settings import MOST_STEPS, checked_count
from nbnn.training.step.step import Step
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


@dataclass(frozen=True, eq=False)
class Recipe:
    step: Step
    training: Dataset
    validation: Dataset
    batch_size: int
    seed: int | None
    """None until the run's turn comes, unless it was given."""
    split: Split | None = None
    """Where the validation rows come from, unless they were given apart."""
    shuffle: bool = True
    optimizer_start: int = 0
    """The step at which the slots were 0, and from which schedules count: a fork may bring a new optimizer."""
    precision: str = "float32"
    notes: tuple[str, ...] = ()
    """What the run has to say when it starts."""

    @property
    def objective(self) -> Objective:
        return self.step.objective

    def seeded(self, values: Values) -> Self:
        """By default the seed follows from the model's, and from the weights that the run starts with.

        So equal models train alike whatever their past, and a second fit does not repeat the batches of the first.
        Untrained models with one seed all get the same batches.
        """
        if self.seed is not None:
            return self
        network, learned = self.step.network, {each: values[each] for each in self.step.learned}
        # A sum of the bits, which neither the layout of a weight nor the order of the layers changes.
        sums = (int(each.view(f"u{each.itemsize}").sum(dtype=np.uint64)) for each in learned.values())
        key = 0 if network._would_draw(learned) else 1 + sum(sums)
        drawn = np.random.SeedSequence(network.seed, spawn_key=[key]).generate_state(1)
        return replace(self, seed=int(drawn[0]))

    @property
    def has_validation_data(self) -> bool:
        return bool(len(self.validation)) and not self.split

    @property
    def orders(self) -> EpochOrders:
        return EpochOrders(self.training.rows, self.seed or 0, self.shuffle)

    @property
    def reported_on(self) -> Dataset:
        return self.validation if len(self.validation) else self.training

    def refuse_if_unlearnable(self) -> None:
        rows = min(self.batch_size, len(self.training)) if self.training.is_replayable else len(self.training)
        refuse_unlearnable(self.objective, self.training.arrays, rows)

    def timetable(self, epochs: int | None, steps: int | None) -> Timetable:
        validation = Pass(VALIDATION, 1, 1)
        if self.validation.is_replayable:
            validation = Pass(VALIDATION, len(self.validation), self._validation_batch())
        if not self.training.is_replayable:
            training = Pass(TRAINING, self.training.batches_hint + 1, 1)
            end, wanted = steps_for(epochs, steps, training.batches), None if steps else epochs or 1
            return Timetable(training, validation, end, is_streamed=True, is_counted=False, wanted_epochs=wanted)
        training = Pass(TRAINING, len(self.training), min(self.batch_size, len(self.training)))
        return Timetable(training, validation, steps_for(epochs, steps, training.batches))

    def _validation_batch(self) -> int:
        rows, limit, network = len(self.validation), self.batch_size, self.objective.network
        if rows > limit:
            if not self.step.feeds_inputs:
                return limit
            limit = max(limit, row_use_of(network.trace, self.validation.arrays[: len(network.inputs)]).largest_batch)
        if rows <= limit:
            return max(rows, 1)
        # A size that divides the rows saves compiling a program for a short batch.
        return next((size for size in range(limit, limit // 2, -1) if rows % size == 0), limit)
