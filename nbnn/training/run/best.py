"""Follows which epoch of a run is the best so far."""

import math
from typing import NamedTuple

from nbnn.training.objective import losses, metrics
from nbnn.training.run.callbacks import Mode
from nbnn.training.run.record import Record


class Best(NamedTuple):
    epoch: int
    """Counted from 1."""
    step: int


class BestEpoch:
    """Reads only the epochs that are new to it. Those before `first_step` belong to a fork's parent."""

    def __init__(
        self, record: Record, first_step: int, monitor: str | None = None, mode: Mode = "auto", min_delta: float = 0
    ) -> None:
        names = record.epoch_names
        monitor = monitor or ("val_loss" if "val_loss" in names else "loss")
        self.monitor = monitor if monitor in names else monitor.removeprefix("epoch_")
        if self.monitor not in names:
            lacks_validation = self.monitor.startswith("val_") and "val_loss" not in names
            hint = "\nGive fit a validation_split or validation_data." if lacks_validation else ""
            raise ValueError(f"The run measures no {monitor!r}. It has: {', '.join(names)}.{hint}")
        self.sign = 1 if _checked_mode(mode, self.monitor) == "min" else -1
        """Times this, lower is better."""
        self._record, self._first_step, self._min_delta = record, first_step, min_delta
        self._edition, self._seen, self._lowest = record.edition, 0, math.inf
        self._best: Best | None = None

    @property
    def step(self) -> int | None:
        best = self.so_far()
        return None if best is None else best.step

    def so_far(self) -> Best | None:
        record = self._record
        with record.lock:
            if self._edition != record.edition:
                self._edition, self._seen, self._lowest, self._best = record.edition, 0, math.inf, None
            if self._seen < record.epoch:
                curves = record.curves(record.step, self._seen)
                for step, value in zip(curves["epoch_step"].tolist(), curves[self.monitor].tolist(), strict=True):
                    self._seen += 1
                    if step >= self._first_step and value * self.sign < self._lowest - self._min_delta:
                        self._lowest, self._best = value * self.sign, Best(self._seen, step)
            return self._best


def _checked_mode(mode: Mode, name: str) -> Mode:
    if mode in ("min", "max"):
        return mode
    if mode != "auto":
        raise ValueError(f'mode must be "auto", "min" or "max", but got {mode!r}.')
    if whole := metrics.ending(name):
        return "min" if whole is metrics.rmse else "max"
    if f"_{name.lower()}".endswith(("accuracy", "_acc")):
        return "max"
    if name.lower().endswith(("loss", *losses.SPELLINGS)):
        return "min"
    raise ValueError(f'Nothing tells whether "{name}" should fall or rise. Give mode="min" or mode="max".')
