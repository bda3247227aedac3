"""The CPU as a device."""

import ctypes
import math
import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast
from weakref import WeakValueDictionary

from nbnn.backends.cpu import driver
from nbnn.backends.cpu.executable import CpuExecutable
from nbnn.backends.cpu.jit import Jit
from nbnn.backends.cpu.schedule import schedule, storages_in
from nbnn.backends.cpu.steady import Prologue
from nbnn.backends.cpu.target import Target, host
from nbnn.backends.cpu.team import Team, usable_cores
from nbnn.backends.device import Buffer, Device, Executable, StopFlag, Tape
from nbnn.backends.host import HostBuffer, LendingBuffer, aligned_zeros
from nbnn.compiler.loop import Step
from nbnn.graph.node import Array, DType, Node
from nbnn.graph.shapes import Shape
from nbnn.memory import require_room

# Less work than this is done before a helper has woken.
_CYCLES_WORTH_HELP = 400_000

_NEVER = StopFlag()


def _nap() -> tuple[int, int]:
    """The system's function for a short sleep, and its argument. Code gets it by address, and so links to nothing."""
    if sys.platform == "win32":
        function, duration = ctypes.windll.kernel32.Sleep, 1
    else:
        function, duration = ctypes.CDLL(None).usleep, 50
    return cast(int, ctypes.cast(function, ctypes.c_void_p).value), duration


class _Job:
    """One playing of a tape. Each thread that works on it holds it, and with it the code and the memory."""

    def __init__(
        self, device: "CpuDevice", tape: Sequence[tuple[CpuExecutable, int]], stop: StopFlag, threads: int
    ) -> None:
        self.device, self.kept = device, (tape, stop)
        tape_at = driver.CLAIMS + driver.LINE * max(executable.most_pieces for executable, _ in tape)
        self.words = words = (ctypes.c_int64 * (tape_at + 2 * len(tape)))()
        words[tape_at:] = [word for executable, repeats in tape for word in (executable.address, repeats)]
        words[driver.TAPE] = ctypes.addressof(words) + 8 * tape_at
        words[driver.ENTRIES], words[driver.THREADS] = len(tape), threads
        words[driver.STOP_FLAG] = ctypes.addressof(stop.word)
        words[driver.NAP], words[driver.NAP_ARGUMENT] = device.nap
        words[driver.RUN_LIMIT] = sum(repeats for _, repeats in tape)

    def work(self, thread: int) -> None:
        self.device.drive(self.words, thread)


class _Solo:
    """One run on the caller's thread, set up once. For a small program, making a job takes longer than running it."""

    def __init__(self, device: "CpuDevice", executable: CpuExecutable) -> None:
        self._words = _Job(device, [(executable, 1)], _NEVER, 1).words
        self._view = memoryview(self._words).cast("B")
        self._fresh, self._drive = bytes(self._view), device.drive

    def replay(self) -> None:
        self._view[:] = self._fresh
        self._drive(self._words, 0)


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, target: Target | None = None, threads: int | None = None) -> None:
        self.target, self.threads = target or host(), threads or usable_cores()
        vectors = {16: "AVX-512", 8: "AVX2", 4: "SSE" if self.target.is_x86 else "NEON"}[self.target.lanes]
        self.description = f"CPU, {self.threads} thread{'s' * (self.threads > 1)}, {vectors}"
        self.nap = _nap()
        self._jit, self._team = Jit(self.target), Team()
        self._prepared: WeakValueDictionary[Hashable, HostBuffer] = WeakValueDictionary()
        self._jobs: set[_Job] = set()

    @cached_property
    def drive(self) -> Any:
        function = self._jit.load_driver()
        entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(function.address)
        entry.library = function.library  # type: ignore[attr-defined]
        return entry

    def zeros(self, shape: Shape, dtype: DType) -> Buffer:
        require_room(math.prod(shape) * dtype.itemsize, "the model's arrays")
        return LendingBuffer(aligned_zeros(shape, dtype))

    def borrow(self, values: Array) -> Buffer:
        return HostBuffer(values) if values.flags.c_contiguous and values.flags.aligned else self.upload(values)

    def compile_kernels(
        self, kernels: Sequence[Step], buffers: Mapping[Node, Buffer], steady: Collection[Node] = ()
    ) -> Executable:
        prologue = Prologue.of_inference(kernels, steady)
        phases = schedule(kernels, self.target, prologue)
        buffers = {**buffers, **prologue.keep(storages_in(phases), buffers, self._prepared)}
        executable = CpuExecutable(phases, buffers, self._jit, self.threads)
        if prologue.kernels:
            executable.prologue = CpuExecutable(
                schedule(prologue.kernels, self.target), buffers, self._jit, self.threads
            )
            executable.is_stale = True
            for node in {each.variable for kernel in prologue.kernels for each in kernel.read_storages} & {*steady}:
                cast(HostBuffer, buffers[cast(Node, node)]).watch(executable)
        if executable.cycles <= _CYCLES_WORTH_HELP or self.threads == 1:
            executable.run_alone = _Solo(self, executable).replay
        return executable

    def run(self, tape: Tape, stop: StopFlag | None = None) -> int:
        if stop is None and len(tape) == 1:
            only, repeats = cast("tuple[CpuExecutable, int]", tape[0])
            if repeats == 1 and only.run_alone:
                self._before_running(only)
                only.run_alone()
                return 1
        entries = [(cast(CpuExecutable, executable), repeats) for executable, repeats in tape if repeats > 0]
        if not entries or (stop is not None and stop.is_set()):
            return 0
        for executable, _ in entries:
            self._before_running(executable)
        threads = 1
        if sum(executable.cycles * repeats for executable, repeats in entries) > _CYCLES_WORTH_HELP:
            fair_share = self.threads // (len(self._jobs) + 1)
            threads = max(1, min(fair_share, max(executable.most_pieces for executable, _ in entries)))
        job = _Job(self, entries, stop or _NEVER, threads)
        drive = self.drive
        try:
            self._jobs.add(job)
            if threads > 1:
                self._team.help(job.work, threads - 1)
        finally:
            # Even after an interrupt, or helpers would go on by themselves, in arrays that the caller has let go of.
            try:
                drive(job.words, 0)
            finally:
                self._jobs.discard(job)
        runs: int = job.words[driver.RUN_LIMIT]
        return runs

    def _before_running(self, executable: CpuExecutable) -> None:
        if executable.is_stale and executable.prologue:
            self.run([(executable.prologue, 1)])
            executable.is_stale = False
        for buffer in executable.written:
            if buffer.watchers is not None:
                buffer.note_change()
