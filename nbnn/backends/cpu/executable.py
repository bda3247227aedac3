"""A scheduled program, with its memory, written out as the tables that the driver plays."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from nbnn.backends.cpu.calls import Call, call_for, private_storages
from nbnn.backends.cpu.chains import Chain
from nbnn.backends.cpu.jit import Jit
from nbnn.backends.cpu.schedule import Phase, Repeated, chains_in
from nbnn.backends.device import Buffer, Executable
from nbnn.backends.host import ALIGNMENT, HostBuffer, aligned_zeros
from nbnn.compiler.kernel import Storage
from nbnn.compiler.memory import arrange
from nbnn.graph.dtype import UINT8
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import ceil_div
from nbnn.memory import require_room

_NO_DISPLACEMENT = ctypes.c_int64(0)


class _Moving(NamedTuple):
    """In bytes."""

    address: int
    per_turn: int = 0
    displacement: int = ctypes.addressof(_NO_DISPLACEMENT)
    """The address of a word that is added at each call."""


class CpuExecutable(Executable):
    def __init__(self, phases: Sequence[Phase], buffers: Mapping[Node, Buffer], jit: Jit, threads: int) -> None:
        runs = dict(chains_in(phases))
        self.cycles = sum(task.cycles * count for chain, count in runs.items() for task in chain.tasks)
        stages = list(_stages(phases, []))
        self.most_pieces = max((sum(chain.pieces for chain in phase) for phase, _ in stages), default=0)
        self.prologue: CpuExecutable | None = None
        self.run_once: Callable[[], None] | None = None
        self.is_stale = False
        """Whether the prologue has to run first."""
        targets = {each.variable for chain in runs for task in chain.tasks for each in task.kernel.written_storages}
        self.written = [cast(HostBuffer, buffers[node]) for node in targets if node is not None and node in buffers]
        self._buffers = buffers
        # The tables hold bare addresses, so whatever they point to is kept here.
        self._kept: list[object] = []

        private = private_storages(list(runs), {each for _, around in stages for each in around})
        self._calls = {
            (chain, rows): [call_for(task, rows, private) for task in chain.tasks]
            for chain in runs
            for rows in {chain.chunk, _last_rows(chain)}
        }
        every_call = [call for each in self._calls.values() for call in each]
        scratch = self._allocate(stages, private, max((len(call.arguments) for call in every_call), default=1), threads)

        functions = jit.functions([call.kernel for call in every_call])
        self._functions = {call.kernel: each.address for call, each in zip(every_call, functions, strict=True)}
        self._kept.append(functions)
        records = self._records(phases, {})
        # The driver reads a first phase even where there is none.
        words = [scratch.ctypes.data, scratch.strides[0], len(records), *(x for each in records for x in each), 0, 0, 0]
        self.address = self._table(words)
        del self._buffers, self._calls, self._functions, self._shared, self._own

    def _records(self, phases: Sequence[Phase], windows: Mapping[Storage, _Moving]) -> list[tuple[int, int, int]]:
        records = []
        for phase in phases:
            if isinstance(phase, Repeated):
                records += self._loop_records(phase, windows)
                continue
            tables = {
                (chain, rows): self._table([x for call in self._calls[chain, rows] for x in self._words(call, windows)])
                for chain in phase
                for rows in {chain.chunk, _last_rows(chain)}
            }
            pieces = [piece for chain in phase for piece in _pieces(chain, tables)]
            # By place within their chain, so that each thread's share has the same rows of every chain.
            records.append((self._table([word for _, piece in sorted(pieces) for word in piece]), len(pieces), 0))
        return records

    def _loop_records(self, repeated: Repeated, outer: Mapping[Storage, _Moving]) -> list[tuple[int, int, int]]:
        """The driver knows one turn, so a loop that holds another gets tables for each of its own."""
        loop, phases = repeated

        def windows_at(turn: int, moves: bool) -> dict[Storage, _Moving]:
            return {
                each: _Moving(
                    self._place(whole, outer).address + (offset + turn * step) * whole.dtype.itemsize,
                    step * whole.dtype.itemsize * moves,
                    self._place(whole, outer).displacement,
                )
                for each, (whole, offset, step) in loop.windows.items()
            }

        if any(isinstance(phase, Repeated) for phase in phases):
            return [each for turn in range(loop.turns) for each in self._records(phases, windows_at(turn, False))]
        records = self._records(phases, windows_at(0, True))
        return [(table, pieces, turn) for turn in range(loop.turns) for table, pieces, _ in records]

    def _allocate(
        self, stages: Sequence["_Stage"], private: Mapping[Storage, Storage], arguments: int, threads: int
    ) -> Array:
        by_phase = [[around, *(x.kernel.storages for chain in phase for x in chain.tasks)] for phase, around in stages]
        shared = arrange([each for task in phase for each in task if each not in private] for phase in by_phase)
        own = arrange([private[each] for each in task if each in private] for phase in by_phase for task in phase)
        header = ceil_div(8 * arguments, ALIGNMENT) * ALIGNMENT
        require_room(shared.nbytes + threads * own.nbytes, "the activations of one batch")
        memory = aligned_zeros((shared.nbytes,), UINT8)
        scratch = aligned_zeros((threads, header + own.nbytes + 2 * ALIGNMENT), UINT8)
        shared.prepare(memory)
        for row in scratch:
            own.prepare(row[header:])
        self._kept += [memory, scratch]
        self._shared = {storage: memory.ctypes.data + offset for storage, offset in shared.offsets.items()}
        self._own = {storage: header + offset for storage, offset in own.offsets.items()}
        return scratch

    def _words(self, call: Call, windows: Mapping[Storage, _Moving]) -> list[int]:
        words = [self._functions[call.kernel], len(call.arguments)]
        for storage, *counts in call.arguments:
            address, per_turn, moved = self._place(storage, windows) if storage else _Moving(0)
            start, per_chunk, per_piece = (count * (storage.dtype.itemsize if storage else 1) for count in counts)
            words += (address + start, per_chunk, per_piece, per_turn, int(storage in self._own), moved)
        return words

    def _place(self, storage: Storage, windows: Mapping[Storage, _Moving]) -> _Moving:
        if storage in windows:
            return windows[storage]
        if storage.is_temporary:
            return _Moving(self._own[storage] if storage in self._own else self._shared[storage])
        buffer = None if storage.variable is None else cast(HostBuffer, self._buffers[storage.variable])
        array = buffer.array if buffer else storage.table
        # Native code checks nothing, so a buffer of another size or type must not get past here.
        if array is None or (array.size, array.dtype) != (storage.size, storage.dtype) or not array.flags.c_contiguous:
            raise ValueError(f"The buffer for {storage.variable} does not match it.")
        self._kept += [array, buffer]
        return _Moving(array.ctypes.data, 0, ctypes.addressof(buffer.displacement if buffer else _NO_DISPLACEMENT))

    def _table(self, words: list[int]) -> int:
        table = np.array(words, np.int64)
        self._kept.append(table)
        return table.ctypes.data


_Stage = tuple[list[Chain], list[Storage]]


def _stages(phases: Sequence[Phase], around: list[Storage]) -> Iterator[_Stage]:
    """Each phase once, with what the loops around it keep in use."""
    for phase in phases:
        if isinstance(phase, Repeated):
            yield from _stages(phase.phases, around + [window.whole for window in phase.loop.windows.values()])
        else:
            yield phase, around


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
