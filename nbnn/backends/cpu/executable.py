"""A scheduled program, with its memory, written out as the tables that the driver plays."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import cast

import numpy as np

from nbnn.backends.cpu.calls import Argument, Call, call_for, private_storages
from nbnn.backends.cpu.jit import Function, Jit
from nbnn.backends.cpu.schedule import Chain
from nbnn.backends.device import Buffer, Executable
from nbnn.backends.host import ALIGNMENT, HostBuffer, aligned_zeros
from nbnn.compiler.kernel import Storage
from nbnn.compiler.memory import arrange
from nbnn.graph.node import BYTE, Array, Node
from nbnn.graph.shapes import ceil_div


class CpuExecutable(Executable):
    def __init__(
        self, phases: Sequence[Sequence[Chain]], buffers: Mapping[Node, Buffer], jit: Jit, threads: int
    ) -> None:
        chains = [chain for phase in phases for chain in phase]
        self.cycles = sum(task.cycles for chain in chains for task in chain.tasks)
        self.most_pieces = max((sum(chain.pieces for chain in phase) for phase in phases), default=0)
        self._buffers = buffers
        # The tables hold bare addresses, so whatever they point to is kept here.
        self._kept: list[object] = []

        private = private_storages(chains)
        calls = {
            (chain, rows): [call_for(task, rows, private) for task in chain.tasks]
            for chain in chains
            for rows in {chain.chunk, _last_rows(chain)}
        }
        every_call = [call for each in calls.values() for call in each]
        scratch = self._allocate(phases, private, max((len(call.arguments) for call in every_call), default=1), threads)

        functions = iter(jit.functions([call.kernel for call in every_call]))
        tables = {
            key: self._table([word for call in each for word in self._call_words(call, next(functions))])
            for key, each in calls.items()
        }
        words = [scratch.ctypes.data, scratch.strides[0], len(phases)]
        for phase in phases:
            pieces = [piece for chain in phase for piece in _pieces(chain, tables)]
            # By place within their chain, so that each thread's share has the same rows of every chain.
            words += [self._table([word for _, piece in sorted(pieces) for word in piece]), len(pieces)]
        # The driver reads a first phase even where there is none.
        self.address = self._table([*words, 0, 0])
        del self._buffers

    def _allocate(
        self, phases: Sequence[Sequence[Chain]], private: Mapping[Storage, Storage], arguments: int, threads: int
    ) -> Array:
        by_phase = [[task.kernel.storages for chain in phase for task in chain.tasks] for phase in phases]
        shared = arrange([each for task in phase for each in task if each not in private] for phase in by_phase)
        own = arrange([private[each] for each in task if each in private] for phase in by_phase for task in phase)
        header = ceil_div(8 * arguments, ALIGNMENT) * ALIGNMENT
        memory = aligned_zeros((shared.nbytes,), BYTE)
        scratch = aligned_zeros((threads, header + own.nbytes + 2 * ALIGNMENT), BYTE)
        shared.prepare(memory)
        for row in scratch:
            own.prepare(row[header:])
        self._kept += [memory, scratch]
        self._shared = {storage: memory.ctypes.data + offset for storage, offset in shared.offsets.items()}
        self._own = {storage: header + offset for storage, offset in own.offsets.items()}
        return scratch

    def _call_words(self, call: Call, function: Function) -> list[int]:
        self._kept.append(function)
        return [function.address, len(call.arguments), *(word for x in call.arguments for word in self._words(x))]

    def _words(self, argument: Argument) -> tuple[int, ...]:
        storage, *counts = argument
        if storage is None:
            return (*counts, 0)
        start, per_chunk, per_piece = (count * storage.dtype.itemsize for count in counts)
        return (self._address(storage) + start, per_chunk, per_piece, int(storage in self._own))

    def _address(self, storage: Storage) -> int:
        if storage.is_temporary:
            return self._own[storage] if storage in self._own else self._shared[storage]
        array = storage.table if storage.variable is None else cast(HostBuffer, self._buffers[storage.variable]).array
        # Native code checks nothing, so a buffer of another size or type must not get past here.
        if array is None or (array.size, array.dtype) != (storage.size, storage.dtype) or not array.flags.c_contiguous:
            raise ValueError(f"The buffer for {storage.variable} does not match it.")
        self._kept.append(array)
        return array.ctypes.data

    def _table(self, words: list[int]) -> int:
        table = np.array(words, np.int64)
        self._kept.append(table)
        return table.ctypes.data


def _last_rows(chain: Chain) -> int:
    return chain.extent - (chain.chunks - 1) * chain.chunk


def _pieces(chain: Chain, tables: Mapping[tuple[Chain, int], int]) -> list[tuple[float, tuple[int, ...]]]:
    """Each piece's place within the chain, and its words."""
    calls = (tables[chain, chain.chunk], tables[chain, _last_rows(chain)], len(chain.tasks))
    bounds = [number * chain.chunks // chain.pieces for number in range(chain.pieces + 1)]
    return [
        (number / chain.pieces, (*calls, first, end - first, chain.chunks - 1, number))
        for number, (first, end) in enumerate(pairwise(bounds))
    ]
