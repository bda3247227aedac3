"""The programs of a run. A training step is one program, from picking its rows to logging its loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbnn.graph.autodiff import gradients
from nbnn.graph.elementwise import remainder
from nbnn.graph.indexing import take
from nbnn.graph.movement import reshape, stack
from nbnn.graph.node import INT, Node, arange, full, variable
from nbnn.graph.program import Assignment, Program
from nbnn.graph.random import fold_in
from nbnn.layers.tracing import Trace, tracing
from nbnn.runtime.arrays import batch_variables
from nbnn.runtime.inference import trace_inference
from nbnn.training.recipe import Recipe
from nbnn.training.timetable import Batch, Pass

LOG_ROWS = 2**15
"""The most batches that can be played before the log is read."""


class Counters(NamedTuple):
    """The host sets them before a tape, and the programs count on from there. They lie in one vector."""

    log_row: int = 0
    step: int = 0
    order_place: int = 0
    validation_batch: int = 0


class StepGraph:
    """The variables that a run's programs share, and the program for each kind of batch."""

    def __init__(self, recipe: Recipe, validation: Pass, order_length: int) -> None:
        self._recipe, self._validation = recipe, validation
        self.counters = variable((len(Counters._fields),), INT, "counters")
        self.key = variable((), INT, "key")
        self.learning_rate = variable((), name="learning rate")
        self.log = variable((LOG_ROWS, len(recipe.objective.names)), name="log")
        self.order = variable((order_length,), INT, "order")
        self.validation_rows = variable((max(validation.rows, 1),), INT, "validation rows")
        self.training_data = batch_variables(recipe.training.arrays, len(recipe.training.arrays[0]))
        held_out = recipe.validation.arrays
        if held_out is recipe.training.arrays:
            self.validation_data = self.training_data
        else:
            self.validation_data = batch_variables(held_out, len(held_out[0])) if held_out else []
        self.optimizer_state = {
            parameter: [variable(parameter.node.shape, name="moment") for _ in range(recipe.optimizer.state_count)]
            for parameter in recipe.objective.network.learned_parameters()
        }

    def program(self, batch: Batch) -> Program:
        return self._training_step(batch.rows) if batch.training else self._validation_step(batch.rows)

    def _counter(self, name: str) -> Node:
        return self.counters[Counters._fields.index(name)]

    def _training_step(self, rows: int) -> Program:
        optimizer, step = self._recipe.optimizer, self._counter("step")
        batch = _gathered(self.training_data, self.order, self._counter("order_place"), rows)
        with tracing(Trace(training=True, key=fold_in(self.key, step))) as trace:
            measures = self._recipe.objective(batch)
        weights = [parameter.node for parameter in self.optimizer_state]
        slopes = gradients([(measures[0], full((rows,), 1 / rows))], weights)
        step_size = optimizer.step_size(self.learning_rate, step + 1)
        program = [Assignment(parameter.node, value) for parameter, value in trace.updates.items()]
        for weight, slope, state in zip(weights, slopes, self.optimizer_state.values(), strict=True):
            program += map(Assignment, [weight, *state], optimizer.update(weight, slope, state, step_size))
        return program + self._bookkeeping(measures, Counters(log_row=1, step=1, order_place=rows))

    def _validation_step(self, rows: int) -> Program:
        start = remainder(self._counter("validation_batch"), self._validation.batches) * self._validation.size
        batch = _gathered(self.validation_data, self.validation_rows, start, rows)
        measures = trace_inference(self._recipe.objective, batch)
        return self._bookkeeping(measures, Counters(log_row=1, validation_batch=1))

    def _bookkeeping(self, measures: Sequence[Node], advance: Counters) -> list[Assignment]:
        means = reshape(stack([values.mean() for values in measures]), (1, -1))
        return [
            Assignment(self.log, means, row=self._counter("log_row")),
            Assignment(self.counters, self.counters + np.array(advance, INT)),
        ]


def _gathered(data: Sequence[Node], order: Node, start: Node, rows: int) -> list[Node]:
    chosen = take(order, start + arange(rows))
    return [take(array, chosen) for array in data]
