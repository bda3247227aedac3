"""Copies a factor of a product into the order in which the tiles read it."""

import math
from dataclasses import replace
from typing import NamedTuple

from nbnn.compiler.kernel import Access, Instruction, Kernel, Storage
from nbnn.compiler.loop import Loop, Step, Window
from nbnn.graph.node import variable
from nbnn.graph.shapes import contiguous_strides

# With fewer uses of each element, a copy costs more than it saves.
_LEAST_REUSE = 12


class ColumnFactor(NamedTuple):
    """The factor that is read in vectors: the one that moves along the last axis of the result."""

    place: int
    access: Access
    reuse: int
    nbytes: int


def column_factor(kernel: Kernel) -> ColumnFactor | None:
    last = len(kernel.outer) - 1
    accesses = [(place, kernel.body[place].access) for place in kernel.factors or ()]
    moving = [(place, access) for place, access in accesses if access and kernel.outer and access.strides[last]]
    if len(moving) != 1:
        return None
    place, access = moving[0]
    reuse = math.prod(extent for extent, stride in zip(kernel.extents, access.strides, strict=True) if not stride)
    return ColumnFactor(place, access, reuse, 4 * kernel.footprint(access))


def packed(kernel: Kernel, panel: int | None = None, runs: int = 1) -> list[Kernel]:
    """The kernel, after one that packs its column factor if that pays.

    With `panel`, both will run on so many columns at a time, and the copy holds just those. One copy serves `runs`.
    """
    factor, last = column_factor(kernel), len(kernel.outer) - 1
    if factor is None or factor.reuse * runs < _LEAST_REUSE:
        return [kernel]
    strides = factor.access.strides
    if strides[last] == 1 and (panel is None or panel >= kernel.outer[last]):
        return [kernel]
    axes = [axis for axis, stride in enumerate(strides) if stride and axis != last] + [last]
    extents = [kernel.extents[axis] for axis in axes]
    size, *dense = contiguous_strides([1, *extents[:-1], panel or extents[-1]])
    load, copy = kernel.body[factor.place], Storage(size, kernel.body[factor.place].dtype)
    body = (
        load._replace(access=factor.access._replace(strides=tuple(strides[axis] for axis in axes))),
        Instruction("store", load.dtype, (0,), Access(copy, 0, tuple(dense))),
    )
    new = dict(zip(axes, dense, strict=True))
    load = load._replace(access=Access(copy, 0, tuple(new.get(axis, 0) for axis in range(len(strides)))))
    return [
        Kernel(tuple(extents), (), body, kernel.origins),
        replace(kernel, body=(*kernel.body[: factor.place], load, *kernel.body[factor.place + 1 :])),
    ]


def with_packing_outside(loop: Loop) -> tuple[list[Kernel], Loop]:
    """Kernels that pack, once, the factors that are the same at each turn, and the loop that reads the copies."""
    before: list[Kernel] = []
    steps: list[Step] = []
    windows = dict(loop.windows)
    for step in loop.steps:
        *packing, kernel = [step] if isinstance(step, Loop) else packed(step, runs=loop.turns)
        if packing and isinstance(kernel, Kernel) and isinstance(packer := packing[0], Kernel):
            (source,), (copy,) = packer.read_storages, packer.written_storages
            if source in windows and not windows[source].step:
                seen = Storage(copy.size, copy.dtype, variable((copy.size,), copy.dtype))
                windows[seen] = Window(copy, 0, 0)
                before.append(_redirected(packer, source, *windows[source][:2]))
                step = _redirected(kernel, copy, seen, 0)
        steps.append(step)
    return before, Loop(loop.turns, tuple(steps), windows)


def _redirected(kernel: Kernel, old: Storage, new: Storage, offset: int) -> Kernel:
    return kernel.with_accesses(lambda x: Access(new, x.offset + offset, x.strides) if x.storage is old else x)
