"""A worker's way to a collective library: MPI or Gloo on a CPU, and NCCL on a GPU. Each is imported when it is used."""

import ctypes
import secrets
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from enum import IntEnum, auto
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from nbnn.backends.cpu.code import Code, Value, literal
from nbnn.backends.cpu.jit import Function, Jit, object_code
from nbnn.backends.cpu.target import host
from nbnn.backends.device import StopFlag

# In elements. A piece stays in the cache while the library goes over it, and each that ends is a sign of life.
PIECE = 2**18
# A few milliseconds of polls come before naps, unless the worker that it waits for may need this very core.
_EAGER_POLLS, _POLLS_IF_CROWDED, _NAP_MICROSECONDS = 100_000, 100, 20
_TO_MEET, _TO_SUM, _GLANCE = timedelta(minutes=1), timedelta(days=1), timedelta(seconds=0.2)
_SUM = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)

abandoned: list[object] = []
"""What a library may still write to or wait for, since a sum never ended. Freeing it could crash or hang."""


class Word(IntEnum):
    """What native code shares with a link."""

    FUNCTION = 0
    HALT_FLAG = auto()
    TICKS = auto()
    """Rises before and after each sum, so it is odd while the worker waits for the others."""
    NANOSECONDS = auto()
    STATUS = auto()
    # The rest are for MPI.
    EAGER_POLLS = auto()
    START, TEST, NAP, CLOCK, IN_PLACE, FLOAT, ADD, GROUP, REQUEST = (auto() for _ in range(9))


class Link:
    """By itself, that of a worker who is alone."""

    def __init__(self, address: str, *, is_crowded: bool = False) -> None:
        """`address` is the IP address at which Dask knows the worker. A crowded machine has more threads than cores."""
        self.address, self.halt = address, StopFlag()
        self.words = np.zeros(len(Word), np.int64)
        self.words[Word.HALT_FLAG] = ctypes.addressof(self.halt.word)
        self.words[Word.EAGER_POLLS] = _POLLS_IF_CROWDED if is_crowded else _EAGER_POLLS
        self.fault: str | None = None

    def invite(self) -> Any:
        """On the first worker: what all need to `join`."""

    def join(self, invitation: Any, rank: int, places: Sequence[int]) -> None:
        """`places` has each worker's rank in its MPI job."""

    def sum(self, array: Any) -> None:
        """In place, and outside any program."""
        _SUM(int(self.words[Word.FUNCTION]))(self.words.ctypes.data, array.ctypes.data, array.size)
        self.require_sound()

    def abort(self) -> None:
        """From any thread: give up the sum under way, and all later ones."""
        self.halt.set()

    def require_sound(self) -> None:
        if self.halt.is_set():
            status = self.words[Word.STATUS]
            raise ConnectionError(self.fault or (f"MPI gave the error {status}" if status else "the run has ended"))

    @contextmanager
    def _summing(self) -> Iterator[None]:
        began = time.perf_counter_ns()
        self.words[Word.TICKS] += 1
        yield
        self.words[Word.TICKS] += 1
        self.words[Word.NANOSECONDS] += time.perf_counter_ns() - began


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def place_in_mpi_job() -> tuple[int, int] | None:
    """Its rank and the job's size. Importing MPI would start a job, so only one that is under way counts."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.Query_thread() == mpi.THREAD_MULTIPLE:
        return mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
    return None


class Mpi(Link):
    def invite(self) -> int:
        """A tag, which tells this group from others that are being made. MPI has at least these."""
        return secrets.randbelow(2**15)

    def join(self, invitation: int, rank: int, places: Sequence[int]) -> None:
        mpi = sys.modules["mpi4py.MPI"]
        self._group = mpi.COMM_WORLD.Create_group(mpi.COMM_WORLD.group.Incl(places), invitation)
        library, system = ctypes.CDLL(mpi.__file__), ctypes.CDLL(None)
        functions = (library.MPI_Iallreduce, library.MPI_Test, system.usleep, system.clock_gettime)
        self.words[Word.FUNCTION] = _native_mpi_sum().address
        self.words[Word.START : Word.IN_PLACE] = list(map(_address_of, functions))
        handles = (mpi.IN_PLACE, mpi.FLOAT.handle, mpi.SUM.handle, self._group.handle)
        self.words[Word.IN_PLACE : Word.REQUEST] = [ctypes.c_int64(int(each)).value for each in handles]

    def __del__(self) -> None:
        """A process has room for about 2,000 communicators."""
        if hasattr(self, "_group") and place_in_mpi_job():
            self._group.Free()


@cache
def _native_mpi_sum() -> Function:
    """It polls, where `MPI_Allreduce` would wait for ever for a worker that hangs.

    A handle is an int in MPICH and a pointer in Open MPI. Either way it is passed in a register, as a word is.
    """
    code, link, values, count = Code(), Value("ptr", 0, "%link"), Value("ptr", 0, "%values"), Value("i64", 0, "%count")
    end, clock, status, is_done = code.label(), code.local("i64", 2), code.local("i64", 8), code.local("i32", 1)
    halt, request = code.field(link, Word.HALT_FLAG.value, "ptr"), code.offset(link, "i64", Word.REQUEST.value)

    def call(function: Word, *arguments: Value) -> None:
        address = code.field(link, function.value, "ptr").name
        error = code.let("i32", 0, f"call i32 {address}({', '.join(map(str, arguments))})")
        with code.when(code.binary("icmp ne", error, 0)):
            add_to(Word.STATUS, code.convert("sext", error, "i64"))
            code.do(f"store i64 1, {halt}")
            code.jump(end)
            code.enter(code.label())

    def add_to(word: Word, amount: Value | int) -> None:
        total = code.binary("add", code.field(link, word.value), amount)
        code.do(f"store {total}, {code.offset(link, 'i64', word.value)}")

    def now() -> Value:
        call(Word.CLOCK, literal(time.CLOCK_MONOTONIC, "i32"), clock)
        return code.binary("add", code.binary("mul", code.field(clock, 0), 10**9), code.field(clock, 1))

    def leave_if_halted() -> None:
        code.branch(code.binary("icmp ne", code.let("i64", 0, f"load volatile i64, {halt}"), 0), end)

    began = now()
    with code.loop(code.binary("udiv", code.binary("add", count, PIECE - 1), PIECE)) as piece:
        leave_if_halted()
        start, over = code.binary("mul", piece, PIECE), code.label()
        length = code.math("umin", code.binary("sub", count, start), literal(PIECE, "i64"))
        in_place, *handles = (code.field(link, word) for word in range(Word.IN_PLACE, Word.REQUEST))
        add_to(Word.TICKS, 1)
        call(Word.START, in_place, code.offset(values, "float", start), length, *handles, request)
        with code.loop(2**62) as polls:
            call(Word.TEST, request, is_done, status)
            code.branch(code.binary("icmp ne", code.field(is_done, 0, "i32"), 0), over)
            leave_if_halted()
            with code.when(code.binary("icmp ugt", polls, code.field(link, Word.EAGER_POLLS.value))):
                code.do(f"call i32 {code.field(link, Word.NAP.value, 'ptr').name}(i32 {_NAP_MICROSECONDS})")
        code.jump(over)
        code.enter(over)
        add_to(Word.TICKS, 1)
    add_to(Word.NANOSECONDS, code.binary("sub", now(), began))
    code.jump(end)
    code.enter(end)
    return Jit(host()).load(object_code({"sum": (f"{link}, {values}, {count}", code)}, host()), ["sum"])[0]


def has_gloo() -> bool:
    return find_spec("torch") is not None


class Gloo(Link):
    """PyTorch offers it to Python only, so native code calls back."""

    def invite(self) -> tuple[str, int]:
        # By itself the store would listen on every interface.
        listener = socket.create_server((self.address, 0), family=socket.getaddrinfo(self.address, 0)[0][0])
        place = self.address, listener.getsockname()[1]
        self._store = import_module("torch.distributed").TCPStore(
            *place, is_master=True, timeout=_TO_MEET, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return place

    def join(self, invitation: tuple[str, int], rank: int, places: Sequence[int]) -> None:
        torch, distributed = import_module("torch"), import_module("torch.distributed")
        store = distributed.TCPStore(*invitation, timeout=_TO_MEET) if rank else self._store
        options = distributed.ProcessGroupGloo._Options()
        options._devices = [distributed.ProcessGroupGloo.create_device(hostname=self.address)]
        options._threads, options._timeout = 1, _TO_SUM
        self._group = distributed.ProcessGroupGloo(store, rank, len(places), options)
        # Gloo works on a copy, so that a sum that never ends keeps no more than this.
        self._staged = torch.empty(4 * PIECE, dtype=torch.float32)
        self._callback = _SUM(self._sum)
        self.words[Word.FUNCTION] = _address_of(self._callback)

    def _sum(self, _: int, address: int, count: int) -> None:
        try:
            for start in range(0, count, len(self._staged)):
                self.require_sound()
                piece = self._staged[: count - start]
                with self._summing():
                    ctypes.memmove(piece.data_ptr(), address + 4 * start, piece.nbytes)
                    self._wait_for(self._group.allreduce([piece]))
                    ctypes.memmove(address + 4 * start, piece.data_ptr(), piece.nbytes)
        except Exception as error:  # It cannot pass through native code.
            self.fault = self.fault or str(error)
            self.halt.set()

    def _wait_for(self, work: Any) -> None:
        while not work.is_completed():
            if self.halt.is_set():
                abandoned.append(self._group)
                self.require_sound()
            with suppress(RuntimeError):  # Its way to say that the time is up. A true error comes again below.
                work.wait(_GLANCE)
        work.wait()


def has_nccl() -> bool:
    with suppress(ImportError):
        return bool(import_module("cupy.cuda.nccl").available)
    return False


class Nccl(Link):
    """It has never run on hardware."""

    _communicator: Any = None

    def invite(self) -> Any:
        return import_module("cupy.cuda.nccl").get_unique_id()

    def join(self, invitation: Any, rank: int, places: Sequence[int]) -> None:
        self._nccl, self._stream = import_module("cupy.cuda.nccl"), import_module("cupy").cuda.Stream(non_blocking=True)
        self._communicator = self._nccl.NcclCommunicator(len(places), invitation, rank)

    def sum(self, array: Any) -> None:
        self.require_sound()
        with self._summing():
            nccl, address = self._nccl, array.data.ptr
            self._communicator.allReduce(
                address, address, array.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, self._stream.ptr
            )
            self._stream.synchronize()

    def abort(self) -> None:
        if not self.halt.is_set():
            super().abort()
            if self._communicator is not None:
                self._communicator.abort()
