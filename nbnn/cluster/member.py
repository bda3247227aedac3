"""A worker's part in a run: it holds buffers and programs by number, and carries out the kernel's orders."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import psutil

from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.device import Buffer, Executable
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


class Member:
    """One thread gives it all orders."""

    def __init__(self, worker: Any) -> None:
        """A Dask worker, whose number of threads is its share of the cores."""
        self._worker, self.link = worker, Link("")
        self._buffers: dict[int, Buffer] = {}
        self._executables: dict[int, Executable] = {}
        self._arriving: dict[int, Array] = {}
        self._files: dict[int, MappedFile] = {}
        self._seconds = 0.0

    def obey(self, orders: Sequence[Order]) -> Answer:
        self._seconds, before = 0.0, self.link.words[Word.NANOSECONDS]
        results = [result for name, *arguments in orders if (result := getattr(self, name)(*arguments)) is not None]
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

    def read(self, numbers: Sequence[int]) -> list[Array] | None:
        """All workers hold the same values."""
        return None if self._rank else [self._buffers[number].read() for number in numbers]

    def drop(self, number: int) -> None:
        for kept in (self._buffers, self._executables, self._files):
            kept.pop(number, None)

    def compile(self, number: int, packed: bytes) -> tuple[list[tuple[int, ...]], float]:
        """Gives the offsets and the size of each exchange, in which the workers must agree, and what it repeats."""
        (whole, numbers), words = unpacked_program(packed), self.link.words.view(INT32)
        program, repeated = split(whole, self._rank, self._workers, link := variable(words.shape, INT32, "link"))
        buffers = {node: self._buffers[each] for node, each in numbers.items()}
        if isinstance(self.link, Nccl):
            from nbnn.cluster.segments import Segments

            self._executables[number] = Segments(self._device, self.link, program, buffers)
        else:
            self._executables[number] = self._device.compile(program, buffers | {link: self._device.borrow(words)})
        nodes = ancestry(source for each in program for source in each.sources)
        return [(*x.primitive.offsets, x.size) for x in nodes if isinstance(x.primitive, WorkerSum)], repeated

    def run(self, commands: Sequence[tuple[int, int]]) -> None:
        self._require_unchanged_files()
        began, programs = time.perf_counter(), [(self._executables[number], count) for number, count in commands]
        if isinstance(self.link, Nccl):
            for segments, count in programs:
                cast(Any, segments).play(count)
        else:
            self._device.run(programs, self.link.halt)
        if isinstance(self.link, links.Mpi) and self.link.words[Word.TICKS] % 2:
            links.abandoned.append((self.link, programs))
        self.link.require_sound()
        self._require_unchanged_files()
        self._seconds += time.perf_counter() - began

    def _require_unchanged_files(self) -> None:
        for file in self._files.values():
            file.require_unchanged()
