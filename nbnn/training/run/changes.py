"""The commands that bear on a run's result: those that have acted, and those that are planned for later steps."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nbnn.training.settings import MOST_STEPS, checked_count, checked_number

Settings = dict[str, Any]
Plan = dict[int, Settings]

SETTINGS = ("learning_rate", "total_steps", "weights_of_step", "stop")
OUTSIDE_WEIGHTS = "outside_weights"
"""Marks weights that were set between the end of a run and its extension, which no plan can repeat."""

_UNDONE_BY_REWIND = frozenset({"weights_of_step", "stop", OUTSIDE_WEIGHTS})


class Change(NamedTuple):
    """It acted after `step` steps. `settings` are what `fit(changes={step: settings})` takes."""

    step: int
    settings: Settings
    description: str


def merged(changes: Iterable[Change]) -> Plan:
    plan: Plan = {}
    for step, settings, _ in changes:
        plan.setdefault(step, {}).update(settings)
        if "total_steps" in settings:
            plan[step].pop("stop", None)
    return plan


def checked_plan(changes: Any, first_step: int, total_steps: int) -> Plan:
    """From a dict of settings by step, or from the `changes` of a run."""
    if isinstance(changes, list | tuple) and all(isinstance(each, Change) for each in changes):
        changes = merged(changes)
    changes = {} if changes is None else changes
    if not (isinstance(changes, Mapping) and all(isinstance(each, Mapping) for each in changes.values())):
        raise TypeError(f'changes are settings by step, such as {{100: {{"learning_rate": 0.01}}}}, not {changes!r}.')
    plan: Plan = {}
    for step in sorted(checked_count("The step of a change", step, least=first_step) for step in changes):
        if step > total_steps:
            raise ValueError(f"There is a change at step {step:,}, but the run ends at step {total_steps:,}.")
        if settings := {name: _checked(name, value, first_step, step) for name, value in changes[step].items()}:
            plan[step], total_steps = settings, settings.get("total_steps", total_steps)
    return plan


def _checked(name: str, value: Any, first_step: int, step: int) -> Any:
    if name == "learning_rate":
        return checked_number(name, value)
    if name == "stop":
        if not isinstance(value, bool):
            raise ValueError(f"stop must be True or False, but got {value!r}.")
        return value
    if name not in SETTINGS:
        raise ValueError(f"The change at step {step:,} cannot set {name!r}. It can set: {', '.join(SETTINGS)}.")
    least, most = (step + 1, MOST_STEPS) if name == "total_steps" else (first_step, step)
    if checked_count(name, value, least) > most:
        raise ValueError(f"At step {step:,}, {name} can be {most:,} at most, but got {value:,}.")
    return int(value)


class ChangeLog:
    """The scheduler's lock guards its changes. Reading it needs none."""

    def __init__(self, first_rate: float, plan: Plan, inherited: Sequence[Change] = (), made: Iterable[Change] = ()):
        self.first_rate, self.plan = first_rate, plan
        self.inherited = list(inherited)
        """In a fork, those that came before it."""
        self.made: list[Change] = []
        self.last_stop = self.last_restore = -1
        self._rates = [(-1, first_rate)]
        self._planned_steps, self._passed = sorted(plan), -1
        for change in made:
            self.note(change)

    def note(self, change: Change) -> None:
        if "learning_rate" in change.settings:
            if self._rates[-1][0] == change.step and self.made[-1].settings.keys() == {"learning_rate"}:
                self.made.pop()  # No step was taken at that rate.
            self._rates.append((change.step, change.settings["learning_rate"]))
        if change.settings.get("stop"):
            self.last_stop = change.step
        if "weights_of_step" in change.settings:
            self.last_restore = change.step
        self.made.append(change)

    @property
    def latest_rate(self) -> float:
        return self._rates[-1][1]

    def until(self, step: int) -> ChangeLog:
        """As it was when the run had just taken `step` steps, with any new rate for the next."""
        kept = (
            each
            for each in self.made
            if each.step < step or (each.step == step and _UNDONE_BY_REWIND.isdisjoint(each.settings))
        )
        log = ChangeLog(self.first_rate, self.plan, self.inherited, kept)
        log.pass_step(step - 1)
        return log

    def rates_between(self, start: int, stop: int) -> list[tuple[int, float]]:
        """Each rate at which those steps were taken, with the step at which it ends."""
        if stop <= start:
            return []
        first, last = (bisect_right(self._rates, step, key=lambda each: each[0]) for step in (start, stop - 1))
        ends = [*(step for step, _ in self._rates[first:last]), stop]
        return list(zip(ends, (rate for _, rate in self._rates[first - 1 : last]), strict=True))

    def next_rate(self, step: int) -> float:
        """For a run that stands at `step`."""
        planned = self.planned_at(step) if self.next_planned() == step else {}
        return float(planned.get("learning_rate", self.latest_rate))

    def next_planned(self) -> int | None:
        place = bisect_right(self._planned_steps, self._passed)
        return self._planned_steps[place] if place < len(self._planned_steps) else None

    def planned_at(self, step: int) -> Settings:
        """A rate that was set by hand at that step beats the plan's."""
        by_hand = self._rates[-1][0] == step
        return {name: value for name, value in self.plan[step].items() if not (by_hand and name == "learning_rate")}

    def still_planned(self) -> Plan:
        return {step: self.planned_at(step) for step in self._planned_steps if step > self._passed}

    def drop_rates_planned_after(self, step: int) -> None:
        self.plan = {
            at: {name: value for name, value in settings.items() if at <= step or name != "learning_rate"}
            for at, settings in self.plan.items()
        }

    def pass_step(self, step: int) -> None:
        """What is planned up to it has been done."""
        self._passed = step
