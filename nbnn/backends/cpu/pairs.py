"""Products of numbers that are rounded to bfloat16, for processors that multiply two such pairs in each lane.

A temporary that holds only such numbers is kept in 16 bits. Its loads and stores are still of float32, which loses
nothing. A product of two of them loads a `PAIR` at a time, and so has half as many terms.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbnn.backends.cpu import maths, vectors
from nbnn.backends.cpu.code import Code, Value
from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.loop import Loop, Step
from nbnn.graph.dtype import BFLOAT16, FLOAT32, DType

PAIR: DType = np.dtype(np.uint32)
"""Two bfloat16 in a word. Loaded from a storage of single ones, the second lies `number` elements after the first."""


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
        replace(step, steps=tuple(narrowed(step.steps))) if isinstance(step, Loop) else _with_storages(step, narrow)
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


def _with_storages(kernel: Kernel, narrow: dict[Storage, Storage]) -> Kernel:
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


def is_paired(kernel: Kernel) -> bool:
    return kernel.factors is not None and kernel.body[kernel.factors[0]].dtype == PAIR


def in_pairs(kernel: Kernel, row_factor: int) -> Kernel:
    """The product with two terms at each turn, if it can be. They are neighbours in the row factor, if that can be."""
    loads = {place: kernel.body[place] for place in kernel.factors or ()}
    accesses = {place: x.access for place, x in loads.items() if x.access}
    even = [axis for axis, extent in enumerate(kernel.inner, len(kernel.outer)) if extent % 2 == 0]
    even = [axis for axis in even if all(access.strides[axis] > 0 for access in accesses.values())]
    if not even or kernel.inner == (2,) or not all(map(is_narrowed, loads.values())):
        return kernel
    halved = max(even, key=lambda axis: (accesses[row_factor].strides[axis] == 1, axis))
    body = list(kernel.body)
    for place, access in accesses.items():
        body[place] = loads[place]._replace(dtype=PAIR, number=access.strides[halved])
    axes = [(size // 2, axis, 2) if axis == halved else (size, axis, 1) for axis, size in enumerate(kernel.extents)]
    return kernel.with_body(tuple(body)).with_axes(axes[: len(kernel.outer)], axes[len(kernel.outer) :])


def is_narrowed(each: Instruction) -> bool:
    """Whether it loads or stores a word in a storage of bfloat16."""
    storage = storage_of(each)
    return storage is not None and storage.dtype == BFLOAT16 != each.dtype


def is_apart(each: Instruction) -> bool:
    """Whether it loads a pair whose halves are no neighbours."""
    return each.dtype == PAIR and int(each.number) > 1


def unit_of(each: Instruction) -> int:
    """The stride at which its lanes are consecutive."""
    return 2 if each.dtype == PAIR and each.number == 1 else 1


def reach_of(each: Instruction, access: Access, extents: Sequence[int]) -> tuple[int, int]:
    """The bounds of its access, with the second half of the last pair."""
    low, high = access.bounds(extents)
    return low, high + (int(each.number) if each.dtype == PAIR else 0)


def load(code: Code, each: Instruction, address: Value, lanes: int, active: int | None) -> Value:
    """From a storage of bfloat16. Without `active`, one value for all lanes."""

    def read(pointer: Value, element: str) -> Value:
        return vectors.load(code, pointer, element, lanes, active)

    if each.dtype != PAIR:
        return maths.cast(code, read(address, "i16"), BFLOAT16, FLOAT32)
    if not is_apart(each):
        return read(address, "i32")
    following = code.offset(address, "i16", int(each.number))._replace(lanes=address.lanes)
    low, high = (code.convert("zext", read(pointer, "i16"), "i32") for pointer in (address, following))
    return code.binary("or", low, code.binary("shl", high, 16))


def rounded(code: Code, x: Value) -> Value:
    return code.convert("bitcast", code.convert("fptrunc", x, "bfloat"), "i16")


def multiply_add(code: Code, a: Value, b: Value, total: Value) -> Value:
    """The total, plus the two products in each lane."""
    lanes = max(total.lanes, 4)  # The instruction has no form for fewer.

    def resized(x: Value, count: int) -> Value:
        return x if x.lanes == count else code.shuffle(x, x, [lane % x.lanes for lane in range(count)])

    halves = (code.let("bfloat", 2 * lanes, f"bitcast {resized(x, lanes)} to <{2 * lanes} x bfloat>") for x in (a, b))
    name = f"x86.avx512bf16.dpbf16ps.{32 * lanes}"
    return resized(code.intrinsic(name, "float", lanes, resized(total, lanes), *halves), total.lanes)
