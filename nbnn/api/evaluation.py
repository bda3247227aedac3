"""Measures a model's loss and metrics over all rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np

from nbnn.api.run_data import opened
from nbnn.data.batches import Parts
from nbnn.graph.node import Array
from nbnn.network.measures import Measures
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.runtime.calls import Function
from nbnn.runtime.inference import MOST_SIGNATURES, Inference
from nbnn.training.objective.batch_checks import checked_for
from nbnn.training.objective.objective import Objective, Weighted, make_objective
from nbnn.training.objective.samples import completed
from nbnn.training.objective.whole_sets import Tally


def evaluated(
    model: Network, inference: Inference, given: Parts, measures: Measures, size: int | None
) -> dict[str, float]:
    settle(model.all_parameters(), write=False)
    data = opened(model, given, has_loss=measures.loss is not None)
    objective = _objective(model, inference, measures, Weighted(data.first.weights is not None))
    data = checked_for(objective, data, names := dict(model.class_names))
    objective = completed(objective, data.arrays, names, measures.pos_label, is_for_run=False)
    return _measured(objective, inference, data.parts(size), size)


def _objective(model: Network, inference: Inference, measures: Measures, weighted: Weighted) -> Objective:
    """One that is given by names alone is kept, since making it takes longer than computing a small batch."""
    loss, metrics, loss_weights, _ = measures
    make = partial(make_objective, model, loss, metrics, loss_weights, weighted)
    names = (loss, *metrics) if isinstance(metrics, list | tuple) else (loss, metrics)
    if loss_weights is not None or not all(each is None or type(each) is str for each in names):
        return make()
    key = (names, metrics is None, weighted, *model.output_names, *(layer.trainable for layer in model.wiring.names))
    # Not under the store's lock, since making one may trace. Two threads at worst make it twice.
    if (objective := inference.objectives.get(key)) is None:
        if len(inference.objectives) >= MOST_SIGNATURES:
            inference.objectives.clear()
        objective = inference.objectives[key] = make()
    return cast(Objective, objective)


def _measured(
    objective: Objective, inference: Inference, parts: Iterable[list[Array]], batch_size: int | None
) -> dict[str, float]:
    # A user's function may refer to variables that have changed since, so its programs are not reused.
    function = objective if objective.is_built_in else lambda batch: objective(batch)
    # Each function goes through the same keys, so that all see one sample.
    keys: dict[Function, Iterator[int]] = defaultdict(inference.new_draws().__iter__)

    def run(each: Function, arrays: Sequence[Array], size: int | None = None) -> list[Array]:
        return inference.run(each, arrays, size or batch_size, keys[each])

    tally = Tally(objective, run) if (whole := objective.whole_columns(training=False)) else None
    sums, rows = np.zeros(objective.width), 0
    for arrays in parts:
        sums += np.array([row.mean(dtype=float) for row in run(function, arrays)]) * len(arrays[0])
        rows += len(arrays[0])
        if tally:
            tally.add(arrays)
    means = sums / rows
    if tally:
        means[whole] = tally.values()
    return dict(zip(objective.names, objective.summary(means).tolist(), strict=True))
