"""One launch: a CUDA kernel that gives each of its strands a range of blocks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nbnn.backends.cuda.source import Routine, digest, pointer_type
from nbnn.compiler.kernel import Storage
from nbnn.compiler.loop import Loop

# CUDA allows a kernel 4 KiB of arguments and 48 KiB of shared memory. Many routines would compile slowly.
_MOST_ARGUMENTS, _MOST_SHARED_BYTES, _MOST_ROUTINES = 480, 40 * 1024, 32
# So few blocks leave a GPU registers to spare, which the compiler is told to use for having more loads on their way.
_FEW_BLOCKS = 264


class Strand(NamedTuple):
    """Routines that each block runs one after another, at every turn of `loop` if there is one."""

    routines: Sequence[Routine]
    loop: Loop | None = None

    @property
    def turns(self) -> int:
        return self.loop.turns if self.loop else 1

    def outside(self, storage: Storage) -> Storage:
        return self.loop.windows[storage].whole if self.loop and storage in self.loop.windows else storage

    def lines(self, block: str, names: dict[Storage, str]) -> list[str]:
        def argument(storage: Storage) -> str:
            if self.loop is None or storage not in self.loop.windows:
                return names[storage]
            whole, offset, step = self.loop.windows[storage]
            return f"{names[whole]} + ({offset} + turn * {step})"

        lines = []
        for routine in self.routines:
            arguments = ", ".join([block, *map(argument, routine.kernel.storages)])
            lines += [f"{routine.name}({arguments});", "__syncthreads();"]
        if self.loop is None:
            return lines[:-1]
        head = f"for (long long turn = 0; turn < {self.turns}; turn++) {{"
        return ["#pragma unroll 1", head, *_indented(lines), "}"]


@dataclass(frozen=True, eq=False)
class Launch:
    """No strand touches what another writes, and no block what another block writes. Its arguments are `storages`."""

    strands: Sequence[Strand]

    @cached_property
    def routines(self) -> list[Routine]:
        return [routine for strand in self.strands for routine in strand.routines]

    @cached_property
    def storages(self) -> list[Storage]:
        found = (x.outside(each) for x in self.strands for routine in x.routines for each in routine.kernel.storages)
        return list(dict.fromkeys(found))

    @cached_property
    def blocks(self) -> int:
        return sum(strand.routines[0].blocks for strand in self.strands)

    @property
    def threads(self) -> int:
        return self.routines[0].threads

    @property
    def fits(self) -> bool:
        return fits(len(self.storages), sum(each.shared_bytes for each in self.routines), len(self.routines))

    @cached_property
    def name(self) -> str:
        """Equal for equal code."""
        return f"{self.routines[0].form}_launch_{digest(self._bounds + self._text)}"

    @property
    def source(self) -> str:
        return f'extern "C" __global__ void {self._bounds} {self.name}{self._text}'

    @property
    def _bounds(self) -> str:
        return f"__launch_bounds__({self.threads}{', 1' * (self.blocks <= _FEW_BLOCKS)})"

    @cached_property
    def _text(self) -> str:
        names = {each: f"s{place}" for place, each in enumerate(self.storages)}
        written = {x.outside(each) for x in self.strands for y in x.routines for each in y.kernel.written_storages}
        # The compiler may move a restricted access across a barrier, so what passes between threads is left plain.
        has_chain = any(strand.loop or strand.routines[1:] for strand in self.strands)
        parameters = ", ".join(
            f"{pointer_type(each, written)}{' __restrict__' * (not has_chain or each not in written)} {name}"
            for each, name in names.items()
        )
        lines, first = [], 0
        for strand in self.strands:
            end = first + strand.routines[0].blocks
            calls = strand.lines("blockIdx.x" + f" - {first}" * bool(first), names)
            head = "else " * bool(first) + f"if (blockIdx.x < {end}) " * (end < self.blocks)
            lines += [head + "{", *_indented(calls), "}"] if head else calls
            first = end
        return "\n".join([f"({parameters}) {{", *_indented(lines), "}\n"])


class Repeated(NamedTuple):
    """A loop that takes launches at each turn."""

    loop: Loop
    steps: "Sequence[Launch | Repeated]"

    @property
    def storages(self) -> list[Storage]:
        windows = self.loop.windows
        return [windows[each].whole if each in windows else each for step in self.steps for each in step.storages]


def fits(arguments: int, shared_bytes: int, routines: int) -> bool:
    return arguments <= _MOST_ARGUMENTS and shared_bytes <= _MOST_SHARED_BYTES and routines <= _MOST_ROUTINES


def launches_in(steps: Iterable[Launch | Repeated]) -> Iterator[tuple[Launch, int]]:
    """Each launch, with the number of times that it is made."""
    for step in steps:
        if isinstance(step, Repeated):
            yield from ((launch, count * step.loop.turns) for launch, count in launches_in(step.steps))
        else:
            yield step, 1


def module_source(launches: Sequence[Launch]) -> str:
    routines = {routine.name: routine.source for launch in launches for routine in launch.routines}
    return "\n".join([*routines.values(), *{launch.name: launch.source for launch in launches}.values()])


def _indented(lines: Iterable[str]) -> list[str]:
    return ["  " + line for line in lines]
