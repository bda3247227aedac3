"""Explains rows as users give them, or one of those that a run reports on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.api.explanations.activation_maps import activation_maps
from nbnn.api.explanations.column_shares import MOST_BACKGROUND_ROWS, ColumnShares, column_shares, columns_in
from nbnn.api.explanations.subject import Subject
from nbnn.api.runnable import Runnable
from nbnn.data.dataset import Dataset
from nbnn.data.tables import intake_of
from nbnn.errors import DataError, TrainingError
from nbnn.graph.node import Array
from nbnn.layers.table.encoder import TableEncoder
from nbnn.layers.table.lookups import Lookup
from nbnn.runtime.parts import joined
from nbnn.training.step.recipe import Recipe

_MOST_COLUMNS = 256


def background_from(data: Dataset) -> list[Array]:
    """A sample that is the same each time. Of a source, it is from all batches."""
    if not data.is_replayable:
        arrays = joined(data.parts())
        return [each[_sampled(np.arange(len(each)))] for each in arrays]
    return joined(data.read(_sampled(data.rows))) if len(data) else data.arrays


def _sampled(rows: Array) -> Array:
    places = np.random.default_rng(0).choice(len(rows), min(len(rows), MOST_BACKGROUND_ROWS), replace=False)
    return np.asarray(rows[np.sort(places)])


@dataclass(frozen=True, eq=False)
class Explanation:
    """What drove the prediction for one row. It has either `activation_map` or `shares`."""

    row: int
    step: int
    label: Any
    """The predicted class, or the column of the output."""
    is_probability: bool
    prediction: float
    inputs: list[Array]
    activation_map: Array | None = None
    shares: ColumnShares | None = None
    values: list[str] | None = None
    """What the row has in each of the columns of `shares`."""

    def __repr__(self) -> str:
        found = "a class activation map." if self.shares is None else f"the shares of its columns.\n{self.shares}"
        return f"Row {self.row:,} at step {self.step:,}: {found}"


def explain_row(model: Runnable, recipe: Recipe, row: int, output: str | None) -> Explanation:
    """`model` is a copy of the recipe's. The background is a sample of the training rows."""
    examples, count = recipe.reported_on, len(model.inputs)
    if not examples.is_replayable:
        raise TrainingError("An explanation needs rows to go back to. Give fit validation_data=(x, y), as arrays.")
    if not (isinstance(row, int | np.integer) and 0 <= row < len(examples.arrays[0])):
        raise IndexError(f"The rows are numbered from 0 to {len(examples.arrays[0]) - 1:,}, but got {row!r}.")
    arrays, predictor = next(examples.read(np.array([row])))[:count], model._ready_predictor()
    subject, inference = Subject.of(predictor.network, output), predictor.inference
    (values,) = inference.run(subject, arrays)
    (label,), step = subject.labels(subject.chosen(values, None)), len(model.history.step_loss)
    known = (int(row), step, label, subject.classifier is not None, float(values.max()), [x[0] for x in arrays])
    columns = list(columns_in(model, arrays))
    is_table = 1 < len(columns) <= _MOST_COLUMNS and all(each.ndim < 3 for each in arrays)
    if not is_table and any(y.ndim == 4 for call in model.wiring.calls for y in call.outputs):
        return Explanation(*known, activation_map=activation_maps(subject, inference, arrays, None, None)[0])
    if not 1 < len(columns) <= _MOST_COLUMNS:
        raise DataError(
            f"A run explains images that go through a convolution, and tables of 2 to {_MOST_COLUMNS} columns.\n"
            "For a wider one, call model.column_shares(x[:1], background=x)."
        )
    usual = recipe.training if recipe.training.is_replayable else examples
    shares = column_shares(subject, inference, arrays, background_from(usual)[:count], None)
    texts = [_shown(model, number, arrays[number][0], at) for _, number, at in columns]
    return Explanation(*known, shares=shares, values=texts)


def _shown(model: Runnable, number: int, values: Array, at: int | None) -> str:
    """Nothing where the graph gets a stand-in that cannot be traced back."""
    intake, name = intake_of(model), model.input_names[number]
    if isinstance(reader := intake.readers.get(name), TableEncoder):
        return reader.shown(values, at or 0)
    value = values if at is None else values[at]
    if np.size(value) != 1 or name in intake.exact:
        return ""
    if isinstance(reader, Lookup):
        return str(reader.get_vocabulary()[int(value.item())]) if reader.output_mode == "int" else ""
    return f"{value.item():.6g}"
