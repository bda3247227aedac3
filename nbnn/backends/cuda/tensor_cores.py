"""Large products in bfloat16 or TF32. Tiles, slabs and parts are those of any product, but whole warps multiply.

The instruction is `mma.sync`, on 16 rows, 8 columns and 32 bytes of terms. In each register of its operands, lane n has
the word n % 4 of the row or column n / 4.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.products import ProductLayout
from nbnn.backends.cuda.slabs import Side, Slab
from nbnn.backends.cuda.source import VECTOR_BYTES, WARP, Writer, brackets
from nbnn.compiler.kernel import Kernel
from nbnn.graph.dtype import BFLOAT16, FLOAT32, INT32, DType


class Precision(NamedTuple):
    form: Form
    name: str
    """In PTX."""
    dtype: DType
    """Of its bits in shared memory."""
    gain: int
    """An estimate of its speed, as a multiple of float32's."""

    @property
    def terms(self) -> int:
        """Those of one instruction."""
        return 2 * VECTOR_BYTES // self.dtype.itemsize


PRECISIONS = {
    "bfloat16": Precision(Form.BFLOAT16, "bf16", BFLOAT16, 4),
    "tf32": Precision(Form.TF32, "tf32", INT32, 2),
}


def precision_of(kernel: Kernel) -> Precision | None:
    """That to which the factors of a product may be rounded."""
    term = kernel.body[kernel.body[kernel.folds[0]].args[0]] if kernel.factors else None
    return term and PRECISIONS.get(str(term.number))


@dataclass(frozen=True)
class TensorLayout(ProductLayout):
    """A side's patch is that of a warp."""

    precision: Precision

    @staticmethod
    def instead_of(plain: ProductLayout, kernel: Kernel, card: Card) -> "TensorLayout | None":
        """Small tiles wait for memory, and not for their arithmetic."""
        precision = precision_of(kernel)
        if not (precision and plain.needs_own_launch and card.has_tensor_cores and card.allows(precision.form)):
            return None
        width = min(plain.columns.tile, WARP)
        height = plain.rows.patch * plain.columns.patch * WARP // width
        rows, columns = replace(plain.rows, patch=height), replace(plain.columns, patch=width)
        return TensorLayout(rows, columns, plain.stack, 1, plain.threads, precision)

    @property
    def depth(self) -> int:
        return 2 * self.precision.terms

    @property
    def gain(self) -> int:
        return self.precision.gain

    def slab(self, code: Writer, side: Side) -> Slab:
        return _TensorSlab(code, side, self.depth, self.threads, self.precision)

    @property
    def sums_shape(self) -> str:
        return brackets(self.rows.patch // 16, self.columns.patch // 8, 4)

    def declare_place(self, code: Writer) -> None:
        rows, columns = self.rows, self.columns
        top, left = f"warp / {columns.patches} * {rows.patch}", f"warp % {columns.patches} * {columns.patch}"
        lanes = f"warp = threadIdx.x / {WARP}, lane = threadIdx.x % {WARP}"
        code.line(f"[[maybe_unused]] const unsigned {lanes}, top = {top}, left = {left};")

    @contextmanager
    def elements(self, code: Writer) -> Iterator[tuple[str, str, str]]:
        with (
            code.unrolled("i", self.rows.patch // 16),
            code.unrolled("j", self.columns.patch // 8),
            code.unrolled("k", 4),
        ):
            self.declare_place(code)
            yield "top + i * 16 + k / 2 * 8 + lane / 4", "left + j * 8 + lane % 4 * 2 + k % 2", "[i][j][k]"

    def _multiply(self, code: Writer, row_buffer: str, column_buffer: str) -> None:
        rows, columns, (_, name, _, _), terms = self.rows, self.columns, self.precision, self.precision.terms
        with code.unrolled("step", self.depth // terms):
            # The four registers of 16 rows are one operand, and those of 16 columns are two.
            self._load_fragments(code, rows, row_buffer, "top", "{} % 2", "{} / 2")
            self._load_fragments(code, columns, column_buffer, "left", "{} / 2", "{} % 2")
            with code.unrolled("i", rows.patch // 16), code.unrolled("j", columns.patch // 8):
                instruction = f"mma.sync.aligned.m16n8k{terms}.row.col.f32.{name}.{name}.f32"
                operands = "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}"
                sums = ", ".join(f'"+f"(sums[i][j][{n}])' for n in range(4))
                factors = [f'"r"(row_words[i][{n}])' for n in range(4)]
                factors += [f'"r"(column_words[j / 2][j % 2 * 2 + {n}])' for n in range(2)]
                code.line(f'asm volatile("{instruction} {operands};" : {sums} : {", ".join(factors)});')

    def _load_fragments(self, code: Writer, side: Side, buffer: str, start: str, along: str, deep: str) -> None:
        """`along` and `deep` give, of a register's number, which half of the rows and of the terms it holds."""
        words, terms = f"{side.name}_words", self.precision.terms

        def cell(register: str, further: str, deeper: str) -> str:
            row = f"{start} + i * 16 + {along.format(register)} * 8 + {further}"
            return _cell(side, buffer, row, f"step * {terms} + {deep.format(register)} * {terms // 2} + {deeper}")

        code.line(f"unsigned {words}[{side.patch // 16}][4];")
        with code.unrolled("i", side.patch // 16):
            if side.by_terms or self.precision.dtype == BFLOAT16:
                # Each eight lanes name the lines of one register's matrix.
                line = cell("lane / 8", *(("lane % 8", "0") if side.by_terms else ("0", "lane % 8")))
                instruction = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * (not side.by_terms)}.shared.b16"
                results = ", ".join(f'"=r"({words}[i][{n}])' for n in range(4))
                address = f'"r"((unsigned)__cvta_generic_to_shared(&{line}))'
                code.line(
                    f'asm volatile("{instruction} {{%0, %1, %2, %3}}, [%4];" : {results} : {address} : "memory");'
                )
            else:
                # It can transpose only elements of 16 bits.
                with code.unrolled("n", 4):
                    code.line(f"{words}[i][n] = {cell('n', 'lane / 4', 'lane % 4')};")

    def finish(self, code: Writer) -> None:
        """A warp trades eight rows at a time, so that neighbours write neighbouring elements."""
        height, width = self.rows.patch, self.columns.patch

        def traded(row: str, column: str) -> str:
            # Padding would spread the rows over the banks too, but there is no room for it.
            return f"traded[warp][{row}][({column}) ^ (({row}) * 8 % {width})]"

        code.shared("traded", FLOAT32, self.threads // WARP, 8, width)
        code.line("#pragma unroll 1")
        with code.block(f"for (unsigned i = 0; i < {height // 8}; i++)"):
            with (
                code.unrolled("each", height // 8),
                code.block("if (each == i)"),
                code.unrolled("j", width // 8),
                code.unrolled("n", 2),
            ):
                code.line(f"{traded('lane / 4', 'j * 8 + lane % 4 * 2 + n')} = sums[each / 2][j][each % 2 * 2 + n];")
            code.line("__syncwarp();")
            with code.unrolled("j", 8 * width // WARP):
                row, column = f"j * {WARP // width} + lane / {width}", f"lane % {width}"
                self._finish_element(code, f"top + i * 8 + {row}", f"left + {column}", traded(row, column))
            code.line("__syncwarp();")


def _cell(side: Side, buffer: str, along: str, deep: str) -> str:
    return f"{side.name}_slab[{buffer}]" + (f"[{along}][{deep}]" if side.by_terms else f"[{deep}][{along}]")


class _TensorSlab(Slab):
    """It lies in the order that the factor has in memory, and holds the bits that the instruction takes."""

    def __init__(self, code: Writer, side: Side, depth: int, threads: int, precision: Precision) -> None:
        super().__init__(code, side, depth, threads)
        self._dtype = precision.dtype

    def reserve(self, buffers: int = 2) -> None:
        side, spare = self._side, VECTOR_BYTES // self._dtype.itemsize
        # The spare elements spread over the banks the lines that are read together.
        sizes = (side.tile, self._depth + spare) if side.by_terms else (self._depth, side.tile + 8)
        self._code.shared(f"{side.name}_slab", self._dtype, buffers, *sizes)

    def _store(self, buffer: str, along: str, deep: str) -> None:
        if self._dtype == self._stored:
            cell = "*(int4*)&" * (self._side.vector > 1) + _cell(self._side, buffer, along, deep)
            self._code.line(f"{cell} = {self._name}_next[i];")
        else:
            super()._store(buffer, along, deep)

    def put(self, buffer: str, along: str, deep: str, members: Sequence[str]) -> None:
        code, side = self._code, self._side
        code.line(f"unsigned bits[{len(members)}];")
        for place, member in enumerate(members):
            if self._dtype == BFLOAT16:
                code.line(f"bits[{place}] = (unsigned)__float_as_int({member}) >> 16;")  # It has been rounded.
            else:
                code.line(f'asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits[{place}]) : "f"({member}));')
        with code.unrolled("n", len(members)):
            cell = _cell(side, buffer, *((along, f"{deep} + n") if side.by_terms else (f"{along} + n", deep)))
            code.line(f"{cell} = bits[n];")
