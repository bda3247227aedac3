"""Sums and extremes. The threads that share a point, its lanes, combine their totals in a fixed order."""

import math
from dataclasses import dataclass

from nbnn.backends.cuda import scalars
from nbnn.backends.cuda.source import BLOCK, WARP, Routine, Writer, is_nearer, power_of_two_from, threads_for
from nbnn.compiler.kernel import Kernel
from nbnn.graph.shapes import ceil_div

_THREADS_TO_FILL_A_GPU = 2**16
_FEWEST_TERMS_OF_A_LANE = 4
# Splitting costs a second launch, so lanes must have this many terms before it, and keep this many after.
_TERMS_TO_SPLIT, _TERMS_AFTER_SPLIT = 64, 16


@dataclass(frozen=True)
class FoldLayout:
    lanes: int
    threads: int
    lanes_adjoin: bool
    """Whether neighbouring threads take neighbouring terms, rather than neighbouring points."""
    parts: int

    @staticmethod
    def of(kernel: Kernel) -> "FoldLayout":
        points, terms = math.prod(kernel.outer), math.prod(kernel.inner)
        adjoin = _terms_lie_together(kernel)
        lanes = min(WARP, power_of_two_from(terms)) if adjoin else 1
        most = BLOCK if adjoin else BLOCK // min(WARP, power_of_two_from(points))
        while lanes < most and points * lanes < _THREADS_TO_FILL_A_GPU and terms >= 2 * lanes * _FEWEST_TERMS_OF_A_LANE:
            lanes *= 2
        parts = min(_THREADS_TO_FILL_A_GPU // (points * lanes), terms // (lanes * _TERMS_AFTER_SPLIT))
        splits = parts > 1 and terms > lanes * _TERMS_TO_SPLIT
        return FoldLayout(lanes, threads_for(points * lanes), adjoin, parts if splits else 1)

    @property
    def points_of_block(self) -> int:
        return self.threads // self.lanes

    @property
    def lane_gap(self) -> int:
        """How many threads lie between one lane of a point and the next."""
        return 1 if self.lanes_adjoin else self.points_of_block

    def routine(self, kernel: Kernel) -> Routine:
        code = Writer(kernel, self.parts)
        width = self.points_of_block
        slot = f"threadIdx.x / {self.lanes}" if self.lanes_adjoin else f"threadIdx.x % {width}"
        code.counter("point", f"({code.count})blockIdx.x * {width} + {slot}")
        code.counter("lane", f"threadIdx.x / {self.lane_gap} % {self.lanes}")
        code.stretch(self.lanes)
        for place in kernel.folds:
            _, dtype, _, _, function = kernel.body[place]
            code.line(f"{scalars.TYPES[dtype]} total{place} = {scalars.identity(str(function), dtype)};")

        # Threads without a point skip the work but not the exchanges, which need all of them.
        loop = f"for ({code.count} term = first + lane; term < end; term += {self.lanes})"
        with code.block(f"if (point < {code.points})"), code.block(loop):
            code.compute(kernel.summands, {"point": code.outer_axes, "term": code.inner_axes})
            for place in kernel.folds:
                _combine(code, place, f"v{kernel.body[place].args[0]}")
        span = self.lanes * self.lane_gap
        if self.lane_gap < min(span, WARP):
            _combine_in_warps(code, self.lane_gap, min(span, WARP))
        if span > max(self.lane_gap, WARP):
            _combine_warps(code, max(self.lane_gap, WARP), span, self.threads)
        with code.block(f"if (lane == 0 && point < {code.points})"):
            code.compute(kernel.epilogue, {"point": code.outer_axes})
        return code.finish("fold", ceil_div(code.points, width), self.threads)


def _terms_lie_together(kernel: Kernel) -> bool:
    loads = [each.access for each in map(kernel.body.__getitem__, kernel.summands) if each.op == "load" and each.access]
    if not loads:
        return False
    axes, rank = range(len(kernel.extents)), len(kernel.outer)
    return is_nearer(max(loads, key=kernel.footprint).strides, axes[rank:], axes[:rank])


def _combine(code: Writer, place: int, name: str) -> None:
    fold = code.kernel.body[place]
    code.line(f"total{place} = {scalars.call(str(fold.number), fold.dtype, f'total{place}', name)};")


def _combine_in_warps(code: Writer, gap: int, span: int) -> None:
    with code.block(f"for (int distance = {span // 2}; distance >= {gap}; distance /= 2)"):
        for place in code.kernel.folds:
            code.line(f"const auto other{place} = __shfl_xor_sync(0xffffffffu, total{place}, distance);")
            _combine(code, place, f"other{place}")


def _combine_warps(code: Writer, gap: int, span: int, threads: int) -> None:
    for place in code.kernel.folds:
        code.line(f"__shared__ {scalars.TYPES[code.kernel.body[place].dtype]} totals{place}[{threads}];")
        code.line(f"totals{place}[threadIdx.x] = total{place};")
    code.line("__syncthreads();")
    loop = f"for (int distance = {gap}; distance < {span}; distance += {gap})"
    with code.block("if (lane == 0)"), code.block(loop):
        for place in code.kernel.folds:
            _combine(code, place, f"totals{place}[threadIdx.x + distance]")
