"""The commands that bear on a run's result: those that have acted, and those that are planned for later steps."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nbnn.training.settings import MOST_STEPS, checked_count, checked_number
from nbnn.training.step.step import Hyperparameters

Settings = dict[str, Any]
Plan = dict[int, Settings]

_OF_ANY_RUN = ("total_steps", "weights_of_step", "stop")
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


def checked_plan(changes: Any, hyperparameters: Collection[str], first_step: int, total_steps: int) -> Plan:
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
        given = changes[step].items()
        if settings := {name: _checked(name, value, hyperparameters, first_step, step) for name, value in given}:
            plan[step], total_steps = settings, settings.get("total_steps", total_steps)
    return plan


def _checked(name: str, value: Any, hyperparameters: Collection[str], first_step: int, step: int) -> Any:
    if name in hyperparameters:
        return checked_number(name, value)
    if name == "stop":
        if not isinstance(value, bool):
            raise ValueError(f"stop must be True or False, but got {value!r}.")
        return value
    if name not in _OF_ANY_RUN:
        names = ", ".join([*hyperparameters, *_OF_ANY_RUN])
        raise ValueError(f"The change at step {step:,} cannot set {name!r}. It can set: {names}.")
    least, most = (step + 1, MOST_STEPS) if name == "total_steps" else (first_step, step)
    if checked_count(name, value, least) > most:
        raise ValueError(f"At step {step:,}, {name} can be {most:,} at most, but got {value:,}.")
    return int(value)


class ChangeLog:
    """The scheduler's lock guards its changes. Reading it needs none."""

    def __init__(
        self, first: Hyperparameters, plan: Plan, inherited: Sequence[Change] = (), made: Iterable[Change] = ()
    ) -> None:
        self.first, self.plan = first, plan
        self.inherited = list(inherited)
        """In a fork, those that came before it."""
        self.made: list[Change] = []
        self.last_stop = self.last_restore = -1
        self._hyperparameters = [(-1, first)]
        """All of them, after each change to any."""
        self._last_set: dict[str, int] = {}
        self._planned_steps, self._passed = sorted(plan), -1
        for change in made:
            self.note(change)

    def note(self, change: Change) -> None:
        if new := self.hyperparameters_in(change.settings):
            if self.made and (self.made[-1].step, self.made[-1].settings.keys()) == (change.step, new.keys()):
                self.made.pop()  # No step was taken with those values.
            self._hyperparameters.append((change.step, {**self.latest, **new}))
            self._last_set |= dict.fromkeys(new, change.step)
        if change.settings.get("stop"):
            self.last_stop = change.step
        if "weights_of_step" in change.settings:
            self.last_restore = change.step
        self.made.append(change)

    @property
    def latest(self) -> Hyperparameters:
        return self._hyperparameters[-1][1]

    def weights_step(self, step: int) -> int:
        """For a run that stands at `step`: the one whose weights it has, which is earlier after a restore."""
        if self.last_restore != step:
            return step
        restored = (each.settings.get("weights_of_step") for each in reversed(self.made))
        return next((each for each in restored if each is not None), step)

    def until(self, step: int) -> ChangeLog:
        """As it was when the run had just taken `step` steps, with any new hyperparameters for the next."""
        kept = (
            each
            for each in self.made
            if each.step < step or (each.step == step and _UNDONE_BY_REWIND.isdisjoint(each.settings))
        )
        log = ChangeLog(self.first, self.plan, self.inherited, kept)
        log.pass_step(step - 1)
        return log

    def between(self, start: int, stop: int) -> list[tuple[int, Hyperparameters]]:
        """The hyperparameters with which those steps were taken, each with the step at which they end."""
        if stop <= start:
            return []
        listed = self._hyperparameters
        first, last = (bisect_right(listed, step, key=lambda each: each[0]) for step in (start, stop - 1))
        ends = [*(step for step, _ in listed[first:last]), stop]
        return list(zip(ends, (values for _, values in listed[first - 1 : last]), strict=True))

    def after(self, step: int) -> Hyperparameters:
        """Those of the next step, for a run that stands at `step`."""
        planned = self.planned_at(step) if self.next_planned() == step else {}
        return {**self.latest, **self.hyperparameters_in(planned)}

    def next_planned(self) -> int | None:
        place = bisect_right(self._planned_steps, self._passed)
        return self._planned_steps[place] if place < len(self._planned_steps) else None

    def planned_at(self, step: int) -> Settings:
        """A hyperparameter that was set by hand at that step beats the plan's."""
        return {name: value for name, value in self.plan[step].items() if self._last_set.get(name) != step}

    def still_planned(self) -> Plan:
        return {step: self.planned_at(step) for step in self._planned_steps if step > self._passed}

    def drop_planned_after(self, step: int, hyperparameter: str) -> None:
        self.plan = {
            at: {name: value for name, value in settings.items() if at <= step or name != hyperparameter}
            for at, settings in self.plan.items()
        }

    def pass_step(self, step: int) -> None:
        """What is planned up to it has been done."""
        self._passed = step

    def hyperparameters_in(self, settings: Settings) -> dict[str, float]:
        return {name: value for name, value in settings.items() if name in self.first}
