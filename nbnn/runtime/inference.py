"""Computes with a network's parameters: on arrays as they are, or on any number of rows through a few batch sizes."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np

from nbnn.backends.device import Device
from nbnn.data.arrays import batch_variables, without_free_rows
from nbnn.errors import ShapeError
from nbnn.graph.dtype import INT32
from nbnn.graph.gpu_arrays import is_on_gpu
from nbnn.graph.lengths import PaddedShapes
from nbnn.graph.node import Array, ancestry, variable
from nbnn.graph.shapes import BATCH
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.network.time_axis import is_time_major
from nbnn.network.trace import Trace, tracing
from nbnn.process.collector import collector_paused
from nbnn.runtime.cache import BoundedCache
from nbnn.runtime.calls import CallCounter, CompiledCall, Function, trace_inference
from nbnn.runtime.draws import Draws
from nbnn.runtime.padded_calls import AnyLength, PaddedCall, PaddedProgram, padded_program, padding_for
from nbnn.runtime.rows import RowUse, row_use
from nbnn.runtime.store import DeviceParameters

MOST_SIGNATURES = 24
_FEW_BATCHES = 4

Keys = Iterator[int] | None


def row_use_of(function: Function, arrays: Sequence[Array]) -> RowUse:
    inputs = batch_variables(arrays, BATCH)
    return row_use(inputs, lambda: trace_inference(function, inputs))


def refuse_time_major(network: Network, action: str, remedy: str) -> None:
    """For whatever cuts, joins or shuffles arrays along their first axis."""
    if is_time_major(network.wiring.calls):
        problem = f'{action} needs the batch on the first axis, but "{network.name}" takes that axis for time.'
        raise ShapeError(f"{problem}\n{remedy}", axis=0)


class Inference:
    """Runs functions of one network, as it is now wired, on one device. Threads take turns.

    Layers that sample take each batch's key from `keys`. Without any they draw the same each time, as inspections want.
    """

    def __init__(
        self,
        network: Network,
        place: Device | DeviceParameters,
        capacity: int = MOST_SIGNATURES,
        precision: str = "float32",
    ) -> None:
        self._precision = precision
        self._network, self._layers, self._parameters = network, network.all_layers(), network.all_parameters()
        self._has_state = any(parameter.kind != "learned" for parameter in self._parameters)
        self._has_rows = not without_free_rows(network.input_nodes)
        self.store = DeviceParameters(place, learns=False) if isinstance(place, Device) else place
        self._counter = CallCounter(network.seed)
        self._row_uses: BoundedCache[RowUse] = BoundedCache(MOST_SIGNATURES)
        self.calls: BoundedCache[CompiledCall | PaddedCall] = BoundedCache(capacity)
        self._padded_programs: BoundedCache[PaddedProgram | None] = BoundedCache(capacity)
        self.objectives: dict[Hashable, Function] = {}
        """Those that `evaluate` has made."""

    def new_draws(self) -> Draws:
        return Draws(self._network)

    def call(
        self, function: Function, arrays: Sequence[Array], keys: Keys = None, *, training: bool = False
    ) -> list[Array]:
        """The function's results for exactly these arrays, once the runs that train the parameters have ended."""
        settle(self._parameters, write=training and self._has_state)
        with self.store.up_to_date(self._parameters, self._network.initialize):
            return self._compute(function, arrays, keys or count(), training)

    def run(
        self, function: Function, arrays: Sequence[Array], batch_size: int | None = None, keys: Keys = None
    ) -> list[Array]:
        """The same results, in batches where that changes nothing. The network's inputs come first in `arrays`."""
        rows = len(arrays[0])
        if batch_size is not None and batch_size < rows:
            refuse_time_major(self._network, "batch_size", "Leave it out, or cut the arrays along their second axis.")
        if not self._has_rows or any(len(array) != rows for array in arrays) or rows == (batch_size or 1):
            return self.call(function, arrays, keys)
        if not rows:
            outputs = trace_inference(function, batch_variables(arrays, 1))
            return [np.empty_like(arrays[0], y.dtype, shape=(0, *y.shape[1:])) for y in outputs]
        settle(self._parameters, write=False)
        with self.store.up_to_date(self._parameters, self._network.initialize):
            return self.run_as_stored(function, arrays, batch_size, keys)

    def run_as_stored(
        self, function: Function, arrays: Sequence[Array], batch_size: int | None = None, keys: Keys = None
    ) -> list[Array]:
        """In batches, with the values that the store holds. Its caller keeps other threads out."""
        size, least = self._batching(function, arrays, batch_size)
        parts = ([x[start : start + size] for x in arrays] for start in range(0, len(arrays[0]), size))
        keys = keys or count()
        # Many batches of one length are worth a program for just that length.
        is_exact = len(arrays[0]) >= _FEW_BATCHES * size and bool(
            self._padding_for(function, [x[:size] for x in arrays])
        )
        batches = [self._padded(function, part, least, keys, is_exact) for part in parts]
        if len(batches) == 1:
            return batches[0]
        if any(y.shape[:1] != (size,) for y in batches[0]):
            raise ShapeError("An output has no axis of rows to join batches along.\nLeave batch_size out.")
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def call_for(self, function: Function, *arrays: Array) -> CompiledCall | PaddedCall | None:
        """The program that has just computed all rows of these arrays at once, if there is one."""
        rows = len(arrays[0])
        with self.store.lock:
            size, least = self._batching(function, arrays, None) if rows > 1 else (1, 1)
            forms = (((max(rows, least), *each.shape[1:]), each.dtype) for each in arrays)
            return self.calls.find((function, False, *forms)) if rows <= size else None

    def _batching(self, function: Function, arrays: Sequence[Array], asked: int | None) -> tuple[int, int]:
        """The size of a batch, and the size that a shorter one is padded to."""
        rows = len(arrays[0])
        # A whole batch is neither cut nor filled up, so there is no need to trace each length for its use of rows.
        if (found := self._padding_for(function, arrays)) and rows == (
            asked or self._whole_batch(function, arrays, found[0])
        ):
            return rows, 0
        if not self._row_use(self._network.trace, arrays[: len(self._network.inputs)]).apart:
            return asked or rows, 0
        use = self._row_use(function, arrays)
        size = asked or use.size_for(rows)
        if not use.apart:
            return size, 0
        # Among few batches, a short last one is worth a program of its own.
        return size, size if asked or rows >= _FEW_BATCHES * size else use.size_for(rows % size or size)

    def _whole_batch(self, function: Function, arrays: Sequence[Array], padded: PaddedShapes) -> int:
        """The size of batch that these rows would get at their capacity."""

        def use() -> RowUse:
            longest = zip(padded.with_lengths(padded.capacities), arrays, strict=True)
            with suppress(Exception):  # A layer may take the length and not the capacity.
                return row_use_of(function, [np.empty((0, *shape[1:]), x.dtype) for shape, x in longest])
            return RowUse(False, (1,))

        return self._row_uses.get((function, padded, *(x.dtype for x in arrays)), use).size_for(len(arrays[0]))

    def _row_use(self, function: Function, arrays: Sequence[Array]) -> RowUse:
        signature = (function, *((array.shape[1:], array.dtype) for array in arrays))
        return self._row_uses.get(signature, lambda: row_use_of(function, arrays))

    def _padded(
        self, function: Function, arrays: Sequence[Array], size: int, keys: Iterator[int], is_exact: bool
    ) -> list[Array]:
        rows = len(arrays[0])
        if rows >= size:
            return self._compute(function, arrays, keys, is_exact=is_exact)
        chosen = np.minimum(np.arange(size), rows - 1)
        return [y[:rows] for y in self._compute(function, [x[chosen] for x in arrays], keys, is_exact=is_exact)]

    def _compute(
        self,
        function: Function,
        arrays: Sequence[Array],
        keys: Iterator[int],
        training: bool = False,
        is_exact: bool = False,
    ) -> list[Array]:
        # A frozen batch norm acts in training as it does in inference.
        mode: Hashable = tuple(layer.trainable for layer in self._layers) if training else is_exact
        signature = (function, mode, *((array.shape, array.dtype) for array in arrays))
        call = self.calls.get(signature, lambda: self._compile(function, arrays, training, is_exact))
        if len(call.inputs) > len(arrays):
            call.forward([*arrays, self._counter.take_number() if training else np.array(next(keys), INT32)])
        else:
            call.forward(arrays)
        return call.outputs(on_gpu=any(map(is_on_gpu, arrays)))

    @collector_paused()
    def _compile(
        self, function: Function, arrays: Sequence[Array], training: bool, is_exact: bool
    ) -> CompiledCall | PaddedCall:
        if not (training or is_exact) and (padded := self._padded_call(function, arrays)):
            return padded
        inputs = [variable(array.shape, array.dtype) for array in arrays]
        if not training:
            key = variable((), INT32, "key")
            outputs = trace_inference(function, inputs, key)
            inputs += [key] * (key in set(ancestry(outputs)))
            return CompiledCall(self.store, inputs, outputs, precision=self._precision)
        with tracing(Trace(training=True, key=self._counter.key)) as trace:
            outputs = function(inputs)
        return CompiledCall(self.store, [*inputs, self._counter.node], outputs, trace, precision=self._precision)

    def _padding_for(self, function: Function, arrays: Sequence[Array]) -> tuple[PaddedShapes, list[int]] | None:
        pads = isinstance(function, AnyLength) and self.store.device.compiles
        return padding_for(list(self._network.input_nodes.values()), arrays) if pads else None

    def _padded_call(self, function: Function, arrays: Sequence[Array]) -> PaddedCall | None:
        if (found := self._padding_for(function, arrays)) is None:
            return None
        (padded, lengths), dtypes = found, tuple(array.dtype for array in arrays)
        make = partial(padded_program, self.store, function, padded, dtypes, self._precision)
        program = self._padded_programs.get((function, padded, dtypes), make)
        if program is None or (values := program.lengths.values_at(lengths)) is None:
            return None
        shapes = [program.lengths.shape_at(shape, lengths) for shape in program.shapes]
        return PaddedCall(program.call, values, shapes)
