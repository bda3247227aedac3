"""Measures a model's loss and metrics over all rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from nbnn.api.run_data import opened
from nbnn.data.batches import Parts
from nbnn.data.memory_maps import require_whole_file
from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import DType
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape
from nbnn.network.measures import Measures
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.runtime.calls import CompiledCall, Function
from nbnn.runtime.inference import MOST_SIGNATURES, Inference
from nbnn.runtime.padded_calls import AnyLength
from nbnn.runtime.prediction import Predicting, narrowed
from nbnn.training.objective.batch_checks import Checker, checked_for, checked_targets
from nbnn.training.objective.objective import Objective, Weighted, make_objective
from nbnn.training.objective.samples import completed
from nbnn.training.objective.whole_sets import Tally

_MOST_SHORTCUT_BYTES = 2**20


class _Shortcut(NamedTuple):
    """For arrays like those of an earlier call. Only their values are left to check."""

    objective: Objective
    names: list[str]
    scores: Shape
    call: CompiledCall
    targets: tuple[Shape, DType]
    """As the call takes them."""


def evaluated(predictor: Predicting, given: Parts, measures: Measures, size: int | None) -> dict[str, float]:
    model, inference = predictor.network, predictor.inference
    settle(model.all_parameters(), write=False)
    named = _by_names(model, measures)
    form = named and size is None and predictor.takes_shortcuts and _form_of(given, named)
    if form and (values := _again(predictor, predictor.shortcuts.get(form), given)):
        return values
    data = opened(model, given, has_loss=measures.loss is not None)
    weighted = Weighted(data.first.weights is not None)
    make = partial(make_objective, model, measures.loss, measures.metrics, measures.loss_weights, weighted)
    usual = _kept(inference, (named, weighted, *model.output_names), make) if named else make()
    data = checked_for(usual, data, names := dict(model.class_names))
    objective = completed(usual, data.arrays, names, measures.pos_label, is_for_run=False)
    values = _measured(objective, inference, data.parts(size), size, is_source=not data.is_replayable)
    if form and objective is usual and (shortcut := _shortcut(inference, objective, narrowed(given.x), data.arrays)):
        predictor.keep_shortcut(form, shortcut)
    return values


def _by_names(model: Network, measures: Measures) -> tuple[Any, ...] | None:
    """All that decides an objective which is given by names alone."""
    loss, metrics, loss_weights, pos_label = measures
    names = (loss, *metrics) if isinstance(metrics, list | tuple) else (loss, metrics)
    if loss_weights is not None or not all(each is None or type(each) is str for each in names):
        return None
    return names, metrics is None, pos_label is None, *[layer.trainable for layer in model.wiring.names]


def _kept(inference: Inference, key: Hashable, make: Callable[[], Objective]) -> Objective:
    """Making one takes longer than computing a small batch."""
    # Not under the store's lock, since making one may trace. Two threads at worst make it twice.
    if (objective := inference.objectives.get(key)) is None:
        if len(inference.objectives) >= MOST_SIGNATURES:
            inference.objectives.clear()
        objective = inference.objectives[key] = make()
    return cast(Objective, objective)


def _form_of(given: Parts, named: tuple[Any, ...]) -> tuple[Any, ...] | None:
    x, y, weights = given
    if not (type(x) is type(y) is np.ndarray and weights is None and y.dtype.kind in "fiub"):
        return None
    return (named, x.shape, x.dtype, y.shape, y.dtype) if x.nbytes + y.nbytes <= _MOST_SHORTCUT_BYTES else None


def _shortcut(inference: Inference, objective: Objective, x: Array, taken: Sequence[Array]) -> _Shortcut | None:
    """None unless one program measures all rows, and takes `x` as it is."""
    if len(objective.heads) != 1 or len(objective.network.outputs) != 1 or objective.whole_columns(training=False):
        return None
    if objective.heads[0].loss.ignores or (x.shape, x.dtype) != (taken[0].shape, taken[0].dtype):
        return None
    call = inference.call_for(objective, *taken) if len(taken[1]) == len(x) else None
    if not isinstance(call, CompiledCall) or len(call.inputs) != 2:
        return None
    ((_, scores),) = Checker(objective).traced([x])
    return _Shortcut(objective, objective.names, scores[1:], call, (taken[1].shape, taken[1].dtype))


def _again(predictor: Predicting, shortcut: _Shortcut | None, given: Parts) -> dict[str, float] | None:
    """None after any doubt. The long way then says what is wrong."""
    if shortcut is None:
        return None
    for each in given.x, given.y:
        if each.base is not None:
            require_whole_file(each)
    objective, x = shortcut.objective, narrowed(given.x)
    try:
        y = checked_targets(objective.heads[0], shortcut.scores, given.y, {}, "the targets")
    except (DataError, ShapeError):
        return None
    if (y.shape, y.dtype) != shortcut.targets or not np.isfinite(x).all():
        return None
    if (columns := predictor.on_host(shortcut.call, x, y)) is None:
        return None
    return dict(zip(shortcut.names, objective.summary(_sums(columns, len(x)) / len(x)).tolist(), strict=True))


def _sums(columns: Sequence[Array], rows: int) -> Array:
    return np.array([np.add.reduce(each, None, float) / each.size * rows for each in columns])


def _measured(
    objective: Objective, inference: Inference, parts: Iterable[list[Array]], batch_size: int | None, is_source: bool
) -> dict[str, float]:
    # A user's function may refer to variables that have changed since, so its programs are not reused.
    function: Function = objective if objective.is_built_in else lambda batch: objective(batch)
    # Each batch of a source may have another length.
    function = AnyLength(function) if is_source else function
    # Each function goes through the same keys, so that all see one sample.
    keys: dict[Function, Iterator[int]] = defaultdict(inference.new_draws().__iter__)

    def run(each: Function, arrays: Sequence[Array], size: int | None = None) -> list[Array]:
        return inference.run(each, arrays, size or batch_size, keys[each])

    tally = Tally(objective, run) if (whole := objective.whole_columns(training=False)) else None
    sums, rows = np.zeros(objective.width), 0
    for arrays in parts:
        sums += _sums(run(function, arrays), len(arrays[0]))
        rows += len(arrays[0])
        if tally:
            tally.add(arrays)
    means = sums / rows
    if tally:
        means[whole] = tally.values()
    return dict(zip(objective.names, objective.summary(means).tolist(), strict=True))
