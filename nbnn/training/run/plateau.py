"""Lowers the learning rate on a plateau. When to follows from the history, so rewinds and forks need not reset it."""

import math
from itertools import chain

from nbnn.training.run.best import BestEpoch
from nbnn.training.run.callbacks import ReduceLROnPlateau
from nbnn.training.run.changes import ChangeLog
from nbnn.training.run.record import Record


class Plateau:
    def __init__(self, rule: ReduceLROnPlateau, record: Record) -> None:
        self.rule, self._record = rule, record
        self._monitored = BestEpoch(record, 0, rule.monitor, rule.mode)
        self._start_over()

    def _start_over(self) -> None:
        self._edition, self._seen, self._lowest = self._record.edition, 0, math.inf
        self._waited = self._cooldown = 0
        self._is_reached = False

    def lowered(self, rate: float) -> float | None:
        return max(rate * self.rule.factor, self.rule.min_lr) if rate > self.rule.min_lr else None

    def is_reached(self, log: ChangeLog) -> bool:
        """Whether the rate is to be lowered at the present position."""
        record = self._record
        if record.position % record.timetable.period:
            return False
        if self._edition != record.edition:
            self._start_over()
        if self._seen < record.epoch:
            for value in record.curves(record.step, self._seen)[self._monitored.monitor].tolist():
                self._take_in(value * self._monitored.sign)
        # Not if it has been lowered here already, or was set by hand.
        here = (each for each in chain(log.inherited, log.made) if each.step == record.step)
        return self._is_reached and not any("learning_rate" in each.settings for each in here)

    def _take_in(self, value: float) -> None:
        """As Keras counts."""
        self._seen, self._cooldown, self._is_reached = self._seen + 1, max(self._cooldown - 1, 0), False
        if value < self._lowest - self.rule.min_delta:
            self._lowest, self._waited = value, 0
        elif not self._cooldown:
            self._waited += 1
            if self._waited >= self.rule.patience:
                self._waited, self._cooldown, self._is_reached = 0, self.rule.cooldown, True


def plateau_for(rule: ReduceLROnPlateau | None, record: Record) -> Plateau | None:
    return None if rule is None else Plateau(rule, record)
