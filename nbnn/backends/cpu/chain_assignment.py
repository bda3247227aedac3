"""Puts each kernel into a chain, and decides along which axis it is shared out."""

import math
from collections.abc import Sequence

from nbnn.backends.cpu.borders import sums_batch_last
from nbnn.backends.cpu.chains import MOST_PARTIAL_SUMS, Chain, Task, chunk_for, follows, pieces_for
from nbnn.backends.cpu.constant_weights import Prologue
from nbnn.backends.cpu.pairs import is_paired
from nbnn.backends.cpu.panels import (
    LARGE_FACTOR,
    ColumnFactor,
    column_factor,
    in_panels,
    packed,
    panel_by_panel,
    with_rows_in_order,
)
from nbnn.backends.cpu.routines import routine_of
from nbnn.backends.cpu.target import Target
from nbnn.backends.cpu.tiling import best_axis
from nbnn.compiler.forms import by_form
from nbnn.compiler.fusion import Dependencies
from nbnn.compiler.kernel import Kernel
from nbnn.compiler.partial_folds import split_folds

# In cycles. Below this, passing data between cores costs more than a second core saves.
_SMALL_KERNEL = 8_000
_BYTES_A_CYCLE = 32
_FEW_ROWS = 256


def cycles_of(kernel: Kernel, target: Target, runs: int = 1) -> float:
    return routine.cycles if (routine := routine_of(kernel)) else by_form(_cycles_of, kernel, target, runs)


def _cycles_of(kernel: Kernel, target: Target, runs: int) -> float:
    factor = column_factor(kernel)
    computing = best_axis(packed(kernel.coalesced(), target.lanes, runs)[-1], target.lanes)[0]
    return max(computing, factor.nbytes / _BYTES_A_CYCLE if factor else 0)


class Placer:
    def __init__(self, target: Target, serial: bool, prologue: Prologue) -> None:
        self.target, self.serial, self.prologue = target, serial, prologue
        self.tasks: list[Task] = []
        self.dependencies = Dependencies()
        self._also_after: set[int] = set()
        self._has_many_weights = sum(each.nbytes for each in prologue.storages) > 8 * LARGE_FACTOR

    def add_all(self, kernels: Sequence[Kernel], together_with: Kernel | None = None) -> None:
        """Kernels that stand for `together_with` start no sooner than it could, so their temporaries live briefly."""
        self._also_after = set()
        for kernel in kernels:
            if together_with and len(kernels) > 1:
                self._also_after = self.dependencies.of(together_with) | self.dependencies.of(kernels[-1])
            self.add(kernel)

    def add(self, kernel: Kernel) -> None:
        if self.prologue.takes(kernel):
            return
        factor = column_factor(kernel)
        runs = self.prologue.runs_of(factor and factor.access.storage)
        cost = cycles_of(kernel, self.target, runs)
        if routine_of(kernel):
            self._place_apart(kernel, cost)
        elif not self.serial and cost >= _SMALL_KERNEL and runs == 1 and _sums_over_rows(kernel):
            *packing, kernel = packed(kernel, self.target.lanes, runs)
            for each in packing:
                self.add(each)
            partial, combine = split_folds(kernel, MOST_PARTIAL_SUMS, "accumulate")
            task = self._place(partial, cost, [len(kernel.outer)])
            task.combiner = self._place_by_rows(combine, cycles_of(combine, self.target))
        elif factor and self._is_large(factor, kernel, runs) and not (kernel.outer[1:] and factor.access.strides[0]):
            *transposing, kernel = with_rows_in_order(kernel)
            for each in transposing:
                self.add(each)
            self._place_by_columns(kernel, cost, factor.nbytes, runs)
        else:
            *packing, kernel = packed(kernel, self.target.lanes, runs)
            for each in packing:
                self.add(each)
            self._place_by_rows(kernel, cost)

    def _is_large(self, factor: ColumnFactor, kernel: Kernel, runs: int) -> bool:
        """Smaller ones too are best read by one thread, if they come from afar for a few rows, or are packed anew."""
        is_streamed = runs > 1 and factor.reuse <= _FEW_ROWS <= kernel.outer[-1] and self._has_many_weights
        is_fresh = runs == 1 and is_paired(kernel) and not sums_batch_last(kernel)
        return factor.nbytes > LARGE_FACTOR // (4 if is_streamed else 2 if is_fresh else 1)

    def _place_apart(self, routine: Kernel, cost: float) -> None:
        phase = max((task.chain.phase + 1 for task in self._before(routine)), default=0)
        chain = Chain(phase, math.prod(routine.outer), chunk=1, private={routine.written_storages[0]})
        self._record(Task(routine, 0 if routine.outer else None, cost), chain)

    def _place_by_columns(self, kernel: Kernel, cost: float, nbytes: int, runs: int) -> None:
        """Each piece keeps one panel of the large factor in its cache, and runs all rows past it."""
        columns, panel = kernel.outer[-1], self.target.lanes * (4 if self.target.registers > 16 else 2)
        if panel > 2 * self.target.lanes and (nbytes * panel // columns > LARGE_FACTOR or columns < 4 * panel):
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
            self._record(Task(each, len(each.outer) - 1, best_axis(each, self.target.lanes)[0]), chain)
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
        return list(dict.fromkeys(each.chain for each in latest)) if all(follows(task, x) for x in latest) else []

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

    def phases(self) -> list[list[Chain]]:
        chains = list(dict.fromkeys(task.chain for task in self.tasks))
        phases: list[list[Chain]] = [[] for _ in range(max((chain.phase + 1 for chain in chains), default=0))]
        for chain in sorted(chains, key=lambda chain: chain.phase):
            chain.chunk = chain.chunk or chunk_for(chain, self.target)
            chain.pieces = pieces_for(chain)
            for task in chain.tasks:
                if combiner := task.combiner:
                    for partial in task.kernel.written_storages:
                        partial.size = partial.size // MOST_PARTIAL_SUMS * chain.pieces
                    combiner.kernel = combiner.kernel.resized(len(combiner.kernel.outer), chain.pieces)
            phases[chain.phase].append(chain)
        return phases


def _sums_over_rows(kernel: Kernel) -> bool:
    """Whether it adds up a batch, as a weight's gradient does, into a result small enough to keep many copies of."""
    if not kernel.folds or any(kernel.body[fold].number != "add" for fold in kernel.folds):
        return False
    loads = [access for place in kernel.summands if (access := kernel.body[place].access)]
    if not loads or math.prod(kernel.outer) > 2**20:
        return False
    # Partial sums beyond the second-level cache take many terms to pay for.
    many = 2048 if is_paired(kernel) else 4096
    if math.prod(kernel.inner) < (64 if not kernel.factors else 1024 if math.prod(kernel.outer) < 50_000 else many):
        return False
    main, rank = loads[0] if kernel.factors else max(loads, key=kernel.footprint), len(kernel.outer)
    return all(abs(stride) < abs(main.strides[rank]) for stride in main.strides[:rank])
