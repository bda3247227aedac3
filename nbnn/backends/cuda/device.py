"""The CUDA device: buffers, and programs that are bound to them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from nbnn.backends.cuda.gpu import Gpu
from nbnn.backends.cuda.replay import CudaExecutable, Launch, play
from nbnn.backends.cuda.routines import Repeated, flattened, routines_for
from nbnn.backends.cuda.source import Routine
from nbnn.backends.device import Buffer, Device, Executable, StopFlag, Tape
from nbnn.compiler.kernel import Storage
from nbnn.compiler.loop import Step
from nbnn.compiler.memory import arrange
from nbnn.graph.node import BYTE, Array, DType, Node
from nbnn.graph.shapes import Shape


class CudaBuffer(Buffer):
    def __init__(self, gpu: Gpu, shape: Shape, dtype: DType) -> None:
        self._gpu, self.shape, self.dtype = gpu, tuple(shape), np.dtype(dtype)
        with gpu.for_memory():
            self.array = gpu.cupy.zeros(shape, dtype)

    def read(self) -> Array:
        with self._gpu.for_memory():
            return cast(Array, self.array.get())

    def write(self, values: Array) -> None:
        # The copy is asynchronous, so its source has to outlive the call that starts it.
        source = np.asarray(values, self.dtype, order="C")
        with self._gpu.for_memory():
            self.array.set(source)


class CudaDevice(Device):
    name = "cuda"

    def __init__(self, cupy: Any) -> None:
        self._gpu = Gpu(cupy)
        self.description = self._gpu.name

    def zeros(self, shape: Shape, dtype: DType) -> Buffer:
        return CudaBuffer(self._gpu, shape, dtype)

    def compile_kernels(
        self, kernels: Sequence[Step], buffers: Mapping[Node, Buffer], steady: Collection[Node] = ()
    ) -> Executable:
        steps = routines_for(kernels)
        every = flattened(steps)
        functions = dict(zip(map(id, every), self._gpu.functions(every), strict=True))

        def launches(steps: Sequence[Routine | Repeated], arrays: Mapping[Storage, Any]) -> Iterator[Launch]:
            for step in steps:
                if not isinstance(step, Repeated):
                    yield Launch(step, functions[id(step)], tuple(arrays[each] for each in step.kernel.storages))
                    continue
                for turn in range(step.loop.turns):
                    seen = {
                        each: arrays[whole].reshape(-1)[offset + turn * stride :][: each.size]
                        for each, (whole, offset, stride) in step.loop.windows.items()
                    }
                    yield from launches(step.routines, {**arrays, **seen})

        return CudaExecutable(self._gpu, list(launches(steps, self._allocate(list(map(_storages, steps)), buffers))))

    def _allocate(self, stages: Sequence[Sequence[Storage]], buffers: Mapping[Node, Buffer]) -> dict[Storage, Any]:
        """An array for each storage. All the temporaries lie in one arena."""
        arena = arrange(stages)
        with self._gpu.for_memory():
            memory = self._gpu.cupy.zeros((arena.nbytes,), BYTE)
            arena.prepare(memory)
            arrays = {each: memory[at : at + each.nbytes].view(each.dtype) for each, at in arena.offsets.items()}
        for storage in dict.fromkeys(storage for stage in stages for storage in stage):
            if storage.variable is not None:
                arrays[storage] = _array_of(storage.variable, buffers[storage.variable])
            elif storage.table is not None:
                arrays[storage] = cast(CudaBuffer, self.upload(storage.table)).array
        return arrays

    def run(self, tape: Tape, stop: StopFlag | None = None) -> int:
        return play(self._gpu, cast(Sequence[tuple[CudaExecutable, int]], tape), stop or StopFlag())


def _array_of(variable: Node, buffer: Buffer) -> Any:
    """Kernels check no bounds, and one stray access ends all CUDA work in the process."""
    if not isinstance(buffer, CudaBuffer) or (buffer.shape, buffer.dtype) != (variable.shape, variable.dtype):
        raise ValueError(f"{variable} needs a buffer of its own shape and type, on the GPU.")
    return buffer.array


def _storages(step: Routine | Repeated) -> list[Storage]:
    if not isinstance(step, Repeated):
        return step.kernel.storages
    inside, windows = (each for part in step.routines for each in _storages(part)), step.loop.windows
    return [windows[each].whole if each in windows else each for each in inside]
