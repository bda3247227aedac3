"""Carries out a pass of attention as a routine, whose kernels take a block of queries at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nbnn.backends.cpu.emit import argument
from nbnn.backends.cpu.panels import column_factor, packed, paired, panel_by_panel
from nbnn.backends.cpu.routines import Leaf, Routine, Stretch, Window, as_kernel
from nbnn.backends.cpu.tiling import best_axis, stretches
from nbnn.compiler.fusion import fuse
from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.loop import kernels_in
from nbnn.compiler.memory import arrange
from nbnn.compiler.partial_folds import split_folds
from nbnn.compiler.score_matrices import Pass
from nbnn.compiler.score_parts import Part
from nbnn.graph.dtype import INT32, UINT8
from nbnn.graph.node import variable
from nbnn.graph.shapes import ceil_div

_MOST_ROWS, _LEAST_ROWS = 64, 16
# A few blocks of so many scores fit in the second-level cache.
_SCORES_OF_A_BLOCK = 100_000
_WANTED_TURNS, _LEAST_TURNS, _BLOCKS_OF_A_TEAM = 32, 8, 4


def in_query_blocks(whole: Pass, lanes: int) -> list[Kernel]:
    """The routine, and the kernels that finish its sums over the queries."""
    *stack, queries, keys = whole.parts[0].extents
    rows = _rows_of_a_block(queries, keys)
    teams = _teams_for(math.prod(stack), queries // rows)
    frame, parts, finishing = _Frame(whole, teams), [], []
    for part in whole.parts:
        if part.sums_queries:
            summing, combining = split_folds(part.kernel, teams, "accumulate")
            finishing.append(combining.resized(len(combining.outer), teams))
            frame.partial_sums.update(summing.written_storages)
            part = part._replace(kernel=summing)
        parts.append(part)
    routine, storages = frame.routine(parts, rows, lanes)
    return [as_kernel(routine, storages, [part.kernel for part in parts]), *finishing]


def _rows_of_a_block(queries: int, keys: int) -> int:
    """An even number, for pairs of bfloat16. One that divides the queries saves compiling all again for the rest."""
    most = max(_LEAST_ROWS, min(_MOST_ROWS, _SCORES_OF_A_BLOCK // keys)) // 2 * 2
    even_share = 2 * ceil_div(queries, 2 * ceil_div(queries, most))
    return next((rows for rows in range(most, most * 5 // 8, -2) if queries % rows == 0), min(even_share, queries))


def _teams_for(matrices: int, blocks: int) -> int:
    """How many share a matrix. Each packs its keys and values, and has partial sums, which takes some blocks to pay."""
    return max(
        min(ceil_div(_LEAST_TURNS, matrices), blocks), min(_WANTED_TURNS // matrices, blocks // _BLOCKS_OF_A_TEAM)
    )


def _spaced(width: int) -> int:
    """Whole cache lines, and so many that rows fall on different sets."""
    return (ceil_div(width, 32) | 1) * 32


class _Frame:
    """What the kernels of one block see: scratch of their own, and windows on the arrays around them."""

    def __init__(self, whole: Pass, teams: int) -> None:
        *self.stack, self.queries, self.keys = whole.parts[0].extents
        self.whole, self.teams = whole, teams
        self.partial_sums: set[Storage] = set()
        self._windows: dict[tuple[Storage | None, tuple[int, ...]], Storage] = {}
        self._count = Storage(1, INT32)

    def _window(self, storage: Storage | None, strides: Sequence[int]) -> Storage:
        """`strides` are those along the stack and the queries."""
        per_team = storage.size // self.teams if storage and storage in self.partial_sums else 0
        key = storage, (*strides[:-1], per_team, strides[-1])
        if key not in self._windows:
            self._windows[key] = Storage(1, storage.dtype if storage else INT32, variable(()))
        return self._windows[key]

    def _block_of(self, part: Part, rows: int, blocks: dict[Storage, Storage]) -> Kernel:
        *stack, query, key = part.axes
        kernel, width = part.kernel, _spaced(self.keys)

        def inside(access: Access) -> Access:
            storage, offset, strides = access
            if storage is None or storage not in self.whole.scores:
                return Access(self._window(storage, part.along_matrix(access).strides[:-1]), offset, strides)
            block = blocks.setdefault(storage, Storage(rows * width, storage.dtype))
            return Access(block, 0, tuple({query: width, key: 1}.get(axis, 0) for axis in range(len(strides))))

        loops = [(rows if axis == query else extent, axis, 1) for axis, extent in enumerate(kernel.extents)]
        return kernel.with_accesses(inside).with_axes(loops[len(stack) : len(kernel.outer)], loops[len(kernel.outer) :])

    def _kernels(self, parts: Sequence[Part], rows: int, lanes: int) -> tuple[list[Kernel], list[Kernel], set[Storage]]:
        """Those that a turn runs once, those that it runs for each block, and their storages of scores."""
        blocks: dict[Storage, Storage] = {}
        fused = [kernel for kernel, _ in kernels_in(fuse([self._block_of(part, rows, blocks) for part in parts]))]
        still = {window for (_, strides), window in self._windows.items() if not strides[-1]}
        once, each = list[Kernel](), list[Kernel]()
        for kernel in _in_place(fused, set(blocks.values())):
            *joining, kernel = paired(_without_accumulating(kernel), lanes, 1)
            if (factor := column_factor(kernel)) and factor.access.storage in still:
                columns = kernel.outer[-1]
                *packing, kernel = panel_by_panel(
                    kernel, _spaced(columns) if columns > 64 else ceil_div(columns, lanes) * lanes
                )
                once += packing
                each += [*joining, kernel]
            else:
                each += [*joining, *packed(kernel, lanes)]
        return once, each, set(blocks.values())

    def routine(self, parts: Sequence[Part], rows: int, lanes: int) -> tuple[Routine, list[Storage]]:
        """With the storages that its windows are on. The first is its scratch."""
        plans, cycles = [], 0.0
        # Blocks that overlap save compiling all again for the last, but sums would count some rows twice.
        overlapping = [(0, ceil_div(self.queries, rows), rows)]
        for start, blocks, size in stretches(self.queries, rows) if self.partial_sums else overlapping:
            once, each, scores = self._kernels(parts, size, lanes)
            if not start:
                once += (self._clearing(x) for part in parts for x in _accumulations(part))
            along_keys = _key_axes(each, scores) if self.whole.reach else {}
            plans.append(((start, blocks, size), once, [*self._counting(size), *each], along_keys))
            cycles += blocks * math.prod(self.stack) * sum(best_axis(kernel, lanes)[0] for kernel in each)

        stages = []
        for _, once, each, _ in plans:
            kept = [self._count, *(storage for kernel in once for storage in kernel.written_storages)]
            stages += [kept, *(kernel.storages for kernel in each), kept]
        arena = arrange(stages)
        outside = {window: key for key, window in self._windows.items()}
        storages = [Storage(arena.nbytes, UINT8), *dict.fromkeys(x for x, _ in outside.values() if x)]
        numbers: dict[tuple[Storage, tuple[int, ...]], int] = {}
        windows: list[Window] = []
        places: dict[Storage | None, int] = {storage: place for place, storage in enumerate(storages)}

        def to_argument(access: Access) -> Access:
            assert access.storage
            number = numbers.setdefault((access.storage, access.strides), len(numbers))
            storage, strides = outside.get(access.storage, (storages[0], ()))
            if number == len(windows):
                unit = storage.dtype.itemsize if storage else 1
                start = arena.offsets.get(access.storage, 0)
                windows.append(Window(places.get(storage), start, tuple(x * unit for x in strides)))
            return access._replace(storage=argument(number, storage and access.storage.dtype))

        def leaves(kernels: Sequence[Kernel], along_keys: dict[Kernel, tuple[int, int]]) -> tuple[Leaf, ...]:
            return tuple(Leaf(x.outer, x.inner, x.with_accesses(to_argument).body, along_keys.get(x)) for x in kernels)

        done = tuple(Stretch(*place, leaves(once, {}), leaves(each, axes)) for place, once, each, axes in plans)
        count_at = arena.offsets[self._count] if self.whole.reach else None
        return Routine(tuple(self.stack), self.teams, self.queries, tuple(windows), done, count_at, cycles), storages

    def _clearing(self, write: Instruction) -> Kernel:
        assert write.access and write.access.storage
        size = write.access.storage.size // self.teams // math.prod(self.stack)
        window = self._window(write.access.storage, (*write.access.strides[: len(self.stack)], 0))
        store = Instruction("store", write.dtype, (0,), Access(window, 0, (1,)))
        return Kernel((size,), (), (Instruction("literal", write.dtype), store))

    def _counting(self, rows: int) -> list[Kernel]:
        """A block has as many keys as its longest row."""
        if (reach := self.whole.reach) is None:
            return []
        load = Instruction("load", INT32, (), Access(self._window(reach.storage, reach.strides), 0, reach.strides[-1:]))
        store = Instruction("store", INT32, (1,), Access(self._count, 0, (0,)))
        return [Kernel((), (rows,), (load, Instruction("fold", INT32, (0,), number="maximum"), store)).resized(0, rows)]


def _accumulations(part: Part) -> list[Instruction]:
    return [each for each in part.kernel.body if each.op == "accumulate"]


def _without_accumulating(kernel: Kernel) -> Kernel:
    """Blocks reach different keys, so none is the first to add to a partial sum. They are cleared beforehand."""
    body = BodyBuilder()

    def rewrite(each: Instruction) -> Instruction:
        if each.op != "accumulate":
            return each
        old = body.add(Instruction("load", each.dtype, (), each.access))
        return each._replace(op="store", args=(body.add(Instruction("add", each.dtype, (old, *each.args))),))

    body.extend(kernel.body, rewrite)
    return replace(kernel, body=body.finish())


def _in_place(kernels: Sequence[Kernel], scores: set[Storage]) -> list[Kernel]:
    """Scores are written over others that a kernel is the last to read, so that fewer take room in the cache."""
    last_reader = {storage: kernel for kernel in kernels for storage in kernel.read_storages}
    homes: dict[Storage | None, Storage] = {}
    for kernel in kernels:
        dying = [each for each in kernel.read_storages if each in scores and last_reader[each] is kernel]
        for storage in (each for each in kernel.written_storages if each in scores):
            if old := next((each for each in dying if each.dtype == storage.dtype), None):
                dying.remove(old)
                homes[storage] = homes.get(old, old)
    return [each.with_accesses(lambda x: x._replace(storage=homes.get(x.storage, x.storage))) for each in kernels]


def _key_axes(kernels: Sequence[Kernel], scores: set[Storage]) -> dict[Kernel, tuple[int, int]]:
    """For each kernel that touches scores or a copy of them: its axis of the keys, and how many one turn takes."""
    steps: dict[Storage | None, tuple[int, int]] = dict.fromkeys(scores, (1, 1))
    found = {}
    for kernel in kernels:
        accesses = [each.access for each in kernel.body if each.access]
        if access := next((each for each in accesses if each.storage in steps), None):
            stride, keys = steps[access.storage]
            axis = min((x for x, each in enumerate(access.strides) if each >= stride), key=access.strides.__getitem__)
            found[kernel] = axis, keys * access.strides[axis] // stride
            if (copy := accesses[-1]).storage and copy.storage.is_temporary:
                steps.setdefault(copy.storage, (copy.strides[axis], found[kernel][1]))
    return found
