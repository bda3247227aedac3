"""Applies a rule for stopping early. All that it decides follows from the history, so rewinds need not reset it."""

from nbnn.training.run.best import BestEpoch
from nbnn.training.run.callbacks import EarlyStopping
from nbnn.training.run.changes import Change, ChangeLog, Settings
from nbnn.training.run.record import Record


class Stopper:
    def __init__(self, rule: EarlyStopping, record: Record, first_step: int) -> None:
        self.rule, self._record, self._first_step = rule, record, first_step
        self._best = BestEpoch(record, first_step, rule.monitor, rule.mode, rule.min_delta)

    def step_to_restore(self) -> int | None:
        return self._best.step if self.rule.restore_best_weights else None

    def verdict(self, log: ChangeLog) -> Change | None:
        """What is to be done at the present position."""
        record, timetable = self._record, self._record.timetable
        step, at_end = record.step, record.position == timetable.end
        if record.position % timetable.period and not at_end:
            return None
        best, settings = self._best.so_far(), Settings()
        # A run that goes on after a stop has all its patience again.
        start = timetable.epochs_at(timetable.position_of(max(self._first_step, log.last_stop)))
        waited = record.epoch - max(start, best.epoch if best else 0)
        stops = waited >= max(self.rule.patience, 1) and not at_end
        if (stops or at_end) and log.last_restore != step and self.step_to_restore() not in (None, step):
            settings["weights_of_step"] = self.step_to_restore()
        if stops:
            settings["stop"] = True
        reason = f"Stopped early: {self.rule.monitor} had not improved for {waited} epoch{'s' * (waited != 1)}"
        return Change(step, settings, reason) if settings else None


def stopper_for(rule: EarlyStopping | None, record: Record, first_step: int) -> Stopper | None:
    return None if rule is None else Stopper(rule, record, first_step)
