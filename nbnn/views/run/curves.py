"""A run's curves, thinned, and read a piece at a time."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from nbnn.api.run import Run
from nbnn.graph.node import Array
from nbnn.training.run.history import History
from nbnn.views.run.messages import Detail
from nbnn.views.run.thinning import ThinCurve


class Curves:
    """They leave out the steps before `first_step`, and lie `offset` steps further right than the run counts."""

    def __init__(self, run: Run, first_step: int = 0, offset: int = 0) -> None:
        self._run, self._first_step, self._offset = run, first_step, offset
        self._start_over()

    def read(self) -> dict[str, int] | None:
        """Take in what is new, and return the first changed row of each curve. None if all were read afresh."""
        if self.generation == self._run.generation and (changed := self._read_on()) is not None:
            return changed
        while True:
            self._start_over()
            if self._read_on() is not None:
                return None

    def rows(self) -> dict[str, Array]:
        return {name: curve.rows() for name, curve in self.by_name.items()}

    def between(self, first: int, last: int) -> dict[str, Array]:
        """The rows of a range, thinned afresh. They reach one point further, so that lines run to the edges."""
        first, last = first - self._offset, last - self._offset
        start = max(first - 2, self._first_step - 1, 0)
        rows = {}
        for name, (steps, values) in self._points(_drawn(self._run.curves(start)), start).items():
            inside = slice(max(int(np.searchsorted(steps, first)) - 1, 0), np.searchsorted(steps, last, "right") + 1)
            (curve := ThinCurve()).extend(steps[inside] + self._offset, values[inside])
            rows[name] = curve.rows()
        return rows

    def _start_over(self) -> None:
        self.generation = self._run.generation
        self.by_name: dict[str, ThinCurve] = defaultdict(ThinCurve)
        self._step, self._epochs, self._last_epoch_step = max(self._first_step - 1, 0), 0, 0

    def _read_on(self) -> dict[str, int] | None:
        """None if what was read before no longer holds."""
        # The last known epoch is read again: extending a run that ended in mid-epoch withdraws that epoch's values.
        again = min(self._epochs, 1)
        arrays = _drawn(self._run.curves(self._step, first_epoch=self._epochs - again))
        if self.generation != self._run.generation or (again and self._last_epoch_step not in arrays["epoch_step"][:1]):
            return None
        arrays = {name: values if name == "loss" else values[again:] for name, values in arrays.items()}
        points = self._points(arrays, self._step)
        self._step += len(arrays["loss"])
        if count := len(arrays["epoch_step"]):
            self._epochs, self._last_epoch_step = self._epochs + count, arrays["epoch_step"][-1]
        return {name: self.by_name[name].extend(steps + self._offset, each) for name, (steps, each) in points.items()}

    def _points(self, arrays: dict[str, Array], start: int) -> dict[str, tuple[Array, Array]]:
        """The steps and the values of each curve that has any."""
        losses, epoch_steps = arrays["loss"], arrays["epoch_step"]
        own = epoch_steps >= self._first_step
        points = {"loss": (np.arange(start, start + len(losses)) + 1, losses)}
        points |= {name: (epoch_steps[own], arrays[name][own]) for name in arrays if name not in ("loss", "epoch_step")}
        return {name: each for name, each in points.items() if len(each[0])}


def _drawn(history: History) -> dict[str, Array]:
    """A chart's axis is in steps, so there "loss" is that of each step."""
    epochs = {"epoch_loss" if name == "loss" else name: values for name, values in history.by_epoch.items()}
    return {"loss": history.step_loss, "epoch_step": history["epoch_step"], **epochs}


def as_detail(curves: Mapping[str, Array]) -> Detail:
    lengths = {name: len(rows) for name, rows in curves.items()}
    return Detail(kind="detail", lengths=lengths, data=b"".join(rows.tobytes() for rows in curves.values()))
