"""The CUDA device: buffers, and programs that are bound to them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from nbnn.backends.cuda.allocator import Allocator
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.gpu import ORDINAL, Gpu
from nbnn.backends.cuda.graphs import Call
from nbnn.backends.cuda.launches import Launch, Repeated, Strand, launches_in
from nbnn.backends.cuda.maps import MapLayout
from nbnn.backends.cuda.replay import CudaExecutable, play
from nbnn.backends.cuda.schedule import schedule
from nbnn.backends.cuda.source import VECTOR_BYTES
from nbnn.backends.device import Buffer, Commands, Device, Executable, StopFlag
from nbnn.compiler.kernel import Access, Instruction, Kernel, Storage
from nbnn.compiler.loop import Step
from nbnn.compiler.memory import Arena, arrange
from nbnn.graph.dtype import UINT8, DType
from nbnn.graph.gpu_arrays import is_on_gpu, on_host
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import Shape

# Of the free memory. The rest is for activations, and larger data is fed in blocks.
_MOST_SHARE_FOR_DATA = 0.5


class CudaBuffer(Buffer):
    def __init__(self, gpu: Gpu, array: Any) -> None:
        self._gpu, self.array, self.shape, self.dtype = gpu, array, array.shape, array.dtype

    def read(self) -> Array:
        with self._gpu.for_memory():
            return cast(Array, self.array.get(blocking=False))

    def write(self, values: Array) -> None:
        # The copy is asynchronous, so its source has to outlive the call that starts it.
        source = np.asarray(values, self.dtype, order="C")
        with self._gpu.for_memory():
            self.array.set(source)


class CudaDevice(Device):
    name = "cuda"

    def __init__(self, gpu: Gpu, card: Card) -> None:
        self._gpu, self._card, self._allocator = gpu, card, Allocator(gpu)
        self.description = gpu.name
        self.gains_from_bfloat16 = self.gains_from_tf32 = card.has_tensor_cores

    def zeros(self, shape: Shape, dtype: DType) -> Buffer:
        return CudaBuffer(self._gpu, self._allocator.zeros(shape, np.dtype(dtype)))

    def borrow(self, values: Any) -> Buffer:
        """A CuPy array is read where it lies, if kernels can do that."""
        is_here = is_on_gpu(values) and values.device.id == ORDINAL
        if is_here and values.flags.c_contiguous and values.data.ptr % VECTOR_BYTES == 0:
            return CudaBuffer(self._gpu, values)
        buffer = CudaBuffer(self._gpu, self._allocator.zeros(values.shape, values.dtype, _MOST_SHARE_FOR_DATA))
        buffer.write(on_host(values))
        return buffer

    def compile_kernels(
        self, kernels: Sequence[Step], buffers: Mapping[Node, Buffer], constant_weights: Collection[Node] = ()
    ) -> Executable:
        steps = schedule(kernels, self._card)
        arena = arrange(step.storages for step in steps)
        # Memory comes first, so that a batch that is too large fails before any time goes into compiling for it.
        memory = self._allocate(arena, [storage for step in steps for storage in step.storages], buffers)
        fills = list(map(_filling, arena.fills))
        functions = self._gpu.functions([launch for launch, _ in launches_in([*fills, *steps])])

        def calls(steps: Sequence[Launch | Repeated], arrays: Mapping[Storage, Any]) -> Iterator[Call]:
            for step in steps:
                if isinstance(step, Launch):
                    yield Call(step, functions[step.name], tuple(arrays[each] for each in step.storages))
                    continue
                for turn in range(step.loop.turns):
                    seen = {
                        each: arrays[whole].reshape(-1)[offset + turn * stride :][: each.size]
                        for each, (whole, offset, stride) in step.loop.windows.items()
                    }
                    yield from calls(step.steps, {**arrays, **seen})

        if fills:
            self.run([(self._executable(list(calls(fills, memory))), 1)])
        return self._executable(list(calls(steps, memory)))

    def _executable(self, calls: Sequence[Call]) -> CudaExecutable:
        return CudaExecutable(self._gpu, calls, self._card.allows(Form.GRAPHS))

    def _allocate(
        self, arena: Arena, storages: Sequence[Storage], buffers: Mapping[Node, Buffer]
    ) -> dict[Storage, Any]:
        """An array for each storage. All the temporaries lie in the arena."""
        memory = self._allocator.zeros((arena.nbytes,), UINT8)
        arrays = {each: memory[at : at + each.nbytes].view(each.dtype) for each, at in arena.offsets.items()}
        for storage in dict.fromkeys(storages):
            if storage.variable is not None:
                arrays[storage] = _array_of(storage.variable, buffers[storage.variable])
            elif storage.table is not None:
                arrays[storage] = cast(CudaBuffer, self.upload(storage.table)).array
        return arrays

    def run(self, commands: Commands, stop: StopFlag | None = None) -> int:
        return play(self._gpu, cast(Sequence[tuple[CudaExecutable, int]], commands), stop or StopFlag())


def _filling(storage: Storage) -> Launch:
    """CuPy's own `fill` would compile a kernel that includes CuPy's headers, which is slow."""
    value = Instruction("literal", storage.dtype, number=storage.fill or 0)
    kernel = Kernel((storage.size,), (), (value, Instruction("store", storage.dtype, (0,), Access(storage, 0, (1,)))))
    return Launch([Strand([MapLayout().routine(kernel)])])


def _array_of(variable: Node, buffer: Buffer) -> Any:
    """Kernels check no bounds, and one stray access ends all CUDA work in the process."""
    if not isinstance(buffer, CudaBuffer) or (buffer.shape, buffer.dtype) != (variable.shape, variable.dtype):
        raise ValueError(f"{variable} needs a buffer of its own shape and type, on the GPU.")
    return buffer.array
