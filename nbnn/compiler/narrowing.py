"""Keeps in 16 bits the temporaries that hold only numbers rounded to bfloat16, for devices that multiply those.

Their loads and stores are still of float32, which loses nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

from nbnn.compiler.kernel import BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.loop import Loop, Step
from nbnn.graph.dtype import BFLOAT16, FLOAT32


def narrowed(steps: Sequence[Step]) -> list[Step]:
    """The same steps, with 16 bits for the factors of products that are all rounded."""
    kernels = [step for step in steps if isinstance(step, Kernel)]
    rounded: dict[Storage | None, bool] = {}
    for kernel in kernels:
        for write in map(kernel.body.__getitem__, kernel.writes):
            value, storage = kernel.body[write.args[0]], storage_of(write)
            is_copy = value.op == "load" and rounded.get(storage_of(value), False)
            is_rounded = write.op == "store" and (is_copy or _unrounded(kernel.body, write.args[0]) is not None)
            rounded[storage] = rounded.get(storage, True) and is_rounded
    in_loops = {storage for step in steps if isinstance(step, Loop) for storage in step.storages}
    factors = {storage_of(kernel.body[place]) for kernel in kernels for place in kernel.factors or ()}
    narrow = {
        each: replace(each, dtype=BFLOAT16, pattern=each.pattern and (each.pattern, BFLOAT16))
        for each in factors - in_loops
        if each and rounded.get(each) and each.is_temporary and not each.fill
    }
    return [
        replace(step, steps=tuple(narrowed(step.steps))) if isinstance(step, Loop) else with_storages(step, narrow)
        for step in steps
    ]


def storage_of(each: Instruction) -> Storage | None:
    return each.access and each.access.storage


def _unrounded(body: Sequence[Instruction], place: int) -> int | None:
    """If the value is a float32 that was rounded to bfloat16 and widened again: the place of the original."""
    for dtype in (FLOAT32, BFLOAT16):
        if (body[place].op, body[place].dtype) != ("cast", dtype):
            return None
        (place,) = body[place].args
    return place


def with_storages(kernel: Kernel, narrow: dict[Storage, Storage]) -> Kernel:
    if narrow.keys().isdisjoint(kernel.storages):
        return kernel
    body = BodyBuilder()
    for each in kernel.body:
        if each.access and each.access.storage in narrow:
            each = each.at(each.access._replace(storage=narrow[each.access.storage]))
            if each.writes and (original := _unrounded(kernel.body, each.args[0])) is not None:
                each = each.on((original,))  # The store rounds.
        body.add(each)
    return kernel.with_body(body.finish())


def is_narrowed(each: Instruction) -> bool:
    """Whether it loads or stores a word in a storage of bfloat16."""
    storage = storage_of(each)
    return storage is not None and storage.dtype == BFLOAT16 != each.dtype
