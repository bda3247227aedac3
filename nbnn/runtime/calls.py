"""A graph that is compiled for inputs of one signature. `predict`, `CachedOp` and `Module` all run these."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from nbnn.backends import transfers
from nbnn.backends.device import LEAST_LENT, Buffer, Device, Executable
from nbnn.compiler.precision import in_precision
from nbnn.errors import DataError, LayerError
from nbnn.graph.checks import Check, checks_in, first_failed
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import where
from nbnn.graph.node import Array, Node, Variable, ancestry, full, variable
from nbnn.graph.program import Assignment, Program
from nbnn.graph.random import fold_in
from nbnn.network.trace import Trace, tracing
from nbnn.runtime.residuals import split
from nbnn.runtime.store import DeviceParameters

# From one node for each array to the results. Equal functions share their compiled programs.
Function = Callable[[Sequence[Node]], Sequence[Node]]


def trace_inference(function: Function, inputs: Sequence[Node], key: Node | None = None) -> Sequence[Node]:
    """`key` tells the batches of one pass apart, for layers that sample outside training."""
    with tracing(Trace() if key is None else Trace(key=key)):
        return function(inputs)


def allocate_variables(device: Device, program: Program, buffers: dict[Node, Buffer]) -> None:
    """Give each variable of the program that has no buffer yet one of zeros."""
    for node in ancestry(node for each in program for node in (each.target, *each.sources)):
        if isinstance(node.primitive, Variable) and node not in buffers:
            if node.primitive.name == "parameter":
                raise LayerError(
                    "A layer's build uses a parameter that is not this model's, such as one from an earlier call.\n"
                    "Call self.param each time that build runs. To share weights, call one layer twice."
                )
            buffers[node] = device.zeros(node.shape, node.dtype)


class CallCounter:
    """Numbers the calls that train, so that each draws new random numbers and a seed repeats them all."""

    def __init__(self, seed: int) -> None:
        self.node = variable((), INT32, "call")
        self.key = fold_in(full((), seed % 2**31, INT32), self.node)
        self._calls = 0

    def take_number(self) -> Array:
        self._calls = (self._calls + 1) % 2**31
        return np.array(self._calls, INT32)


class CompiledCall:
    """Computes `outputs`, and assigns the updates in `trace`. `backward` may follow, and sees the same values.

    Its owner keeps the parameters up to date, and other threads out. `shared` has buffers that outlive the call.
    """

    def __init__(
        self,
        store: DeviceParameters,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        trace: Trace | None = None,
        backward: Program = (),
        shared: Mapping[Node, Buffer] | None = None,
        precision: str = "float32",
        checks: Sequence[Check] | None = None,
    ) -> None:
        updates = trace.updates if trace else {}
        checks = checks_in([*outputs, *updates.values()]) if checks is None else checks
        self._problems, self._failure = [each.message for each in checks], variable((), INT32, "failure")
        failed = first_failed(checks, count(1))
        if checks:
            updates = {each: where(failed > 0, each.node, value) for each, value in updates.items()}
        self._store, self._device, self.inputs = store, store.device, inputs
        self._outputs = [variable(y.shape, y.dtype) for y in outputs]
        self._updated = list(updates)
        forward: Program = [
            *map(Assignment, self._outputs, outputs),
            *(Assignment(parameter.node, value) for parameter, value in updates.items()),
            *([Assignment(self._failure, failed)] if checks else []),
        ]
        forward, self._backward_program = split(forward, backward) if backward else (forward, ())
        forward = in_precision(forward, precision)
        self.buffers = {**store.buffers, **(shared or {})}
        self.buffers |= {x: self._device.zeros(x.shape, x.dtype) for x in inputs}
        allocate_variables(self._device, [*forward, *self._backward_program], self.buffers)
        self._is_inference = trace is None and not backward
        self._forward = self._device.compile(forward, self.buffers, set(store.buffers) if self._is_inference else ())
        self._commands = [(self._forward, 1)]
        self._input_buffers, self._output_buffers = (
            [self.buffers[x] for x in each] for each in (inputs, self._outputs)
        )

    @cached_property
    def _backward(self) -> Executable:
        return self._device.compile(self._backward_program, self.buffers)

    def forward(self, arrays: Sequence[Array]) -> None:
        lent = [
            buffer
            for buffer, x in zip(self._input_buffers, arrays, strict=True)
            if self._is_inference and buffer.lend(x)
        ]
        try:
            for buffer, array in zip(self._input_buffers, arrays, strict=True):
                if buffer not in lent:
                    transfers.write(buffer, array)
            # First, because an interrupt can arrive as soon as the program has run.
            self._store.publish(self._updated)
            self._run()
        finally:
            for buffer in lent:
                buffer.take_back()

    def _run(self) -> None:
        self._device.run(self._commands)
        if self._problems and (number := int(self.buffers[self._failure].read())):
            raise DataError(self._problems[number - 1])

    def on_host(self, array: Array, *others: Array) -> list[Array]:
        """The outputs of inference on NumPy arrays, which may fill only the first rows of the inputs."""
        buffer, rows = self._input_buffers[0], len(array)
        if rows < buffer.shape[0]:
            chosen = np.arange(buffer.shape[0])
            padded = [each.take(chosen, 0, mode="clip") for each in (array, *others)]
            return [y[:rows] for y in self.on_host(*padded)]
        if array.nbytes < LEAST_LENT and not others:
            buffer.write(array)
            self._run()
        else:
            self.forward([array, *others])
        return [each.read() for each in self._output_buffers]

    def backward(self) -> None:
        self._device.run([(self._backward, 1)])

    def output(self, place: int, *, on_gpu: bool = False) -> Any:
        """A copy."""
        return transfers.read(self.buffers[self._outputs[place]], on_gpu=on_gpu)

    def outputs(self, *, on_gpu: bool) -> list[Any]:
        return [self.output(place, on_gpu=on_gpu) for place in range(len(self._outputs))]
