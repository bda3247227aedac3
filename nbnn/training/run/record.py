"""What a run has measured, and the curves that are drawn from it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.process.locks import new_lock
from nbnn.training.run.history import History
from nbnn.training.step.step import Measures
from nbnn.training.step.timetable import Pass, Timetable


class Measurements(NamedTuple):
    """The contents of a record. The earlier ones are from before a fork changed the batch size."""

    rows: bytes = b""
    """For each batch, a float32 for each of the step's measures, and after those of a source, its rows."""
    earlier_losses: bytes = b""
    earlier_epochs: bytes = b""
    """For each, float64 values: its last step, then the means of training and then those of validation."""


class Record:
    """One row of values for each batch played, so its length tells the run's position. Any thread may read it."""

    def __init__(self, measures: Measures, timetable: Timetable, contents: Measurements | None = None) -> None:
        self.names, self.timetable = measures.names, timetable
        self._measures, self._width = measures, measures.width + timetable.is_streamed
        self.edition = 0
        """Rises whenever epochs may have been forgotten."""
        self.lock = new_lock()
        rows, self._earlier_losses, self._earlier_epochs = contents or Measurements()
        # Bytes, because NumPy gives up the GIL to copy, and a busy cell is slow to give it back.
        self._rows, self._epochs = bytearray(rows), bytearray(self._earlier_epochs)
        self._row_bytes, self._epoch_bytes = self._width * FLOAT32.itemsize, (1 + 2 * len(self.names)) * 8
        self._start = len(self._epochs) // self._epoch_bytes * timetable.period

    @property
    def position(self) -> int:
        return self._start + len(self._rows) // self._row_bytes

    @property
    def step(self) -> int:
        with self.lock:
            return self.timetable.step_at(self.position)

    @property
    def epoch(self) -> int:
        with self.lock:
            return self.timetable.epochs_at(self.position)

    @property
    def total_steps(self) -> int:
        """For a source without a length, it grows until the first pass has ended."""
        timetable = self.timetable
        return max(timetable.steps - (timetable.wanted_epochs or 0), 1)

    @property
    def first_loss(self) -> float:
        """That of the first step, once it has been taken."""
        with self.lock:
            return float(np.frombuffer((self._earlier_losses or self._rows)[: FLOAT32.itemsize], FLOAT32)[0])

    @property
    def epoch_names(self) -> list[str]:
        """Of the curves that have a value for each epoch."""
        validated = [f"val_{name}" for name in self.names] if self.timetable.validation.rows else []
        return [*self.names, *validated]

    def append(self, rows: Array) -> None:
        with self.lock:
            self._rows += rows.tobytes()

    def amend(self, columns: list[int], values: list[float]) -> None:
        """Put the metrics of a whole set into the last row."""
        with self.lock:
            row = self._between(self.position - 1, self.position)
            row[0, columns] = values
            self._rows[-self._row_bytes :] = row.tobytes()

    def forget_after(self, step: int) -> None:
        """The validation of a whole epoch that ends at that step is kept."""
        with self.lock:
            position = self.timetable.position_of(step)
            del self._rows[(position - self._start) * self._row_bytes :]
            del self._epochs[position // self.timetable.period * self._epoch_bytes :]
            self.edition += 1

    def end_at(self, steps: int, wanted_epochs: int | None = None) -> None:
        """Move the end to a later step than the present. A short last epoch goes on, so its validation is forgotten."""
        with self.lock:
            self.forget_after(self.step)
            self.timetable = replace(self.timetable, steps=steps, wanted_epochs=wanted_epochs)

    def contents(self) -> Measurements:
        with self.lock:
            return Measurements(bytes(self._rows), self._earlier_losses, self._earlier_epochs)

    def until(self, step: int) -> Record:
        with self.lock:
            record = Record(self._measures, self.timetable, self.contents())
        record.forget_after(step)
        return record

    def rebatched(self, size: int) -> Record:
        """With as many epochs to go. The one under way begins again, and a validation under way counts as NaN."""
        with self.lock:
            old = self.timetable
            self.append(np.full((old.position_of(self.step) - self.position, self._width), np.nan, FLOAT32))
            epoch = self.position // old.period
            training = replace(old.training, size=size)
            shift = self.step - epoch * training.batches
            timetable = replace(old, training=training, steps=shift + old.epochs * training.batches, shift=shift)
            earlier = Measurements(b"", self._losses(0).tobytes(), self._epochs_from(0)[:epoch].tobytes())
        return Record(self._measures, timetable, earlier)

    def curves(self, start: int = 0, first_epoch: int = 0, *, by_step: bool = False) -> History:
        """The steps from `start`, and the finished epochs from `first_epoch`."""
        with self.lock:
            start = min(max(start, 0), self.step)
            losses, epochs = self._losses(start), self._epochs_from(max(first_epoch, 0))
            steps = self._measures_by_step(start) if by_step else None
        by_epoch = {name: epochs[:, column].copy() for column, name in enumerate(self.epoch_names, start=1)}
        return History(by_epoch, epochs[:, 0].astype(np.int64), losses, steps and steps | {"loss": losses})

    def latest(self) -> dict[str, float]:
        """The measures of the last epoch. Until one has ended, the loss of the last step."""
        with self.lock:
            curves = self.curves(self.step - 1, self.epoch - 1)
        last = curves if len(curves["epoch_step"]) else {"loss": curves.step_loss}
        return {name: float(values[-1]) for name, values in last.items() if len(values)}

    def _measures_by_step(self, start: int) -> dict[str, Array]:
        """For a run of one pass and no validation. A metric of the whole set is NaN until the last step."""
        rows = self._between(start, self.position).copy()
        rows[: len(rows) - bool(self.epoch), self._measures.whole_columns(training=True)] = np.nan
        values = self._epoch_values(rows[:, None], self.timetable.training)
        return dict(zip(self.names, values.T.copy(), strict=True))

    def _between(self, start: int, stop: int) -> Array:
        rows = self._rows[(start - self._start) * self._row_bytes : (stop - self._start) * self._row_bytes]
        return np.frombuffer(rows, FLOAT32).reshape(-1, self._width)

    def _losses(self, start: int) -> Array:
        timetable, earlier = self.timetable, np.frombuffer(self._earlier_losses, FLOAT32)
        first_step = max(start, len(earlier))
        first, steps = timetable.position_of(first_step), np.arange(first_step, self.step) - timetable.shift
        places = steps + steps // timetable.training.batches * timetable.validation.batches - first
        losses: Array = self._between(first, self.position)[places, 0]
        return np.concatenate([earlier[start:], losses]) if start < first_step else losses

    def _epochs_from(self, first_epoch: int) -> Array:
        timetable = self.timetable
        while (first := len(self._epochs) // self._epoch_bytes) < self.epoch:
            count, steps = max(self.position // timetable.period - first, 1), timetable.steps_in(first)
            start, length = first * timetable.period, steps + timetable.validation.batches
            epochs = self._between(start, start + count * length).reshape(count, length, -1)
            ends = timetable.step_at(start) + steps * np.arange(1, count + 1)
            means = [
                self._epoch_values(epochs[:, :steps], timetable.training),
                self._epoch_values(epochs[:, steps:], timetable.validation),
            ]
            self._epochs += np.column_stack([ends, *means]).tobytes()
        return np.frombuffer(self._epochs[first_epoch * self._epoch_bytes :]).reshape(-1, self._epoch_bytes // 8)

    def _epoch_values(self, batches: Array, through: Pass) -> Array:
        """From (epochs, batches, values) to (epochs, values). Metrics of whole sets stand in the last batch."""
        with np.errstate(invalid="ignore"):
            rows = batches[..., -1] if self.timetable.is_streamed else through.sizes(0, batches.shape[1])[None]
            # Every row counts the same, those of a short batch too.
            means = (batches * rows[..., None].astype(float)).sum(axis=1) / rows.sum(axis=1, dtype=float)[:, None]
            if batches.size:
                whole = self._measures.whole_columns(through.training)
                means[:, whole] = batches[:, -1, whole]
            return self._measures.summary(means)
