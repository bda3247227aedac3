"""What a run has measured, and the curves that are drawn from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbnn.graph.node import FLOAT, Array
from nbnn.runtime.locks import new_lock
from nbnn.training.timetable import Pass, Timetable


class Record:
    """One row of values for each batch played, so its length is the run's position. Any thread may read it."""

    def __init__(self, names: Sequence[str], timetable: Timetable) -> None:
        self.names = list(names)
        self.timetable = timetable
        # Bytes, because NumPy gives up the GIL to copy, and a busy cell is slow to give it back.
        self._rows = bytearray()
        self._row_bytes = len(names) * FLOAT.itemsize
        self._epoch_means = np.empty((0, 2, len(names)))
        self._lock = new_lock()

    @property
    def position(self) -> int:
        return len(self._rows) // self._row_bytes

    @property
    def step(self) -> int:
        with self._lock:
            return self.timetable.step_at(self.position)

    @property
    def epoch(self) -> int:
        with self._lock:
            return self.timetable.epochs_at(self.position)

    def append(self, rows: Array) -> None:
        with self._lock:
            self._rows += rows.tobytes()

    def end_at(self, steps: int) -> None:
        """Move the end further out. A short last epoch goes on, so its validation is forgotten."""
        with self._lock:
            if self.step % self.timetable.training.batches:
                del self._rows[self.timetable.position_of(self.step) * self._row_bytes :]
                self._epoch_means = self._epoch_means[: self.position // self.timetable.period]
            self.timetable = replace(self.timetable, steps=steps)

    def curves(self, start: int = 0) -> dict[str, Array]:
        """The loss of each step from `start`, and the means of every finished epoch."""
        with self._lock:
            timetable, means = self.timetable, self._means_so_far()
            curves = {"loss": self._losses(min(max(start, 0), self.step))}
        curves["epoch_step"] = np.minimum(np.arange(1, len(means) + 1) * timetable.training.batches, timetable.steps)
        for column, name in enumerate(self.names):
            curves[name if column else "epoch_loss"] = means[:, 0, column].copy()
        if timetable.validation.rows:
            curves |= {f"val_{name}": means[:, 1, column].copy() for column, name in enumerate(self.names)}
        return curves

    def _between(self, start: int, stop: int) -> Array:
        rows = self._rows[start * self._row_bytes : stop * self._row_bytes]
        return np.frombuffer(rows, FLOAT).reshape(-1, len(self.names))

    def _losses(self, start: int) -> Array:
        timetable, first = self.timetable, self.timetable.position_of(start)
        steps = np.arange(start, self.step)
        places = steps + steps // timetable.training.batches * timetable.validation.batches - first
        losses: Array = self._between(first, self.position)[places, 0]
        return losses

    def _means_so_far(self) -> Array:
        timetable = self.timetable
        while (first := len(self._epoch_means)) < self.epoch:
            count, steps = max(self.position // timetable.period - first, 1), timetable.steps_in(first)
            start, length = first * timetable.period, steps + timetable.validation.batches
            epochs = self._between(start, start + count * length).reshape(count, length, -1)
            parts = [_mean(epochs[:, :steps], timetable.training), _mean(epochs[:, steps:], timetable.validation)]
            self._epoch_means = np.concatenate([self._epoch_means, np.stack(parts, axis=1)])
        return self._epoch_means


def _mean(batch_means: Array, through: Pass) -> Array:
    """From (epochs, batches, values) to (epochs, values). Every row counts the same, those of a short batch too."""
    rows = np.minimum(through.size, through.rows - through.size * np.arange(batch_means.shape[1], dtype=np.float64))
    with np.errstate(invalid="ignore"):
        means: Array = (batch_means * rows[:, None]).sum(axis=1) / rows.sum()
    return means
