"""A scheduled program as the tables that the driver plays, before it has any memory. It can be kept and stored.

Each region of memory, and each function, stands at a made-up address, which `executable.py` moves to the real one.
"""

import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nbnn.backends.cpu.calls import Call, call_for, private_storages
from nbnn.backends.cpu.chains import Chain
from nbnn.backends.cpu.constant_weights import Prepared
from nbnn.backends.cpu.schedule import Phase, Repeated, chains_in
from nbnn.backends.cpu.slices import cycles_on
from nbnn.backends.host import ALIGNMENT
from nbnn.compiler.digests import kernel_digest, table_digest
from nbnn.compiler.kernel import Kernel, Storage
from nbnn.compiler.memory import Arena, arrange
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import ceil_div
from nbnn.memory import require_room

# Regions lie so many bits apart. Numbers that are no addresses stay within half of that, on either side of 0.
REGION_BITS = 44
# After these regions come the functions, and then two for each array: its elements and its displacement.
_WORDS, _ARENA, _SCRATCH, _ZERO, _HEAP_START, _FIRST_FUNCTION = range(1, 7)
_SLACK = 1.03


class Memory(NamedTuple):
    nbytes: int
    fills: Sequence[tuple[int, int, str, float]]
    """The start and the length in bytes, the type and the value of each part that does not begin as zeros."""


class Source(NamedTuple):
    """An array that is neither in the arena nor in scratch."""

    size: int
    dtype: str
    variables: Sequence[int]
    """Its number among the program's variables, or the numbers of the weights that it is prepared from."""
    table: str = ""
    recipe: str = ""
    fill: float = 0
    is_written: bool = False


class Image(NamedTuple):
    words: Array
    entry: int
    """Where in them the driver starts, in bytes."""
    arena: Memory
    scratch: Memory
    """Of one thread."""
    kernels: Sequence[str]
    sources: Sequence[Source]
    cycles: float
    most_pieces: int
    useful_threads: int
    heap_bytes: int
    """The part of the arena that is not in `arena`, since programs can share it."""

    @classmethod
    def from_json(cls, words: Array, described: Any) -> Self:
        entry, arena, scratch, kernels, sources, *rest = described
        return cls(words, entry, Memory(*arena), Memory(*scratch), kernels, [Source(*each) for each in sources], *rest)


def to_bytes(images: Sequence[Image]) -> bytes:
    header = json.dumps([(len(image.words), image[1:]) for image in images], default=np.generic.item)
    return b"".join([header.encode(), b"\n", *(image.words.tobytes() for image in images)])


def from_bytes(stored: bytes) -> list[Image]:
    header, _, rest = stored.partition(b"\n")
    lengths, described = zip(*json.loads(header), strict=True)
    return list(map(Image.from_json, np.split(np.frombuffer(rest, np.int64), np.cumsum(lengths)), described))


def _address(region: int) -> int:
    return region << REGION_BITS


class _Moving(NamedTuple):
    """In bytes."""

    address: int
    per_turn: int = 0
    displacement: int = _address(_ZERO)
    """The address of a word that is added at each call."""


class ImageWriter:
    def __init__(
        self, phases: Sequence[Phase], variables: Mapping[Node, int], prepared: Mapping[Node, Prepared], threads: int
    ):
        runs, stages = dict(chains_in(phases)), list(_stages(phases, []))
        self._variables, self._prepared = variables, prepared
        self._written = {each for chain in runs for task in chain.tasks for each in task.kernel.written_storages}
        self._all_words: list[int] = []
        self._sources: list[Source] = []
        self._places: dict[Storage, _Moving] = {}
        self.tables: dict[str, Array] = {}

        private = private_storages(list(runs), {each for _, around in stages for each in around})
        self._calls = {
            (chain, rows): [call_for(task, rows, private) for task in chain.tasks]
            for chain in runs
            for rows in {chain.chunk, chain.last_rows}
        }
        every_call = [call for each in self._calls.values() for call in each]
        arena, scratch = self._arrange(stages, private, max((len(call.arguments) for call in every_call), default=1))
        self._number_kernels([call.kernel for call in every_call])

        records = self._records(phases, {})
        # The driver reads a first phase even where there is none.
        words = [_address(_SCRATCH), scratch.nbytes, len(records), *(x for each in records for x in each), 0, 0, 0]
        entry = self._table(words) - _address(_WORDS)
        self.image = Image(
            np.array(self._all_words, np.int64),
            entry,
            arena,
            scratch,
            list(self.kernels),
            self._sources,
            sum(task.cycles * count for chain, count in runs.items() for task in chain.tasks),
            max((sum(chain.pieces for chain in phase) for phase, _ in stages), default=0),
            _useful_threads(phases, threads),
            self._heap_bytes,
        )

    def _number_kernels(self, kernels: Sequence[Kernel]) -> None:
        self.kernels: dict[str, Kernel] = {}
        """By their digests."""
        self._functions: dict[Kernel, int] = {}
        digests: dict[object, str] = {}
        addresses: dict[str, int] = {}
        for kernel in kernels:
            # Most have a twin, which is found sooner than a digest is taken. Twins with a NaN compare unequal.
            name = digests.get(kernel.content) or digests.setdefault(kernel.content, kernel_digest(kernel))
            self.kernels.setdefault(name, kernel)
            self._functions[kernel] = addresses.setdefault(name, _address(_FIRST_FUNCTION + len(addresses)))

    def _records(self, phases: Sequence[Phase], windows: Mapping[Storage, _Moving]) -> list[tuple[int, int, int]]:
        records = []
        for phase in phases:
            if isinstance(phase, Repeated):
                records += self._loop_records(phase, windows)
                continue
            tables = {
                (chain, rows): self._table([x for call in self._calls[chain, rows] for x in self._words(call, windows)])
                for chain in phase
                for rows in {chain.chunk, chain.last_rows}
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

    def _arrange(
        self, stages: Sequence["_Stage"], private: Mapping[Storage, Storage], arguments: int
    ) -> tuple[Memory, Memory]:
        by_phase = [[around, *(x.kernel.storages for chain in phase for x in chain.tasks)] for phase, around in stages]
        shared = arrange([each for task in phase for each in task if each not in private] for phase in by_phase)
        self._own = arrange([private[each] for each in task if each in private] for phase in by_phase for task in phase)
        require_room(shared.nbytes + self._own.nbytes, "the activations of one batch")
        header = ceil_div(8 * arguments, ALIGNMENT) * ALIGNMENT
        arena, self._heap_bytes = self._memory(shared, _ARENA, 0, -shared.heap_bytes), shared.heap_bytes
        in_heap = ((each, offset - arena.nbytes) for each, offset in shared.offsets.items() if offset >= arena.nbytes)
        self._places |= {each: _Moving(offset, 0, _address(_HEAP_START)) for each, offset in in_heap}
        return arena, self._memory(self._own, 0, header, 2 * ALIGNMENT)

    def _memory(self, arena: Arena, region: int, before: int, after: int) -> Memory:
        self._places |= {each: _Moving(_address(region) + before + offset) for each, offset in arena.offsets.items()}
        fills = [(before + arena.offsets[each], each.nbytes, str(each.dtype), each.fill or 0) for each in arena.fills]
        return Memory(before + arena.nbytes + after, fills)

    def _words(self, call: Call, windows: Mapping[Storage, _Moving]) -> list[int]:
        words = [self._functions[call.kernel], len(call.arguments)]
        for storage, *counts in call.arguments:
            address, per_turn, moved = self._place(storage, windows) if storage else _Moving(0)
            start, per_chunk, per_piece = (count * (storage.dtype.itemsize if storage else 1) for count in counts)
            words += (address + start, per_chunk, per_piece, per_turn, int(storage in self._own.offsets), moved)
        return words

    def _place(self, storage: Storage, windows: Mapping[Storage, _Moving]) -> _Moving:
        if storage in windows:
            return windows[storage]
        if storage not in self._places:
            region = _FIRST_FUNCTION + len(self.kernels) + 2 * len(self._sources)
            self._places[storage] = _Moving(_address(region), 0, _address(region + 1))
            self._sources.append(self._source(storage))
        return self._places[storage]

    def _source(self, storage: Storage) -> Source:
        source = Source(storage.size, str(storage.dtype), (), is_written=storage in self._written)
        if storage.variable is None:
            assert storage.table is not None
            self.tables[name := table_digest(storage.table)] = storage.table
            return source._replace(table=name)
        if prepared := self._prepared.get(storage.variable):
            weights = [self._variables[each] for each in prepared.weights]
            return source._replace(variables=weights, recipe=prepared.recipe, fill=storage.fill or 0)
        return source._replace(variables=[self._variables[storage.variable]])

    def _table(self, words: list[int]) -> int:
        address = _address(_WORDS) + 8 * len(self._all_words)
        self._all_words += words
        return address


_Stage = tuple[list[Chain], list[Storage]]


def _stages(phases: Sequence[Phase], around: list[Storage]) -> Iterator[_Stage]:
    """Each phase once, with what the loops around it keep in use."""
    for phase in phases:
        if isinstance(phase, Repeated):
            yield from _stages(phase.phases, around + [window.whole for window in phase.loop.windows.values()])
        else:
            yield phase, around


def _useful_threads(phases: Sequence[Phase], threads: int) -> int:
    """The fewest that are about as quick as all, by the schedule's own count. More would only wait."""
    enough = _SLACK * cycles_on(threads, phases)
    return 1 + bisect_left(range(1, threads), True, key=lambda count: cycles_on(count, phases) <= enough)


def _pieces(chain: Chain, tables: Mapping[tuple[Chain, int], int]) -> list[tuple[float, tuple[int, ...]]]:
    """Each piece's place within the chain, and its words."""
    calls = (tables[chain, chain.chunk], tables[chain, chain.last_rows], len(chain.tasks))
    return [
        (number / chain.pieces, (*calls, first, end - first, chain.chunks - 1, number))
        for number, (first, end) in enumerate(chain.bounds)
    ]
