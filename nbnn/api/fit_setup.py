"""Turns the arguments of `fit` into a prepared run. If the run does not come about, the model is as it was."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from nbnn.api.classes import keep_thresholds
from nbnn.api.own_step_setup import opened_for_step, own_step, refuse_objective
from nbnn.api.run_data import RunData
from nbnn.api.runnable import Runnable
from nbnn.backends import selection
from nbnn.compiler.precision import checked_precision
from nbnn.data import frames
from nbnn.data.batches import Parts
from nbnn.data.sources import RunLength
from nbnn.data.tables import gathered_inputs, intake_of, known_columns, tables_in
from nbnn.data.torch_datasets import in_batches
from nbnn.network.data_names import names_kept_on_error
from nbnn.network.measures import Measures
from nbnn.runtime.store import present_values
from nbnn.training.adaptation import adapt_layers
from nbnn.training.objective.batch_checks import ClassNames, gathered_targets
from nbnn.training.objective.losses import CrossEntropy
from nbnn.training.objective.objective import Objective, make_objective
from nbnn.training.objective.sample_weights import with_class_weights
from nbnn.training.objective.samples import completed, with_functions_kept
from nbnn.training.objective.target_scales import adapt_to_targets, scale_advice, with_gradient_factors
from nbnn.training.objective.whole_sets import refuse_too_many
from nbnn.training.optimizers import optimizers
from nbnn.training.optimizers.updates import Update
from nbnn.training.own_step.step import checked_optimizers
from nbnn.training.run.callbacks import checked_callbacks
from nbnn.training.run.changes import checked_plan
from nbnn.training.run.prepared_run import Past, PreparedRun
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.settings import MOST_STEPS, checked_count
from nbnn.training.step.checkpoints import is_large
from nbnn.training.step.fit_step import FitStep
from nbnn.training.step.recipe import Recipe

RUNS_NAMED = Counter[str]()
"""By the model's name and not by model, since most are called "sequential", and their runs must differ."""


def prepare(model: Runnable, arguments: Mapping[str, Any]) -> PreparedRun:
    """`arguments` are all those of `fit`, by name."""
    given = SimpleNamespace(**arguments)
    SCHEDULER.refuse_in_callback("call fit")
    model.require_runnable()
    model.require_joined()
    if not (given.loss is not None or given.train_step is not None or given.y is None or given.y is given.x):
        raise TypeError('fit needs a loss to compare the outputs with y, such as loss="mse" or "cross_entropy".')
    if model.device == "cuda" and given.client is None:
        selection.choose(model.device)
    callbacks = checked_callbacks(given.callbacks)
    # Asked before layers adapt, since the run's code will have them adapt again.
    parameters = model.all_parameters()
    is_from_seed = not SCHEDULER.touching(parameters) and model._would_draw(present_values(parameters))
    _check_settings(given)
    precision = model.precision if given.precision is None else checked_precision(given.precision)
    order = (model.seed if given.seed is None else given.seed) if given.shuffle else None
    given.x = in_batches(given.x, given.batch_size, order)
    parts, length = Parts(given.x, given.y, given.sample_weight), RunLength(given.epochs, given.steps)
    if given.train_step is None:
        data = RunData.open(model, parts, given.validation_data, length, has_loss=given.loss is not None)
    else:
        refuse_objective(arguments)
        data = opened_for_step(parts, given.validation_data, length)
    data = data.with_split(given.validation_split, given.shuffle)

    with names_kept_on_error(model), ExitStack() as undo:
        if given.train_step is None:
            # A layer that was adapted to a frame knows its columns, but only the model saves them.
            model.columns = known_columns(model) | model.columns | _input_columns(model, data.data.first.x)
            adapt_layers(model, data.training, lambda: model._ready_predictor().inference, undo)
            recipe = _recipe(as_wired := model._as_wired(), data, given, undo)
        else:
            made = own_step(as_wired := model._as_wired(), given.train_step, given.optimizer, data, given.batch_size)
            recipe = Recipe(*made, given.batch_size, given.seed, data.split, given.shuffle)
        recipe = replace(recipe, precision=precision)
        timetable = recipe.timetable(*length)
        last_step = MOST_STEPS if timetable.wanted_epochs else timetable.steps
        plan = checked_plan(given.changes, recipe.step.hyperparameters, 0, last_step)
        name = f"{model.name} #{RUNS_NAMED[model.name] + 1}" if given.name is None else str(given.name)
        run = PreparedRun.of(name, recipe, Past.empty(recipe, timetable, plan), callbacks)
        undo.pop_all()

    model._take_fitted(as_wired)
    if is_large(each.node for each in run.graph.trained):
        model._predictor = None  # Its copies of the weights are about to go out of date.
    RUNS_NAMED[model.name] += given.name is None
    run.lineage.is_from_seed = is_from_seed
    return run


def _check_settings(given: SimpleNamespace) -> None:
    given.seed = None if given.seed is None else checked_count("seed", given.seed, least=0)
    given.batch_size = checked_count("batch_size", given.batch_size)
    given.optimizer = (optimizers.get if given.train_step is None else checked_optimizers)(given.optimizer)
    if given.shuffle not in (True, False):
        raise ValueError(f"shuffle must be True or False, but got {given.shuffle!r}.")
    given.shuffle = bool(given.shuffle)


def _recipe(as_wired: Runnable, data: RunData, given: SimpleNamespace, undo: ExitStack) -> Recipe:
    """What it learns from the data, such as the names of classes, it leaves on `as_wired`."""
    objective = make_objective(as_wired, given.loss, given.metrics, given.loss_weights, data.weighted)
    columns = _target_columns(objective, data.data.first.y)
    as_wired.columns = as_wired.columns | columns
    names = _one_hot_classes(objective, columns) | as_wired.class_names
    training, validation = data.checked(objective, names)
    as_wired.class_names = names
    objective = completed(with_functions_kept(objective), training.arrays, names, given.pos_label)
    objective = with_class_weights(objective, given.class_weight, training, names)
    chosen = objective.arguments
    as_wired._measures = Measures(given.loss, given.metrics, chosen["loss_weights"], chosen["pos_label"])
    keep_thresholds(objective)

    adapt_to_targets(objective, training, undo)
    objective = with_gradient_factors(objective, training.arrays)
    settings = (given.batch_size, given.seed, data.split, given.shuffle)
    recipe = Recipe(FitStep(objective, Update(given.optimizer)), training, validation, *settings)
    recipe.refuse_if_unlearnable()
    for rows in (each for each in (training, validation) if each.is_replayable and len(each)):
        refuse_too_many(objective, rows.arrays, len(rows), training=rows is training)
    on_columns = (note for reader in intake_of(as_wired).readers.values() for note in reader.notes)
    return replace(recipe, notes=(*scale_advice(objective, training.arrays, given.scale_targets), *on_columns))


def _input_columns(model: Runnable, x: Any) -> dict[str, list[str]]:
    return _columns_in(gathered_inputs(model, x)) if tables_in(x) else {}


def _target_columns(objective: Objective, y: Any) -> dict[str, list[str]]:
    """A single column needs no name to be told from others."""
    found = _columns_in(gathered_targets(objective, y)) if tables_in(y) else {}
    return {name: columns for name, columns in found.items() if columns[1:]}


def _one_hot_classes(objective: Objective, columns: dict[str, list[str]]) -> ClassNames:
    """The columns of a one-hot frame name the classes, so that text labels later get the same numbers."""
    heads = (head for head in objective.heads if isinstance(head.loss, CrossEntropy) and head.name in columns)
    named = ((head.name, columns[head.name]) for head in heads if objective.network.outputs[head.place].ndim == 2)
    return {name: labels for name, labels in named if not all(map(str.isdecimal, labels))}


def _columns_in(found: dict[str, Any]) -> dict[str, list[str]]:
    columns = {name: frames.names_of(each) for name, each in found.items() if frames.is_frame(each)}
    for names in columns.values():
        frames.refuse_repeats(names)
    return columns
