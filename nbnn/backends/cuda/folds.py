"""Sums and extremes. The threads that share a point, its lanes, combine their totals in a fixed order."""

import math
from dataclasses import dataclass, replace

from nbnn.backends.cuda import scalars
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.source import BLOCK, LONGEST_SUM, WARP, Routine, Writer, is_nearer, power_of_two_from
from nbnn.compiler.kernel import Kernel
from nbnn.graph.shapes import ceil_div

_THREADS_TO_FILL_A_GPU = 2**16
_FEWEST_TERMS_OF_A_LANE = 4
# Splitting costs a second launch, so lanes must have this many terms before it, and keep this many after.
_TERMS_TO_SPLIT, _TERMS_AFTER_SPLIT = 64, 16
# This many neighbouring floats are fetched together in any case.
_SECTOR = 8
# How many floats can reach a block in the time of one wait.
_FLOATS_OF_A_WAIT = 8000
# A lane's loop, if it is short, is written out for this many terms, whose loads are then on their way together.
_TERMS_IN_FLIGHT, _SHORT_SUMMAND = 16, 8


@dataclass(frozen=True)
class FoldLayout:
    lanes: int
    share: int
    """The points of one block."""
    lanes_adjoin: bool
    """Whether neighbouring threads take neighbouring terms, rather than neighbouring points."""
    parts: int

    @staticmethod
    def of(kernel: Kernel, card: Card) -> "FoldLayout":
        points, terms = math.prod(kernel.outer), math.prod(kernel.inner)
        adjoin = _terms_lie_together(kernel)
        lanes = min(WARP, power_of_two_from(terms)) if adjoin else 1
        most = BLOCK if adjoin else BLOCK // min(WARP, power_of_two_from(points))
        while lanes < most and points * lanes < _THREADS_TO_FILL_A_GPU and terms >= 2 * lanes * _FEWEST_TERMS_OF_A_LANE:
            lanes *= 2
        if lanes > 1 and not card.allows(Form.LANES):
            lanes = 1
        parts = min(_THREADS_TO_FILL_A_GPU // (points * lanes), terms // (lanes * _TERMS_AFTER_SPLIT))
        splits = parts > 1 and terms > lanes * _TERMS_TO_SPLIT
        return FoldLayout(
            lanes, BLOCK // lanes, adjoin, max(parts if splits else 1, ceil_div(terms, lanes * LONGEST_SUM))
        )

    @staticmethod
    def in_chunks(kernel: Kernel, chunks: int) -> "FoldLayout":
        """With as many lanes as keep one block busy on a chunk."""
        share, terms = math.prod(kernel.outer) // chunks, math.prod(kernel.inner)
        adjoin = share == 1 or _terms_lie_together(
            replace(kernel, outer=(kernel.outer[0] // chunks, *kernel.outer[1:]))
        )
        lanes = min(_SECTOR, power_of_two_from(terms)) if adjoin else 1
        while 2 * lanes * power_of_two_from(share) <= BLOCK and terms >= 2 * lanes * _FEWEST_TERMS_OF_A_LANE:
            lanes *= 2
        return FoldLayout(lanes, share, adjoin, 1)

    @property
    def width(self) -> int:
        """How many points a block works on at once."""
        return BLOCK // self.lanes

    @property
    def lane_gap(self) -> int:
        """How many threads lie between one lane of a point and the next."""
        return 1 if self.lanes_adjoin else self.width

    def waits(self, kernel: Kernel) -> float:
        terms = math.prod(kernel.inner) / self.parts
        steps = [abs(each.access.strides[-1]) for each in map(kernel.body.__getitem__, kernel.summands) if each.access]
        # Terms that lie far apart each bring a whole sector, which a block with few points mostly wastes.
        floats = terms * sum(max(self.share, min(step, _SECTOR)) for step in steps if step)
        in_turn = ceil_div(self.share, self.width) * (1 + terms / (self.lanes * _TERMS_IN_FLIGHT))
        return max(in_turn, floats / _FLOATS_OF_A_WAIT)

    def routine(self, kernel: Kernel) -> Routine:
        code = Writer(kernel, self.parts)
        code.counter("lane", f"threadIdx.x / {self.lane_gap} % {self.lanes}")
        slot = f"threadIdx.x / {self.lanes}" if self.lanes_adjoin else f"threadIdx.x % {self.width}"
        with code.rounds(self.share, self.width, slot) as has_point:
            self._fold(code, has_point)
            with code.block(f"if (lane == 0 && {has_point})"):
                code.compute(kernel.epilogue, {"point": code.outer_axes})
        return code.finish("fold", ceil_div(code.points, self.share))

    def _fold(self, code: Writer, has_point: str) -> None:
        """Threads without a point skip the work but not the exchanges, which need all of them."""
        kernel = code.kernel
        for place in kernel.folds:
            _, dtype, _, _, function = kernel.body[place]
            code.line(f"{scalars.TYPES[dtype]} total{place} = {scalars.identity(str(function), dtype)};")
        with code.block(f"if ({has_point})"):
            self._add_terms(code)
        span = self.lanes * self.lane_gap
        if self.lane_gap < min(span, WARP):
            _combine_in_warps(code, self.lane_gap, min(span, WARP))
        if span > max(self.lane_gap, WARP):
            if self.share > self.width:
                # The last round's totals may not have been read yet.
                code.line("__syncthreads();")
            _combine_warps(code, max(self.lane_gap, WARP), span)

    def _add_terms(self, code: Writer) -> None:
        kernel = code.kernel
        # A loop whose length the compiler knows needs no code for a remainder.
        is_even = self.parts == 1 and code.terms % self.lanes == 0
        if not is_even:
            code.stretch(self.lanes)
        if len(kernel.summands) <= _SHORT_SUMMAND:
            code.line(f"#pragma unroll {_TERMS_IN_FLIGHT}")
        turns = f"turn = 0; turn < {code.terms}; turn" if is_even else "term = first + lane; term < end; term"
        with code.block(f"for ({code.count} {turns} += {self.lanes})"):
            if is_even:
                code.line(f"[[maybe_unused]] const {code.count} term = turn + lane;")
            code.compute(kernel.summands, {"point": code.outer_axes, "term": code.inner_axes})
            for place in kernel.folds:
                _combine(code, place, f"v{kernel.body[place].args[0]}")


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


def _combine_warps(code: Writer, gap: int, span: int) -> None:
    for place in code.kernel.folds:
        code.shared(f"totals{place}", code.kernel.body[place].dtype, BLOCK)
        code.line(f"totals{place}[threadIdx.x] = total{place};")
    code.line("__syncthreads();")
    loop = f"for (int distance = {gap}; distance < {span}; distance += {gap})"
    with code.block("if (lane == 0)"), code.block(loop):
        for place in code.kernel.folds:
            _combine(code, place, f"totals{place}[threadIdx.x + distance]")
