"""How a block of a product brings one factor into shared memory, a few terms at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nbnn.backends.cuda import scalars
from nbnn.backends.cuda.card import Card
from nbnn.backends.cuda.source import VECTOR_BYTES, Writer, is_nearer
from nbnn.compiler.kernel import Access, Instruction, Kernel
from nbnn.compiler.narrowing import is_narrowed
from nbnn.graph.dtype import BFLOAT16, DType
from nbnn.graph.shapes import ceil_div

VECTOR = 4
"""The floats of one load of 128 bits."""


@dataclass(frozen=True)
class Side:
    """The rows or the columns of a product: the outer axes along which only one factor moves."""

    name: str
    factor: int
    axes: tuple[int, ...]
    size: int
    by_terms: bool
    """Whether the factor's terms lie nearer together than its rows or columns."""
    vector: int
    """How many elements one load takes, in that direction."""
    tile: int
    patch: int = 1

    @staticmethod
    def of(kernel: Kernel, factor: int, card: Card, axes: tuple[int, ...] = ()) -> "Side":
        """Without a tile yet. Unless they are given, it takes all the axes that it can."""
        assert kernel.factors is not None
        load, other = (kernel.body[kernel.factors[each]] for each in (factor, 1 - factor))
        access, rank = _access(load), len(kernel.outer)
        axes = axes or tuple(x for x in range(rank) if access.strides[x] and not _access(other).strides[x])
        inner = tuple(range(rank, len(kernel.extents)))
        by_terms = is_nearer(access.strides, inner, axes)
        vector = VECTOR_BYTES // _stored_type(load).itemsize
        is_aligned = load.dtype.itemsize == 4 and access.storage not in card.unaligned
        if not (is_aligned and _lies_in_vectors(kernel, access, inner if by_terms else axes, vector)):
            vector = 1
        return Side("", factor, axes, math.prod(kernel.outer[axis] for axis in axes), by_terms, vector, 0)

    @property
    def tiles(self) -> int:
        return ceil_div(self.size, self.tile)

    @property
    def patches(self) -> int:
        return self.tile // self.patch


def _access(load: Instruction) -> Access:
    assert load.access is not None
    return load.access


def _stored_type(load: Instruction) -> DType:
    return BFLOAT16 if is_narrowed(load) else load.dtype


def _lies_in_vectors(kernel: Kernel, access: Access, axes: tuple[int, ...], vector: int) -> bool:
    """Whether each `vector` steps through these axes are neighbours in memory, from a multiple of that on."""
    run, others = 1, list(access.strides)
    for axis in reversed(axes):
        if access.strides[axis] != run:
            break
        run, others[axis] = run * kernel.extents[axis], 0
    return all(each % vector == 0 for each in (run, access.offset, *others))


class Slab:
    """Two buffers of `depth` terms, one of which is filled while the other is multiplied.

    All loads of a thread are at one term, so a turn of the loop computes one address and adds it to fixed ones.
    """

    def __init__(self, code: Writer, side: Side, depth: int, threads: int) -> None:
        assert code.kernel.factors is not None
        # Splitting renumbers the body, but keeps the order of the factors.
        self._load = code.kernel.body[code.kernel.factors[side.factor]]
        self._code, self._side, self._depth, self._name = code, side, depth, side.name
        self._stored = _stored_type(self._load)
        self._kind = "int4" if side.vector > VECTOR else scalars.TYPES[self._stored] + "4" * (side.vector > 1)
        self._width = 1 if side.by_terms else side.vector
        """The rows or columns of one load."""
        # Neighbouring threads fetch what lies together in memory.
        if side.by_terms:
            across = depth // side.vector
            self._deep, self._along = f"threadIdx.x % {across} * {side.vector}", f"threadIdx.x / {across}"
            self._gap = threads // across
        else:
            across = threads // depth
            self._deep, self._along = f"threadIdx.x / {across}", f"threadIdx.x % {across} * {side.vector}"
            self._gap = across * side.vector
        self._loads = ceil_div(side.tile, self._gap)
        self._takes_part = [f"{side.name}_along < {side.tile}"] * (self._gap > side.tile)

    def reserve(self, buffers: int = 2) -> None:
        # The spare elements spread the terms of one row over the banks.
        self._code.shared(f"{self._name}_slab", self._load.dtype, buffers, self._depth, self._side.tile + VECTOR)

    def declare(self, stack: tuple[int, ...]) -> None:
        code, side, name = self._code, self._side, self._name
        self.reserve()
        code.line(f"const unsigned {name}_deep = {self._deep}, {name}_along = {self._along};")
        code.line(f"{self._kind} {name}_next[{self._loads}];")
        code.line(f"{code.offset} {name}_start[{self._loads}];")
        with code.unrolled("i", self._loads):
            # Beyond the edge the last one is read again, which needs no test in the loop. Its results are dropped.
            code.counter("wanted", f"{name}0 + {name}_along + i * {self._gap}")
            code.counter(name, f"wanted < {side.size} ? wanted : {side.size - self._width}")
            code.line(f"{name}_start[i] = {code.address(_access(self._load), {'stack': stack, name: side.axes})};")

    def fetch(self) -> None:
        """Into registers, for the terms from `start` on."""
        code, name, access = self._code, self._name, _access(self._load)
        array = code.array(access)
        code.line(f"[[maybe_unused]] const {code.count} {name}_term = start + {name}_deep;")
        code.line(f"const {code.offset} {name}_step = {self._address_of_term()};")
        at = f"{name}_start[i] + {name}_step"
        element = f"*(const {self._kind}*)({array} + ({at}))" if self._side.vector > 1 else f"{array}[{at}]"
        if tests := self._takes_part + [f"{name}_term < end"] * bool(code.terms % self._depth):
            element = f"{' && '.join(tests)} ? {element} : {self._kind + '{}' if self._side.vector > 1 else 0}"
        with code.unrolled("i", self._loads):
            code.line(f"{name}_next[i] = {element};")

    def _address_of_term(self) -> str:
        """If a slab never leaves the last axis, its start has one address for the whole block."""
        code, access = self._code, _access(self._load)._replace(offset=0)
        if code.kernel.inner[-1] % self._depth:
            return code.address(access, {f"{self._name}_term": code.inner_axes})
        within = f"({code.offset}){self._name}_deep * {access.strides[-1]}"
        return f"{code.address(access, {'start': code.inner_axes})} + {within}"

    def fill(self, buffer: str) -> None:
        code, name = self._code, self._name
        with code.unrolled("i", self._loads), code.block(f"if ({' && '.join(self._takes_part) or 'true'})"):
            self._store(buffer, f"{name}_along + i * {self._gap}", f"{name}_deep")

    def _store(self, buffer: str, along: str, deep: str) -> None:
        self.put(buffer, along, deep, self._members())

    def put(self, buffer: str, along: str, deep: str, members: Sequence[str]) -> None:
        """Values that follow each other in the direction of its loads."""
        for place, member in enumerate(members):
            cell = f"[{deep} + {place}][{along}]" if self._side.by_terms else f"[{deep}][{along} + {place}]"
            self._code.line(f"{self._name}_slab[{buffer}]{cell} = {member};")

    def _members(self) -> list[str]:
        """The values that one load has brought."""
        vector = self._side.vector
        members = [f"{self._name}_next[i]{each}" for each in ([".x", ".y", ".z", ".w"] if vector > 1 else [""])]
        if vector > VECTOR:
            members = [each for word in members for each in (word, f"({word} >> 16)")]
        return [
            scalars.convert(each, BFLOAT16, self._load.dtype) if is_narrowed(self._load) else each for each in members
        ]
