"""Groups kernels into chains that a thread takes a few rows through, and chains into phases between barriers.

While a row passes through a chain it stays in the cache. All choices follow from shapes alone, so the number of threads
changes no bit of the result.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from nbnn.backends.cpu.packing import column_factor, in_panels, packed, panel_by_panel
from nbnn.backends.cpu.recomputing import with_recomputing
from nbnn.backends.cpu.rounding import Need, needs_of
from nbnn.backends.cpu.steady import Prologue
from nbnn.backends.cpu.target import Target
from nbnn.backends.cpu.tiling import best_axis, transposed_axis
from nbnn.backends.cpu.winograd import with_fewer_products
from nbnn.compiler.fusion import Dependencies
from nbnn.compiler.kernel import Access, Kernel, Storage
from nbnn.compiler.loop import Loop, Step, kernels_in
from nbnn.compiler.splitting import split_folds
from nbnn.graph.shapes import ceil_div

# In cycles. Below these, passing data between cores costs more than a second core saves.
_SMALL_PROGRAM = 150_000
_SMALL_TURN = 12_000
_SMALL_KERNEL = 8_000
# A factor beyond this many bytes would not stay in the second-level cache beside the rest.
_LARGE_FACTOR = 600_000
_MOST_PARTIAL_SUMS = 16
_MOST_PIECES = 32
_ROWS_OF_A_TILE = 12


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
    private: set[Storage] = field(default_factory=set)
    """Storages that already have the size of one chunk."""

    @property
    def chunks(self) -> int:
        return ceil_div(self.extent, self.chunk)

    @property
    def pieces(self) -> int:
        return min(self.chunks, _MOST_PARTIAL_SUMS if any(task.combiner for task in self.tasks) else _MOST_PIECES)

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        task.chain = self


class Repeated(NamedTuple):
    loop: Loop
    phases: "list[Phase]"


# Independent chains, or else the phases of one turn of a loop.
Phase = list[Chain] | Repeated


def schedule(steps: Sequence[Step], target: Target, prologue: Prologue | None = None) -> list[Phase]:
    prologue = prologue or Prologue()
    needs = needs_of(steps, Need.CLOSENESS if prologue.storages else Need.TIES)
    return _schedule(steps, target, prologue, needs, _SMALL_PROGRAM)


def _schedule(
    steps: Sequence[Step], target: Target, prologue: Prologue, needs: Mapping[Step, Need], least_shared: int
) -> list[Phase]:
    so_far = accumulate(_cycles(kernel, target) * runs for kernel, runs in kernels_in(steps))
    serial = all(cycles < least_shared for cycles in so_far)
    phases: list[Phase] = []
    scheduler = _Scheduler(target, serial, prologue)
    for original, (again, step) in zip(steps, with_recomputing(steps), strict=True):
        if isinstance(step, Loop):
            invariant = Prologue.of_loop(step)
            turn = _schedule(step.steps, target, invariant, {}, _SMALL_PROGRAM if serial else _SMALL_TURN)
            before, loop = invariant.before(step)
            scheduler.add_all(before)
            phases += [*_phases(scheduler.tasks, target), Repeated(loop, turn)]
            scheduler = _Scheduler(target, serial, prologue)
        elif again or not prologue.takes(step):
            preparing, working = with_fewer_products(step, target.lanes, needs.get(original), prologue.storages)
            scheduler.add_all(preparing)
            scheduler.add_all([*again, *working], together_with=step)
    return [*phases, *_phases(scheduler.tasks, target)]


def storages_in(phases: Sequence[Phase]) -> set[Storage]:
    loops = (phase.loop for phase in phases if isinstance(phase, Repeated))
    wholes = {window.whole for loop in loops for window in loop.windows.values()}
    return wholes.union(*(task.kernel.storages for chain, _ in chains_in(phases) for task in chain.tasks))


def chains_in(phases: Sequence[Phase]) -> Iterator[tuple[Chain, int]]:
    """Each chain, with the number of times that it runs."""
    for phase in phases:
        if isinstance(phase, Repeated):
            yield from ((chain, runs * phase.loop.turns) for chain, runs in chains_in(phase.phases))
        else:
            yield from ((chain, 1) for chain in phase)


def _phases(tasks: Sequence[Task], target: Target) -> list[list[Chain]]:
    chains = list(dict.fromkeys(task.chain for task in tasks))
    phases: list[list[Chain]] = [[] for _ in range(max((chain.phase + 1 for chain in chains), default=0))]
    for chain in sorted(chains, key=lambda chain: chain.phase):
        chain.chunk = chain.chunk or _chunk(chain, target)
        for combiner in (task.combiner for task in chain.tasks if task.combiner):
            for partial in combiner.kernel.read_storages:
                if any(partial in task.kernel.written_storages for task in chain.tasks if task.combiner is combiner):
                    partial.size = partial.size // _MOST_PARTIAL_SUMS * chain.pieces
            combiner.kernel = combiner.kernel.resized(len(combiner.kernel.outer), chain.pieces)
        phases[chain.phase].append(chain)
    return phases


def _cycles(kernel: Kernel, target: Target, runs: int = 1) -> float:
    return best_axis(packed(kernel.coalesced(), target.lanes, runs)[-1], target.lanes)[0]


class _Scheduler:
    def __init__(self, target: Target, serial: bool, prologue: Prologue) -> None:
        self.target, self.serial, self.prologue = target, serial, prologue
        self.tasks: list[Task] = []
        self.dependencies = Dependencies()
        self._also_after: set[int] = set()

    def add_all(self, kernels: Sequence[Kernel], together_with: Kernel | None = None) -> None:
        """Kernels that stand for `together_with` start no sooner than it could, so their temporaries live briefly."""
        self._also_after = self.dependencies.of(together_with) if together_with and len(kernels) > 1 else set()
        for kernel in kernels:
            self.add(kernel)

    def add(self, kernel: Kernel) -> None:
        if self.prologue.takes(kernel):
            return
        factor = column_factor(kernel)
        runs = self.prologue.runs_of(factor and factor.access.storage)
        cost = _cycles(kernel, self.target, runs)
        if not self.serial and cost >= _SMALL_KERNEL and runs == 1 and _sums_over_rows(kernel):
            *packing, kernel = packed(kernel, self.target.lanes, runs)
            for each in packing:
                self.add(each)
            partial, combine = split_folds(kernel, _MOST_PARTIAL_SUMS, "accumulate")
            task = self._place(partial, cost, [len(kernel.outer)])
            task.combiner = self._place_by_rows(combine, _cycles(combine, self.target))
        elif factor and factor.nbytes > _LARGE_FACTOR and not (kernel.outer[1:] and factor.access.strides[0]):
            self._place_by_columns(kernel, cost, factor.nbytes, runs)
        else:
            *packing, kernel = packed(kernel, self.target.lanes, runs)
            for each in packing:
                self.add(each)
            self._place_by_rows(kernel, cost)

    def _place_by_columns(self, kernel: Kernel, cost: float, nbytes: int, runs: int) -> None:
        """Each piece keeps one panel of the large factor in its cache, and runs all rows past it."""
        columns, panel = kernel.outer[-1], self.target.lanes * (4 if self.target.registers > 16 else 2)
        if panel > 2 * self.target.lanes and (nbytes * panel // columns > _LARGE_FACTOR or columns < 4 * panel):
            panel //= 2
        if columns <= panel:
            self._place_by_rows(kernel, cost)
            return
        if runs > 1 and columns >= 2 * panel:
            last, whole = len(kernel.outer) - 1, columns - columns % panel
            packer, panels = in_panels(kernel.resized(last, whole), panel)
            self.add(packer)
            self._place(panels, cost, [0])
            if whole < columns:
                self.add(kernel.resized(last, columns - whole, whole))
            return
        before = self._before(kernel)
        chain = Chain(max((task.chain.phase + 1 for task in before), default=0), columns, chunk=panel)
        *packing, kernel = panel_by_panel(kernel, panel)
        for each in packing:
            chain.private.update(each.written_storages)
            self._record(Task(each, len(each.outer) - 1, 0), chain)
        self._record(Task(kernel, len(kernel.outer) - 1, cost), chain)

    def _place_by_rows(self, kernel: Kernel, cost: float) -> Task:
        if self.serial or not kernel.outer:
            return self._place(kernel, cost, [None])
        if cost < _SMALL_KERNEL:
            return self._place(kernel, cost, [0, None])
        if kernel.outer[0] >= 4 or self._chains_to_join(Task(kernel, 0, cost)):
            return self._place(kernel, cost, [0])
        kernel = kernel.coalesced()
        return self._place(kernel, cost, [max(range(len(kernel.outer)), key=lambda axis: min(kernel.outer[axis], 4))])

    def _before(self, kernel: Kernel) -> list[Task]:
        return [self.tasks[number] for number in sorted(self.dependencies.of(kernel) | self._also_after)]

    def _chains_to_join(self, task: Task) -> list[Chain]:
        """The chains of the latest phase that the task waits for, if it can follow them row by row."""
        before = self._before(task.kernel)
        phase = max((each.chain.phase for each in before), default=0)
        latest = [each for each in before if each.chain.phase == phase]
        return list(dict.fromkeys(each.chain for each in latest)) if all(_follows(task, x) for x in latest) else []

    def _place(self, kernel: Kernel, cost: float, axes: Sequence[int | None]) -> Task:
        """Join a chain by one of the axes, or else start one by the last."""
        for axis in axes:
            task = Task(kernel, axis, cost)
            if chains := self._chains_to_join(task):
                for other in (each for chain in chains[1:] for each in chain.tasks):
                    chains[0].add(other)
                return self._record(task, chains[0])
        phase = max((each.chain.phase + 1 for each in self._before(kernel)), default=0)
        return self._record(task, Chain(phase, 1 if axis is None else kernel.extents[axis]))

    def _record(self, task: Task, chain: Chain) -> Task:
        chain.add(task)
        self.dependencies.record(task.kernel, len(self.tasks))
        self.tasks.append(task)
        return task


def _sums_over_rows(kernel: Kernel) -> bool:
    """Whether it adds up a batch, as a weight's gradient does, into a result small enough to keep many copies of."""
    if not kernel.folds or any(kernel.body[fold].number != "add" for fold in kernel.folds):
        return False
    loads = [access for place in kernel.summands if (access := kernel.body[place].access)]
    if not loads or math.prod(kernel.outer) > 2**20:
        return False
    # Partial sums beyond the second-level cache take many terms to pay for.
    if math.prod(kernel.inner) < (64 if not kernel.factors else 1024 if math.prod(kernel.outer) < 50_000 else 4096):
        return False
    main, rank = loads[0] if kernel.factors else max(loads, key=kernel.footprint), len(kernel.outer)
    return all(abs(stride) < abs(main.strides[rank]) for stride in main.strides[:rank])


def _follows(task: Task, earlier: Task) -> bool:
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
                reaches = list(_reaches(task.kernel, each.access, task.axis))
                low, high = (each.access.offset + sum(pick(x, 0) for x in reaches) for pick in (min, max))
                sizes.add(size if low >= 0 and high < (size := each.access.strides[task.axis]) else None)
    return sizes.pop() if len(sizes) == 1 else None


def _reaches(kernel: Kernel, access: Access, cut: int) -> Iterator[int]:
    for axis, (stride, extent) in enumerate(zip(access.strides, kernel.extents, strict=True)):
        if axis != cut:
            yield stride * (extent - 1)


def _chunk(chain: Chain, target: Target) -> int:
    """The fewest rows that make up for what each call reads anew, leaving enough chunks to share out."""
    if chain.extent == 1:
        return 1
    per_call = 0.0
    for task in chain.tasks:
        accesses = (each.access for each in task.kernel.body if each.access and each.access.storage)
        per_call += 100 + sum(task.kernel.footprint(x) for x in accesses if not x.strides[task.axis or 0]) / 8
    total = sum(task.cycles for task in chain.tasks)
    most = ceil_div(chain.extent, 4 if total < 2_000_000 else 8)
    if per_call * chain.extent > total * most / 4:
        # Each call would spend much of its time reading the weights.
        most = max(most, min(_ROWS_OF_A_TILE, ceil_div(chain.extent, 2)))
    wanted = min(most, math.ceil(12 * per_call * chain.extent / total))
    first = chain.tasks[0]
    if first.axis in (len(first.kernel.outer) - 1, transposed_axis(first.kernel, target.lanes)):
        return min(chain.extent, ceil_div(wanted, target.lanes) * target.lanes)
    # A chunk that divides the rows saves compiling each kernel again for the remainder.
    divisors = [size for size in range(ceil_div(wanted, 2), min(2 * wanted, most) + 1) if chain.extent % size == 0]
    return min(divisors, key=lambda size: abs(math.log(size / wanted)), default=wanted)
