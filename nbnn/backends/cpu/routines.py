"""A routine: several kernels in one function, which runs them on one block of rows after another.

To the schedule it is a kernel with one axis. Each turn of that takes one matrix of a stack, and of its blocks those
that fall to one team. The kernel's body only names what is read and written, around an instruction that holds the rest.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, cast

from nbnn.backends.cpu import emit
from nbnn.backends.cpu.code import Code, Value, word
from nbnn.backends.cpu.target import Target
from nbnn.backends.cpu.tiling import choose_tiling
from nbnn.compiler.kernel import Access, Instruction, Kernel, Storage
from nbnn.graph.dtype import INT32

# Keys are left out so many at a time, which is a whole number of tiles in each kernel.
_KEYS_TOGETHER = 64


class Window(NamedTuple):
    """Where an argument of the leaves starts, in bytes. Without a storage it is a position."""

    storage: int | None
    """Its number among the routine's."""
    start: int
    strides: tuple[int, ...]
    """Along the stack, the teams and the rows. Scratch has none."""


class Leaf(NamedTuple):
    """A kernel whose accesses are to arguments, which are numbered like the windows."""

    outer: tuple[int, ...]
    inner: tuple[int, ...]
    body: tuple[Instruction, ...]
    keys: tuple[int, int] | None
    """If it stops at the block's count of keys: the axis of those, and how many one turn takes."""


class Stretch(NamedTuple):
    """Blocks of one size, from the row `start` on. A team runs `once`, and then `each` for every block of its own.

    A block that would end beyond the last row starts earlier, and writes some rows again, with the same bits.
    """

    start: int
    blocks: int
    rows: int
    once: tuple[Leaf, ...]
    each: tuple[Leaf, ...]


class Routine(NamedTuple):
    stack: tuple[int, ...]
    teams: int
    rows: int
    windows: tuple[Window, ...]
    stretches: tuple[Stretch, ...]
    count_at: int | None
    """Where in the scratch a block's first leaf puts its count of keys."""
    cycles: float


def as_kernel(routine: Routine, storages: Sequence[Storage], kernels: Sequence[Kernel]) -> Kernel:
    """It stands for `kernels`. The first of the storages is the scratch, and so the first that it writes."""
    written = {storages[0], *(each for kernel in kernels for each in kernel.written_storages)}
    read = {*storages} - written | {each for kernel in kernels for each in kernel.read_storages}
    uses = [(each, Access(each, 0, (0,)), number) for number, each in enumerate(storages)]
    body = [Instruction("position", INT32, access=Access(None, 0, (1,)))]
    body += [Instruction("load", each.dtype, (), at, number) for each, at, number in uses if each in read]
    body.append(Instruction("routine", INT32, tuple(range(len(body))), number=cast(Any, routine)))
    result = (len(body) - 1,)
    body += [Instruction("store", each.dtype, result, at, number) for each, at, number in uses if each in written]
    turns = math.prod(routine.stack) * routine.teams
    origins = tuple(dict.fromkeys(origin for kernel in kernels for origin in kernel.origins))
    return Kernel((turns,), (), tuple(body), origins).resized(0, turns)


def routine_of(kernel: Kernel) -> Routine | None:
    found: Any = kernel.body[kernel.body[-1].args[0]].number
    return found if isinstance(found, Routine) else None


def emit_any(kernel: Kernel, target: Target) -> Code:
    """A kernel, or one turn of a routine."""
    if (routine := routine_of(kernel)) is None:
        return emit.emit(kernel, target)
    code = Code()
    bases = emit.read_arguments(code, kernel)
    given = {None if x.op == "position" else x.number: bases[x.access.storage] for x in kernel.body if x.access}  # type: ignore[index]
    turn, digits = given[None], list[Value]()
    for extent in (routine.teams, *routine.stack[::-1]):
        digits.insert(0, code.binary("urem", turn, extent))
        turn = code.binary("udiv", turn, extent)
    team = digits[-1]

    def run(leaves: Sequence[Leaf], row: Value) -> None:
        for outer, inner, body, keys in leaves:
            leaf, starts = Kernel(outer, inner, body), {}
            for each in leaf.storages:
                storage, start, strides = routine.windows[each.size]
                offset = word(start)
                for digit, stride in zip((*digits, row), strides, strict=False):
                    offset = code.binary("add", offset, code.binary("mul", digit, stride)) if stride else offset
                starts[each] = offset if storage is None else code.offset(given[storage], "i8", offset)
            if keys is None or routine.count_at is None:
                emit.Nest(code, leaf, target).run(starts)
            else:
                count = code.field(code.offset(given[0], "i8", routine.count_at), 0, "i32")
                _limited_nest(code, leaf, target, *keys, code.convert("zext", count, "i64")).run(starts)

    for start, blocks, rows, once, each in routine.stretches:
        # A last, shorter block goes to the last team, which has the fewest.
        with code.when(code.binary("icmp eq", team, routine.teams - 1)) if start else nullcontext():
            run(once, word(start))
            own = code.binary("udiv", code.binary("sub", word(blocks + routine.teams - 1), team), routine.teams)
            with code.loop(1 if start else own) as number:
                block = code.binary("add", code.binary("mul", number, routine.teams), team)
                first = code.math("umin", code.binary("mul", block, rows), word(routine.rows - rows))
                run(each, word(start) if start else first)
    return code


def _limited_nest(code: Code, kernel: Kernel, target: Target, axis: int, keys: int, count: Value) -> emit.Nest:
    together = _KEYS_TOGETHER // keys
    tiling = choose_tiling(kernel.resized(axis, together), target)
    tile = tuple(1 << size.bit_length() - 1 if each == axis else size for each, size in enumerate(tiling.tile))
    # A product reads each panel of keys once, and the queries again for each panel.
    order = sorted(tiling.order, key=lambda each: each != axis) if kernel.factors else tiling.order
    groups = code.binary("udiv", code.binary("add", count, _KEYS_TOGETHER - 1), _KEYS_TOGETHER)
    limit = axis, code.binary("mul", groups, together)
    return emit.Nest(code, kernel, target, tiling._replace(tile=tile, order=tuple(order)), limit)
