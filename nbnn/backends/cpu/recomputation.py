"""Computes a large activation a second time for the backward pass, where what it comes from is kept anyway.

A batch norm's result is the usual case. It then stays in the cache both times, and takes no memory in between.
Where activations are many, so is the result of an activation function, such as GELU, whose input is stored beside it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from nbnn.backends.cpu.maths import CYCLES
from nbnn.compiler.kernel import BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.loop import Loop, Step
from nbnn.compiler.narrowing import is_narrowed

_LARGE_BYTES = 2**20
# So many steps between two readers are taken for the way to the loss and back.
_LONG_WAIT = 12
_MOST_SOURCES = 2
# Of all temporaries. Beyond it, a quarter of a transformer's memory is worth half a percent of its time.
_MANY_BYTES = 2**29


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
    are_many = sum(each.nbytes for each in writers if each.is_temporary) > _MANY_BYTES
    for place, step in enumerate(steps):
        if not isinstance(step, Kernel) or (_rounds_weights(step) and not are_many):
            continue
        maker = step if _is_cheap(step) else _from_other_result(step) if are_many else None
        if maker is None or not _is_large(kept := maker.written_storages[0]):
            continue
        if any(writers[each] != [place] for each in step.written_storages):
            continue
        later = next((after for before, after in pairwise(readers[kept]) if after - before > _LONG_WAIT), None)
        late_readers = [each for each in readers[kept] if later is not None and each >= later]
        if not late_readers:
            continue
        # An activation function is repeated where its own gradient is, which comes before its bias is updated.
        when = min(late_readers[0], *(readers[each][-1] for each in step.written_storages if readers[each]))
        if when <= place + _LONG_WAIT or any(isinstance(steps[each], Loop) for each in (when, *late_readers)):
            continue
        if all(is_at_hand(source, place, when) for source in maker.read_storages):
            dropped.add(kept)
            again = replace(kept)
            result[when][0].append(_renamed(maker, kept, again))
            for each in late_readers:
                ahead, reader = result[each]
                assert isinstance(reader, Kernel)
                result[each] = ahead, _renamed(reader, kept, again)
    return result


def _is_cheap(kernel: Kernel) -> bool:
    kept = kernel.written_storages[0]
    is_plain = not kernel.inner and len(kernel.writes) == 1 and not any(each.op in CYCLES for each in kernel.body)
    is_light = sum(each.nbytes >= kept.nbytes for each in kernel.read_storages) <= _MOST_SOURCES
    return is_plain and is_light


def _rounds_weights(kernel: Kernel) -> bool:
    """Doing it again is a pass over memory, and leaves the weights in other cores' caches just before their update."""
    return (
        len(kernel.body) == 2 and is_narrowed(kernel.body[1]) and not any(x.is_temporary for x in kernel.read_storages)
    )


def _is_large(storage: Storage) -> bool:
    return storage.is_temporary and storage.nbytes >= _LARGE_BYTES


def _from_other_result(kernel: Kernel) -> Kernel | None:
    """If one of a product's two results follows from the other: a kernel that computes it from there."""
    writes = [kernel.body[place] for place in kernel.writes]
    if not (kernel.factors and len(writes) == len(kernel.written_storages) == 2):
        return None
    if any(each.op != "store" or each.row is not None for each in writes):
        return None
    source, result = sorted(writes, key=lambda each: each.args)
    if not (source.access and source.access.storage and source.access.storage.dtype == source.dtype):
        return None
    body, rank = list(kernel.body), len(kernel.outer)
    body[source.args[0]] = load = Instruction("load", source.dtype, (), source.access)
    builder = BodyBuilder()
    builder.extend(body)
    kept = builder.finish(lambda write: write.access == result.access)
    if load not in kept or any(each.op == "fold" for each in kept):
        return None
    maker = Kernel(kernel.outer, (), kept, kernel.origins)
    return maker.with_accesses(lambda access: access._replace(strides=access.strides[:rank]))


def _renamed(kernel: Kernel, old: Storage, new: Storage) -> Kernel:
    return kernel.with_accesses(lambda access: access._replace(storage=new) if access.storage is old else access)
