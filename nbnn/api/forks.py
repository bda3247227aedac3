"""Makes a run that branches from a step of another, with its own copy of the model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from nbnn.api.clones import clone_network
from nbnn.training.optimizers import optimizers
from nbnn.training.optimizers.schedules import Schedule
from nbnn.training.run.callbacks import Callbacks, checked_callbacks
from nbnn.training.run.changes import Change, ChangeLog, checked_plan
from nbnn.training.run.job import ACTIVE
from nbnn.training.run.record import Record
from nbnn.training.run.run_code import plan_of
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.training_loop import Past, rate_setting
from nbnn.training.settings import checked_count, checked_number
from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.recipe import Recipe, steps_for

if TYPE_CHECKING:
    from nbnn.api.model import Model
    from nbnn.api.run import Run

# Those that the code of a fork repeats as they were given.
_LASTING = ("learning_rate", "optimizer", "batch_size", "seed")
_SETTINGS = (*_LASTING, "epochs", "steps", "changes", "callbacks", "name")


def fork(parent: Run, step: int | None, settings: dict[str, Any]) -> Run:
    SCHEDULER.refuse_in_callback("fork a run")
    if unknown := [name for name in settings if name not in _SETTINGS]:
        raise TypeError(f"A fork cannot set {unknown[0]!r}. It can set: {', '.join(_SETTINGS)}.")
    given = {name: value for name, value in settings.items() if value is not None}
    parent._require_replayable("it cannot be forked")
    parent._require_same_layers("be forked")
    with parent._between_steps():
        replay = parent._way_to(parent.step if step is None else step)
        step = replay.step
        record, log = parent._record.until(step), parent._course.log.until(step)
        at_its_end = parent.state not in ACTIVE and step == parent.step
        parent._forks += 1
        name = str(given.get("name", f"{parent.name} fork {parent._forks}"))

    recipe = _forked_recipe(parent._recipe, step, given)
    record = _forked_record(record, recipe, given)
    own_log = _forked_log(log, record, given, Change(step, {}, f'Forked from "{parent.name}"'), recipe)
    usual = Callbacks(parent._callbacks, parent.early_stopping)
    callbacks = checked_callbacks(given["callbacks"]) if "callbacks" in given else usual

    state = parent._finite_state(replay)
    model = clone_network(cast("Model", parent._network), state.values)
    recipe = replace(recipe, objective=replace(recipe.objective, network=model._as_wired()))
    twins = zip(parent._network.all_parameters(), model.all_parameters(), strict=True)
    values = {twin: state.values[parameter] for parameter, twin in twins}
    start = Checkpoint(step, values, None if "optimizer" in given else state.optimizer_state)
    run = type(parent)(model, recipe, Past(record, own_log, [start], step, record.epoch), name, callbacks)

    run.parent = parent
    run._arguments = {**{key: given[key] for key in _LASTING if key in given}, "name": name}
    # In code the parent ends at the fork, and needs at least one step.
    account = parent._account_with(plan_of(log, goes_on=False), step, max(step, parent.first_step + 1))
    run.lineage.branch_from(account, step, at_its_end=at_its_end)
    run.launch()
    with SCHEDULER.changing():
        # The parent keeps them all, so a loop over settings would pile up their checkpoints.
        for earlier in parent.forks:
            earlier.shed_memory()
        parent.forks.append(run)
        SCHEDULER.note_change(parent)
    return run


def _forked_recipe(recipe: Recipe, step: int, given: dict[str, Any]) -> Recipe:
    if "optimizer" in given:
        recipe = replace(recipe, optimizer=optimizers.get(given["optimizer"]), optimizer_start=step)
    if "learning_rate" in given:
        rate = given["learning_rate"]
        rate = rate if isinstance(rate, Schedule) else checked_number("learning_rate", rate)
        recipe = replace(recipe, optimizer=replace(recipe.optimizer, learning_rate=rate))
    batch_size = checked_count("batch_size", given.get("batch_size", recipe.batch_size))
    return replace(recipe, batch_size=batch_size, seed=checked_count("seed", given.get("seed", recipe.seed), least=0))


def _forked_record(record: Record, recipe: Recipe, given: dict[str, Any]) -> Record:
    if (size := min(recipe.batch_size, len(recipe.training))) != record.timetable.training.size:
        record = record.rebatched(size)
    if "epochs" in given or "steps" in given or record.step >= record.timetable.steps:
        per_epoch = record.timetable.training.batches
        record.end_at(steps_for(given.get("epochs"), given.get("steps"), per_epoch, after=record.step))
    return record


def _forked_log(parents: ChangeLog, record: Record, given: dict[str, Any], mark: Change, recipe: Recipe) -> ChangeLog:
    """Unless it is given rates of its own, it goes on with its parent's, and with those that were planned."""
    step, end = record.step, record.timetable.steps
    rate, plan = parents.latest_rate, checked_plan(given.get("changes"), step, end)
    if "learning_rate" in given or "optimizer" in given:
        rate = rate_setting(recipe.optimizer.learning_rate)
    elif "changes" not in given:
        planned = ((at, each.get("learning_rate")) for at, each in parents.still_planned().items())
        plan = {at: {"learning_rate": new} for at, new in planned if new is not None and at <= end}
    return ChangeLog(rate, plan, [*parents.inherited, *parents.made, mark])
