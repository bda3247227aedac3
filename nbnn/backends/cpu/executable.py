"""An image with its memory, its buffers and its functions: what the driver can play."""

import ctypes
import weakref
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from typing import cast

import numpy as np

from nbnn.backends.cpu.image import REGION_BITS, Image, Memory, Source
from nbnn.backends.cpu.jit import Function
from nbnn.backends.device import Buffer, Executable
from nbnn.backends.host import HostBuffer, aligned_zeros
from nbnn.graph.dtype import UINT8
from nbnn.graph.node import Array
from nbnn.memory import require_room

_ZERO = ctypes.c_int64(0)


def buffer_for(
    source: Source, given: Sequence[Buffer], tables: Mapping[str, Array], prepared: MutableMapping[Hashable, HostBuffer]
) -> HostBuffer:
    """`given` has the buffers of its variables. `prepared` is shared by all programs."""
    dtype = np.dtype(source.dtype)
    if source.table:
        buffer = HostBuffer(np.array(tables[source.table], order="C").reshape(-1).view(dtype))
    elif not source.recipe:
        buffer = cast(HostBuffer, given[0])
    elif found := prepared.get(key := (source.recipe, *given)):
        buffer = found
    else:
        buffer = prepared[key] = HostBuffer(aligned_zeros((source.size,), dtype))
        buffer.array.fill(source.fill)
    # Native code checks nothing, so a buffer of another size or type must not get past here.
    if (buffer.array.size, buffer.array.dtype) != (source.size, dtype) or not buffer.array.flags.c_contiguous:
        raise ValueError(f"The buffer for a variable of {source.size:,} {dtype} does not match it.")
    return buffer


class Heap:
    """Memory for temporaries. Programs that write one buffer never run at once, so they share it.

    A run thus needs it once, for however many lengths of sequence.
    """

    def __init__(self) -> None:
        self.start, self.nbytes = ctypes.c_int64(0), 0

    def grow(self, nbytes: int) -> None:
        """Not while one of its programs runs."""
        memory = aligned_zeros((nbytes,), UINT8)
        self.start.value, self._memory, self.nbytes = memory.ctypes.data, memory, nbytes


def _heap_for(written: Sequence[HostBuffer]) -> Heap:
    """Each heap belongs to one buffer."""
    found = next(filter(None, (each.heap() for each in written)), None)
    heap: Heap = found or Heap()
    if written and not found:
        written[-1].heap = weakref.ref(heap)
    return heap


class CpuExecutable(Executable):
    def __init__(self, image: Image, functions: Sequence[Function], buffers: Sequence[HostBuffer], threads: int):
        """`buffers` are those of the image's sources."""
        self.cycles, self.most_pieces, self.useful_threads = image.cycles, image.most_pieces, image.useful_threads
        self.prologue: CpuExecutable | None = None
        self.run_once: Callable[[], None] | None = None
        self.is_stale = False
        """Whether the prologue has to run first."""
        given = [pair for pair in zip(image.sources, buffers, strict=True) if not (pair[0].table or pair[0].recipe)]
        self.read = [buffer for source, buffer in given if not source.is_written]
        self.written = [buffer for source, buffer in given if source.is_written]

        self.heap, self.heap_bytes = _heap_for(self.written), image.heap_bytes
        more = max(image.heap_bytes - self.heap.nbytes, 0)
        require_room(image.arena.nbytes + more + threads * image.scratch.nbytes, "the activations of one batch")
        words, arena, scratch = image.words.copy(), _allocated(image.arena, 1), _allocated(image.scratch, threads)
        starts = [0, *(each.ctypes.data for each in (words, arena, scratch))]
        starts += map(ctypes.addressof, (_ZERO, self.heap.start))
        starts += [function.address for function in functions]
        starts += [x for each in buffers for x in (each.array.ctypes.data, ctypes.addressof(each.displacement))]
        regions = (words + (1 << REGION_BITS - 1)) >> REGION_BITS
        words += np.array(starts, np.int64)[regions] - (regions << REGION_BITS)
        self.address = words.ctypes.data + image.entry
        # The words hold bare addresses, so whatever they point to is kept here.
        self._kept = (words, arena, scratch, functions, buffers)


def _allocated(memory: Memory, copies: int) -> Array:
    rows = aligned_zeros((copies, memory.nbytes), UINT8)
    for start, nbytes, dtype, fill in memory.fills:
        rows[:, start : start + nbytes].view(dtype).fill(fill)
    return rows
