"""Products of numbers that are rounded to bfloat16, for processors that multiply two such pairs in each lane.

A product of two narrowed temporaries loads a `PAIR` at a time, and so has half as many terms.
"""

from collections.abc import Sequence

import numpy as np

from nbnn.backends.cpu import maths, vectors
from nbnn.backends.cpu.code import Code, Value
from nbnn.compiler.kernel import Access, Instruction, Kernel
from nbnn.compiler.narrowing import is_narrowed
from nbnn.graph.dtype import BFLOAT16, FLOAT32, DType

PAIR: DType = np.dtype(np.uint32)
"""Two bfloat16 in a word. Loaded from a storage of single ones, the second lies `number` elements after the first."""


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
    for place in kernel.body[kernel.folds[0]].args[1:]:
        # A pair meets the map if its second term does.
        if position := body[place].access:
            ahead, length = position.strides[halved], int(body[place].number)
            body[place] = (
                body[place].at(position._replace(offset=position.offset + ahead))._replace(number=length + ahead)
            )
    axes = [(size // 2, axis, 2) if axis == halved else (size, axis, 1) for axis, size in enumerate(kernel.extents)]
    return kernel.with_body(tuple(body)).with_axes(axes[: len(kernel.outer)], axes[len(kernel.outer) :])


def is_apart(each: Instruction) -> bool:
    """Whether it loads a pair whose halves are no neighbours."""
    return each.dtype == PAIR and int(each.number) > 1


def unit_of(each: Instruction) -> int:
    """The stride at which its lanes are consecutive."""
    return 2 if each.dtype == PAIR and each.number == 1 else 1


def reach_of(each: Instruction, access: Access, extents: Sequence[int]) -> tuple[int, int]:
    """The bounds of its access, with the second half of the last pair."""
    low, high = access.bounds(extents)
    return low, high + (max(int(each.number), 0) if each.dtype == PAIR else 0)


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
