"""Computes with a network's parameters on any number of rows, through a few compiled batch sizes."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np

from nbnn.backends.device import Device
from nbnn.errors import ShapeError
from nbnn.graph.node import Array, Node, ancestry, variable
from nbnn.graph.program import Assignment
from nbnn.graph.shapes import BATCH, is_known
from nbnn.layers.network import Network
from nbnn.layers.parameter import settle
from nbnn.layers.tracing import Trace, tracing
from nbnn.runtime.arrays import batch_variables
from nbnn.runtime.cache import BoundedCache
from nbnn.runtime.store import ParameterStore, present_values

# From one node for each array to the results. Equal functions share their compiled programs.
Function = Callable[[Sequence[Node]], Sequence[Node]]

_BATCH_SIZES = (1, 4, 16, 64, 256)
_MOST_BATCH_ELEMENTS = 2**20
_MOST_SIGNATURES = 16


def largest_batch(arrays: Sequence[Array]) -> int:
    """As many rows as keep a device busy, and fewer where rows are large."""
    row_elements = sum(math.prod(array.shape[1:]) for array in arrays)
    return max((size for size in _BATCH_SIZES if size * row_elements <= _MOST_BATCH_ELEMENTS), default=1)


def trace_inference(function: Function, inputs: Sequence[Node]) -> Sequence[Node]:
    with tracing(Trace()):
        return function(inputs)


def keeps_rows_apart(function: Function, arrays: Sequence[Array]) -> bool:
    """Whether each row of the results depends on that row alone, so that rows added as padding do no harm."""
    inputs = batch_variables(arrays, BATCH)
    outputs = trace_inference(function, inputs)
    by_row = set(inputs)
    for node in ancestry(outputs):
        if by_row.intersection(node.inputs):
            if sum(not is_known(size) for size in node.shape) != 1:
                return False
            by_row.add(node)
    return all(y.shape[:1] == (BATCH,) for y in outputs)


class CompiledCall:
    """A function, compiled for inputs of one signature."""

    def __init__(self, function: Function, inputs: Sequence[Node], store: ParameterStore) -> None:
        self._device = device = store.device
        program = [Assignment(variable(y.shape, y.dtype), y) for y in trace_inference(function, inputs)]
        outputs = [assignment.target for assignment in program]
        buffers = {node: device.zeros(node.shape, node.dtype) for node in (*inputs, *outputs)}
        self._inputs, self._outputs = [buffers[x] for x in inputs], [buffers[y] for y in outputs]
        self._tape = [(device.compile(program, store.buffers | buffers), 1)]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        for buffer, array in zip(self._inputs, arrays, strict=True):
            buffer.write(array)
        self._device.run(self._tape)
        return [buffer.read() for buffer in self._outputs]


class Inference:
    """Runs functions of one network, as it is now wired, on one device. Threads take turns."""

    def __init__(self, network: Network, device: Device) -> None:
        self._network = network
        self._parameters = network.all_parameters()
        self._store = ParameterStore(device, self._parameters)
        self._calls: BoundedCache[CompiledCall] = BoundedCache(_MOST_SIGNATURES)
        self._may_pad: BoundedCache[bool] = BoundedCache(_MOST_SIGNATURES)
        self._lock = threading.Lock()

    def run(self, function: Function, arrays: Sequence[Array], batch_size: int | None = None) -> list[Array]:
        """The function's results for all rows, once the runs that train the parameters have ended."""
        rows = len(arrays[0])
        if not rows:
            return [np.empty((0, *y.shape[1:]), y.dtype) for y in trace_inference(function, batch_variables(arrays, 1))]
        size = batch_size or min(largest_batch(arrays), next((n for n in _BATCH_SIZES if n >= rows), rows))
        settle(self._parameters, write=False)
        with self._lock:
            self._load_parameters()
            batches = [self._batch(function, [x[i : i + size] for x in arrays], size) for i in range(0, rows, size)]
        if len(batches) == 1:
            return batches[0]
        if any(y.shape[:1] != (size,) for y in batches[0]):
            raise ShapeError(f"An output has no axis of rows to join batches along.\nPass batch_size={rows}.")
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def _load_parameters(self) -> None:
        values = present_values(self._parameters)
        if len(values) < len(self._parameters):
            self._network.initialize()
            values = present_values(self._parameters)
        self._store.write(values)

    def _batch(self, function: Function, arrays: Sequence[Array], size: int) -> list[Array]:
        rows = len(arrays[0])
        signature = (function, *((array.shape[1:], array.dtype) for array in arrays))
        if rows < size and self._may_pad.get(signature, lambda: keeps_rows_apart(function, arrays)):
            padded = [array.take(np.arange(size), axis=0, mode="clip") for array in arrays]
            return [y[:rows] for y in self._batch(function, padded, size)]
        call = self._calls.get(
            (rows, signature), lambda: CompiledCall(function, batch_variables(arrays, rows), self._store)
        )
        return call(arrays)
