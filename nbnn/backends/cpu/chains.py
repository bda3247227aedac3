"""A chain: kernels that a thread takes a few rows through. While a row passes through, it stays in the cache."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from nbnn.backends.cpu.borders import sums_batch_last
from nbnn.backends.cpu.pairs import reach_of
from nbnn.backends.cpu.target import Target
from nbnn.backends.cpu.tiling import transposed_axis
from nbnn.compiler.kernel import Kernel, Storage
from nbnn.graph.shapes import ceil_div

MOST_PARTIAL_SUMS = 16
_SMALL_PARTIAL_SUM = 40_000
_MOST_PIECES = 32
_MOST_SUMMED_CHUNKS = 2**14  # Each is added to a partial sum, which more would make drift.
_LEAST_ROWS_OF_A_TILE, _ROWS_OF_A_TILE = 4, 12


@dataclass(eq=False)
class Task:
    kernel: Kernel
    axis: int | None
    """The axis that is cut into chunks."""
    cycles: float
    chain: "Chain" = field(init=False)
    combiner: "Task | None" = None
    """If an inner axis is cut: the task that adds up the pieces' partial sums."""


@dataclass(eq=False)
class Chain:
    """Tasks that run one after another on each chunk of `extent` rows. A piece is a run of chunks for one thread."""

    phase: int
    extent: int
    tasks: list[Task] = field(default_factory=list)
    chunk: int = 0
    pieces: int = 0
    private: set[Storage] = field(default_factory=set)
    """Storages that already have the size of one chunk."""

    @property
    def chunks(self) -> int:
        return ceil_div(self.extent, self.chunk)

    @property
    def last_rows(self) -> int:
        return self.extent - (self.chunks - 1) * self.chunk

    @property
    def bounds(self) -> list[tuple[int, int]]:
        """For each piece, its first chunk and that of the next."""
        return list(pairwise(number * self.chunks // self.pieces for number in range(self.pieces + 1)))

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        task.chain = self

    def with_tasks(self, tasks: Iterable[Task]) -> "Chain":
        """One that is cut the same way, for copies of the tasks."""
        chain = replace(self, tasks=[])
        for task in tasks:
            chain.add(Task(task.kernel, task.axis, task.cycles, task.combiner))
        return chain


def pieces_for(chain: Chain) -> int:
    return min(chain.chunks, _MOST_PIECES, *(_most_partial_sums(task.kernel) for task in chain.tasks if task.combiner))


def _most_partial_sums(kernel: Kernel) -> int:
    """Large ones do not stay in the cache, so each has to stand for many terms."""
    if math.prod(kernel.outer) <= _SMALL_PARTIAL_SUM:
        return MOST_PARTIAL_SUMS
    return max(count for count in (4, 8, MOST_PARTIAL_SUMS) if count == 4 or count * 512 <= math.prod(kernel.inner))


def follows(task: Task, earlier: Task) -> bool:
    """Whether each chunk of a task needs only the same chunk of an earlier one."""
    if task.axis is None or earlier.axis is None:
        return task.axis is None and earlier.axis is None
    if task.kernel.extents[task.axis] != earlier.chain.extent or earlier.chain.chunk:
        return False
    if set(task.kernel.written_storages) & set(earlier.kernel.read_storages):
        return False
    shared = set(task.kernel.read_storages) & set(earlier.kernel.written_storages)
    return all(row_size(storage, (task, earlier)) for storage in shared)


def row_size(storage: Storage, tasks: Sequence[Task]) -> int | None:
    """If each turn of the tasks' cut axes stays within its own row of the storage, the length of a row."""
    sizes = set()
    for task in tasks:
        for each in task.kernel.body:
            if each.access and each.access.storage is storage:
                if task.axis is None or each.row is not None:
                    return None
                one_row = [1 if axis == task.axis else extent for axis, extent in enumerate(task.kernel.extents)]
                low, high = reach_of(each, each.access, one_row)
                sizes.add(size if low >= 0 and high < (size := each.access.strides[task.axis]) else None)
    return sizes.pop() if len(sizes) == 1 else None


def chunk_for(chain: Chain, target: Target) -> int:
    """The fewest rows that make up for what each call reads anew, leaving enough chunks to share out."""
    if chain.extent == 1:
        return 1
    per_call = 0.0
    for task in chain.tasks:
        accesses = (each.access for each in task.kernel.body if each.access and each.access.storage)
        per_call += 100 + sum(task.kernel.footprint(x) for x in accesses if not x.strides[task.axis or 0]) / (
            4 if task.combiner else 8
        )
    total = sum(task.cycles for task in chain.tasks)
    most = ceil_div(chain.extent, 4 if total < 2_000_000 else 8)
    if per_call * chain.extent > total * most / 4:
        # Each call would spend much of its time reading the weights.
        most = max(most, min(_ROWS_OF_A_TILE, ceil_div(chain.extent, 2)))
    wanted = min(most, math.ceil(12 * per_call * chain.extent / total))
    if any(task.kernel.factors and task.axis == 0 and len(task.kernel.outer) == 2 for task in chain.tasks):
        wanted = max(wanted, min(most, _LEAST_ROWS_OF_A_TILE))
    if any(sums_batch_last(task.kernel) for task in chain.tasks):
        wanted = max(wanted, min(most, _ROWS_OF_A_TILE))
    if any(task.combiner for task in chain.tasks):
        wanted = max(wanted, chain.extent // _MOST_SUMMED_CHUNKS)
    first = chain.tasks[0]
    if first.axis in (len(first.kernel.outer) - 1, transposed_axis(first.kernel, target.lanes)):
        return min(chain.extent, ceil_div(wanted, target.lanes) * target.lanes)
    # A chunk that divides the rows saves compiling each kernel again for the remainder.
    divisors = [size for size in range(ceil_div(wanted, 2), min(2 * wanted, most) + 1) if chain.extent % size == 0]
    return min(divisors, key=lambda size: abs(math.log(size / wanted)), default=wanted)
