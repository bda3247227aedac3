"""Prepares a run that branches from a step of another, with its own copy of the model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nbnn.api.runnable import Runnable
from nbnn.network.copies import clone_network
from nbnn.training.optimizers.schedules import Schedule
from nbnn.training.run import steering
from nbnn.training.run.callbacks import Callbacks, checked_callbacks
from nbnn.training.run.changes import Change, ChangeLog, checked_plan
from nbnn.training.run.controller import Controller
from nbnn.training.run.prepared_run import Past, PreparedRun
from nbnn.training.run.record import Record
from nbnn.training.run.run_code import plan_of
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.settings import checked_count, checked_number
from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.recipe import Recipe, steps_for

# Those that the code of a fork repeats as they were given.
_LASTING = ("learning_rate", "optimizer", "batch_size", "seed")
_SETTINGS = (*_LASTING, "epochs", "steps", "changes", "callbacks", "name")


def prepare_fork(
    parent: Controller, network: Runnable, step: int | None, settings: dict[str, Any]
) -> tuple[Runnable, PreparedRun]:
    SCHEDULER.refuse_in_callback("fork a run")
    if unknown := [name for name in settings if name not in _SETTINGS]:
        raise TypeError(f"A fork cannot set {unknown[0]!r}. It can set: {', '.join(_SETTINGS)}.")
    loop, given = parent.loop, {name: value for name, value in settings.items() if value is not None}
    loop.require_replayable(parent.name, "it cannot be forked")
    parent.guard.require_same_layers(parent.name, "be forked")
    with parent.thread.between_steps():
        replay = steering.way_to(parent, parent.step if step is None else step)
        step = replay.step
        record, log = loop.record.until(step), loop.log.until(step)
        at_its_end = not parent.states.is_active and step == parent.step
        parent.lineage.forks += 1
        name = str(given.get("name", f"{parent.name} fork {parent.lineage.forks}"))

    recipe = _forked_recipe(loop.recipe, step, given)
    record = _forked_record(record, recipe, given)
    own_log = _forked_log(log, record, given, Change(step, {}, f'Forked from "{parent.name}"'), recipe)
    stopper, plateau = parent.stopper, parent.plateau
    usual = Callbacks(parent.callbacks, stopper.rule if stopper else None, plateau.rule if plateau else None)
    callbacks = checked_callbacks(given["callbacks"]) if "callbacks" in given else usual

    state = steering.finite_state(parent, replay)
    model = clone_network(network, state.values)
    recipe = replace(recipe, step=recipe.step.on(model._as_wired()))
    twins = zip(network.all_parameters(), model.all_parameters(), strict=True)
    values = {twin: state.values[parameter] for parameter, twin in twins}
    start = Checkpoint(step, values, None if "optimizer" in given else state.slots)
    prepared = PreparedRun.of(name, recipe, Past(record, own_log, [start], step, record.epoch), callbacks)

    prepared.lineage.arguments = {**{key: given[key] for key in _LASTING if key in given}, "name": name}
    # In code the parent ends at the fork, and needs at least one step.
    account = parent.account_with(plan_of(log, goes_on=False), step, max(step, loop.first_step + 1))
    prepared.lineage.branch_from(account, step, at_its_end=at_its_end)
    return model, prepared


def _forked_recipe(recipe: Recipe, step: int, given: dict[str, Any]) -> Recipe:
    if "optimizer" in given or "learning_rate" in given:
        rate = given.get("learning_rate")
        rate = rate if rate is None or isinstance(rate, Schedule) else checked_number("learning_rate", rate)
        recipe = replace(recipe, step=recipe.step.with_optimizer(given.get("optimizer"), rate))
    recipe = replace(
        recipe,
        notes=(),
        optimizer_start=step if "optimizer" in given else recipe.optimizer_start,
        batch_size=checked_count("batch_size", given.get("batch_size", recipe.batch_size)),
        seed=checked_count("seed", given.get("seed", recipe.seed), least=0),
    )
    if "batch_size" in given and recipe.step.feeds_inputs:
        recipe.refuse_if_unlearnable()
    return recipe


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
    first, plan = parents.latest, checked_plan(given.get("changes"), parents.first, step, end)
    if "learning_rate" in given or "optimizer" in given:
        first = recipe.step.hyperparameters
    elif "changes" not in given:
        planned = ((at, parents.hyperparameters_in(each)) for at, each in parents.still_planned().items())
        plan = {at: settings for at, settings in planned if settings and at <= end}
    return ChangeLog(first, plan, [*parents.inherited, *parents.made, mark])
