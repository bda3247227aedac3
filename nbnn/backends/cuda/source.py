"""Writes one CUDA function: what all forms of kernel share. Only numbers and fixed words enter the text."""

import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

from nbnn.backends.cuda import scalars
from nbnn.compiler.kernel import Access, Instruction, Kernel, Storage
from nbnn.compiler.narrowing import is_narrowed
from nbnn.graph.dtype import BFLOAT16, UINT8, DType
from nbnn.graph.shapes import ceil_div

WARP = 32
BLOCK = 256
VECTOR_BYTES = 16
"""Those of the widest load, whose address must be a multiple of it."""
LONGEST_SUM = 8192
"""The terms that one thread may add up. With more, a float32 drifts."""
# Counters run a little past their ends, so 32 bits are given up well before they are full.
_NARROW_LIMIT = 2**30

# Each C variable counts through some of the kernel's axes, in C order.
Counters = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Routine:
    """A device function that does one block's share of a kernel. It takes the block's number and `kernel.storages`."""

    kernel: Kernel
    form: str
    text: str
    """The parameters and the body."""
    blocks: int
    threads: int
    shared_bytes: int

    @cached_property
    def name(self) -> str:
        """Equal for equal code."""
        return f"{self.form}_{digest(self.text)}"

    @property
    def source(self) -> str:
        return f"__device__ __forceinline__ void {self.name}{self.text}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def pointer_type(storage: Storage, written: Collection[Storage]) -> str:
    return f"{'const ' * (storage not in written)}{scalars.TYPES[storage.dtype]}*"


def power_of_two_from(size: int) -> int:
    return 1 << (size - 1).bit_length()


def is_nearer(strides: Sequence[int], axes: Sequence[int], others: Sequence[int]) -> bool:
    """Whether a step along the last of `axes` is shorter in memory than one along the last of `others`."""
    mine, theirs = (abs(strides[each[-1]]) or math.inf if each else math.inf for each in (axes, others))
    return mine < theirs


def brackets(*sizes: int) -> str:
    return "".join(f"[{size}]" for size in sizes)


def _bytes_of(dtype: DType, sizes: Sequence[int]) -> int:
    return ceil_div(math.prod(sizes) * dtype.itemsize, VECTOR_BYTES) * VECTOR_BYTES


def _reach(kernel: Kernel) -> int:
    """No counter or address is larger."""
    sizes = [math.prod(kernel.outer), math.prod(kernel.inner), *(storage.size for storage in kernel.storages)]
    for _, offset, strides in (each.access for each in kernel.body if each.access):
        sizes.append(abs(offset) + sum(abs(step) * (n - 1) for step, n in zip(strides, kernel.extents, strict=True)))
    return max(sizes)


class Writer:
    """With several `parts`, each range of blocks folds one stretch of the terms and writes one row of results."""

    def __init__(self, kernel: Kernel, parts: int = 1, steps: Sequence[Kernel] = ()) -> None:
        self.parts, self._storages = parts, kernel.storages
        self._turn_to(kernel)
        self._lines: list[str] = []
        self._depth = 1
        self._shared_bytes = 0
        integer = "int" if max(map(_reach, steps or [kernel])) < _NARROW_LIMIT else "long long"
        # Counters are unsigned, since they are divided. Addresses are signed, since strides can be negative.
        self.offset = integer
        self.count = f"unsigned {integer}"

    def _turn_to(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.points, self.terms = math.prod(kernel.outer), math.prod(kernel.inner)
        self.outer_axes = range(len(kernel.outer))
        self.inner_axes = range(len(kernel.outer), len(kernel.extents))

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def counter(self, name: str, value: str) -> None:
        self.line(f"const {self.count} {name} = {value};")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def unrolled(self, name: str, turns: int) -> Iterator[None]:
        """A loop that the compiler writes out, so that the arrays it indexes stay in registers."""
        self.line("#pragma unroll")
        with self.block(f"for (unsigned {name} = 0; {name} < {turns}; {name}++)"):
            yield

    def shared(self, name: str, dtype: DType, *sizes: int) -> None:
        self._shared_bytes += _bytes_of(dtype, sizes)
        self.line(f"__shared__ __align__(16) {scalars.TYPES[dtype]} {name}{brackets(*sizes)};")

    @contextmanager
    def rounds(self, share: int, width: int, slot: str) -> Iterator[str]:
        """Define `point`, as a block goes through its `share` of points, `width` at a time. Gives the test for one."""
        self.line(f"const unsigned slot = {slot};")
        loop = f"for (unsigned start = 0; start < {share}; start += {width})"
        with self.block(loop) if share > width else nullcontext():
            place = "start + slot" if share > width else "slot"
            self.line(f"[[maybe_unused]] const {self.count} point = ({self.count})block * {share} + {place};")
            yield f"point < {self.points}" if share == width else f"{place} < {share}"

    def stretch(self, multiple: int) -> None:
        """Define `first` and `end`, the terms that this block folds."""
        if self.parts == 1:
            self.counter("first", f"0, end = {self.terms}")
            return
        length = ceil_div(self.terms, self.parts * multiple) * multiple
        self.counter("first", f"({self.count})part * {length}")
        self.counter("end", f"first + {length} < {self.terms} ? first + {length} : {self.terms}")

    def address(self, access: Access, counters: Counters) -> str:
        terms = [term for name, axes in counters.items() for term in self._steps(access, name, axes)]
        return " + ".join(terms + [str(access.offset)] * bool(access.offset or not terms))

    def _steps(self, access: Access, counter: str, axes: Sequence[int]) -> Iterator[str]:
        """Axes that the access runs through evenly are taken as one, so a dense access needs no division."""
        runs: list[tuple[int, int]] = []
        for axis in axes:
            extent, stride = self.kernel.extents[axis], access.strides[axis]
            joins = runs and runs[-1][1] == stride * extent
            runs.append((extent * runs.pop()[0] if joins else extent, stride))
        for place, (extent, stride) in enumerate(runs):
            period = math.prod(size for size, _ in runs[place + 1 :])
            turn = counter + f" / {period}" * (period > 1) + f" % {extent}" * (place > 0)
            if stride:
                yield f"({self.offset})({turn})" + f" * {stride}" * (stride != 1)

    def array(self, access: Access) -> str:
        assert access.storage is not None
        return f"s{self._storages.index(access.storage)}"

    def element(self, instruction: Instruction, counters: Counters, row: str = "") -> str:
        """The element that a load or a write touches, in its own computed row unless another is named."""
        access = instruction.access
        assert access is not None
        address = self.address(access, counters)
        if instruction.row is not None:
            address += f" + ({self.offset}){row or f'v{instruction.row}'} * {instruction.number}"
        if instruction.writes and self.parts > 1:
            address += f" + ({self.offset})part * {self.points}"
        return f"{self.array(access)}[{address}]"

    def compute(self, places: Iterable[int], counters: Counters, total: str = "total{}") -> None:
        """Put the value of place n in `vn`. A fold's is read from `total`, formatted with its place."""
        for place in places:
            each = self.kernel.body[place]
            if each.op == "store":
                value = f"v{each.args[0]}"
                value = scalars.convert(value, each.dtype, BFLOAT16) if is_narrowed(each) else value
                self.line(f"{self.element(each, counters)} = {value};")
            elif each.op == "accumulate":
                self.line(f"{self.element(each, counters)} += v{each.args[0]};")
            else:
                value = total.format(place) if each.op == "fold" else self._value(each, counters)
                self.line(f"{scalars.TYPES[each.dtype]} v{place} = {value};")

    def _value(self, instruction: Instruction, counters: Counters) -> str:
        op, dtype, args, access, number = instruction
        if op == "literal":
            return scalars.literal(float(number), dtype)
        if op == "load":
            element = self.element(instruction, counters)
            return scalars.convert(element, BFLOAT16, dtype) if is_narrowed(instruction) else element
        if access is not None:
            return f"(int)({self.address(access, counters)})"
        if op == "cast":
            return scalars.convert(f"v{args[0]}", self.kernel.body[args[0]].dtype, dtype)
        return scalars.call(op, dtype, *(f"v{arg}" for arg in args))

    def finish(self, form: str, blocks: int, threads: int = BLOCK) -> Routine:
        """`blocks` are those of one part."""
        kernel, split = self.kernel, self.parts > 1
        pointers = [f"{pointer_type(x, kernel.written_storages)} s{place}" for place, x in enumerate(kernel.storages)]
        head = f"(unsigned {'number' if split else 'block'}, {', '.join(pointers)}) {{"
        numbers = [f"  const unsigned block = number % {blocks}, part = number / {blocks};"] * split
        text = "\n".join([head, *numbers, *self._lines, "}\n"])
        return Routine(kernel, form, text, blocks * self.parts, threads, self._shared_bytes)


class SharingWriter(Writer):
    """For a kernel that is made of `steps`, each in its own scope. Shared arrays of one name share their memory."""

    def __init__(self, kernel: Kernel, steps: Sequence[Kernel]) -> None:
        super().__init__(kernel, 1, steps)
        self._pools: dict[str, int] = {}

    @contextmanager
    def working_on(self, step: Kernel) -> Iterator[None]:
        outside = self.kernel
        self._turn_to(step)
        with self.block(""):
            yield
        self._turn_to(outside)

    def shared(self, name: str, dtype: DType, *sizes: int) -> None:
        self._pools[name] = max(self._pools.get(name, 0), _bytes_of(dtype, sizes))
        self.line(f"auto& {name} = *({scalars.TYPES[dtype]}(*){brackets(*sizes)}){name}_pool;")

    def finish(self, form: str, blocks: int, threads: int = BLOCK) -> Routine:
        lines, self._lines = self._lines, []
        for name, nbytes in self._pools.items():
            super().shared(f"{name}_pool", UINT8, nbytes)
        self._lines += lines
        return super().finish(form, blocks, threads)
