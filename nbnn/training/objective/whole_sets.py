"""The measures that are no mean over batches. The host takes them over all rows, a part at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from nbnn.data.arrays import batch_variables
from nbnn.graph.elementwise import maximum
from nbnn.graph.node import Array, Node
from nbnn.runtime.calls import Function, trace_inference
from nbnn.training.objective import folds, metrics
from nbnn.training.objective.heads import Head, by_row
from nbnn.training.objective.objective import LEAST_SHARE, Measure, Objective

Runner = Callable[[Function, list[Array], int | None], Sequence[Array]]
"""Gives a function's results for arrays, in batches of the given size or of its own choice."""


class Tally:
    """Of one pass over the training rows, or over any others."""

    def __init__(self, objective: Objective, run: Runner, *, training: bool = False) -> None:
        self._objective, self._run = objective, run
        self._measures = [objective.measures[column - 1] for column in objective.whole_columns(training)]
        self._outcomes = _Outcomes(objective, tuple(each for each in self._measures if each.head is not None))
        self._sums: dict[tuple[Head, bool], metrics.Sums] = {}
        self._folds: dict[Measure, folds.Accumulator] = {}
        self._inputs: list[Sequence[Array]] = []

    def add(self, arrays: list[Array]) -> None:
        """Those that the objective takes."""
        if any(each.head is None for each in self._measures):
            self._inputs.append(arrays[: len(self._objective.network.inputs)])
        results = iter(self._run(self._outcomes, arrays, None) if self._outcomes.measures else ())
        for (head, of_classes), metric in self._outcomes.shared.items():
            true, predicted, weights, scores = (
                x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1) for x in islice(results, 4)
            )
            sums = metrics.Sums((head.pos_label or [1])[0], keeps_scores=metric in metrics.RANKING)
            outcome = metrics.Outcome(true, predicted, weights.astype(float), scores, int(next(results)[0]))
            with np.errstate(invalid="ignore", over="ignore"):
                self._sums.setdefault((head, of_classes), sums).add(outcome)
        for head, measure in self._outcomes.folded:
            given = list(islice(results, 2 + any(self._objective.weighted)))
            if measure not in self._folds:
                function = partial(_over_rows, head, measure)
                self._folds[measure] = folds.Accumulator(function, given, head.step_axes, measure.label)
            self._folds[measure].add(given)

    def values(self) -> list[float]:
        """Those of `whole_columns`."""
        with np.errstate(invalid="ignore", over="ignore"):
            return list(map(self._value, self._measures))

    def _value(self, measure: Measure) -> float:
        if measure.head is None:
            inputs, function = folds.joined(self._inputs, measure.label), _AddedLoss(self._objective)
            folds.refuse_if_large(lambda given: function(given)[0], inputs, len(inputs[0]), measure.label)
            return float(self._run(function, inputs, len(inputs[0]))[0][0])
        if metric := metrics.whole(measure.metric):
            return metric(self._sums[measure.head, metric in metrics.OF_CLASSES])
        return self._folds[measure].value()


def refuse_too_many(objective: Objective, sample: Sequence[Array], rows: int, *, training: bool = False) -> None:
    """What a tally of so many rows would refuse, before an epoch is spent on it."""
    inputs = len(objective.network.inputs)
    for measure in (objective.measures[column - 1] for column in objective.whole_columns(training)):
        if measure.head is None:
            folds.refuse_if_large(lambda x: _AddedLoss(objective)(x)[0], sample[:inputs], rows, measure.label)
        elif measure.fold is folds.Fold.PAIRS:
            given = trace_inference(_Outcomes(objective, (measure,)), batch_variables(sample, 2))
            folds.refuse_if_large(partial(_over_rows, measure.head, measure), given, rows, measure.label)


def _over_rows(head: Head, measure: Measure, given: Sequence[Node]) -> Node:
    y_true, output, *weights = given
    value = head.values(measure.metric, y_true, output, output)
    if not weights:
        return value
    total, mass = by_row(value, output.shape[0], weights[0]).mean(), weights[0].mean()
    return total if measure.metric is None else total / maximum(mass, LEAST_SHARE)


# These are classes, so that equal objectives share their compiled programs.


@dataclass(frozen=True)
class _AddedLoss:
    objective: Objective

    def __call__(self, inputs: Sequence[Node]) -> list[Node]:
        return [by_row(self.objective.added_loss(inputs), inputs[0].shape[0])]


@dataclass(frozen=True)
class _Outcomes:
    objective: Objective
    measures: tuple[Measure, ...]

    @property
    def shared(self) -> dict[tuple[Head, bool], metrics.Whole]:
        """Built-in metrics of one head and one kind share an outcome: that of the one which needs the most."""
        listed = [(head, whole) for head, metric, _ in self.measures if head and (whole := metrics.whole(metric))]
        ordered = sorted(listed, key=lambda each: each[1] in metrics.RANKING)
        return {(head, metric in metrics.OF_CLASSES): metric for head, metric in ordered}

    @property
    def folded(self) -> list[tuple[Head, Measure]]:
        return [(each.head, each) for each in self.measures if each.head and each.fold.needs_all_rows]

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        judged = dict(zip(self.objective.heads, self.objective.judged(*self.objective.traced(batch)), strict=True))
        nodes = []
        for (head, _), metric in self.shared.items():
            y_true, output, _mask, weights = judged[head]
            nodes += head.outcome(metric, y_true, output, weights)
        for head, _ in self.folded:
            nodes += [each for each in judged[head] if each is not None]
        return nodes
