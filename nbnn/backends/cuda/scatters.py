"""The gradient of a gather. Each block owns some rows of the table and adds their terms in order, without atomics."""

import math
from dataclasses import dataclass

from nbnn.backends.cuda import scalars
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.source import BLOCK, WARP, Routine, Writer
from nbnn.compiler.kernel import Kernel
from nbnn.graph.dtype import INT32
from nbnn.graph.shapes import ceil_div

_BLOCKS_OF_A_MULTIPROCESSOR = 4
# A block marks which of so many terms are its own, with a bit for each, and then goes through the marks.
_MARKED_AT_ONCE = BLOCK * WARP
_TERMS_IN_FLIGHT = 8


@dataclass(frozen=True)
class ScatterLayout:
    owners: int
    """Row r belongs to owner r % owners, which has a thread for each column."""
    parts = 1

    @staticmethod
    def of(kernel: Kernel, card: Card) -> "ScatterLayout | None":
        """None unless it has many terms, each of which goes to one row in all columns."""
        terms, write = math.prod(kernel.inner), kernel.body[kernel.writes[0]]
        if terms <= WARP or len(kernel.writes) > 1 or write.row is None or not (write.access and write.access.storage):
            return None
        finding = (kernel.body[place].access for place in kernel.needed_for([write.row]))
        if any(any(access.strides[: len(kernel.outer)]) for access in finding if access):
            return None
        rows = ceil_div(write.access.storage.size, int(write.number) or 1)
        wanted = ceil_div(card.multiprocessors * _BLOCKS_OF_A_MULTIPROCESSOR, ceil_div(math.prod(kernel.outer), BLOCK))
        return ScatterLayout(min(rows, terms // _TERMS_IN_FLIGHT, wanted)) if card.allows(Form.ROW_SCATTERS) else None

    def waits(self, kernel: Kernel) -> float:
        terms = math.prod(kernel.inner)
        return 1 + terms / (BLOCK * _TERMS_IN_FLIGHT) + 2 * terms / self.owners

    def routine(self, kernel: Kernel) -> Routine:
        code = Writer(kernel)
        write = kernel.body[kernel.writes[0]]
        words = ceil_div(min(code.terms, _MARKED_AT_ONCE), BLOCK) * BLOCK // WARP
        code.shared("marks", INT32, words)
        code.counter("point", f"({code.count})(block / {self.owners}) * {BLOCK} + threadIdx.x")
        # A row stays in a register while its terms follow each other, as those of padding do.
        code.line("int held = -1;")
        code.line(f"{scalars.TYPES[write.dtype]} total = 0;")
        cell = code.element(write, {"point": code.outer_axes}, row="held")
        with code.block(f"for ({code.count} first = 0; first < {code.terms}; first += {words * WARP})"):
            self._mark(code, words)
            code.line("__syncthreads();")
            with (
                code.block(f"for (unsigned word = 0; word < {words} && point < {code.points}; word++)"),
                code.block("for (unsigned left = marks[word]; left;)"),
            ):
                self._add_some(code, cell)
            code.line("__syncthreads();")
        with code.block("if (held >= 0)"):
            code.line(f"{cell} = total;")
        return code.finish("scatter", ceil_div(code.points, BLOCK) * self.owners)

    def _mark(self, code: Writer, words: int) -> None:
        row = _row(code.kernel)
        code.line(f"#pragma unroll {_TERMS_IN_FLIGHT}")
        with code.block(f"for (unsigned turn = 0; turn < {words * WARP}; turn += {BLOCK})"):
            code.counter("place", "first + turn + threadIdx.x")
            code.line(f"[[maybe_unused]] const {code.count} term = place < {code.terms} ? place : 0;")
            code.compute(code.kernel.needed_for([row]), {"term": code.inner_axes})
            is_own = f"place < {code.terms} && (unsigned)v{row} % {self.owners} == block % {self.owners}"
            code.line(f"const unsigned own = __ballot_sync(0xffffffffu, {is_own});")
            code.line(f"if (threadIdx.x % {WARP} == 0) marks[(turn + threadIdx.x) / {WARP}] = own;")

    def _add_some(self, code: Writer, cell: str) -> None:
        """The values come first and under no condition, so that their loads are on their way together."""
        kernel = code.kernel
        write = kernel.body[kernel.writes[0]]
        code.line(f"int rows[{_TERMS_IN_FLIGHT}];")
        code.line(f"{scalars.TYPES[write.dtype]} values[{_TERMS_IN_FLIGHT}];")
        with code.unrolled("i", _TERMS_IN_FLIGHT):
            term = f"first + word * {WARP} + (left ? __ffs(left) - 1 : 0)"
            code.line(f"[[maybe_unused]] const {code.count} term = {term};")
            code.compute(kernel.needed_for(write.args), {"point": code.outer_axes, "term": code.inner_axes})
            code.line(f"rows[i] = left ? v{write.row} : -1, values[i] = v{write.args[0]}, left &= left - 1;")
        with code.unrolled("i", _TERMS_IN_FLIGHT), code.block("if (rows[i] >= 0)"):
            with code.block("if (rows[i] != held)"):
                with code.block("if (held >= 0)"):
                    code.line(f"{cell} = total;")
                code.line(f"held = rows[i], total = {cell};")
            code.line("total += values[i];")


def _row(kernel: Kernel) -> int:
    row = kernel.body[kernel.writes[0]].row
    assert row is not None
    return row
