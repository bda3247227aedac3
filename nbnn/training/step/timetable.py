"""The order in which a run plays its batches.

An epoch is its training batches and then its validation batches. A position counts the batches of both kinds.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbnn.graph.dtype import DType
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape, ceil_div

TRAINING, VALIDATION = True, False
"""The two sides of a run, as the field `training` tells them apart. Feeds and data are kept by side."""


class Batch(NamedTuple):
    """Each kind of batch has a program of its own."""

    training: bool
    rows: int
    form: tuple[tuple[Shape, DType], ...] = ()
    """For a batch from a source, the shape of a row and the type of each array."""


Stretch = tuple[Batch, int]


@dataclass(frozen=True)
class Pass:
    """Goes once through `rows` rows, in batches of `size`. The last may be short. A source's batch is one row."""

    training: bool
    rows: int
    size: int

    @property
    def batches(self) -> int:
        return ceil_div(self.rows, self.size)

    def sizes(self, start: int, stop: int) -> Array:
        """The rows of each of those batches."""
        sizes: Array = np.minimum(self.size, self.rows - self.size * np.arange(start, stop, dtype=np.float64))
        return sizes

    def stretches(self, batches: int) -> list[Stretch]:
        """Its first `batches` batches."""
        full = min(batches, self.rows // self.size)
        both = ((self.size, full), (self.rows % self.size, batches - full))
        return [(Batch(self.training, rows), count) for rows, count in both if count]


@dataclass(frozen=True)
class Timetable:
    """Where `steps` ends within an epoch, that shorter epoch is validated like any other."""

    training: Pass
    validation: Pass
    steps: int
    shift: int = 0
    """After a change of the batch size: how many more steps the earlier epochs took than they would now."""
    is_streamed: bool = False
    """Whether it trains on a source of batches."""
    is_counted: bool = True
    """Until the first pass of a source has ended, the length of an epoch is a guess that stays ahead of the run."""
    wanted_epochs: int | None = None
    """What `steps` follows meanwhile, unless it was given itself."""

    def with_epochs_of(self, batches: int, *, is_counted: bool) -> "Timetable":
        wanted = self.wanted_epochs
        timetable = replace(self, training=Pass(TRAINING, batches, 1), steps=batches * wanted if wanted else self.steps)
        return replace(timetable, is_counted=True, wanted_epochs=None) if is_counted else timetable

    @property
    def period(self) -> int:
        return self.training.batches + self.validation.batches

    @property
    def epochs(self) -> int:
        return ceil_div(self.steps - self.shift, self.training.batches)

    @property
    def end(self) -> int:
        return self.steps - self.shift + self.epochs * self.validation.batches

    def steps_in(self, epoch: int) -> int:
        return min(self.training.batches, self.steps - self.shift - epoch * self.training.batches)

    def position_of(self, step: int) -> int:
        """Where the step that follows `step` finished ones is played."""
        step -= self.shift
        return step + step // self.training.batches * self.validation.batches

    def boundary_of(self, step: int) -> int:
        """Where all that belongs to `step` steps has been played, the validation of a short last epoch too."""
        return self.end if step == self.steps else self.position_of(step)

    def step_at(self, position: int) -> int:
        """How many steps come before a position."""
        epoch, offset = divmod(position, self.period)
        return self.shift + epoch * self.training.batches + min(offset, self.steps_in(epoch))

    def epochs_at(self, position: int) -> int:
        """How many epochs have ended at a position."""
        return self.epochs if position == self.end else position // self.period

    def end_of_pass(self, position: int) -> tuple[int, bool]:
        """Where the pass that a position is in ends, and whether it trains."""
        epoch, offset = divmod(position, self.period)
        steps = self.steps_in(epoch)
        return position - offset + steps + self.validation.batches * (offset >= steps), offset < steps

    def rows_before(self, step: int) -> int:
        epoch, offset = divmod(step - self.shift, self.training.batches)
        return epoch * self.training.rows + offset * self.training.size

    def batch_at(self, position: int) -> Batch:
        return self.between(position, position + 1)[0][0]

    def between(self, start: int, stop: int) -> list[Stretch]:
        stretches: list[Stretch] = []
        stop = min(stop, self.end)
        while start < stop:
            epoch, offset = divmod(start, self.period)
            pattern = self.training.stretches(self.steps_in(epoch)) + self.validation.stretches(self.validation.batches)
            if whole := 0 if offset else (stop - start) // self.period:
                stretches += pattern * whole if len(pattern) > 1 else [(pattern[0][0], pattern[0][1] * whole)]
                start += whole * self.period
                continue
            for batch, count in pattern:
                if (taken := min(count - offset, stop - start)) > 0:
                    stretches.append((batch, taken))
                    start += taken
                offset = max(offset - count, 0)
        return stretches
