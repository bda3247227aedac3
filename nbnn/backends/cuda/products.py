"""Dense layers, convolutions and their gradients, as one tiled matrix product with strided factors.

A block computes a tile of the result. It stages a slab of each factor in shared memory, a few terms deep, and each
thread keeps a patch of the tile in registers, on which it finally runs the epilogue.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nbnn.backends.cuda import scalars
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.slabs import VECTOR, Side, Slab
from nbnn.backends.cuda.source import BLOCK, LONGEST_SUM, Routine, Writer, brackets
from nbnn.compiler.kernel import Kernel
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.shapes import ceil_div

_TILE_LENGTHS = (128, 64, 32, 16, 8)
_SHORTEST_SIDE = 4
# Tiles shrink until this share of the multiprocessors can have a block.
_BUSY_SHARE = 0.9
# Splitting costs a second launch, so there must be this many terms before it, and each part keeps this many.
_TERMS_TO_SPLIT, _TERMS_AFTER_SPLIT = 512, 128
# Estimates: the multiply-adds of a multiprocessor in one cycle, the cycles that a block waits for a term's share of a
# slab, those of a launch, and the terms that take as long as writing a partial sum and reading it again.
_ARITHMETIC_UNITS, _CYCLES_OF_A_TERM, _CYCLES_OF_A_LAUNCH, _TERMS_OF_A_PARTIAL_SUM = 128, 40, 4000, 80
# By the elements of a tile. Other tiles have patches of 2 by 2.
_LARGE_PATCHES = {16384: (8, 8), 8192: (8, 8), 4096: (8, 4), 2048: (4, 4)}
# The same in a launch that is shared, where every block has all its threads. Other tiles have patches of 1.
_PATCHES_OF_FULL_BLOCKS = {1024: (2, 2), 512: (2, 1)}


@dataclass(frozen=True)
class ProductLayout:
    rows: Side
    columns: Side
    stack: tuple[int, ...]
    """The other outer axes. Each of their points is a product of its own."""
    parts: int
    threads: int

    @staticmethod
    def of(kernel: Kernel, card: Card) -> "ProductLayout | None":
        """None unless the kernel is a product in which the elements of both factors are used several times.

        It has yet to be split into parts.
        """
        if kernel.factors is None:
            return None
        sides = [_with_longest_tile(Side.of(kernel, factor, card)) for factor in (0, 1)]
        if min(side.size for side in sides) < _SHORTEST_SIDE or not card.allows(Form.TILES):
            return None
        # Neighbouring threads take neighbouring columns, so those are what lies together in the result.
        rows, columns = sorted(sides, key=lambda side: side.axes[-1])
        stack = tuple(axis for axis in range(len(kernel.outer)) if axis not in rows.axes + columns.axes)
        products = math.prod(kernel.outer[axis] for axis in stack)

        while max(rows.tile, columns.tile) > 16:
            fills = products * rows.tiles * columns.tiles * _most_parts(kernel) >= _BUSY_SHARE * card.multiprocessors
            if fills and (rows.tile * columns.tile not in _LARGE_PATCHES or card.allows(Form.LARGE_TILES)):
                break
            if rows.tile >= columns.tile:
                rows = replace(rows, tile=rows.tile // 2)
            else:
                columns = replace(columns, tile=columns.tile // 2)
        return ProductLayout.of_tiles(rows, columns, stack)

    @staticmethod
    def of_tiles(rows: Side, columns: Side, stack: tuple[int, ...]) -> "ProductLayout":
        height, width = _LARGE_PATCHES.get(rows.tile * columns.tile, (2, 2))
        rows, columns = replace(rows, name="row", patch=height), replace(columns, name="column", patch=width)
        return ProductLayout(rows, columns, stack, 1, rows.patches * columns.patches)

    def in_parts(self, kernel: Kernel, card: Card) -> "ProductLayout":
        """The busiest multiprocessor decides, so blocks should come in nearly whole multiples of their number."""
        tiles, elements = self._tiles(kernel), self.rows.tile * self.columns.tile
        terms, multiprocessors = math.prod(kernel.inner), card.multiprocessors

        def length(parts: int) -> int:
            return ceil_div(terms, parts * self.depth) * self.depth

        def cycles(parts: int) -> float:
            of_a_term = max(ceil_div(tiles * parts, multiprocessors) * elements / _ARITHMETIC_UNITS, _CYCLES_OF_A_TERM)
            of_joining = of_a_term * _TERMS_OF_A_PARTIAL_SUM + _CYCLES_OF_A_LAUNCH
            return of_a_term * length(parts) / self.gain + (parts > 1) * of_joining

        least = ceil_div(terms, LONGEST_SUM)
        best = min(range(least, max(least, min(_most_parts(kernel), least + 4 * multiprocessors)) + 1), key=cycles)
        # Rounding to whole slabs must leave no part without terms.
        return replace(self, parts=ceil_div(terms, length(best)))

    def _tiles(self, kernel: Kernel) -> int:
        return math.prod(kernel.outer[axis] for axis in self.stack) * self.rows.tiles * self.columns.tiles

    @property
    def gain(self) -> int:
        """Its speed, as a multiple of that in float32."""
        return 1

    @property
    def needs_own_launch(self) -> bool:
        """Large patches take many registers, which every other block of its launch would then hold too."""
        return self.rows.patch > 2

    @property
    def depth(self) -> int:
        """The largest patches have work enough in a shallow slab, which leaves room for more blocks."""
        return 8 if self.columns.patch == 8 else 16

    def in_full_blocks(self) -> "ProductLayout":
        """The same sums, in the same order, by `BLOCK` threads."""
        height, width = _PATCHES_OF_FULL_BLOCKS.get(self.rows.tile * self.columns.tile, (1, 1))
        rows, columns = replace(self.rows, patch=height), replace(self.columns, patch=width)
        return replace(self, rows=rows, columns=columns, threads=BLOCK)

    def waits(self, kernel: Kernel) -> float:
        return 1 + ceil_div(math.prod(kernel.inner), self.parts * self.depth)

    def routine(self, kernel: Kernel) -> Routine:
        code = Writer(kernel, self.parts)
        rows, columns = self.rows, self.columns
        code.counter("column0", f"({code.count})(block % {columns.tiles}) * {columns.tile}")
        code.counter("row0", f"({code.count})(block / {columns.tiles} % {rows.tiles}) * {rows.tile}")
        code.line(f"[[maybe_unused]] const {code.count} stack = block / {columns.tiles * rows.tiles};")
        code.stretch(self.depth)
        self.declare_place(code)
        code.line(f"{scalars.TYPES[kernel.body[kernel.folds[0]].dtype]} sums{self.sums_shape} = {{}};")
        self.accumulate(code, [self.slab(code, side) for side in (rows, columns)])
        self.finish(code)
        return code.finish("product", self._tiles(kernel), self.threads)

    def accumulate(self, code: Writer, slabs: Sequence[Slab], row_buffer: str = "spare ^ 1") -> None:
        """Add to `sums` the terms from `first` to `end`."""
        for slab in slabs:
            slab.declare(self.stack)
        # The next slabs are on their way from memory while the present ones are multiplied.
        code.line("#pragma unroll 1")
        with code.block(f"for ({code.count} start = first, spare = 0;; start += {self.depth}, spare ^= 1)"):
            with code.block("if (start < end)"):
                for slab in slabs:
                    slab.fetch()
            with code.block(f"if (start > first{self._and_has_patch})"):
                self._multiply(code, row_buffer, "spare ^ 1")
            code.line("if (start >= end) break;")
            for slab in slabs:
                slab.fill("spare")
            code.line("__syncthreads();")

    @property
    def _and_has_patch(self) -> str:
        """Threads beyond those with a patch only help to fetch."""
        workers = self.rows.patches * self.columns.patches
        return f" && threadIdx.x < {workers}" * (workers < self.threads and not self.needs_own_launch)

    def slab(self, code: Writer, side: Side) -> Slab:
        return Slab(code, side, self.depth, self.threads)

    @property
    def sums_shape(self) -> str:
        return brackets(self.rows.patch, self.columns.patch)

    def declare_place(self, code: Writer) -> None:
        """Where a thread's patch lies in the tile."""
        across = self.columns.patches
        code.line(f"[[maybe_unused]] const unsigned top = threadIdx.x / {across}, left = threadIdx.x % {across};")

    @contextmanager
    def elements(self, code: Writer) -> Iterator[tuple[str, str, str]]:
        """A loop over a thread's sums, which gives the row and the column in the tile, and the index."""
        with code.unrolled("i", self.rows.patch), code.unrolled("j", self.columns.patch):
            self.declare_place(code)
            yield self._row("i"), self._column("j"), "[i][j]"

    def _row(self, number: str) -> str:
        """Where a patch's row lies in the tile."""
        return _in_groups(self.rows, "top", number, min(self.rows.patch, VECTOR))

    def _column(self, number: str) -> str:
        """A large patch has its columns in fours, each of which is one load from shared memory."""
        return _in_groups(self.columns, "left", number, VECTOR if self.needs_own_launch else 1)

    def _multiply(self, code: Writer, row_buffer: str, column_buffer: str) -> None:
        kernel = code.kernel
        term = kernel.body[kernel.body[kernel.folds[0]].args[0]]
        with (
            code.unrolled("deep", self.depth),
            code.unrolled("i", self.rows.patch),
            code.unrolled("j", self.columns.patch),
        ):
            a = f"row_slab[{row_buffer}][deep][{self._row('i')}]"
            b = f"column_slab[{column_buffer}][deep][{self._column('j')}]"
            if term.dtype == FLOAT32:
                code.line(f"sums[i][j] = fmaf({a}, {b}, sums[i][j]);")
            else:
                code.line(f"sums[i][j] += {scalars.call(term.op, term.dtype, a, b)};")

    def finish(self, code: Writer) -> None:
        """Run the epilogue on `sums`."""
        if self.needs_own_launch:
            self._finish_by_rows(code)
        else:
            with code.unrolled("i", self.rows.patch):
                self._finish_row(code, "sums[i][j]")

    def _finish_by_rows(self, code: Writer) -> None:
        """The threads of a row, which share a warp, trade their sums so that neighbours write neighbouring elements.

        The loop is not written out, so a long epilogue costs neither registers nor time to compile.
        """
        rows, columns = self.rows, self.columns
        code.shared("traded", code.kernel.body[code.kernel.folds[0]].dtype, rows.patches, columns.tile)
        code.line("#pragma unroll 1")
        with code.block(f"for (unsigned i = 0; i < {rows.patch}; i++)"):
            with code.unrolled("each", rows.patch), code.block("if (each == i)"), code.unrolled("j", columns.patch):
                code.line(f"traded[top][{self._column('j')}] = sums[each][j];")
            code.line("__syncwarp();")
            self._finish_row(code, f"traded[top][left + j * {columns.patches}]")
            code.line("__syncwarp();")

    def _finish_row(self, code: Writer, total: str) -> None:
        with code.unrolled("j", self.columns.patch):
            self._finish_element(code, self._row("i"), f"left + j * {self.columns.patches}", total)

    def _finish_element(self, code: Writer, row: str, column: str, total: str) -> None:
        """Run the epilogue at this place of the tile."""
        rows, columns = self.rows, self.columns
        code.counter("row", f"row0 + {row}")
        code.counter("column", f"column0 + {column}")
        # Without a test at each element, the loads of a whole row are on their way together.
        tests = [f"{side.name} < {side.size}" for side in (rows, columns) if side.size % side.tile] or ["true"]
        with code.block(f"if ({' && '.join(tests)}{self._and_has_patch})"):
            counters = {"stack": self.stack, "row": rows.axes, "column": columns.axes}
            code.compute(code.kernel.epilogue, counters, total=total)


def _most_parts(kernel: Kernel) -> int:
    terms = math.prod(kernel.inner)
    return terms // _TERMS_AFTER_SPLIT if terms >= _TERMS_TO_SPLIT else 1


def _in_groups(side: Side, thread: str, number: str, group: int) -> str:
    return f"{number} / {group} * {side.patches * group} + {thread} * {group} + {number} % {group}"


def _with_longest_tile(side: Side) -> Side:
    """The longest that wastes little at the edge."""
    padded = {tile: ceil_div(side.size, tile) * tile for tile in _TILE_LENGTHS}
    return replace(side, tile=max(tile for tile, length in padded.items() if length <= 1.25 * min(padded.values())))
