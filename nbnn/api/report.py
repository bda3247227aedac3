"""How a model does on a run's rows: where a classifier errs, or how near a regression comes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from nbnn.api.runnable import Runnable
from nbnn.data.lazy_rows import parts_of
from nbnn.data.row_orders import spread
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import maximum
from nbnn.graph.node import Array, Node, full
from nbnn.network.layer import one_or_list
from nbnn.network.trace import current_trace
from nbnn.training.objective import losses
from nbnn.training.objective.folds import Fold
from nbnn.training.objective.objective import LEAST_SHARE, Head
from nbnn.training.step.recipe import Recipe

_MOST_TRAINING_ROWS, _MOST_WORST, _MOST_CLASSES = 2000, 24, 2048
_MOST_ROWS_FROM_DISK = 20_000


class Example(NamedTuple):
    row: int
    """In the `x` that `fit` was given, or in that of its `validation_data`."""
    inputs: Any
    """An array, or a list of them for several inputs."""
    true: Any
    predicted: Any
    """For a classifier, both are numbers of classes."""
    loss: float


@dataclass(frozen=True, eq=False)
class Report:
    kind: Literal["classification", "regression"]
    step: int
    output: str
    source: Literal["validation", "training"]
    rows: Array
    true: Array
    predicted: Array
    """One for each of `rows`."""
    worst: list[Example]
    """Those with the highest loss, the highest first."""
    real: Array
    """For each row, or each step of a padded output, whether it counts."""
    total_rows: int
    """Of `source`. If there are more than `rows`, the report is about a sample."""
    class_names: list[str] | None = None
    confusion: Array | None = None
    """Counts, with a row for each true class and a column for each predicted one."""

    @property
    def by_class(self) -> dict[str, dict[str, float]]:
        """The precision, the recall and the F1 of each class of a classifier, by its name."""
        if self.confusion is None or self.class_names is None:
            return {}
        counts = zip(self.confusion.diagonal(), self.confusion.sum(0), self.confusion.sum(1), strict=True)
        return {
            name: {
                "precision": hits / (called or 1),
                "recall": hits / (true or 1),
                "f1": 2 * hits / (called + true or 1),
            }
            for name, (hits, called, true) in zip(self.class_names, np.array(list(counts)).tolist(), strict=True)
        }

    @property
    def subject(self) -> str:
        """Which rows it is about, in words."""
        sample = f"a sample of {len(self.rows):,} of the " if len(self.rows) < self.total_rows else ""
        return f"{sample}{self.total_rows:,} {self.source} row{'s' * (self.total_rows != 1)}"

    def __repr__(self) -> str:
        if self.confusion is None:
            outcome = f"mean absolute error {np.abs(self.predicted - self.true)[self.real].mean():.4g}"
        else:
            outcome = f"{len(self.rows) - self.confusion.trace():,} wrong"
        return f'<Report on "{self.output}" at step {self.step:,}: {self.subject}, {outcome}>'


def report_on(model: Runnable, recipe: Recipe, step: int, output: str | None) -> Report | None:
    """`model` is a copy of the recipe's. None if that output gives neither one class nor an estimate for each row."""
    objective = replace(recipe.objective, network=model)
    names = [head.name for head in objective.heads]
    if output is not None and output not in names:
        raise ValueError(f"There is no output {output!r}. The outputs are: {names}.")
    if not names:
        return None
    place, inputs = 0 if output is None else names.index(output), len(model.inputs)
    head, examples = objective.heads[place], recipe.reported_on
    rows = examples.rows
    if examples is recipe.training and len(rows) > _MOST_TRAINING_ROWS:
        rows = rows[np.sort(np.random.default_rng(recipe.seed).choice(len(rows), _MOST_TRAINING_ROWS, replace=False))]
    elif not examples.is_resident:
        rows = spread(rows, _MOST_ROWS_FROM_DISK)

    def measure(batch: Sequence[Node]) -> list[Node]:
        y = model.trace(batch[:inputs])[head.place]
        mask = current_trace().masks[y].astype(FLOAT32) if head.is_masked else None
        y_true, mask, _ = head.counted(batch[inputs], mask, None)
        loss, share, _ = head.terms(y_true, y, mask, mask)[0]
        real = full(y.shape[:1], 1) if mask is None else mask
        return [loss if share is None else loss / maximum(share, LEAST_SHARE), head.scores(y), real]

    # A loss that folds rows has a value for one row only when it gets that row alone.
    size = 1 if head.measures[0][1] is Fold.WHOLE else None
    arrays, inference = [*examples.arrays[:inputs], examples.arrays[inputs + place]], model._ready_predictor().inference
    parts = parts_of(rows, arrays)
    measured = [inference.run(measure, [np.asarray(array[part]) for array in arrays], size) for part in parts]
    row_losses, scores, real = (np.concatenate(each) for each in zip(*measured, strict=True))
    total = len(examples)
    if head.loss.ignores and len(scores) == len(rows):
        kept = real.reshape(len(rows), -1).any(1)
        total -= int((~kept).sum()) * (total == len(rows))
        rows, row_losses, scores, real = (each[kept] for each in (rows, row_losses, scores, real))
    if (
        not len(rows)
        or len(scores) != len(rows)
        or (judged := _judged(head, np.asarray(arrays[-1][rows]), scores)) is None
    ):
        return None
    true, predicted, classes = judged

    def example(at: int) -> Example:
        given = one_or_list([np.array(array[rows[at]]) for array in arrays[:inputs]])
        truth, guess = (int(each[at]) if classes else each[at] for each in (true, predicted))
        return Example(int(rows[at]), given, truth, guess, float(row_losses[at]))

    worst = [example(at) for at in np.argsort(-row_losses, kind="stable")[:_MOST_WORST]]
    source: Literal["validation", "training"] = "training" if examples is recipe.training else "validation"
    report = Report("regression", step, head.name, source, rows.copy(), true, predicted, worst, real > 0, total)
    if not classes:
        return report
    confusion = np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes)
    class_names = list(model.class_names.get(head.name) or map(str, range(classes)))
    return replace(report, kind="classification", class_names=class_names, confusion=confusion)


def _judged(head: Head, targets: Array, scores: Array) -> tuple[Array, Array, int] | None:
    """The true and the predicted values, and how many classes there are: 0 for a regression."""
    classes, rows = head.loss.class_count(scores.shape[1:]), len(scores)
    if classes is None:
        return (targets.astype(scores.dtype), scores, 0) if targets.shape == scores.shape else None
    scores, targets = scores.reshape(rows, -1), targets.reshape(rows, -1)
    if isinstance(head.loss, losses.BinaryCrossEntropy):
        return ((targets[:, 0] > 0.5).astype(int), (scores[:, 0] > 0).astype(int), 2) if scores.size == rows else None
    if scores.shape[1] != classes or classes > _MOST_CLASSES:
        return None
    return targets.argmax(1) if targets.shape == scores.shape else targets[:, 0].astype(int), scores.argmax(1), classes
