"""Measures a model's loss and metrics over all rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from nbnn.api.run_data import opened
from nbnn.data.batches import Parts
from nbnn.graph.node import Array
from nbnn.network.measures import Measures
from nbnn.network.parameter import settle
from nbnn.runtime.inference import Inference
from nbnn.runtime.parts import PartByPart
from nbnn.training.objective.batch_checks import checked_for
from nbnn.training.objective.objective import Objective, Weighted, make_objective

if TYPE_CHECKING:
    from nbnn.api.model import Model


def evaluated(
    model: Model, inference: Inference, given: Parts, measures: Measures, size: int | None
) -> dict[str, float]:
    settle(model.all_parameters(), write=False)
    data = opened(model, given, has_loss=measures.loss is not None)
    objective = make_objective(model, *measures, Weighted(data.first.weights is not None))
    return _measured(objective, inference, checked_for(objective, data, dict(model.class_names)).parts(size), size)


def _measured(
    objective: Objective, inference: Inference, parts: Iterable[list[Array]], batch_size: int | None
) -> dict[str, float]:
    # A user's function may refer to variables that have changed since, so its programs are not reused.
    function = objective if objective.is_built_in else lambda batch: objective(batch)
    measure, judge = (PartByPart(inference, each, batch_size) for each in (function, objective.outcomes))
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
