"""A run's side of the device: its buffers, its compiled programs, and the playing of steps."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import takewhile

import numpy as np

from nbnn.backends.device import Buffer, Device, Executable, StopFlag
from nbnn.backends.selection import choose
from nbnn.data import lazy_rows
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.movement import stack
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.program import Assignment
from nbnn.network.trace import STRUCTURE
from nbnn.runtime.calls import Function
from nbnn.runtime.inference import Inference
from nbnn.runtime.store import DeviceParameters
from nbnn.training.objective.whole_sets import Tally
from nbnn.training.step.checkpoints import Checkpoint, is_large, on_disk
from nbnn.training.step.programs import LOG_ROWS, Counters, Problem, StepGraph
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.step import Hyperparameters
from nbnn.training.step.timetable import TRAINING, VALIDATION, Batch, Timetable


class Engine:
    def __init__(
        self, device: Device, recipe: Recipe, graph: StepGraph, data: Mapping[Node, Buffer] | None = None
    ) -> None:
        """`data` is that of another engine of the same graph, which this one then shares."""
        self._device, self._recipe, self._graph = device, recipe, graph
        self._shuffled, self._is_unused = range(0), True
        self._executables: dict[Batch, Executable] = {}
        self.store = DeviceParameters(device)
        self.store.allocate(graph.parameters)
        self._judge: Inference | None = None
        self._judged_forms: set[object] = set()

        working = [graph.counters, graph.failure, *graph.hyperparameters.values(), graph.log, *graph.slots.values()]
        arrays: dict[Node, Array] = {}
        self._orders = np.empty((0, 0), INT32)
        """The order of the rows in some epochs, if the device picks them."""
        if TRAINING not in graph.fed:
            working.append(graph.order)
            arrays |= zip(graph.training_data, recipe.training.arrays, strict=True)
            self._orders = np.zeros(graph.order.shape, INT32).reshape(-1, len(recipe.training))
        if len(recipe.validation) and VALIDATION not in graph.fed:
            arrays |= zip(graph.validation_data, recipe.validation.arrays, strict=True)
            arrays[graph.validation_rows] = np.asarray(recipe.validation.rows)
        self.data: Mapping[Node, Buffer] = data or {node: _placed(device, array) for node, array in arrays.items()}
        self._buffers = {**self.data, **{node: device.zeros(node.shape, node.dtype) for node in working}}
        key = np.random.SeedSequence(recipe.seed).generate_state(1).view(INT32)
        self._buffers[graph.key] = device.upload(key.reshape(()))

    def has_compiled(self, batch: Batch) -> bool:
        return batch in self._executables

    def compile(self, batch: Batch) -> None:
        self._executables[batch] = self._device.compile(self._graph.program(batch), self.store.buffers | self._buffers)

    def upcoming(self, timetable: Timetable, position: int) -> Batch | None:
        """The batch at that position, if it is known."""
        return next((batch for batch, _ in timetable.between(position, position + 1)), None)

    def rest(self) -> None:
        """No step will be played for some time."""

    def read(self, step: int) -> Checkpoint:
        """Its state, which is that after `step`."""
        slots = self._device.read_all([self._buffers[node] for node in self._graph.slots.values()])
        return Checkpoint(step, self.store.read(self._graph.parameters), slots)

    @property
    def state(self) -> list[Node]:
        return [*(each.node for each in self._graph.trained), *self._graph.slots.values()]

    @property
    def is_large(self) -> bool:
        return is_large(self.state)

    def peek(self, step: int) -> Checkpoint:
        """The same without copies, and so only true until it plays or writes again."""
        if self._device.is_remote:
            return self.read(step)
        trained = {each: self.store.buffers[each.node].peek() for each in self._graph.trained}
        frozen = self.store.read(each for each in self._graph.parameters if each not in trained)
        return Checkpoint(step, frozen | trained, [self._buffers[node].peek() for node in self._graph.slots.values()])

    def checkpoint(self, step: int) -> Checkpoint:
        """The same to be kept: on disk, if it is large and there is room."""
        return (self.is_large and on_disk(self.peek(step), self._graph.trained)) or self.read(step)

    def write(self, checkpoint: Checkpoint) -> None:
        self.store.write(checkpoint.values)
        self._buffers[self._graph.failure].write(np.zeros((), INT32))
        slots, was_unused, self._is_unused = checkpoint.slots, self._is_unused, False
        for place, node in enumerate(() if slots is None and was_unused else self._graph.slots.values()):
            self._buffers[node].write(np.zeros(node.shape, node.dtype) if slots is None else slots[place])

    def play(
        self,
        timetable: Timetable,
        start: int,
        stop: int,
        hyperparameters: Hyperparameters,
        flag: StopFlag | None = None,
    ) -> Array:
        """Play one range of steps from `start` towards `stop`, and return the values that its batches logged.

        It ends early where the log or the shuffled epochs run out, and before a program that is not compiled.
        """
        self._stand_at(timetable, start)
        shuffled = self._shuffled.stop * timetable.period if len(self._orders) else stop
        stretches = timetable.between(start, min(stop, start + LOG_ROWS, shuffled))
        compiled = takewhile(lambda stretch: stretch[0] in self._executables, stretches)
        programs = [(self._executables[batch], count) for batch, count in compiled]
        self._set(hyperparameters)
        self.store.mark_changed(self._graph.trained)
        played = self._device.run(programs, flag) if programs else 0
        return self._buffers[self._graph.log].read()[:played]

    def problem(self) -> Problem | None:
        """Why a loss since the last `write` is NaN, if a check has failed."""
        number = int(self._buffers[self._graph.failure].read())
        return self._graph.problems[number - 1] if number else None

    def judge(self, training: bool, compiler_lock: threading.RLock) -> list[float]:
        """The metrics of whole sets, with the present weights, on the training or the validation rows."""
        examples, tally = (
            self._recipe.training if training else self._recipe.validation,
            self._tally(training, compiler_lock),
        )
        for arrays in examples.read(examples.rows):
            tally.add(arrays)
        return tally.values()

    def _tally(self, training: bool, compiler_lock: threading.RLock) -> Tally:
        return Tally(self._recipe.objective, partial(self._computed, compiler_lock), training=training)

    def _computed(
        self, compiler_lock: threading.RLock, function: Function, arrays: list[Array], size: int | None
    ) -> list[Array]:
        form = (function, *((each.shape, each.dtype) for each in arrays))
        with ExitStack() as locks:
            if form not in self._judged_forms:  # Only the first time traces and compiles.
                locks.enter_context(compiler_lock)
                locks.enter_context(STRUCTURE)
                self._judged_forms.add(form)
            if self._judge is None:
                store = DeviceParameters(choose("auto").device) if self._device.is_remote else self.store
                self._judge = Inference(self._recipe.objective.network, store, precision=self._recipe.precision)
            if self._device.is_remote:  # The rows are here, so the weights come to them.
                self._judge.store.write(self.store.read(self._graph.parameters))
            return self._judge.run_as_stored(function, arrays, size)

    def probe(self, scalars: Sequence[Node], timetable: Timetable, step: int) -> Array:
        """Their values in the step that follows `step` finished ones, which is not taken."""
        self._stand_at(timetable, timetable.position_of(step))
        return self._values_of(scalars, {})

    def _values_of(self, scalars: Sequence[Node], blocks: dict[Node, Buffer]) -> Array:
        if not scalars:
            return np.empty(0, FLOAT32)
        result, buffer = variable((len(scalars),)), self._device.zeros((len(scalars),), FLOAT32)
        buffers = self.store.buffers | self._buffers | blocks | {result: buffer}
        self._device.run([(self._device.compile([Assignment(result, stack(scalars))], buffers), 1)])
        return buffer.read()

    def _set(self, hyperparameters: Hyperparameters) -> None:
        for name, node in self._graph.hyperparameters.items():
            self._buffers[node].write(np.array(hyperparameters[name], FLOAT32))

    def _stand_at(self, timetable: Timetable, position: int) -> None:
        (epoch, offset), step = divmod(position, timetable.period), timetable.step_at(position)
        self._shuffle(epoch, timetable.epochs)
        counters = Counters(
            step=step,
            order_place=timetable.rows_before(step) - self._shuffled.start * timetable.training.rows
            if len(self._orders)
            else 0,
            validation_batch=max(offset - timetable.steps_in(epoch), 0),
        )
        self._buffers[self._graph.counters].write(np.array(counters, INT32))

    def _shuffle(self, epoch: int, epochs: int) -> None:
        if len(self._orders) and epoch not in self._shuffled:
            block = epoch // len(self._orders)
            first = block * len(self._orders)
            self._shuffled = range(first, min(first + len(self._orders), epochs))
            self._recipe.orders.fill(self._orders[: len(self._shuffled)], block)
            self._buffers[self._graph.order].write(self._orders.reshape(-1))


def _placed(device: Device, array: Array) -> Buffer:
    """An array that is on the GPU already is not copied again."""
    if not isinstance(array, lazy_rows.LazyRows) or device.is_remote:
        return device.borrow(array)
    return device.borrow(array.stored if device.name == "cuda" else on_host(array.stored))
