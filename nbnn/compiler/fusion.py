"""Merges kernels that run over the same points, and drops the stores that nobody then reads."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from operator import mul

from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.loop import Loop, Step
from nbnn.graph.node import topological

_LONGEST_BODY = 200
# On a GPU each fold takes 1 KiB of shared memory, of which a block has 48.
_MOST_FOLDS = 32
# A product's last axis is tiled in registers, and is split only into pieces that still fill a tile.
_NARROWEST_SPLIT = 32
_SIBLINGS_TRIED = 3


class Dependencies:
    """Finds, for each kernel in turn, the earlier ones that it must follow."""

    def __init__(self) -> None:
        self.readers: defaultdict[Storage, list[int]] = defaultdict(list)
        self.writers: defaultdict[Storage, list[int]] = defaultdict(list)

    def of(self, kernel: Step) -> set[int]:
        before = {writer for storage in kernel.read_storages for writer in self.writers[storage]}
        overwritten = (storage for storage in kernel.written_storages if not storage.is_temporary)
        return before | {reader for storage in overwritten for reader in self.readers[storage]}

    def record(self, kernel: Step, number: int) -> None:
        for storage in kernel.read_storages:
            self.readers[storage].append(number)
        for storage in kernel.written_storages:
            self.writers[storage].append(number)


@dataclass
class _Group:
    kernel: Step
    before: set[int] = field(default_factory=set)
    after: set[int] = field(default_factory=set)
    ancestors: int = 0
    """A bit for each group that must run earlier."""


def fuse(kernels: Sequence[Step]) -> list[Step]:
    groups: list[_Group] = []
    dependencies = Dependencies()
    scalars: list[int] = []
    for kernel in kernels:
        before = dependencies.of(kernel)
        ancestors = 0
        for number in before:
            ancestors |= groups[number].ancestors
        siblings = [number for each in kernel.read_storages for number in dependencies.readers[each][-_SIBLINGS_TRIED:]]
        is_scalar = isinstance(kernel, Kernel) and not kernel.extents
        if is_scalar:
            siblings += scalars[-_SIBLINGS_TRIED:]
        producers = [number for each in kernel.read_storages for number in dependencies.writers[each]]
        for host in dict.fromkeys(sorted(producers, reverse=True) + siblings[::-1]):
            # Through another group that it needs, the kernel would have to run both before and after itself.
            if not ancestors >> host & 1 and (merged := _merge(groups[host].kernel, kernel, host in producers)):
                groups[host].kernel = merged
                break
        else:
            host = len(groups)
            groups.append(_Group(kernel))
            scalars += [host] * is_scalar
        _link(groups, host, before - {host}, ancestors)
        dependencies.record(kernel, host)
    order = topological(range(len(groups)), lambda number: sorted(groups[number].before))
    return _without_unread_stores([groups[number].kernel for number in order])


def _link(groups: list[_Group], host: int, before: set[int], ancestors: int) -> None:
    groups[host].before |= before
    for number in before:
        groups[number].after.add(host)
        ancestors |= 1 << number
    pending = [host]
    while pending:
        group = groups[pending.pop()]
        if ancestors & ~group.ancestors:
            group.ancestors |= ancestors
            pending += group.after


def _merge(first: Step, second: Step, consumes: bool) -> Kernel | None:
    """One kernel that does the work of both, where that is both right and useful."""
    if isinstance(first, Loop) or isinstance(second, Loop):
        return None
    if len(first.body) + len(second.body) > _LONGEST_BODY or _scatters(first) or _scatters(second):
        return None
    if second.inner:
        if consumes or first.factors or second.factors or (first.outer, first.inner) != (second.outer, second.inner):
            return None
        if len(first.folds) + len(second.folds) > _MOST_FOLDS:
            return None
    elif first.inner and not consumes:
        return None
    else:
        outer = _common_refinement(first.outer, second.outer)
        if outer is None:
            return None
        if first.factors and outer and outer[-1] != first.outer[-1] and outer[-1] % _NARROWEST_SPLIT:
            return None
        first, second = _refined(first, outer), _refined(second, outer)
        if still := (0,) * len(first.inner):
            second = second.with_accesses(lambda x: Access(x.storage, x.offset, x.strides + still))

    stored = {x.access: x.args[0] for x in first.body if x.op == "store" and x.row is None}
    written, overwritten = set(first.written_storages), {x for x in second.written_storages if not x.is_temporary}
    if any(x.row is not None or x.access not in stored for x in _loads(second.body, written)):
        return None
    # A variable can change in place only if each point reads no element of it but its own.
    for write in (x for x in second.body if x.writes and x.access and x.access.storage in overwritten):
        loads = _loads(first.body, {write.access and write.access.storage})
        if any(write.row is not None or x.row is not None or x.access != write.access for x in loads):
            return None
    body = BodyBuilder(first.body)
    body.extend(second.body, lambda each: stored.get(each.access, each) if each.op == "load" else each)
    # Its writes are put last only once, when all is merged.
    return Kernel(first.outer, first.inner, tuple(body.places), tuple(dict.fromkeys(first.origins + second.origins)))


def _scatters(kernel: Kernel) -> bool:
    return kernel.body[-1].op == "accumulate"


def _loads(body: Iterable[Instruction], storages: "set[Storage] | set[Storage | None]") -> list[Instruction]:
    return [x for x in body if x.op == "load" and x.access and x.access.storage in storages]


def _common_refinement(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    """The fewest loops that each of the two nests can be split into."""
    marks = sorted({1, *accumulate(first, mul), *accumulate(second, mul)})
    if math.prod(first) != math.prod(second) or any(later % earlier for earlier, later in pairwise(marks)):
        return None
    return tuple(later // earlier for earlier, later in pairwise(marks))


def _refined(kernel: Kernel, outer: tuple[int, ...]) -> Kernel:
    if outer == kernel.outer:
        return kernel
    axes, axis, left = [], -1, 1
    for extent in outer:
        if left == 1:
            axis += 1
            left = kernel.outer[axis]
        left //= extent
        axes.append((extent, axis, left))
    return kernel.with_axes(axes, [(extent, axis, 1) for axis, extent in enumerate(kernel.inner, len(kernel.outer))])


def _without_unread_stores(kernels: list[Step]) -> list[Step]:
    read = {storage for kernel in kernels for storage in kernel.read_storages}

    def matters(write: Instruction) -> bool:
        storage = write.access and write.access.storage
        return storage in read or not (storage and storage.is_temporary)

    def pruned(kernel: Kernel) -> list[Step]:
        return [kernel.with_body(kept)] if (kept := BodyBuilder(kernel.body).finish(matters)) else []

    return [each for step in kernels for each in ([step] if isinstance(step, Loop) else pruned(step))]
