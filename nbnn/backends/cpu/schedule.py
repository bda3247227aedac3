"""Turns a plan into phases of independent chains, with a barrier after each.

All choices follow from shapes alone, so the number of threads changes no bit of the result.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, compress
from typing import NamedTuple

from nbnn.backends.cpu.borders import with_borders
from nbnn.backends.cpu.chain_assignment import Placer, cycles_of
from nbnn.backends.cpu.chains import Chain
from nbnn.backends.cpu.constant_weights import Prologue
from nbnn.backends.cpu.exactness import Need, needs_of
from nbnn.backends.cpu.exchanges import exchange_phase
from nbnn.backends.cpu.pairs import is_paired
from nbnn.backends.cpu.panels import column_factor, paired
from nbnn.backends.cpu.query_blocks import in_query_blocks
from nbnn.backends.cpu.recomputation import with_recomputing
from nbnn.backends.cpu.target import Target
from nbnn.backends.cpu.winograd import with_fewer_products
from nbnn.compiler import forms
from nbnn.compiler.digests import compiler_digest
from nbnn.compiler.exchanges import Exchange
from nbnn.compiler.kernel import Kernel, Storage
from nbnn.compiler.loop import Loop, Step, kernels_in
from nbnn.compiler.score_matrices import in_passes

# In cycles. A program or a loop's turn that is shorter stays on one thread.
_SMALL_PROGRAM = 150_000
_SMALL_INFERENCE = 20_000
_SMALL_TURN = 12_000


class Repeated(NamedTuple):
    loop: Loop
    phases: "list[Phase]"


# Independent chains, or else the phases of one turn of a loop.
Phase = list[Chain] | Repeated


def schedule(steps: Sequence[Step], target: Target, prologue: Prologue | None = None) -> list[Phase]:
    forms.renew(compiler_digest("nbnn.backends.cpu"))
    prologue = prologue or Prologue()
    steps = in_passes(steps, lambda each: in_query_blocks(each, target.lanes))
    needs = needs_of(steps, Need.CLOSENESS if prologue.storages else Need.UNKNOWN)
    # Dense layers gain from two caches for their weights. One image would be cut in strips, with barriers between.
    is_dense = all(len(kernel.inner) < 2 for kernel, _ in kernels_in(steps))
    return _schedule(
        steps, target, prologue, needs, _SMALL_INFERENCE if prologue.storages and is_dense else _SMALL_PROGRAM
    )


def _schedule(
    steps: Sequence[Step], target: Target, prologue: Prologue, needs: Mapping[Step, Need], least_shared: int
) -> list[Phase]:
    so_far = accumulate(cycles_of(kernel, target) * runs for kernel, runs in kernels_in(steps))
    serial = all(cycles < least_shared for cycles in so_far)
    phases: list[Phase] = []
    placer = Placer(target, serial, prologue)
    for original, (again, step) in zip(steps, with_recomputing(steps), strict=True):
        if isinstance(step, Exchange):
            phases += [*placer.phases(), exchange_phase(step)]
            placer = Placer(target, serial, prologue)
        elif isinstance(step, Loop):
            invariant = Prologue.of_loop(step)
            turn = _schedule(step.steps, target, invariant, {}, _SMALL_PROGRAM if serial else _SMALL_TURN)
            before, loop = invariant.before(step)
            placer.add_all(before)
            phases += [*placer.phases(), Repeated(loop, turn)]
            placer = Placer(target, serial, prologue)
        elif again or not prologue.takes(step):
            runs = tuple(map(prologue.runs_of, step.storages)), tuple(x in prologue.storages for x in step.storages)
            preparing, working = forms.rewritten_by_form(_rewritten, step, target.lanes, needs.get(original), *runs)
            wanted = {storage for kernel in preparing for storage in kernel.read_storages}
            early = [kernel for kernel in again if wanted.intersection(kernel.written_storages)]
            placer.add_all([*early, *preparing])
            placer.add_all([*(kernel for kernel in again if kernel not in early), *working], together_with=step)
    return [*phases, *placer.phases()]


def _rewritten(
    kernel: Kernel, lanes: int, need: Need | None, runs_of: Sequence[int], is_constant: Sequence[bool]
) -> tuple[list[Kernel], list[Kernel]]:
    """Kernels that prepare a product's weights, and kernels that then do its work. The lists follow its storages."""
    factor = column_factor(kernel)
    runs = runs_of[kernel.storages.index(factor.access.storage)] if factor and factor.access.storage else 1
    direct = paired(with_borders(kernel), lanes, runs, may_pad=True)
    preparing, working = with_fewer_products(
        kernel, lanes, need, set(compress(kernel.storages, is_constant)), is_paired(direct[-1])
    )
    if working == [kernel]:
        return [], direct
    return preparing, [each for part in working for each in paired(part, lanes, runs, may_pad=True)]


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
