"""Measures a model's loss and metrics over all rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from nbnn.api import batch_sources
from nbnn.api.fitted import Measures
from nbnn.data.batches import Parts
from nbnn.data.checks import Checker, checked_examples
from nbnn.data.on_disk import is_lazy
from nbnn.graph.node import Array
from nbnn.network.parameter import settle
from nbnn.runtime.inference import Inference
from nbnn.training.objective.objective import Objective, make_objective
from nbnn.training.objective.sample_weights import weighted_by

if TYPE_CHECKING:
    from nbnn.api.model import Model


def evaluated(
    model: Model, inference: Inference, given: Parts, measures: Measures, size: int | None
) -> dict[str, float]:
    x, y, sample_weight = given
    if source := batch_sources.source_in(model, x, y, sample_weight, has_loss=measures.loss is not None):
        settle(model.all_parameters(), write=False)
        sample_weight = source.first()[0].weights
    objective = make_objective(model, *measures, weighted_by(sample_weight, None))
    names = dict(model.class_names)
    if source:
        batch_sources.learn_classes(objective, source, names, None)
        parts = batch_sources.checked_batches(source, Checker(objective, "", names))
    else:
        arrays = checked_examples(objective, x, y, names, sample_weight)
        parts = batch_sources.sliced(arrays, size) if any(map(is_lazy, arrays)) else iter([arrays])
    return _measured(objective, inference, parts, size)


def _measured(
    objective: Objective, inference: Inference, parts: Iterable[list[Array]], batch_size: int | None
) -> dict[str, float]:
    # A user's function may refer to variables that have changed since, so its programs are not reused.
    function = objective if objective.is_built_in else lambda batch: objective(batch)
    measure, judge = (batch_sources.PartByPart(inference, each, batch_size) for each in (function, objective.outcomes))
    sums, rows, outcomes = np.zeros(objective.width), 0, []
    for arrays in parts:
        sums += np.array([row.mean(dtype=float) for row in measure(arrays)]) * len(arrays[0])
        rows += len(arrays[0])
        if objective.whole_columns:
            outcomes.append(judge(arrays))
    values = objective.summary(sums / rows)
    if whole := objective.whole_columns:
        values[whole] = objective.judge(lambda _: outcomes)
    return dict(zip(objective.names, values.tolist(), strict=True))
