"""The programs of a run. A training step is one program, from picking its rows to logging its loss."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nbnn.backends.device import Device
from nbnn.compiler.length_padding import with_padding
from nbnn.compiler.precision import in_precision
from nbnn.data.arrays import batch_variables
from nbnn.data.dataset import Dataset
from nbnn.data.lazy_rows import LazyRows, row_bytes
from nbnn.errors import TrainingError
from nbnn.graph.axes import batch_rows
from nbnn.graph.checks import checks_in, first_failed
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import remainder, where
from nbnn.graph.indexing import take
from nbnn.graph.lengths import Lengths, PaddedShapes
from nbnn.graph.movement import reshape, stack
from nbnn.graph.node import Node, variable
from nbnn.graph.program import Assignment, Program
from nbnn.graph.random import fold_in
from nbnn.network.parameter import Parameter
from nbnn.network.tensor import Call
from nbnn.network.trace import STRUCTURE, Trace, tracing
from nbnn.process.collector import collector_paused
from nbnn.runtime.cache import BoundedCache
from nbnn.runtime.calls import trace_inference
from nbnn.training.slots import Variables
from nbnn.training.step.feeds import batches_in_block
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.step import State
from nbnn.training.step.timetable import TRAINING, VALIDATION, Batch, Timetable

LOG_ROWS = 2**15
"""The most batches that can be played before the log is read."""

MOST_KINDS = 128
"""Of batches whose programs are kept. A source may give any number of shapes."""

_LEAST_STEP = 8


class Counters(NamedTuple):
    """The host sets them before a range of steps, and the programs count on from there. They lie in one vector."""

    log_row: int = 0
    step: int = 0
    order_place: int = 0
    validation_batch: int = 0


class Problem(NamedTuple):
    message: str
    training: bool


class Forward(NamedTuple):
    measures: Sequence[Node]
    updates: dict[Parameter, Node]
    """What layers have given their own state."""
    results: Sequence[tuple[Call, Sequence[Node]]] = ()
    block: Sequence[Node] = ()
    """The variables that hold its batches, if they are fed."""
    assignments: Iterable[Assignment] = ()


class StepGraph:
    """The variables that a run's programs share, and the program for each kind of batch.

    The step is traced at once, so mistakes in the layers and the loss show in `fit`, and a variable that they refer to
    counts with the value that it has then.
    """

    def __init__(self, recipe: Recipe, timetable: Timetable) -> None:
        self._sides = {TRAINING: recipe.training, VALIDATION: recipe.validation}
        self.fed = {training for training, each in self._sides.items() if not each.is_resident}
        """The sides that get their rows in blocks, and not from arrays on the device."""
        self._step, self._validation, self._precision = recipe.step, timetable.validation, recipe.precision
        network, training, validation = recipe.step.network, timetable.training, timetable.validation
        if not recipe.step.learned:
            raise TrainingError(f'The model "{network.name}" has nothing to train: it is frozen, or has no weights.')
        self._batch_size, self._optimizer_start = training.size, recipe.optimizer_start
        if not recipe.training.is_replayable:
            self._batch_size = len(recipe.training)
        self.parameters = network.all_parameters()
        self.counters = variable((len(Counters._fields),), INT32, "counters")
        self.failure = variable((), INT32, "failure")
        """The place in `problems` of the first check that has failed, counted from 1."""
        self.problems: list[Problem] = []
        self.key = variable((), INT32, "key")
        self.hyperparameters = {name: variable((), name=name) for name in recipe.step.hyperparameters}
        self.log = variable((LOG_ROWS, recipe.step.measures.width), name="log")
        self.order = variable((recipe.orders.epochs_in_block * training.rows,), INT32, "order")
        self.validation_rows = variable((max(validation.rows, 1),), INT32, "validation rows")
        self.training_data = batch_variables(recipe.training.arrays, len(recipe.training.arrays[0]))
        held_out = recipe.validation.arrays
        if held_out is recipe.training.arrays:
            self.validation_data = self.training_data
        else:
            self.validation_data = batch_variables(held_out, len(held_out[0])) if held_out else []
        variables = Variables()
        self.slots = {slot: variables[slot] for slot in recipe.step.slots}
        kinds = [batch for each in (training, validation) for batch, _ in each.stretches(each.batches)]
        self._traced: BoundedCache[Forward] = BoundedCache(2 * MOST_KINDS)
        updated = [parameter for batch in kinds for parameter in self.forward(self._first_of(batch)).updates]
        self.trained = list(dict.fromkeys([*recipe.step.learned, *updated]))
        """The parameters that a step assigns to."""

    def feed_all(self) -> None:
        """For a device that has no room for the data."""
        self.fed, self._traced = {TRAINING, VALIDATION}, BoundedCache(2 * MOST_KINDS)

    def feed_only_what_is_refused(self, device: Device) -> None:
        """For a cluster, whose workers may read data on disk for themselves."""

        def is_taken(side: Dataset) -> bool:
            lazy = (each for each in side.arrays if isinstance(each, LazyRows))
            return side.is_resident or (side.is_replayable and all(map(device.can_borrow, lazy)))

        if (fed := {training for training, side in self._sides.items() if not is_taken(side)}) != self.fed:
            self.fed, self._traced = fed, BoundedCache(2 * MOST_KINDS)

    def forward(self, batch: Batch) -> Forward:
        def traced() -> Forward:
            with STRUCTURE, collector_paused():
                return self._trace(batch, self._block(batch))

        return self._traced.get(batch, traced)

    def _first_of(self, batch: Batch) -> Batch:
        examples = self._sides[batch.training]
        form = tuple((array.shape[1:], array.dtype) for array in examples.arrays)
        return batch if examples.is_replayable else Batch(batch.training, len(examples), form)

    def program(self, batch: Batch) -> Program:
        return in_precision(self._assignments(batch, self.forward(batch)), self._precision)

    def padding_for(self, batch: Batch) -> tuple[PaddedShapes, list[int]] | None:
        """The axes on which a batch of a source differs from the source's first are its lengths."""
        shapes, firsts = ([shape for shape, _ in each.form] for each in (batch, self._first_of(batch)))
        if shapes == firsts or list(map(len, shapes)) != list(map(len, firsts)):
            return None
        free = [[axis for axis, size in enumerate(a) if size != b[axis]] for a, b in zip(shapes, firsts, strict=True)]
        padded, lengths = PaddedShapes.of(shapes, free, _LEAST_STEP)
        return (padded, lengths) if lengths else None

    def padded_program(self, batch: Batch, padded: PaddedShapes) -> tuple[Program, list[Node], Lengths] | None:
        """One for all lengths up to the capacities, with the variables of its block. None if the step allows none."""
        lengths = Lengths(padded.capacities)
        shapes, dtypes = lengths.free_shapes(padded), [dtype for _, dtype in batch.form]
        block = self._block(batch._replace(form=tuple(zip(map(lengths.padded_shape, shapes), dtypes, strict=True))))
        free = [variable((x.shape[0], *shape), x.dtype) for x, shape in zip(block, shapes, strict=True)]
        try:
            with lengths.tracing():
                with STRUCTURE:
                    traced = self._trace(batch, free)
                program = self._assignments(batch, traced)
            roots = [source for each in program for source in each.sources]
            new = dict(zip(roots, with_padding(roots, lengths, dict(zip(free, block, strict=True))), strict=True))
            program = [Assignment(each.target, *map(new.__getitem__, each.sources)) for each in program]
        except Exception:  # A layer or a loss may refuse a free size in any way. Each length then gets its own program.
            return None
        return in_precision(program, self._precision), block, lengths

    def _assignments(self, batch: Batch, traced: Forward) -> Program:
        advance = Counters(1, 0, batch.rows * bool(traced.block), 1)
        if batch.training:
            advance = Counters(log_row=1, step=1, order_place=batch.rows)
        changes = [*(Assignment(each.node, value) for each, value in traced.updates.items()), *traced.assignments]
        loss, *others = traced.measures
        if checks := checks_in(traced.measures, [each.value for each in changes], {self.counters: (0, 2**30)}):
            failed = first_failed(checks, (self._number_of(Problem(each.message, batch.training)) for each in checks))
            # After a divergence any check may fail, and the divergence is the cause.
            is_first = (self.failure < 1) & (abs(loss.mean()) < math.inf)
            changes.append(Assignment(self.failure, where(is_first, failed, self.failure)))
            loss = where(failed > 0, math.nan, loss.mean())
        return [*changes, *self._bookkeeping([loss, *others], advance)]

    def _number_of(self, problem: Problem) -> int:
        if problem not in self.problems:
            self.problems.append(problem)
        return self.problems.index(problem) + 1

    def _counter(self, name: str) -> Node:
        return self.counters[Counters._fields.index(name)]

    def _trace(self, batch: Batch, block: Sequence[Node]) -> Forward:
        number = self._counter("validation_batch")
        if block:
            chosen = self._counter("order_place") + batch_rows(batch.rows)
            rows = [take(array, chosen, from_end=False) for array in block]
        elif batch.training:
            rows = _gathered(self.training_data, self.order, self._counter("order_place"), batch.rows)
        else:
            number = remainder(number, self._validation.batches)
            rows = _gathered(self.validation_data, self.validation_rows, number * self._validation.size, batch.rows)
        done, start = self._counter("step"), self._optimizer_start
        if not batch.training:
            return Forward(trace_inference(partial(self._step.validate, number=done), rows, number), {}, (), block)
        state = State(done - start if start else done, self.slots, self.hyperparameters, start=start)
        key, share = fold_in(self.key, done), min(batch.rows / self._batch_size, 1.0)
        with tracing(Trace(training=True, key=key, batch_share=share, results=[])) as trace:
            assignments, measures = self._step(rows, state)
        return Forward(measures, trace.updates, trace.results or (), block, assignments)

    def _block(self, batch: Batch) -> list[Node]:
        if batch.training not in self.fed:
            return []
        form = batch.form or [(array.shape[1:], array.dtype) for array in self._sides[batch.training].arrays]
        one_row = [variable((1, *shape), dtype) for shape, dtype in form]
        rows = batches_in_block(batch.rows, row_bytes(one_row)) * batch.rows
        return [variable((rows, *shape), dtype) for shape, dtype in form]

    def _bookkeeping(self, measures: Sequence[Node], advance: Counters) -> list[Assignment]:
        means = reshape(stack([values.mean() for values in measures]), (1, -1))
        return [
            Assignment(self.log, means, row=self._counter("log_row")),
            Assignment(self.counters, self.counters + np.array(advance, INT32)),
        ]


def _gathered(data: Sequence[Node], order: Node, start: Node, rows: int) -> list[Node]:
    chosen = take(order, start + batch_rows(rows), from_end=False)
    return [take(array, chosen, from_end=False) for array in data]
