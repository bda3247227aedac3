"""The CUDA device: buffers, and programs that are bound to them."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from nbnn.backends.cuda.gpu import Gpu
from nbnn.backends.cuda.replay import CudaExecutable, Launch, play
from nbnn.backends.cuda.routines import routines, routines_for
from nbnn.backends.cuda.source import Routine
from nbnn.backends.device import Buffer, Device, Executable, StopFlag, Tape
from nbnn.compiler.kernel import Kernel, Storage
from nbnn.compiler.memory import arrange
from nbnn.graph.node import BYTE, Array, DType, Node
from nbnn.graph.program import Program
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

    def compile(self, program: Program, buffers: Mapping[Node, Buffer]) -> Executable:
        return self._bind(routines(program), buffers)

    def compile_kernels(self, kernels: Sequence[Kernel], buffers: Mapping[Node, Buffer]) -> Executable:
        return self._bind(routines_for(kernels), buffers)

    def _bind(self, steps: Sequence[Routine], buffers: Mapping[Node, Buffer]) -> Executable:
        arrays = self._allocate([each.kernel.storages for each in steps], buffers)
        launches = [
            Launch(routine, function, tuple(arrays[storage] for storage in routine.kernel.storages))
            for routine, function in zip(steps, self._gpu.functions(steps), strict=True)
        ]
        return CudaExecutable(self._gpu, launches)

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
