"""Groups kernels into few launches, since on small models the launches are the cost.

Small kernels that follow each other row by row form a chain: one block takes a chunk of rows through them all. Chains
and other kernels of one level of dependency share a launch. Blocks never wait for each other, and all choices follow
from shapes and the card alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from nbnn.backends.cuda import chunks
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.launches import Launch, Repeated, Strand, fits
from nbnn.backends.cuda.products import ProductLayout
from nbnn.backends.cuda.routines import LAUNCH_WAITS, Layout, chunk_layout, own_layout, own_waits
from nbnn.backends.cuda.score_folds import can_fold, in_score_folds
from nbnn.backends.cuda.score_tiles import ScoreLayout
from nbnn.backends.cuda.source import BLOCK, VECTOR_BYTES
from nbnn.backends.cuda.tensor_cores import precision_of
from nbnn.compiler.fusion import Dependencies
from nbnn.compiler.kernel import Kernel, Storage
from nbnn.compiler.loop import Loop, Step, kernels_in
from nbnn.compiler.narrowing import narrowed
from nbnn.compiler.partial_folds import split_folds
from nbnn.compiler.score_matrices import in_passes

# A kernel may be this much slower in a chain than on its own, which is less than the launch that it saves.
_SPARE_WAITS = LAUNCH_WAITS - 1
# The launches of a loop also cost Python's time at each turn, so its one launch may be this many times the work.
_LOOP_ALLOWANCE = 2


@dataclass(eq=False)
class _Chain:
    level: int
    steps: list[Step]
    waits: dict[int, float] = field(default_factory=dict)
    """For each number of chunks that suits all its kernels. If there is none, it has one step and takes no more."""
    layout: Layout | None = None
    """That of a kernel that is better off uncut, for as long as it stays alone."""

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]

    @property
    def needs_own_launch(self) -> bool:
        return isinstance(self.layout, ProductLayout | ScoreLayout) and self.layout.needs_own_launch


def schedule(steps: Sequence[Step], card: Card) -> list[Launch | Repeated]:
    precisions = (precision_of(kernel) for kernel, _ in kernels_in(steps))
    if card.has_tensor_cores and any(each and each.form is Form.BFLOAT16 for each in precisions):
        steps = narrowed(steps) if card.allows(Form.BFLOAT16) else steps
    return _scheduled(in_passes(steps, in_score_folds, partial(can_fold, card=card)), card)


def _scheduled(steps: Sequence[Step], card: Card) -> list[Launch | Repeated]:
    # The folds of a chain have lanes.
    shares = card.allows(Form.LANES) and card.allows(Form.SHARED_LAUNCHES)
    scheduler = _Scheduler(card, shares)
    for step in steps:
        scheduler.add(step if isinstance(step, Loop) else step.coalesced())
    levels: defaultdict[int, list[_Chain]] = defaultdict(list)
    for chain in dict.fromkeys(scheduler.chains[step] for step in scheduler.steps):
        levels[chain.level].append(chain)
    found: list[Launch | Repeated] = []
    for level in range(len(levels)):
        chains = levels[level]
        sharing = [chain for chain in chains if not chain.needs_own_launch]
        if level + 1 in levels and all(scheduler.needed_at[step] > level + 1 for x in sharing for step in x.steps):
            # They can wait for a launch that has to be made anyway.
            levels[level + 1] += sharing
            chains = [chain for chain in chains if chain.needs_own_launch]
        for together in [chains] if shares else [[chain] for chain in chains]:
            found += _side_by_side(together, card, shares)
    return found


class _Scheduler:
    def __init__(self, card: Card, shares: bool) -> None:
        self._card, self._most_work = card, chunks.MOST_WORK * shares
        self.steps: list[Step] = []
        self.chains: dict[Step, _Chain] = {}
        self.needed_at: defaultdict[Step, float] = defaultdict(lambda: math.inf)
        """The first level at which another chain waits for a step."""
        self._dependencies = Dependencies()

    def add(self, step: Step) -> None:
        if isinstance(step, Loop):
            self._start(step, {}, None)
            return
        layout = own_layout(step, self._card)
        if isinstance(layout, ScoreLayout):
            self._start(step, {}, layout)
            return
        limit = own_waits(step, layout) + _SPARE_WAITS * (layout.parts == 1)
        waits = {n: each for n, each in chunks.waits_by_chunks(step, self._most_work).items() if each <= limit}
        if waits and self._join(step, waits):
            return
        if layout.parts == 1 or waits:
            self._start(step, waits, layout if layout.parts == 1 else None)
        else:
            in_parts, rest = split_folds(step, layout.parts)
            self._start(in_parts, {}, layout)
            self.add(rest)

    def _latest(self, step: Step) -> tuple[int, list[Step]]:
        """The last level that a step waits for, and what it waits for there."""
        before = [self.steps[number] for number in sorted(self._dependencies.of(step))]
        level = max((self.chains[each].level for each in before), default=-1)
        return level, [each for each in before if self.chains[each].level == level]

    def _start(self, step: Step, waits: dict[int, float], layout: Layout | None) -> None:
        self._record(step, _Chain(self._latest(step)[0] + 1, [step], waits, layout))

    def _join(self, kernel: Kernel, waits: dict[int, float]) -> bool:
        """Put the kernel behind the chains that it waits for, which become one, if it can follow them by chunks."""
        level, latest = self._latest(kernel)
        chains = list(dict.fromkeys(self.chains[each] for each in latest))
        if not chains or not all(chain.waits for chain in chains):
            return False
        kernels = [each for chain in chains for each in chain.kernels]
        pairs = [(each, storage) for each in kernels if each in latest for storage in _passed(each, kernel)]
        together = {}
        for count, own in waits.items():
            times = [chain.waits[count] for chain in chains if count in chain.waits]
            # Chains that ran side by side would now take turns.
            pays = len(times) == len(chains) and sum(times) - max(times) <= _SPARE_WAITS
            if pays and all(chunks.stay_apart([(each, storage), (kernel, storage)], count) for each, storage in pairs):
                together[count] = sum(times) + own
        if not together or not _fit_one_launch([*kernels, kernel]):
            return False
        joined = _Chain(level, [*kernels, kernel], together)
        self.chains |= dict.fromkeys(kernels, joined)
        self._record(kernel, joined)
        return True

    def _record(self, step: Step, chain: _Chain) -> None:
        self.chains[step] = chain
        for earlier in map(self.steps.__getitem__, self._dependencies.of(step)):
            if self.chains[earlier] is not chain:
                self.needed_at[earlier] = min(self.needed_at[earlier], chain.level)
        self._dependencies.record(step, len(self.steps))
        self.steps.append(step)


def _passed(earlier: Kernel, later: Kernel) -> set[Storage]:
    """The storages that one of the two writes and the other reads."""
    pairs = ((earlier, later), (later, earlier))
    return {each for writer, reader in pairs for each in writer.written_storages if each in reader.read_storages}


def _fit_one_launch(kernels: Sequence[Kernel]) -> bool:
    storages = {storage for kernel in kernels for storage in kernel.storages}
    return fits(len(storages), 4 * BLOCK * sum(len(kernel.folds) for kernel in kernels), len(kernels))


def _side_by_side(chains: Sequence[_Chain], card: Card, shares: bool) -> Iterator[Launch | Repeated]:
    shared: list[Strand] = []
    # Blocks tend to start in order, so those with the most to do come first.
    for chain in sorted(chains, key=lambda chain: -len(chain.steps)):
        first, layout = chain.steps[0], chain.layout
        if isinstance(first, Loop):
            if not shares or (strand := _in_one_launch(first, card)) is None:
                yield Repeated(first, _scheduled(first.steps, _inside(first, card)))
                continue
        elif layout is None:
            strand = _in_chunks(chain.kernels, chain.waits)
        elif chain.needs_own_launch or (isinstance(layout, ProductLayout) and len(chains) == 1):
            yield Launch([Strand([layout.routine(first)])])
            continue
        elif isinstance(layout, ProductLayout):
            strand = Strand([layout.in_full_blocks().routine(first)])
        else:
            strand = Strand([layout.routine(first)])
        if shared and not Launch([*shared, strand]).fits:
            yield Launch(shared)
            shared = []
        shared.append(strand)
    if shared:
        yield Launch(shared)


def _inside(loop: Loop, card: Card) -> Card:
    def is_aligned(whole: Storage, *elements: int) -> bool:
        return whole not in card.unaligned and not any(each * whole.dtype.itemsize % VECTOR_BYTES for each in elements)

    return replace(card, unaligned=frozenset(each for each, window in loop.windows.items() if not is_aligned(*window)))


def _in_chunks(kernels: Sequence[Kernel], waits: dict[int, float], loop: Loop | None = None) -> Strand:
    count = min(waits, key=lambda count: (waits[count], -count))
    return Strand([chunk_layout(kernel, count).routine(kernel) for kernel in kernels], loop)


def _in_one_launch(loop: Loop, card: Card) -> Strand | None:
    """If the rows of a loop never meet, each block can take its own through every turn."""
    kernels = [step.coalesced() for step in loop.steps if isinstance(step, Kernel)]
    if not kernels or len(kernels) < len(loop.steps) or not _fit_one_launch(kernels):
        return None
    whole = Strand((), loop).outside
    uses = defaultdict(list)
    for kernel in kernels:
        for storage in kernel.storages:
            uses[whole(storage)].append((kernel, storage))
    # The windows on a written array are whole rows of it, so an element has the same place in each that shows it.
    written = {whole(storage) for kernel in kernels for storage in kernel.written_storages}
    limit = _LOOP_ALLOWANCE * sum(own_waits(kernel, own_layout(kernel, card)) + LAUNCH_WAITS for kernel in kernels)
    options = [chunks.waits_by_chunks(kernel, _LOOP_ALLOWANCE * chunks.MOST_WORK) for kernel in kernels]
    waits = {count: sum(each[count] for each in options) for count in set(options[0]).intersection(*options)}
    waits = {n: x for n, x in waits.items() if x <= limit and all(chunks.stay_apart(uses[each], n) for each in written)}
    return _in_chunks(kernels, waits, loop) if waits else None
