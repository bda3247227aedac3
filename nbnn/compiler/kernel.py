"""A kernel: a loop nest whose addresses are linear in the loop counters."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from nbnn.graph.dtype import DType
from nbnn.graph.node import Array, Node

_new = tuple.__new__


class Border(NamedTuple):
    """An axis of an array that holds only zeros outside `length` places from the `first`."""

    stride: int
    size: int
    first: int
    length: int


@dataclass(eq=False)
class Storage:
    """A flat array: a program's variable, a table of constants, or else a temporary.

    Each element of a temporary is stored once in a run of the plan, though it may then be added to.
    """

    size: int
    dtype: DType
    variable: Node | None = None
    table: Array | None = None
    fill: float | None = None
    """What the elements that no kernel stores, such as padding, must hold."""
    pattern: Hashable = None
    """Equal for temporaries that have the same fill in the same places."""
    borders: tuple[Border, ...] = ()

    @property
    def is_temporary(self) -> bool:
        return self.variable is None and self.table is None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    """The element `offset + sum(counter * stride)`. Without a storage, that number itself."""

    storage: Storage | None
    offset: int
    strides: tuple[int, ...]

    def bounds(self, extents: Sequence[int]) -> tuple[int, int]:
        """The lowest and the highest element, over so many turns of each axis."""
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, extents, strict=True)]
        return self.offset + sum(min(x, 0) for x in reaches), self.offset + sum(max(x, 0) for x in reaches)


class Instruction(NamedTuple):
    """`args` are places of earlier instructions. `op` is one of the scalar functions of `Map`, or:

    | op          | args         | meaning                                                                |
    |-------------|--------------|------------------------------------------------------------------------|
    | literal     |              | `number`                                                               |
    | position    |              | the number that `access` gives                                         |
    | load        | [row]        | the element at `access`, and `row * number` elements further on        |
    | fold        | value        | the value over all inner axes, combined by the scalar function `number`|
    | store       | value, [row] | writes where a load would read                                         |
    | accumulate  | value, [row] | adds where a load would read                                           |

    The `number` of a multiply may name a precision, to which a device is free to round both factors. On the CPU, a fold
    may have positions as further arguments (`borders.py`).
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    access: Access | None = None
    number: float | str = 0

    @property
    def writes(self) -> bool:
        return self.op in ("store", "accumulate")

    def on(self, args: tuple[int, ...]) -> "Instruction":
        """With other arguments. Compiling spends much of its time here, and `_replace` takes five times as long."""
        return self if args == self.args else _new(Instruction, (self.op, self.dtype, args, self.access, self.number))

    def at(self, access: Access) -> "Instruction":
        return _new(Instruction, (self.op, self.dtype, self.args, access, self.number))

    @property
    def row(self) -> int | None:
        """The place of the computed row that its address depends on."""
        return self.args[-1] if self.access is not None and len(self.args) > self.writes else None


@dataclass(frozen=True, eq=False)
class Kernel:
    """Runs `body` at each point of the outer axes, in any order or all at once. At a point, loads precede writes.

    Folds run over the inner axes, and no fold depends on another. A kernel with inner axes and no fold is a scatter:
    at each outer point it runs the body for each inner point, in order. No extent is 1.
    """

    outer: tuple[int, ...]
    inner: tuple[int, ...]
    body: tuple[Instruction, ...]
    origins: tuple[object, ...] = ()
    """The layers that it computes for."""

    @property
    def extents(self) -> tuple[int, ...]:
        return self.outer + self.inner

    @property
    def content(self) -> Hashable:
        """All that decides its code."""
        return self.outer, self.inner, self.body

    @cached_property
    def form(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[Any, ...]]:
        """Its content, with the place of each storage in `storages`, and -1 for none."""
        places: dict[Storage | None, int] = {storage: place for place, storage in enumerate(self.storages)}
        body = [
            (op, dtype, args, at and (places.get(at[0], -1), at[1], at[2]), number)
            for op, dtype, args, at, number in self.body
        ]
        return self.outer, self.inner, tuple(body)

    @cached_property
    def folds(self) -> list[int]:
        return [place for place, each in enumerate(self.body) if each.op == "fold"]

    @cached_property
    def writes(self) -> list[int]:
        return [place for place, each in enumerate(self.body) if each.writes]

    @cached_property
    def read_storages(self) -> list[Storage]:
        return self._storages(each for each in self.body if each.op in ("load", "accumulate"))

    @cached_property
    def written_storages(self) -> list[Storage]:
        return self._storages(each for each in self.body if each.writes)

    @cached_property
    def storages(self) -> list[Storage]:
        return self._storages(self.body)

    @staticmethod
    def _storages(instructions: Iterable[Instruction]) -> list[Storage]:
        return list(dict.fromkeys(x.access.storage for x in instructions if x.access and x.access.storage))

    @cached_property
    def factors(self) -> tuple[int, int] | None:
        """The places of the two loads, if its one fold is a sum of their products: a matrix product or convolution."""
        if len(self.folds) == 1 and self.body[self.folds[0]].number == "add":
            term = self.body[self.body[self.folds[0]].args[0]]
            of_loads = all(self.body[x].op == "load" and not self.body[x].args for x in term.args)
            if term.op in ("multiply", "differing_bits") and of_loads:
                return (term.args[0], term.args[1]) if term.args[0] != term.args[1] else None
        return None

    @property
    def factor_accesses(self) -> list[Access]:
        return [access for place in self.factors or () if (access := self.body[place].access)]

    def needed_for(self, places: Iterable[int]) -> list[int]:
        """The given places and those that they depend on, in order. What a fold folds is left out."""
        needed = set(places)
        for place in range(len(self.body) - 1, -1, -1):
            if place in needed and self.body[place].op != "fold":
                needed.update(self.body[place].args)
        return sorted(needed)

    @cached_property
    def summands(self) -> list[int]:
        """The places that are computed at each inner point, to be folded."""
        return self.needed_for(self.body[fold].args[0] for fold in self.folds)

    @cached_property
    def epilogue(self) -> list[int]:
        """The places that are computed once the folds are done, the folds included. Without folds, all."""
        return self.needed_for(self.writes)

    def footprint(self, access: Access) -> int:
        """How many elements an access touches, counting those in overlapping windows once."""
        moving = [(abs(stride), extent) for stride, extent in zip(access.strides, self.extents, strict=True) if stride]
        return min(math.prod(extent for _, extent in moving), 1 + sum(step * (extent - 1) for step, extent in moving))

    def with_accesses(self, change: Callable[[Access], Access]) -> "Kernel":
        return self.with_body(tuple([x.at(change(x.access)) if x.access else x for x in self.body]))

    def with_body(self, body: tuple[Instruction, ...]) -> "Kernel":
        return Kernel(self.outer, self.inner, body, self.origins)

    def with_axes(self, outer: Sequence[tuple[int, int, int]], inner: Sequence[tuple[int, int, int]]) -> "Kernel":
        """New loops, each given as (extent, old axis, steps along that axis for each turn). Extents of 1 go."""
        outer, inner = ([axis for axis in axes if axis[0] > 1] for axes in (outer, inner))
        axes = outer + inner
        if len(outer) == len(self.outer) and axes == [(extent, axis, 1) for axis, extent in enumerate(self.extents)]:
            return self
        moved = {each: tuple([each[old] * step for _, old, step in axes]) for each in self._all_strides}
        body = self.with_accesses(lambda x: _new(Access, (x.storage, x.offset, moved[x.strides]))).body
        if self.inner and not inner:
            # A fold over nothing is its one term.
            builder = BodyBuilder()
            builder.extend(body, lambda each: each.args[0] if each.op == "fold" else each)
            body = builder.finish()
        return Kernel(tuple(axis[0] for axis in outer), tuple(axis[0] for axis in inner), body, self.origins)

    def resized(self, axis: int, extent: int, start: int = 0) -> "Kernel":
        """Only `extent` turns of one axis."""
        if start:
            moved = self.with_accesses(lambda x: Access(x.storage, x.offset + start * x.strides[axis], x.strides))
            return moved.resized(axis, extent)
        axes = [(extent if each == axis else old, each, 1) for each, old in enumerate(self.extents)]
        return self.with_axes(axes[: len(self.outer)], axes[len(self.outer) :])

    @cached_property
    def _all_strides(self) -> set[tuple[int, ...]]:
        return {each.access.strides for each in self.body if each.access}

    def coalesced(self, first: int = 0) -> "Kernel":
        """Neighbouring axes, from the `first` on, become one wherever every access runs through them evenly."""
        groups: tuple[list[tuple[int, int, int]], list[tuple[int, int, int]]] = ([], [])
        for axis, extent in enumerate(self.extents):
            axes = groups[axis >= len(self.outer)]
            joins = axes and axis > first and all(x[axis - 1] == x[axis] * extent for x in self._all_strides)
            axes.append((extent * axes.pop()[0] if joins else extent, axis, 1))
        return self.with_axes(*groups)


class BodyBuilder:
    """Collects instructions, each only once."""

    def __init__(self, body: Sequence[Instruction] = ()) -> None:
        """The instructions of `body`, which must all differ, keep their places."""
        self.places = {each: place for place, each in enumerate(body)}

    def add(self, instruction: Instruction) -> int:
        return self.places.setdefault(instruction, len(self.places))

    def extend(
        self, body: Sequence[Instruction], rewrite: Callable[[Instruction], Instruction | int] = lambda each: each
    ) -> list[int]:
        """Add another body, and return where each instruction went. `rewrite` may give the place of a substitute."""
        moved: list[int] = []
        for each in body:
            result = rewrite(each.on(tuple([moved[arg] for arg in each.args])) if each.args else each)
            moved.append(result if isinstance(result, int) else self.add(result))
        return moved

    def finish(self, keep: Callable[[Instruction], bool] = lambda write: True) -> tuple[Instruction, ...]:
        """The writes to keep, last, after just the instructions that they need."""
        body = list(self.places)
        writes = [place for place, each in enumerate(body) if each.writes and keep(each)]
        needed = {arg for place in writes for arg in body[place].args}
        for place in range(len(body) - 1, -1, -1):
            if place in needed:
                needed.update(body[place].args)
        order = sorted(needed) + writes
        if order == list(range(len(order))):
            return tuple(body[: len(order)])
        moved = {old: new for new, old in enumerate(order)}
        return tuple([body[old].on(tuple([moved[arg] for arg in body[old].args])) for old in order])
