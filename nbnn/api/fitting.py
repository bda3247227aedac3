"""Readies a model for the data of a `fit`. If the run does not come about, the model is as it was."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from nbnn.api.cloning import seed_sample
from nbnn.graph.node import Array
from nbnn.layers.network import is_as_drawn
from nbnn.layers.table import frames
from nbnn.runtime.tables import gathered_inputs, known_columns, tables_in
from nbnn.training.adapting import adapt_layers
from nbnn.training.data import ClassNames, Examples, gathered_targets
from nbnn.training.lazy import holds_large
from nbnn.training.losses import CrossEntropy
from nbnn.training.objective import Objective
from nbnn.training.orders import all_rows
from nbnn.training.recipe import validation_share
from nbnn.training.sources import Source
from nbnn.training.standardizing import Weights, first_values

if TYPE_CHECKING:
    from nbnn.api.model import Model
    from nbnn.api.run import Run


_held_back = ContextVar("held_back", default=False)


@contextmanager
def held_back() -> Iterator[None]:
    """Inside it, `fit` checks its arguments and makes its run, but does not launch it."""
    token = _held_back.set(True)
    try:
        yield
    finally:
        _held_back.reset(token)


def is_held_back() -> bool:
    return _held_back.get()


@contextmanager
def adapted(model: Model, x: Any, validation_split: Any, steps: int | None = None) -> Iterator[None]:
    share = validation_share(validation_split)

    def training_rows(count: int) -> Array:
        examples = Examples([np.empty((count, 0))], all_rows(count) if holds_large(x) else np.arange(count))
        return (examples.split(share, model.seed)[0] if share else examples).rows

    with ExitStack() as undo:
        undo.callback(setattr, model, "columns", model.columns)
        first = x.first()[0].x if isinstance(x, Source) else x
        # A layer that was adapted to a frame knows its columns, but only the model saves them.
        model.columns = known_columns(model) | model.columns
        if tables_in(first):
            model.columns = model.columns | _columns_in(gathered_inputs(model, first))
        adapt_layers(model, x, training_rows, lambda: model._ready_predictor().inference, undo, steps)
        yield
        undo.pop_all()


def target_columns(objective: Objective, y: Any) -> dict[str, list[str]]:
    """A single column needs no name to be told from others."""
    found = _columns_in(gathered_targets(objective, y)) if tables_in(y) else {}
    return {name: columns for name, columns in found.items() if columns[1:]}


def one_hot_classes(objective: Objective, columns: dict[str, list[str]]) -> ClassNames:
    """The columns of a one-hot frame name the classes, so that text labels later get the same numbers."""
    heads = (head for head in objective.heads if isinstance(head.loss, CrossEntropy) and head.name in columns)
    named = ((head.name, columns[head.name]) for head in heads if objective.network.outputs[head.place].ndim == 2)
    return {name: labels for name, labels in named if not all(map(str.isdecimal, labels))}


def is_untouched(model: Model) -> bool:
    """Whether all of its weights follow from the seed."""
    return all(map(is_as_drawn, model.all_parameters())) and not model.active_runs()


def starting_weights(model: Model) -> Weights:
    return Weights(model._feature_sizes, bool(model.active_runs()), lambda: model._ready_predictor().inference)


def set_first_values(model: Model, run: Run, from_seed: bool) -> None:
    """Put new weights into the targets' units. That and adapting follow from the seed too, as far as code goes."""
    if model.active_runs():
        return
    model.initialize()
    if from_seed and (run._recipe.objective.scaling.units or not is_untouched(model)):
        run.lineage.drawn = seed_sample(model)
    for parameter, value in first_values(run._recipe.objective).items():
        parameter.value = value


def _columns_in(found: dict[str, Any]) -> dict[str, list[str]]:
    columns = {name: frames.names_of(each) for name, each in found.items() if frames.is_frame(each)}
    for names in columns.values():
        frames.refuse_repeats(names)
    return columns
