"""The CPU as a device."""

import ctypes
import math
import time
from collections import ChainMap
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np

from nbnn.backends.cpu import driver
from nbnn.backends.cpu.constant_weights import Prologue
from nbnn.backends.cpu.cores import usable_cores
from nbnn.backends.cpu.executable import CpuExecutable, buffer_for
from nbnn.backends.cpu.image import Image, ImageWriter, from_bytes, to_bytes
from nbnn.backends.cpu.jit import Jit
from nbnn.backends.cpu.naps import Nap
from nbnn.backends.cpu.schedule import schedule, storages_in
from nbnn.backends.cpu.slices import in_slices
from nbnn.backends.cpu.target import Target, host
from nbnn.backends.cpu.team import Team
from nbnn.backends.device import Buffer, Commands, Device, Executable, StopFlag
from nbnn.backends.host import HostBuffer, LendingBuffer, aligned, aligned_zeros
from nbnn.compiler.digests import ProgramContent
from nbnn.compiler.kernel import Kernel
from nbnn.compiler.loop import Step
from nbnn.compiler.narrowing import narrowed
from nbnn.compiler.plan import plan
from nbnn.graph.dtype import DType
from nbnn.graph.node import Array, Node
from nbnn.graph.program import Program
from nbnn.graph.shapes import Shape
from nbnn.memory import require_room

# Less work than this is done before a helper has woken.
_CYCLES_WORTH_HELP = 400_000
# A helper that is watching the board already needs far less.
_CYCLES_FOR_A_WATCHER = 12_000
# A call that follows another so soon is taken to be part of a loop.
_SECONDS_OF_A_LOOP = 1e-4
# Before a waiting thread sleeps. A nap may outlast a whole prediction, while a run has a cell to leave room for.
_SPINS_OF_A_CALL, _SPINS_IN_THE_BACKGROUND = 4000, 800

_NEVER = StopFlag()


class _Job:
    """One run of a list of commands. Each thread that works on it holds it, and with it the code and the memory."""

    def __init__(
        self, device: "CpuDevice", commands: Sequence[tuple[CpuExecutable, int]], stop: StopFlag, threads: int
    ) -> None:
        self.device, self.kept = device, (commands, stop)
        commands_at = driver.CLAIMS + driver.LINE * max(executable.most_pieces for executable, _ in commands)
        self.words = words = (ctypes.c_int64 * (commands_at + 2 * len(commands)))()
        words[commands_at:] = [word for executable, repeats in commands for word in (executable.address, repeats)]
        words[driver.COMMANDS] = ctypes.addressof(words) + 8 * commands_at
        words[driver.ENTRIES], words[driver.THREADS] = len(commands), threads
        words[driver.STOP_FLAG] = ctypes.addressof(stop.word)
        words[driver.NAP], words[driver.NAP_ARGUMENT] = device.native.nap.function, device.native.nap.argument
        words[driver.SPINS] = _SPINS_OF_A_CALL if stop is _NEVER else _SPINS_IN_THE_BACKGROUND
        words[driver.RUN_LIMIT] = sum(repeats for _, repeats in commands)
        words[driver.CYCLES] = int(commands[0][0].cycles)

    def work(self, thread: int) -> None:
        self.device.native.drive(self.words, thread)


class _OneRun:
    """A job that is set up once. For a small program, making a job takes longer than running it."""

    def __init__(self, device: "CpuDevice", executable: CpuExecutable) -> None:
        threads = min(device.threads, executable.useful_threads, 1 + int(executable.cycles) // _CYCLES_FOR_A_WATCHER)
        self._words = _Job(device, [(executable, 1)], _NEVER, max(threads, 1)).words
        self._view = memoryview(self._words).cast("B")
        self._fresh, self._native, self._team, self._jobs = bytes(self._view), device.native, device.team, device.jobs
        self._helpers, self._is_long = threads - 1, executable.cycles > _CYCLES_WORTH_HELP
        self._last_end = 0.0

    def play(self) -> None:
        self._view[:] = self._fresh
        if self._helpers < 1 or self._jobs:
            self._native.drive(self._words, 0)
            return
        team = self._team
        # One more call for help always waits in the queue, in case a watcher is just giving up.
        if team.has_taken_all() and (self._is_long or time.perf_counter() - self._last_end < _SECONDS_OF_A_LOOP):
            team.help(partial(_watch, self._native, team.board), self._helpers)
        self._native.lead(team.board, self._words)
        self._last_end = time.perf_counter()


class _Native(NamedTuple):
    drive: Any
    lead: Any
    watch: Any
    nap: Nap
    library: object


def _watch(native: _Native, board: Any, _: int) -> None:
    native.watch(board, None)


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, target: Target | None = None, threads: int | None = None) -> None:
        self.target, self.threads = target or host(), threads or usable_cores()
        vectors = {16: "AVX-512", 8: "AVX2", 4: "SSE" if self.target.is_x86 else "NEON"}[self.target.lanes]
        self.description = f"CPU, {self.threads} thread{'s' * (self.threads > 1)}, {vectors}"
        self.gains_from_bfloat16 = self.target.multiplies_pairs
        self._jit, self.team = Jit(self.target), Team()
        self._prepared: WeakValueDictionary[Hashable, HostBuffer] = WeakValueDictionary()
        self.jobs: set[_Job] = set()

    def with_threads(self, threads: int) -> "CpuDevice":
        """A device that shares this one's compiled kernels, and counts its jobs as its own."""
        other = CpuDevice(self.target, threads)
        other._jit, other.jobs = self._jit, self.jobs
        return other

    @cached_property
    def native(self) -> _Native:
        drive, lead, watch, timer_nap = self._jit.load_driver()
        of_job, of_board = (ctypes.CFUNCTYPE(None, ctypes.c_void_p, last) for last in (ctypes.c_int64, ctypes.c_void_p))
        functions = of_job(drive.address), of_board(lead.address), of_board(watch.address)
        return _Native(*functions, Nap(timer_nap.address), drive.library)

    def zeros(self, shape: Shape, dtype: DType) -> Buffer:
        require_room(math.prod(shape) * dtype.itemsize, "the model's arrays")
        return LendingBuffer(aligned_zeros(shape, dtype))

    def empty(self, shape: Shape, dtype: DType) -> Buffer:
        require_room(math.prod(shape) * dtype.itemsize, "the model's arrays")
        return LendingBuffer(aligned(np.empty, shape, dtype))

    def borrow(self, values: Array) -> Buffer:
        return HostBuffer(values) if values.flags.c_contiguous and values.flags.aligned else self.upload(values)

    def compile(
        self, program: Program, buffers: Mapping[Node, Buffer], constant_weights: Collection[Node] = ()
    ) -> Executable:
        content = ProgramContent(program, constant_weights)
        name = f"{content.digest} on {self.threads} threads"
        if stored := self._jit.stored_program(name):
            images = from_bytes(stored)
            if executable := self._bound(images, {}, content.variables, content.tables, buffers):
                return executable
        return self._compiled(plan(program), content.variables, buffers, constant_weights, name)

    def compile_kernels(
        self, kernels: Sequence[Step], buffers: Mapping[Node, Buffer], constant_weights: Collection[Node] = ()
    ) -> Executable:
        return self._compiled(kernels, list(buffers), buffers, constant_weights)

    def _compiled(
        self,
        steps: Sequence[Step],
        variables: Sequence[Node],
        buffers: Mapping[Node, Buffer],
        constant_weights: Collection[Node],
        name: str | None = None,
    ) -> CpuExecutable:
        steps = narrowed(steps) if self.gains_from_bfloat16 else steps
        prologue = Prologue.of_inference(steps, constant_weights)
        schedules = [schedule(steps, self.target, prologue)]
        prepared = prologue.results(storages_in(schedules[0]))
        schedules += [schedule(prologue.kernels, self.target)] if prologue.kernels else []
        numbers = {node: number for number, node in enumerate(variables)}
        schedules = [in_slices(phases, self.target, self.threads) for phases in schedules]
        writers = [ImageWriter(phases, numbers, prepared, self.threads) for phases in schedules]
        images = [writer.image for writer in writers]
        kernels, tables = ChainMap(*(each.kernels for each in writers)), ChainMap(*(each.tables for each in writers))
        executable = self._bound(images, kernels, variables, tables, buffers)
        assert executable is not None
        if name is not None:
            self._jit.store_program(name, to_bytes(images))
        return executable

    def _bound(
        self,
        images: Sequence[Image],
        kernels: Mapping[str, Kernel],
        variables: Sequence[Node],
        tables: Mapping[str, Array],
        buffers: Mapping[Node, Buffer],
    ) -> CpuExecutable | None:
        """The images of a program and of its prologue, if it has one. None if a kernel or a table is not at hand."""
        parts = []
        for image in images:
            functions = self._jit.functions(image.kernels, kernels)
            if functions is None or any(each.table not in tables for each in image.sources if each.table):
                return None
            arrays = [
                buffer_for(each, [buffers[variables[number]] for number in each.variables], tables, self._prepared)
                for each in image.sources
            ]
            parts.append(CpuExecutable(image, functions, arrays, self.threads))
        executable = parts[0]
        if parts[1:]:
            executable.prologue, executable.is_stale = parts[1], True
            for weight in parts[1].read:
                weight.watch(executable)
        executable.run_once = _OneRun(self, executable).play
        return executable

    def run(self, commands: Commands, stop: StopFlag | None = None) -> int:
        if stop is None and len(commands) == 1:
            only: CpuExecutable
            only, repeats = commands[0]  # type: ignore[assignment]
            if repeats == 1 and only.run_once and not (self.jobs and only.cycles > _CYCLES_WORTH_HELP):
                self._before_running(only)
                only.run_once()
                return 1
        entries = [(cast(CpuExecutable, executable), repeats) for executable, repeats in commands if repeats > 0]
        if not entries or (stop is not None and stop.is_set()):
            return 0
        for executable, _ in entries:
            self._before_running(executable)
        threads = 1
        if sum(executable.cycles * repeats for executable, repeats in entries) > _CYCLES_WORTH_HELP:
            fair_share = self.threads // (len(self.jobs) + 1)
            threads = max(1, min(fair_share, max(executable.useful_threads for executable, _ in entries)))
        job = _Job(self, entries, stop or _NEVER, threads)
        drive = self.native.drive
        try:
            self.jobs.add(job)
            if threads > 1:
                self.team.help(job.work, threads - 1)
        finally:
            # Even after an interrupt, or helpers would go on by themselves, in arrays that the caller has let go of.
            try:
                drive(job.words, 0)
            finally:
                self.jobs.discard(job)
        runs: int = job.words[driver.RUN_LIMIT]
        return runs

    def _before_running(self, executable: CpuExecutable) -> None:
        if executable.heap.nbytes < executable.heap_bytes:
            executable.heap.grow(executable.heap_bytes)
        if executable.is_stale and executable.prologue:
            self.run([(executable.prologue, 1)])
            executable.is_stale = False
        for buffer in executable.written:
            if buffer.watchers is not None:
                buffer.note_change()
