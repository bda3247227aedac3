"""GPU memory that goes back to the driver when it is dropped. CuPy's pool would keep it, and cut it into pieces."""

import gc
import math
from functools import partial
from typing import Any

from nbnn.backends.cuda.gpu import ORDINAL, Gpu, GpuMemoryError
from nbnn.backends.cuda.source import power_of_two_from
from nbnn.graph.dtype import DType
from nbnn.graph.shapes import Shape

# Freeing a block may wait for all work on the GPU, so a few small ones are kept for the next arrays. In bytes.
_SMALLEST, _LARGEST_KEPT, _MOST_KEPT = 2**9, 2**20, 2**25


class _Lease:
    """Lives for as long as any array on its block."""


class Allocator:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._cuda = gpu, gpu.cupy.cuda
        # It has no lock, since the garbage collector can give a block back at any point.
        self._kept: dict[int, list[Any]] = {2**power: [] for power in range(_LARGEST_KEPT.bit_length())}
        gpu.release_with(self, self._kept.clear)

    def zeros(self, shape: Shape, dtype: DType, most_share: float = 1) -> Any:
        """A CuPy array, if it takes no more than that share of the free memory."""
        nbytes = math.prod(shape) * dtype.itemsize
        with self._gpu.for_memory() as stream:
            held, lease = [self._take(nbytes, most_share)], _Lease()
            self._gpu.release_with(lease, partial(self._give_back, held))
            start = self._cuda.MemoryPointer(self._cuda.UnownedMemory(held[0].ptr, nbytes, lease, ORDINAL), 0)
            start.memset_async(0, nbytes, stream)
            return self._gpu.cupy.ndarray(shape, dtype, start)

    def _take(self, nbytes: int, most_share: float) -> Any:
        size = power_of_two_from(max(nbytes, _SMALLEST)) if nbytes <= _LARGEST_KEPT else nbytes
        try:
            return self._kept[size].pop()
        except LookupError:
            pass
        # Windows and WSL refuse no allocation. They spill it into the host's memory, where kernels crawl.
        if size > most_share * self._free_bytes():
            self._reclaim()
            if size > most_share * (free := self._free_bytes()):
                raise GpuMemoryError.because(f"{size / 1e6:,.0f} MB are needed, and {free / 1e6:,.0f} MB are free.")
        return self._cuda.Memory(size)

    def _free_bytes(self) -> int:
        return int(self._cuda.runtime.memGetInfo()[0])

    def _reclaim(self) -> None:
        gc.collect()
        self._gpu.cupy.get_default_memory_pool().free_all_blocks()
        for blocks in self._kept.values():
            blocks.clear()

    def _give_back(self, held: list[Any]) -> None:
        """A block is freed with its last reference."""
        block = held.pop()
        if block.size in self._kept and sum(size * len(blocks) for size, blocks in self._kept.items()) < _MOST_KEPT:
            self._kept[block.size].append(block)
