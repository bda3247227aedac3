"""Cuts the kernels of a phase along a second axis, where it has too few pieces for the machine's threads.

A slice computes whole results, each with its terms in the same order as before. So the bits stay those of any other
number of threads, while a machine with few cores keeps its long chains, whose rows stay in the cache.
"""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest

from nbnn.backends.cpu.calls import call_for
from nbnn.backends.cpu.chains import Chain, Task
from nbnn.backends.cpu.routines import routine_of
from nbnn.backends.cpu.schedule import Phase, Repeated, chains_in
from nbnn.backends.cpu.target import Target
from nbnn.backends.cpu.tiling import best_axis, choose_tiling, transposed_axis
from nbnn.compiler.kernel import Kernel, Storage
from nbnn.graph.shapes import ceil_div

_BARRIER_CYCLES = 4000
_CYCLES_OF_A_CALL, _ELEMENTS_A_CYCLE = 200, 8
# Slices lose some use of the cache, which their count of cycles leaves out.
_LEAST_GAIN = 1.1
_MOST_ROUNDS = 3


def cycles_on(threads: int, phases: Sequence[Phase]) -> float:
    """How long the phases take, if each piece goes to the thread that is free first."""
    total = 0.0
    for phase in phases:
        if isinstance(phase, Repeated):
            total += phase.loop.turns * cycles_on(threads, phase.phases)
            continue
        ends = [0.0] * threads
        for _, cycles in sorted(piece for chain in phase for piece in _pieces(chain)):
            heapq.heapreplace(ends, ends[0] + cycles)
        total += max(ends) + _BARRIER_CYCLES
    return total


def _pieces(chain: Chain) -> Iterator[tuple[float, float]]:
    """The place of each within its chain, and its cycles."""
    of_a_row = sum(task.cycles for task in chain.tasks) / chain.extent
    for number, (first, end) in enumerate(chain.bounds):
        yield number / chain.pieces, of_a_row * (min(end * chain.chunk, chain.extent) - first * chain.chunk)


def in_slices(phases: Sequence[Phase], target: Target, threads: int) -> list[Phase]:
    if all(chain.pieces == 1 for chain, _ in chains_in(phases)):
        return list(phases)  # The schedule found it too small to share.
    slicer, result = _Slicer(target, threads), list[Phase]()
    for phase in phases:
        if isinstance(phase, Repeated):
            result.append(phase._replace(phases=in_slices(phase.phases, target, threads)))
            continue
        wanted = cycles_on(threads, [phase]) / _LEAST_GAIN
        if sum(task.cycles for chain in phase for task in chain.tasks) / threads + 2 * _BARRIER_CYCLES < wanted:
            stages = zip_longest(*map(slicer.stages, phase), fillvalue=list[Chain]())
            sliced = [[chain for chains in stage for chain in chains] for stage in stages]
            result += sliced if cycles_on(threads, sliced) < wanted else [phase]
        else:
            result.append(phase)
    return result


class _Slicer:
    def __init__(self, target: Target, threads: int) -> None:
        self._target, self._threads = target, threads
        self._orders: dict[Hashable, Hashable] = {}

    def stages(self, chain: Chain) -> list[list[Chain]]:
        """What runs in place of a chain, with a barrier after each list. Tasks that stay whole stay together."""
        if any(routine_of(task.kernel) for task in chain.tasks):
            return [[chain]]
        if chain.private:
            return [self._slices(chain, chain.tasks[-1], chain.tasks[:-1]) or [chain]]
        stages: list[list[Chain]] = []
        sliced = {task: self._slices(chain, task, []) for task in chain.tasks}
        for is_sliced, group in groupby(chain.tasks, lambda task: bool(sliced[task])):
            tasks = list(group)
            stages += map(sliced.__getitem__, tasks) if is_sliced else [[chain.with_tasks(tasks)]]
        return stages

    def _slices(self, chain: Chain, task: Task, packing: Sequence[Task]) -> list[Chain]:
        """A chain for each slice of the task, if any cut gains. Each does the `packing` for itself."""
        whole = cycles_on(self._threads, [[chain.with_tasks([*packing, task])]]) / _LEAST_GAIN - 2 * _BARRIER_CYCLES
        cuts = self._cuts(chain, task, sum(each.cycles for each in packing)) if whole > 0 else ()
        for cycles, axis, size, extra in sorted(cuts):
            if cycles > whole:
                break
            extent, slices = task.kernel.outer[axis], []
            for start in range(0, extent, size):
                turns = min(size, extent - start)
                moved = None if task.axis is None else task.axis - (turns == 1 and axis < task.axis)
                share = task.cycles * turns / extent + extra
                slices.append(Task(task.kernel.resized(axis, turns, start), moved, share, task.combiner))
            chains = [_with_own_panels(chain, [*packing, each]) for each in slices]
            if all(
                self._order_of_terms(each.tasks[-1]) == self._order_of_terms(task) for each in (chains[0], chains[-1])
            ):
                return chains
        return []

    def _cuts(self, chain: Chain, task: Task, packing: float) -> Iterator[tuple[float, int, int, float]]:
        """Each as its cycles on all threads, its axis, the turns of a slice, and the cycles that a slice adds."""
        kernel, lanes = task.kernel, self._target.lanes
        in_vectors = best_axis(kernel, lanes)[1], transposed_axis(kernel, lanes)
        extents = [chain.chunk if axis == task.axis else extent for axis, extent in enumerate(kernel.extents)]
        one_chunk = Kernel(tuple(extents), (), ())
        accesses = {each.access for each in kernel.body if each.access and each.access.storage}
        for axis, extent in enumerate(kernel.outer):
            read_again = sum(one_chunk.footprint(each) for each in accesses if not each.strides[axis])
            extra = chain.chunks * (_CYCLES_OF_A_CALL + read_again / _ELEMENTS_A_CYCLE)
            unit = lanes * (2 if kernel.factors else 1) if axis in in_vectors else 1
            counts = (rounds * self._threads // chain.pieces for rounds in range(1, _MOST_ROUNDS + 1))
            for size in {ceil_div(extent, count * unit) * unit for count in counts if count and axis != task.axis}:
                share = (task.cycles * size / extent + extra + packing) / chain.chunks
                rounds = ceil_div(chain.pieces * ceil_div(extent, size), self._threads)
                if size < extent:
                    yield rounds * ceil_div(chain.chunks, chain.pieces) * share, axis, size, extra

    def _order_of_terms(self, task: Task) -> list[Hashable]:
        """For the first chunk and the last: all about its tiles that decides how its folds round."""
        orders = []
        for rows in (task.chain.chunk, task.chain.last_rows) if task.kernel.folds else ():
            kernel = call_for(task, rows, {}).kernel
            if kernel.content not in self._orders:
                (axis, lanes, tile, *_), rank = choose_tiling(kernel, self._target), len(kernel.outer)
                in_lanes = (axis - rank, lanes) if axis is not None and axis >= rank else None
                self._orders[kernel.content] = kernel.inner, tile[rank:], in_lanes
            orders.append(self._orders[kernel.content])
        return orders


def _with_own_panels(chain: Chain, tasks: Sequence[Task]) -> Chain:
    own: dict[Storage | None, Storage] = {each: replace(each) for each in chain.private}

    def renamed(task: Task) -> Task:
        kernel = task.kernel.with_accesses(lambda x: x._replace(storage=own.get(x.storage, x.storage)))
        return Task(kernel, task.axis, task.cycles, task.combiner)

    result = chain.with_tasks(map(renamed, tasks) if own else tasks)
    result.private = set(own.values())
    return result
