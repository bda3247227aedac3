"""A worker's part in a run: it holds buffers and programs by number, and carries out the kernel's orders."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import psutil

from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.device import Buffer, Commands, Executable
from nbnn.backends.host import aligned_zeros
from nbnn.backends.selection import choose
from nbnn.cluster import links
from nbnn.cluster.links import Link, Nccl, Word
from nbnn.cluster.shared_files import SharedFile
from nbnn.cluster.shipping import unpacked_program
from nbnn.cluster.splitting import split
from nbnn.compiler.exchanges import WorkerSum
from nbnn.data.memory_maps import MappedFile
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array, ancestry, variable
from nbnn.graph.shapes import Shape
from nbnn.version import __version__

LIBRARIES = {"MPI": links.Mpi, "Gloo": links.Gloo, "NCCL": Nccl, "": Link}

Order = tuple[Any, ...]
"""The name of a method of `Member`, and its arguments."""


class Profile(NamedTuple):
    version: str
    device: str
    description: str
    gains: tuple[bool, bool]
    """From bfloat16 and from tf32."""
    place_in_mpi_job: tuple[int, int] | None
    has_library: bool
    """Gloo for a CPU, and NCCL for a GPU."""
    room: int
    """The bytes of data from disk that it can hold."""


class Answer(NamedTuple):
    results: list[Any]
    """Of the orders that have one."""
    seconds_playing: float
    seconds_exchanging: float


class _Compiled(NamedTuple):
    executable: Executable
    wholes: set[int]
    """The buffers of which it uses all."""
    shards: dict[int, slice]
    """The buffers of which it keeps only these rows up to date."""


class Member:
    """One thread gives it all orders."""

    def __init__(self, worker: Any) -> None:
        """A Dask worker, whose number of threads is its share of the cores."""
        self._worker, self.link = worker, Link("")
        self._buffers: dict[int, Buffer] = {}
        self._programs: dict[int, _Compiled] = {}
        self._shards: dict[int, slice] = {}
        """The buffers of which only these rows are up to date."""
        self._arriving: dict[int, Array] = {}
        self._files: dict[int, MappedFile] = {}
        self._seconds = 0.0

    def obey(self, orders: Sequence[Order]) -> Answer:
        self._seconds, before = 0.0, self.link.words[Word.NANOSECONDS]
        try:
            results = [each for name, *arguments in orders if (each := getattr(self, name)(*arguments)) is not None]
        finally:
            if isinstance(self.link, links.Mpi) and self.link.words[Word.TICKS] % 2:
                links.abandoned.append((self.link, dict(self._programs), dict(self._buffers)))
        return Answer(results, self._seconds, float(self.link.words[Word.NANOSECONDS] - before) / 1e9)

    def open(self, name: str) -> Profile:
        device = choose(name).device
        if isinstance(device, CpuDevice):
            device = device.with_threads(min(self._worker.state.nthreads, device.threads))
        self._device, gains = device, (device.gains_from_bfloat16, device.gains_from_tf32)
        has_library = links.has_gloo() if device.name == "cpu" else links.has_nccl()
        room = (self._worker.memory_manager.memory_limit or psutil.virtual_memory().available) // 4
        place = links.place_in_mpi_job()
        return Profile(__version__, device.name, device.description, gains, place, has_library, room)

    def take_place(self, library: str, workers: Sequence[str]) -> Any:
        """The first worker gives the invitation."""
        self._rank, self._workers = workers.index(self._worker.address), len(workers)
        hosts = [address.rpartition(":")[0] for address in workers]
        threads = hosts.count(hosts[self._rank]) * self._worker.state.nthreads
        self.link = LIBRARIES[library](self._worker.ip, is_crowded=threads > psutil.cpu_count())
        return None if self._rank else [self.link.invite()]

    def join(self, invitation: Any, places: Sequence[int]) -> None:
        self.link.join(invitation, self._rank, places)

    def zeros(self, number: int, shape: Shape, dtype: str) -> None:
        self._buffers[number] = self._device.zeros(shape, np.dtype(dtype))

    def receive(self, number: int, shape: Shape, start: int, rows: Array) -> None:
        """A piece of the data. Its last one makes it a buffer."""
        whole = self._arriving[number] = self._arriving[number] if start else aligned_zeros(shape, rows.dtype)
        whole[start : start + len(rows)] = rows
        if start + len(rows) == len(whole):
            self._buffers[number] = self._device.borrow(self._arriving.pop(number))

    def map(self, number: int, file: SharedFile) -> bool:
        if (array := file.opened()) is not None:
            self._buffers[number], self._files[number] = self._device.borrow(array), MappedFile(array)
        return array is not None

    def write(self, number: int, values: Array) -> None:
        self._buffers[number].write(values)
        self._shards.pop(number, None)

    def read(self, numbers: Sequence[int]) -> list[Array] | None:
        """All workers then hold the same values."""
        self._complete(numbers)
        return None if self._rank else [self._buffers[number].read() for number in numbers]

    def drop(self, number: int) -> None:
        for kept in (self._buffers, self._programs, self._shards, self._files):
            kept.pop(number, None)

    def compile(self, number: int, packed: bytes) -> tuple[list[tuple[int, ...]], float]:
        """Gives the offsets and the size of each exchange, in which the workers must agree, and what it repeats."""
        (whole, numbers), words = unpacked_program(packed), self.link.words.view(INT32)
        link = variable(words.shape, INT32, "link")
        program, repeated, shards = split(whole, self._rank, self._workers, link)
        buffers = {node: self._buffers[each] for node, each in numbers.items()}
        buffers |= {shard: self._rows(numbers[node], rows) for node, (shard, rows) in shards.items()}
        executable: Executable
        if isinstance(self.link, Nccl):
            from nbnn.cluster.segments import Segments

            executable = Segments(self._device, self.link, program, buffers)
        else:
            executable = self._device.compile(program, buffers | {link: self._device.borrow(words)})
        own = {numbers[node]: rows for node, (_, rows) in shards.items()}
        self._programs[number] = _Compiled(executable, set(numbers.values()) - own.keys(), own)
        nodes = ancestry(source for each in program for source in each.sources)
        return [(*x.primitive.offsets, x.size) for x in nodes if isinstance(x.primitive, WorkerSum)], repeated

    def run(self, commands: Sequence[tuple[int, int]]) -> None:
        self._require_unchanged_files()
        began, ready = time.perf_counter(), list[tuple[Executable, int]]()
        for number, count in commands:
            executable, wholes, shards = self._programs[number]
            if self._shards.keys() & wholes:
                self._play(ready)
                self._complete(wholes)
                ready = []
            ready.append((executable, count))
            self._shards |= shards
        self._play(ready)
        self._require_unchanged_files()
        self._seconds += time.perf_counter() - began

    def _play(self, commands: Commands) -> None:
        if isinstance(self.link, Nccl):
            for segments, count in commands:
                cast(Any, segments).play(count)
        else:
            self._device.run(commands, self.link.halt)
        self.link.require_sound()

    def _complete(self, numbers: Iterable[int]) -> None:
        """Get the other workers' rows of those buffers."""
        for number in sorted(self._shards.keys() & numbers):
            own = self._shards.pop(number)
            for rows in (slice(own.start), slice(own.stop, None)):
                if len(self._array(number)[rows]):
                    # Adding this zero changes no bit, not even the sign of another zero.
                    (others := self._rows(number, rows)).write(np.broadcast_to(np.float32(-0.0), others.shape))
            self.link.sum(self._array(number))

    def _rows(self, number: int, rows: slice) -> Buffer:
        """They share the buffer's memory."""
        return self._device.borrow(self._array(number)[rows])

    def _array(self, number: int) -> Any:
        return cast(Any, self._buffers[number]).array

    def _require_unchanged_files(self) -> None:
        for file in self._files.values():
            file.require_unchanged()
