"""Turns the arguments of `fit` into a prepared run. If the run does not come about, the model is as it was."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbnn.api import batch_sources
from nbnn.api.clones import seed_sample
from nbnn.backends import selection
from nbnn.data import frames
from nbnn.data.checks import ClassNames, gathered_targets
from nbnn.data.examples import Examples
from nbnn.data.on_disk import holds_large
from nbnn.data.row_orders import all_rows
from nbnn.data.sources import Source
from nbnn.data.tables import gathered_inputs, known_columns, tables_in
from nbnn.graph.node import Array
from nbnn.network.data_names import names_kept_on_error
from nbnn.network.measures import Measures
from nbnn.network.network import is_as_drawn
from nbnn.training.adaptation import adapt_layers
from nbnn.training.objective.losses import CrossEntropy
from nbnn.training.objective.objective import Objective, make_objective
from nbnn.training.objective.sample_weights import weighted_by, with_class_weights
from nbnn.training.optimizers import optimizers
from nbnn.training.run.callbacks import checked_callbacks
from nbnn.training.run.changes import checked_plan
from nbnn.training.run.prepared_run import Past, PreparedRun
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.settings import MOST_STEPS
from nbnn.training.step.recipe import Recipe, checked_count, training_examples, validation_share

if TYPE_CHECKING:
    from nbnn.api.model import Model


class Data(NamedTuple):
    x: Any
    y: Any
    sample_weight: Any
    validation_split: float | None
    validation_data: Any


class Goal(NamedTuple):
    measures: Measures
    class_weight: Any
    scale_targets: bool | Sequence[str] | None


class Settings(NamedTuple):
    optimizer: Any
    epochs: int | None
    steps: int | None
    batch_size: int
    changes: Any
    seed: Any


def prepare(model: Model, given: Mapping[str, Any]) -> PreparedRun:
    """`given` has all arguments of `fit`, by name."""

    def picked(kind: Any) -> Any:
        return kind(*(given[name] for name in kind._fields))

    data, settings, callbacks, name = picked(Data), picked(Settings), given["callbacks"], given["name"]
    goal = Goal(picked(Measures), given["class_weight"], given["scale_targets"])
    SCHEDULER.refuse_in_callback("call fit")
    model.require_runnable()
    has_loss = goal.measures.loss is not None
    if not (has_loss or data.y is None or data.y is data.x):
        raise TypeError('fit needs a loss to compare the outputs with y, such as loss="mse" or "cross_entropy".')
    if model.device == "cuda":
        selection.choose(model.device)
    listed, settings, from_seed = checked_callbacks(callbacks), _checked(model, settings), _is_untouched(model)
    data = _with_sources(model, data, settings.epochs, has_loss=has_loss)
    with adapted(model, data.x, data.validation_split, settings.steps):
        as_wired = model._as_wired()
        recipe = _recipe(model, as_wired, data, goal, settings)
        timetable = recipe.timetable(settings.epochs, settings.steps)
        plan = checked_plan(settings.changes, 0, MOST_STEPS if timetable.wanted_epochs else timetable.steps)
        name = f"{model.name} #{model._runs_started + 1}" if name is None else str(name)
        run = PreparedRun.of(name, recipe, Past.empty(recipe, timetable, plan), listed)

    model._take_fitted(as_wired)
    model._runs_started += 1
    model._runs_since_reset += 1
    _draw_weights(model, run, from_seed)
    return run


def _checked(model: Model, settings: Settings) -> Settings:
    seed = settings.seed
    if seed is None:
        seed = int(np.random.SeedSequence(model.seed, spawn_key=[model._runs_since_reset]).generate_state(1)[0])
    return settings._replace(
        batch_size=checked_count("batch_size", settings.batch_size),
        seed=checked_count("seed", seed, least=0),
        optimizer=optimizers.get(settings.optimizer),
    )


def _with_sources(model: Model, data: Data, epochs: int | None, *, has_loss: bool) -> Data:
    """With a `Source` for each source of batches. The first batch stands for the targets and their weights."""
    source = batch_sources.source_in(model, data.x, data.y, data.sample_weight, has_loss=has_loss)
    data = data._replace(validation_data=batch_sources.validation_in(model, data.validation_data, source))
    batch_sources.check_passes(source, data.validation_data, data.validation_split, epochs)
    if source is None:
        return data
    (first,) = source.first()
    return data._replace(x=source, y=first.y, sample_weight=first.weights)


def _recipe(model: Model, as_wired: Model, data: Data, goal: Goal, settings: Settings) -> Recipe:
    """What it learns from the data, such as the names of classes, it leaves on `as_wired`."""
    x, y, sample_weight, validation_split, validation_data = data
    objective = make_objective(as_wired, *goal.measures, weighted_by(sample_weight, validation_data))
    as_wired._measures = goal.measures._replace(loss_weights=objective.arguments["loss_weights"])
    columns = _target_columns(objective, y)
    as_wired.columns = as_wired.columns | columns
    names = _one_hot_classes(objective, columns) | as_wired.class_names
    if isinstance(x, Source):
        batch_sources.learn_classes(objective, x, names, settings.steps)
    training, validation = training_examples(objective, x, y, names, validation_split, validation_data, sample_weight)
    as_wired.class_names = names

    objective = with_class_weights(objective, goal.class_weight, training, names, settings.steps)
    return Recipe(
        objective, settings.optimizer, training, validation, settings.batch_size, settings.seed, validation_split
    )


@contextmanager
def adapted(model: Model, x: Any, validation_split: Any, steps: int | None = None) -> Iterator[None]:
    share = validation_share(validation_split)

    def training_rows(count: int) -> Array:
        examples = Examples([np.empty((count, 0))], all_rows(count) if holds_large(x) else np.arange(count))
        return (examples.split(share, model.seed)[0] if share else examples).rows

    with names_kept_on_error(model), ExitStack() as undo:
        first = x.first()[0].x if isinstance(x, Source) else x
        model.columns = known_columns(model) | model.columns
        if tables_in(first):
            model.columns = model.columns | _columns_in(gathered_inputs(model, first))
        adapt_layers(model, x, training_rows, lambda: model._ready_predictor().inference, undo, steps)
        yield
        undo.pop_all()


def _target_columns(objective: Objective, y: Any) -> dict[str, list[str]]:
    """A single column needs no name to be told from others."""
    found = _columns_in(gathered_targets(objective, y)) if tables_in(y) else {}
    return {name: columns for name, columns in found.items() if columns[1:]}


def _one_hot_classes(objective: Objective, columns: dict[str, list[str]]) -> ClassNames:
    """The columns of a one-hot frame name the classes, so that text labels later get the same numbers."""
    heads = (head for head in objective.heads if isinstance(head.loss, CrossEntropy) and head.name in columns)
    named = ((head.name, columns[head.name]) for head in heads if objective.network.outputs[head.place].ndim == 2)
    return {name: labels for name, labels in named if not all(map(str.isdecimal, labels))}


def _is_untouched(model: Model) -> bool:
    """Whether all of its weights follow from the seed."""
    return all(map(is_as_drawn, model.all_parameters())) and not model.active_runs()


def _draw_weights(model: Model, run: PreparedRun, from_seed: bool) -> None:
    """What adapting has set follows from the seed too, as far as the run's code goes."""
    if model.active_runs():
        return
    model.initialize()
    if from_seed and not _is_untouched(model):
        run.lineage.drawn = seed_sample(model)


def _columns_in(found: dict[str, Any]) -> dict[str, list[str]]:
    columns = {name: frames.names_of(each) for name, each in found.items() if frames.is_frame(each)}
    for names in columns.values():
        frames.refuse_repeats(names)
    return columns
