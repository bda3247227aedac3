"""Computes a large activation a second time for the backward pass, where what it comes from is kept anyway.

A batch norm's result is the usual case. It then stays in the cache both times, and takes no memory in between.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from nbnn.backends.cpu.maths import CYCLES
from nbnn.compiler.kernel import Kernel, Storage
from nbnn.compiler.loop import Loop, Step

_LARGE_BYTES = 2**20
# So many steps between two readers are taken for the way to the loss and back.
_LONG_WAIT = 12
_MOST_SOURCES = 2


def with_recomputing(steps: Sequence[Step]) -> list[tuple[list[Kernel], Step]]:
    """Each step, after the kernels that must run just ahead of it."""
    readers: defaultdict[Storage, list[int]] = defaultdict(list)
    writers: defaultdict[Storage, list[int]] = defaultdict(list)
    for place, step in enumerate(steps):
        for storages, places in ((step.read_storages, readers), (step.written_storages, writers)):
            for storage in storages:
                places[storage].append(place)

    def is_at_hand(source: Storage, then: int, later: int) -> bool:
        if source.is_temporary:
            return source not in dropped and (source.nbytes < _LARGE_BYTES // 8 or readers[source][-1] >= later)
        return not any(then <= place < later for place in writers[source])

    result: list[tuple[list[Kernel], Step]] = [([], step) for step in steps]
    dropped: set[Storage] = set()
    for place, step in enumerate(steps):
        if not (isinstance(step, Kernel) and _is_cheap(step)) or writers[kept := step.written_storages[0]] != [place]:
            continue
        later = next((after for before, after in pairwise(readers[kept]) if after - before > _LONG_WAIT), None)
        late_readers = [each for each in readers[kept] if later is not None and each >= later]
        if not late_readers or any(isinstance(steps[each], Loop) for each in late_readers):
            continue
        if all(is_at_hand(source, place, late_readers[0]) for source in step.read_storages):
            dropped.add(kept)
            again = replace(kept)
            result[late_readers[0]][0].append(_renamed(step, kept, again))
            for each in late_readers:
                ahead, reader = result[each]
                assert isinstance(reader, Kernel)
                result[each] = ahead, _renamed(reader, kept, again)
    return result


def _is_cheap(kernel: Kernel) -> bool:
    kept = kernel.written_storages[0]
    is_plain = not kernel.inner and len(kernel.writes) == 1 and not any(each.op in CYCLES for each in kernel.body)
    is_light = sum(each.nbytes >= kept.nbytes for each in kernel.read_storages) <= _MOST_SOURCES
    return is_plain and is_light and kept.is_temporary and kept.nbytes >= _LARGE_BYTES


def _renamed(kernel: Kernel, old: Storage, new: Storage) -> Kernel:
    return kernel.with_accesses(lambda access: access._replace(storage=new) if access.storage is old else access)
