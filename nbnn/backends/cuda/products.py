"""Dense layers, convolutions and their gradients, as one tiled matrix product with strided factors.

A block computes a tile of the result. It stages a slab of each factor in shared memory, a few terms deep, and each
thread keeps a patch of the tile in registers, on which it finally runs the epilogue.
"""

import math
from dataclasses import dataclass, replace

from nbnn.backends.cuda import scalars
from nbnn.backends.cuda.source import BLOCK, LONGEST_SUM, Routine, Writer, is_nearer
from nbnn.compiler.kernel import Access, Instruction, Kernel
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.shapes import ceil_div

_DEPTH = 16
_TILE_LENGTHS = (128, 64, 32, 16, 8)
_SHORTEST_SIDE = 4
_BLOCKS_TO_FILL_A_GPU = 128
# Splitting costs a second launch, so there must be this many terms before it, and each part keeps this many.
_TERMS_TO_SPLIT, _TERMS_AFTER_SPLIT = 512, 128
# The epilogue is written out once for each element of a patch, so a long one gets smaller patches.
_LONG_EPILOGUE = 24
# By the elements of a tile. Other tiles have patches of 2 by 2.
_PATCHES = {16384: (8, 8), 8192: (8, 4), 4096: (4, 4), 2048: (4, 4)}
# The same in a launch that is shared, where every block has all its threads. Other tiles have patches of 1.
_PATCHES_OF_FULL_BLOCKS = {1024: (2, 2), 512: (2, 1)}


@dataclass(frozen=True)
class _Side:
    """The rows or the columns of the result: the outer axes along which only one factor moves."""

    name: str
    factor: int
    axes: tuple[int, ...]
    size: int
    tile: int
    patch: int = 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.size, self.tile)

    @property
    def threads(self) -> int:
        return self.tile // self.patch


@dataclass(frozen=True)
class ProductLayout:
    rows: _Side
    columns: _Side
    stack: tuple[int, ...]
    """The other outer axes. Each of their points is a product of its own."""
    parts: int
    threads: int

    @staticmethod
    def of(kernel: Kernel) -> "ProductLayout | None":
        """None unless the kernel is a product in which the elements of both factors are used several times."""
        if kernel.factors is None:
            return None
        longest = _TILE_LENGTHS[len(kernel.epilogue) > _LONG_EPILOGUE]
        sides = [_side(kernel, mine, other, longest) for mine, other in (kernel.factors, kernel.factors[::-1])]
        if min(side.size for side in sides) < _SHORTEST_SIDE:
            return None
        # Neighbouring threads take neighbouring columns, so those are what lies together in the result.
        rows, columns = sorted(sides, key=lambda side: side.axes[-1])
        stack = tuple(axis for axis in range(len(kernel.outer)) if axis not in rows.axes + columns.axes)
        products, terms = math.prod(kernel.outer[axis] for axis in stack), math.prod(kernel.inner)

        most_parts = terms // _TERMS_AFTER_SPLIT if terms >= _TERMS_TO_SPLIT else 1
        while (tiles := products * rows.tiles * columns.tiles) * most_parts < _BLOCKS_TO_FILL_A_GPU:
            if max(rows.tile, columns.tile) <= 16:
                break
            if rows.tile >= columns.tile:
                rows = replace(rows, tile=rows.tile // 2)
            else:
                columns = replace(columns, tile=columns.tile // 2)
        parts = min(most_parts, 2 * _BLOCKS_TO_FILL_A_GPU // tiles) if tiles < _BLOCKS_TO_FILL_A_GPU else 1
        parts = max(parts, ceil_div(terms, LONGEST_SUM))
        height, width = _PATCHES.get(rows.tile * columns.tile, (2, 2))
        rows, columns = replace(rows, name="row", patch=height), replace(columns, name="column", patch=width)
        return ProductLayout(rows, columns, stack, parts, rows.threads * columns.threads)

    @property
    def needs_own_launch(self) -> bool:
        """Large patches take many registers, which every other block of its launch would then hold too."""
        return self.rows.patch > 2

    def in_full_blocks(self) -> "ProductLayout":
        """The same sums, in the same order, by `BLOCK` threads."""
        height, width = _PATCHES_OF_FULL_BLOCKS.get(self.rows.tile * self.columns.tile, (1, 1))
        rows, columns = replace(self.rows, patch=height), replace(self.columns, patch=width)
        return replace(self, rows=rows, columns=columns, threads=BLOCK)

    def waits(self, kernel: Kernel) -> float:
        return 1 + ceil_div(math.prod(kernel.inner), self.parts * _DEPTH)

    def routine(self, kernel: Kernel) -> Routine:
        code = Writer(kernel, self.parts)
        rows, columns = self.rows, self.columns
        assert kernel.factors is not None
        # Splitting renumbers the body, but keeps the order of the factors.
        factors = [(side, kernel.body[kernel.factors[side.factor]]) for side in (rows, columns)]
        fold = kernel.body[kernel.folds[0]]
        kind = scalars.TYPES[fold.dtype]
        products = code.points // (rows.size * columns.size)
        # Threads beyond those with a patch only help to fetch.
        workers = rows.threads * columns.threads
        and_has_patch = f" && threadIdx.x < {workers}" * (workers < self.threads)

        code.counter("column0", f"({code.count})(block % {columns.tiles}) * {columns.tile}")
        code.counter("row0", f"({code.count})(block / {columns.tiles} % {rows.tiles}) * {rows.tile}")
        code.line(f"[[maybe_unused]] const {code.count} stack = block / {columns.tiles * rows.tiles};")
        code.line(f"const unsigned top = threadIdx.x / {columns.threads} * {rows.patch};")
        code.line(f"const unsigned left = threadIdx.x % {columns.threads};")
        code.stretch(_DEPTH)
        for side in (rows, columns):
            # The spare elements spread the terms of one row over the banks.
            code.shared(f"{side.name}_slab", fold.dtype, _DEPTH, side.tile + 4)
            code.line(f"{kind} {side.name}_next[{self._share(side)}];")
        code.line(f"{kind} sums[{rows.patch}][{columns.patch}] = {{}};")

        # The next slabs are on their way from memory while the present ones are multiplied.
        with code.block(f"for ({code.count} start = first;; start += {_DEPTH})"):
            for side, factor in factors:
                self._fetch(code, side, factor)
            with code.block(f"if (start > first{and_has_patch})"):
                self._multiply(code, kernel.body[fold.args[0]])
            code.line("if (start >= end) break;")
            code.line("__syncthreads();")
            for side, factor in factors:
                with code.unrolled("i", self._share(side)):
                    self._place_in_slab(code, side, factor)
                    code.line(f"if (cell < {side.tile * _DEPTH}) {side.name}_slab[deep][along] = {side.name}_next[i];")
            code.line("__syncthreads();")

        with code.unrolled("i", rows.patch), code.unrolled("j", columns.patch):
            code.counter("row", "row0 + top + i")
            code.counter("column", f"column0 + left + j * {columns.threads}")
            with code.block(f"if (row < {rows.size} && column < {columns.size}{and_has_patch})"):
                counters = {"stack": self.stack, "row": rows.axes, "column": columns.axes}
                code.compute(kernel.epilogue, counters, total="sums[i][j]")
        return code.finish("product", products * rows.tiles * columns.tiles, self.threads)

    def _share(self, side: _Side) -> int:
        """How many elements of a slab each thread fetches."""
        return ceil_div(side.tile * _DEPTH, self.threads)

    def _place_in_slab(self, code: Writer, side: _Side, factor: Instruction) -> None:
        """Neighbouring threads fetch what lies together in memory."""
        code.line(f"const unsigned cell = threadIdx.x + i * {self.threads};")
        if is_nearer(_access(factor).strides, code.inner_axes, side.axes):
            code.line(f"const unsigned along = cell / {_DEPTH}, deep = cell % {_DEPTH};")
        else:
            code.line(f"const unsigned along = cell % {side.tile}, deep = cell / {side.tile};")

    def _fetch(self, code: Writer, side: _Side, factor: Instruction) -> None:
        with code.unrolled("i", self._share(side)):
            self._place_in_slab(code, side, factor)
            code.counter(side.name, f"{side.name}0 + along, term = start + deep")
            inside = f"cell < {side.tile * _DEPTH} && {side.name} < {side.size} && term < end"
            element = code.element(factor, {"stack": self.stack, side.name: side.axes, "term": code.inner_axes})
            code.line(f"{side.name}_next[i] = {inside} ? {element} : 0;")

    def _multiply(self, code: Writer, term: Instruction) -> None:
        rows, columns = self.rows, self.columns
        with code.unrolled("deep", _DEPTH), code.unrolled("i", rows.patch), code.unrolled("j", columns.patch):
            a, b = "row_slab[deep][top + i]", f"column_slab[deep][left + j * {columns.threads}]"
            if term.dtype == FLOAT32:
                code.line(f"sums[i][j] = fmaf({a}, {b}, sums[i][j]);")
            else:
                code.line(f"sums[i][j] += {scalars.call(term.op, term.dtype, a, b)};")


def _access(load: Instruction) -> Access:
    assert load.access is not None
    return load.access


def _side(kernel: Kernel, mine: int, other: int, longest: int) -> _Side:
    """With the longest tile that wastes little at the edge."""
    assert kernel.factors is not None
    moves, other_moves = (_access(kernel.body[place]).strides for place in (mine, other))
    axes = tuple(axis for axis in range(len(kernel.outer)) if moves[axis] and not other_moves[axis])
    size = math.prod(kernel.outer[axis] for axis in axes)
    padded = {tile: ceil_div(size, tile) * tile for tile in _TILE_LENGTHS if tile <= longest}
    tile = max(tile for tile, length in padded.items() if length <= 1.25 * min(padded.values()))
    return _Side("", kernel.factors.index(mine), axes, size, tile)
