"""Fused attention. A block keeps some queries, or keys, and goes through the others a tile of scores at a time.

The tile is made in registers, by the code of any product. It is then folded there, or becomes the slabs of one factor
of a second product.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nbnn.backends.cuda import scalars
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.products import ProductLayout
from nbnn.backends.cuda.score_folds import ScoreFold, has_features, swept_axes
from nbnn.backends.cuda.slabs import Side
from nbnn.backends.cuda.source import Routine, SharingWriter, power_of_two_from
from nbnn.backends.cuda.tensor_cores import TensorLayout
from nbnn.compiler.kernel import Kernel
from nbnn.compiler.score_parts import Part
from nbnn.graph.dtype import FLOAT32

_TILE = 64
# With these, a tile of the second product takes as many threads as one of scores.
_FEWEST_FEATURES, _MOST_FEATURES = 32, 128


@dataclass(frozen=True)
class ScoreLayout:
    products: list[ProductLayout]
    """Those that make scores. Their rows are what the block keeps, and each gives a thread the same elements."""
    mixing: ProductLayout | None
    parts, needs_own_launch = 1, True

    @staticmethod
    def of(fold: ScoreFold, card: Card) -> "ScoreLayout":
        def tiled(part: Part, rows: Side, columns: Side) -> ProductLayout:
            plain = ProductLayout.of_tiles(rows, columns, part.axes[:-2])
            rounding = TensorLayout.instead_of(plain, part.kernel, card)
            return rounding if rounding and card.allows(Form.TENSOR_ATTENTION) else plain

        products = []
        for part in fold.products:
            own, swept = part.axes[-2:][:: -1 if fold.part.sums_queries else 1]
            products.append(tiled(part, _side(part, (own,), card), _side(part, (swept,), card)))
        part, mixing = fold.part, None
        if has_features(part):
            rows = replace(_side(part, swept_axes(part)[:1], card), by_terms=True, vector=1)
            columns = _side(part, tuple(x for x in range(len(part.kernel.outer)) if x not in part.axes), card)
            width = min(max(power_of_two_from(columns.size), _FEWEST_FEATURES), _MOST_FEATURES)
            mixing = tiled(part, rows, replace(columns, tile=width))
        return ScoreLayout(products, mixing)

    def waits(self, kernel: Kernel) -> float:
        return math.inf

    def routine(self, fold: Kernel) -> Routine:
        assert isinstance(fold, ScoreFold)
        part, mixing = fold.part, self.mixing
        code = SharingWriter(fold, [part.kernel, fold.element, *(each.kernel for each in fold.products)])
        rows, columns = self.products[0].rows, self.products[0].columns
        across = mixing.columns.tiles if mixing else 1
        code.counter("row0", f"({code.count})(block / {across} % {rows.tiles}) * {_TILE}")
        code.line(f"[[maybe_unused]] const {code.count} stack = block / {across * rows.tiles};")
        if mixing:
            code.counter("column0", f"({code.count})(block % {across}) * {mixing.columns.tile}")
            code.line(f"float sums{mixing.sums_shape} = {{}};")
        else:
            self._start_totals(code, fold)

        code.line("#pragma unroll 1")
        with code.block(f"for ({code.count} swept0 = 0; swept0 < {columns.size}; swept0 += {_TILE})"):
            self._start_tile(code, fold)
            self._make_scores(code, fold)
            if mixing:
                self._mix(code, fold, mixing)
            else:
                self._add_to_totals(code, fold)

        with code.working_on(part.kernel):
            if mixing:
                mixing.declare_place(code)
                mixing.finish(code)
            else:
                self._finish_totals(code, part)
        return code.finish("attention", math.prod(part.stack) * rows.tiles * across, self.products[0].threads)

    def _start_tile(self, code: SharingWriter, fold: ScoreFold) -> None:
        """Wait until the last tile's slabs have been read, and skip a tile whose keys are all hidden."""
        if fold.reach is None:
            code.line("__syncthreads();")
            return
        *stack, queries, _ = fold.element.outer
        query0, key0 = ("swept0", "row0") if fold.part.sums_queries else ("row0", "swept0")
        with code.working_on(fold.element):
            code.counter("query", f"{query0} + threadIdx.x % {_TILE}")
            at = code.address(fold.reach, {"stack": range(len(stack)), "query": [len(stack)]})
            sees = f"query < {queries} && {code.array(fold.reach)}[{at}] > (int){key0}"
            code.line(f"if (!__syncthreads_or({sees})) continue;")

    def _make_scores(self, code: SharingWriter, fold: ScoreFold) -> None:
        for place, part, layout in zip(fold.element.folds, fold.products, self.products, strict=True):
            code.line(f"float scores{place}{layout.sums_shape} = {{}};")
            if part is not fold.products[0]:
                code.line("__syncthreads();")
            with code.working_on(part.kernel):
                code.line(f"auto& sums = scores{place};")
                code.counter("column0", "swept0")
                code.stretch(layout.depth)
                layout.declare_place(code)
                layout.accumulate(code, [layout.slab(code, side) for side in (layout.rows, layout.columns)])

    @contextmanager
    def _elements(self, code: SharingWriter, fold: ScoreFold) -> Iterator[tuple[str, str, str]]:
        """Compute a thread's elements. Beyond the edges the last one is computed again, and `is_inside` is false."""
        layout, rank = self.products[0], len(fold.part.stack)
        own, swept = (rank + 1, rank) if fold.part.sums_queries else (rank, rank + 1)
        with code.working_on(fold.element), layout.elements(code) as (row, column, index):
            places = {"own": (f"row0 + {row}", layout.rows), "swept": (f"swept0 + {column}", layout.columns)}
            for name, (wanted, side) in places.items():
                inside = f"{wanted} < {side.size} ? {wanted} : {side.size - 1}" if side.size % _TILE else wanted
                code.line(f"[[maybe_unused]] const {code.count} {name} = {inside};")
            size = layout.columns.size
            code.line(f"const bool is_inside = {f'swept0 + {column} < {size}' if size % _TILE else 'true'};")
            counters = {"stack": range(rank), "own": [own], "swept": [swept]}
            code.compute(range(len(fold.element.body)), counters, total="scores{}" + index)
            yield row, column, index

    def _mix(self, code: SharingWriter, fold: ScoreFold, mixing: ProductLayout) -> None:
        """All terms of the first factor lie in shared memory at once, so only the second is fetched."""
        code.line("__syncthreads();")
        with code.working_on(fold.part.kernel):
            weights, values = (mixing.slab(code, side) for side in (mixing.rows, mixing.columns))
            weights.reserve(buffers=_TILE // mixing.depth)
            with self._elements(code, fold) as (row, column, _):
                place = f"({column}) / {mixing.depth}", row, f"({column}) % {mixing.depth}"
                weights.put(*place, [f"(is_inside ? v{fold.terms[0]} : 0.f)"])
            code.counter("first", f"swept0, end = first + {_TILE} < {code.terms} ? first + {_TILE} : {code.terms}")
            mixing.declare_place(code)
            mixing.accumulate(code, [values], row_buffer=f"(start - first) / {mixing.depth} - 1")

    def _start_totals(self, code: SharingWriter, fold: ScoreFold) -> None:
        """Each element of the tile has a total of its own, so threads meet only at the end."""
        kernel, layout = fold.part.kernel, self.products[0]
        for place in kernel.folds:
            code.line(f"float totals{place}{layout.sums_shape};")
            with layout.elements(code) as (_, _, index):
                code.line(f"totals{place}{index} = {_identity(kernel, place)};")

    def _add_to_totals(self, code: SharingWriter, fold: ScoreFold) -> None:
        kernel = fold.part.kernel
        with self._elements(code, fold) as (_, _, index):
            for place, term in zip(kernel.folds, fold.terms, strict=True):
                code.line(f"if (is_inside) {_combining(kernel, place, f'totals{place}{index}', f'v{term}')}")

    def _finish_totals(self, code: SharingWriter, part: Part) -> None:
        kernel, layout = part.kernel, self.products[0]
        code.shared("traded", FLOAT32, _TILE, _TILE + 1)
        for place in kernel.folds:
            code.line("__syncthreads();")
            with layout.elements(code) as (row, column, index):
                code.line(f"traded[{row}][{column}] = totals{place}{index};")
            code.line("__syncthreads();")
            code.line(f"float total{place} = {_identity(kernel, place)};")
            with code.block(f"for (unsigned n = 0; n < {_TILE} && threadIdx.x < {_TILE}; n++)"):
                code.line(_combining(kernel, place, f"total{place}", "traded[threadIdx.x][n]"))
        code.counter("row", "row0 + threadIdx.x")
        with code.block(f"if (threadIdx.x < {_TILE} && row < {layout.rows.size})"):
            code.compute(kernel.epilogue, {"stack": part.axes[:-2], "row": swept_axes(part)[:1]})


def _side(part: Part, axes: tuple[int, ...], card: Card) -> Side:
    """That of the factor which moves along these axes."""
    loads = [part.kernel.body[place].access for place in part.kernel.factors or ()]
    factor = next(number for number, each in enumerate(loads) if each and any(each.strides[axis] for axis in axes))
    return replace(Side.of(part.kernel, factor, card, axes), tile=_TILE)


def _identity(kernel: Kernel, fold: int) -> str:
    return scalars.identity(str(kernel.body[fold].number), FLOAT32)


def _combining(kernel: Kernel, fold: int, total: str, term: str) -> str:
    return f"{total} = {scalars.call(str(kernel.body[fold].number), FLOAT32, total, term)};"
