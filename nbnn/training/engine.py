"""A run's side of the device: its buffers, its compiled programs, and the playing of tapes."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from nbnn.backends.device import Device, Executable, StopFlag
from nbnn.graph.node import FLOAT, INT, Array
from nbnn.runtime.store import DeviceParameters
from nbnn.training.recipe import Recipe
from nbnn.training.step import LOG_ROWS, Counters, StepGraph
from nbnn.training.timetable import Batch, Timetable


class Engine:
    def __init__(self, device: Device, recipe: Recipe, graph: StepGraph) -> None:
        self._device, self._recipe, self._graph = device, recipe, graph
        self._orders = np.zeros(graph.order.shape, INT).reshape(-1, len(recipe.training))
        self._shuffled = range(0)
        self._executables: dict[Batch, Executable] = {}
        self.store = DeviceParameters(device)
        self.store.allocate(graph.parameters)

        self._moments = [node for state in graph.optimizer_state.values() for node in state]
        working = (graph.counters, graph.learning_rate, graph.log, graph.order, *self._moments)
        data = dict(zip(graph.training_data, recipe.training.arrays, strict=True))
        if len(recipe.validation):
            data |= zip(graph.validation_data, recipe.validation.arrays, strict=True)
            data[graph.validation_rows] = recipe.validation.rows
        self._buffers = {node: device.zeros(node.shape, node.dtype) for node in working}
        self._buffers |= {node: device.borrow(array) for node, array in data.items()}
        key = np.random.SeedSequence(recipe.seed).generate_state(1).view(INT)
        self._buffers[graph.key] = device.upload(key.reshape(()))

    def has_compiled(self, batch: Batch) -> bool:
        return batch in self._executables

    def compile(self, batch: Batch) -> None:
        self._executables[batch] = self._device.compile(self._graph.program(batch), self.store.buffers | self._buffers)

    def read_optimizer_state(self) -> list[Array]:
        return [self._buffers[node].read() for node in self._moments]

    def write_optimizer_state(self, state: Sequence[Array] | None) -> None:
        """None stands for the state before the first step."""
        for place, node in enumerate(self._moments):
            self._buffers[node].write(np.zeros(node.shape, FLOAT) if state is None else state[place])

    def play(self, timetable: Timetable, start: int, stop: int, rate: float, flag: StopFlag | None = None) -> Array:
        """Play one tape from `start` towards `stop`, and return the values that its batches logged.

        It ends early where the log or the shuffled epochs run out, and before a program that is not compiled.
        """
        graph, (epoch, offset) = self._graph, divmod(start, timetable.period)
        self._shuffle(epoch, timetable.epochs)
        stretches = timetable.between(start, min(stop, start + LOG_ROWS, self._shuffled.stop * timetable.period))
        compiled = takewhile(lambda stretch: stretch[0] in self._executables, stretches)
        tape = [(self._executables[batch], count) for batch, count in compiled]

        step = timetable.step_at(start)
        counters = Counters(
            step=step,
            order_place=timetable.rows_before(step) - self._shuffled.start * timetable.training.rows,
            validation_batch=max(offset - timetable.steps_in(epoch), 0),
        )
        self._buffers[graph.counters].write(np.array(counters, INT))
        self._buffers[graph.learning_rate].write(np.array(rate, FLOAT))
        self.store.mark_changed(graph.trained)
        played = self._device.run(tape, flag) if tape else 0
        return self._buffers[graph.log].read()[:played]

    def _shuffle(self, epoch: int, epochs: int) -> None:
        if epoch not in self._shuffled:
            block = epoch // len(self._orders)
            first = block * len(self._orders)
            self._shuffled = range(first, min(first + len(self._orders), epochs))
            self._recipe.training.shuffle_into(self._orders[: len(self._shuffled)], self._recipe.seed, block)
            self._buffers[self._graph.order].write(self._orders.reshape(-1))
