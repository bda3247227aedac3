"""Lays out the history of a saved run of version 1 as a record has it now."""

import numpy as np

from nbnn.data.arrays import batch_variables
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.network.trace import Trace, tracing
from nbnn.training.objective import metrics
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.timetable import Timetable


def rearranged(stored: Array, recipe: Recipe, timetable: Timetable, start: int) -> Array:
    """A row had the named measures. With masks or weights, the added loss followed, and for each head its loss, the
    share of its real steps and the mean of its weights. `start` is the position of the first row.
    """
    objective, heads, named = recipe.objective, recipe.objective.heads, len(recipe.objective.names)
    had_shares = any(objective.weighted) or any(head.is_masked for head in heads)
    rows = stored.reshape(-1, named + (1 + 3 * len(heads)) * had_shares + timetable.is_streamed).copy()
    sizes = rows[:, rows.shape[1] - timetable.is_streamed :]
    if objective.has_counts:
        rows = np.column_stack([_with_counts(rows, recipe, had_shares=had_shares), sizes]).astype(FLOAT32)
    # What now is measured over all rows, and stands in a pass's last row, was the mean of its batches.
    position = start
    while position < start + len(rows) and any(each.fold.needs_all_rows for each in objective.measures):
        end, training = timetable.end_of_pass(position)
        folded = [
            each for each in objective.whole_columns(training) if objective.measures[each - 1].fold.needs_all_rows
        ]
        batches, through = (
            rows[position - start : end - start],
            timetable.training if training else timetable.validation,
        )
        counts = batches[:, -1] if timetable.is_streamed else through.sizes(0, len(batches))
        batches[-1, folded] = np.average(batches[:, folded], 0, counts) if folded else ()
        position = max(end, position + 1)
    return rows


def _with_counts(rows: Array, recipe: Recipe, *, had_shares: bool) -> Array:
    objective, ones = recipe.objective, np.ones(len(rows))
    with tracing(Trace()):
        batch = batch_variables(recipe.training.arrays, 2)
        terms = objective.terms(*objective.traced(batch), inputs=batch[: len(objective.network.inputs)])
    named, added = iter(rows.T[1 : len(objective.names)]), rows[:, len(objective.names) * had_shares]
    totals, counts = [], []
    for (head, metric, fold), term in zip(objective.measures, terms, strict=True):
        total, count = added, ones
        if head is not None:
            first = len(objective.names) + 1 + 3 * objective.heads.index(head)
            loss, real, mass = (
                rows.T[first : first + 3] if had_shares else (rows[:, 0] / (head.weight or 1), ones, ones)
            )
            total = next(named) if metric is not None or objective.network.outputs[1:] else loss
            count = ones if fold.needs_all_rows or metrics.whole(metric) else real if metric is None else mass
            added = added - total * head.weight * (metric is None and not had_shares)
        totals.append(total * term.size)
        counts.append(count * term.size)
    return np.column_stack([rows[:, 0], *totals, *counts])
