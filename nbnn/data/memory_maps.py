"""Reads memory maps without touching them.

A process that touches a page beyond the end of a mapped file is killed, and any other may shorten that file at any
time. So the system is asked to copy the pages, which fails with an error instead. Unlike opening the file again, that
reads what the map shows even if the name now leads elsewhere, and takes a thousand rows in one call.
"""

import ctypes
import errno
import mmap
import os
import sys
import tempfile
import threading
import weakref
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nbnn.errors import DataError
from nbnn.graph.node import Array

_MOST_PIECES, _MOST_BYTES = 1024, 2**21
# Pieces that lie closer than this are read as one.
_NEAR_BYTES = 256
# Pieces that lie further apart than this on average lose by the system's reading around them.
_FAR_BYTES = 2**14


def _bases(array: Any) -> list[Any]:
    """All that it is a view of, itself first."""
    chain = [array]
    while (base := getattr(chain[-1], "obj" if isinstance(chain[-1], memoryview) else "base", None)) is not None:
        chain.append(base)
    return chain


def is_mapped(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.base is not None and isinstance(_bases(array)[-1], mmap.mmap)


def unmapped(array: Array) -> Array:
    """A copy if it is mapped."""
    return _copied(array, slice(None)) if is_mapped(array) and array.ndim else array


class MappedFile:
    """Reads rows of a map for as long as its file stays as it is now. One that takes over its name is another file."""

    def __init__(self, array: Array) -> None:
        self._array, self._descriptor = array, None
        with suppress(OSError):
            self._descriptor = os.open(_path_of(array) or "", os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            os.fsync(self._descriptor)  # A write through any map renews the file's time only if its page was clean.
        self._stamp = self._stamp_now()

    def _stamp_now(self) -> tuple[int, int] | None:
        status = None if self._descriptor is None else os.fstat(self._descriptor)
        return status and (status.st_size, status.st_mtime_ns)

    def read(self, rows: Array | slice) -> Array:
        part = _copied(self._array, rows)
        self.require_unchanged()
        return part

    def require_unchanged(self) -> None:
        require_whole_file(self._array)
        if self._stamp_now() != self._stamp:
            raise _changed(self._array, "was changed")


def _path_of(array: Array) -> Any:
    return next((each.filename for each in _bases(array) if isinstance(each, np.memmap) and each.filename), None)


def place_in_file(array: Any) -> tuple[str, int] | None:
    """The path and the offset, if it is one stretch of a file that shows all that was written to the map."""
    whole = _bases(array)[-2] if is_mapped(array) and array.flags.c_contiguous else None
    if isinstance(whole, np.memmap) and whole.filename and whole.mode != "c":
        return str(whole.filename), whole.offset + array.ctypes.data - whole.ctypes.data
    return None


def _changed(array: Array, change: str) -> DataError:
    return DataError(
        f"The file {_path_of(array) or 'of a memory map'} {change} while it was mapped, as when it is written anew.\n"
        "Open it again. To replace a file that is in use, write to another name and rename that."
    )


def require_whole_file(array: Array) -> None:
    """The last page of a shortened file would read as zeros."""
    *views, memory = _bases(array)
    if not isinstance(memory, mmap.mmap):
        return
    if memory.closed:
        raise DataError(f"The memory map of {_path_of(array)} was closed. Open the file again.")
    whole = views[-1]
    is_short = isinstance(whole, np.memmap) and memory.size() < whole.offset + whole.nbytes
    if is_short and not Path(whole.filename or "").is_block_device():
        raise _changed(array, "became shorter")


def _copied(array: Array, rows: Array | slice) -> Array:
    """`array[rows]`, whatever its strides."""
    require_whole_file(array)
    if isinstance(rows, slice):
        view, starts = np.asarray(array)[rows][None], np.zeros(1, np.int64)
    else:
        view, starts = np.asarray(array), rows.astype(np.int64) * array.strides[0]
    if sys.platform == "win32" or not (view.size and len(starts)):  # Windows lets nobody shorten a mapped file.
        return np.array(array[rows])
    axes = sorted(range(1, view.ndim), key=lambda axis: abs(view.strides[axis]))
    backwards = tuple(axis for axis in axes if view.strides[axis] < 0)
    view, length, strides = np.flip(view, backwards), view.itemsize, list(map(abs, view.strides))
    while axes and (strides[axes[0]] <= length + _NEAR_BYTES or view.shape[axes[0]] == 1):
        axis = axes.pop(0)
        length += (view.shape[axis] - 1) * strides[axis]
    # The other axes are spread over pieces, which come to lie one after another.
    offsets, step = np.zeros(1, np.int64), length
    for axis in axes:
        offsets = np.add.outer(np.arange(view.shape[axis]) * strides[axis], offsets).ravel()
        strides[axis], step = step, step * view.shape[axis]
    try:
        pieces = _gathered(_bases(array)[-1], np.add.outer(starts + view.ctypes.data, offsets).ravel(), length)
    except OSError as error:
        if error.errno != errno.EFAULT:
            raise
        raise _changed(array, "became shorter") from None
    require_whole_file(array)
    part: Array = np.flip(
        np.ndarray((len(starts), *view.shape[1:]), view.dtype, pieces, 0, (step, *strides[1:])), backwards
    )
    return part[0] if isinstance(rows, slice) else part


def _gathered(memory: mmap.mmap, addresses: Array, length: int) -> Array:
    """So many bytes from each address. They are written to a file in memory, and read back."""
    is_scattered = int(np.ptp(addresses)) > len(addresses) * max(_FAR_BYTES, 2 * length)
    if is_scattered and length >= _FAR_BYTES:
        # Or each page of a piece would wait for the disk by itself.
        for start in (addresses - np.frombuffer(memory, np.uint8).ctypes.data).tolist():
            memory.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, length + start % mmap.PAGESIZE)
    cuts = np.arange(0, length, _MOST_BYTES)
    lengths = np.tile(np.minimum(length - cuts, _MOST_BYTES), len(addresses))
    pieces = np.column_stack([np.add.outer(addresses, cuts).ravel(), lengths]).astype(np.uintp)
    result, done = np.empty(len(addresses) * length, np.uint8), 0
    most = min(max(_MOST_BYTES // length, 1), _MOST_PIECES)
    with ExitStack() as advice:
        if is_scattered:
            memory.madvise(mmap.MADV_RANDOM)
            advice.callback(memory.madvise, mmap.MADV_NORMAL)
        scratch = _Scratch.of_thread().file
        waiting = scratch.seek(0)
        for some in (pieces[first : first + most] for first in range(0, len(pieces), most)):
            count = _libc().writev(scratch.fileno(), ctypes.c_void_p(some.ctypes.data), len(some))
            if count != some[:, 1].sum():
                code = ctypes.get_errno() if count < 0 else errno.EFAULT
                raise OSError(code, os.strerror(code))
            # Seldom, since each call gives up the GIL, and a busy cell is slow to give it back.
            if (waiting := waiting + count) >= _MOST_BYTES or done + waiting == len(result):
                os.preadv(scratch.fileno(), [result[done : done + waiting].data], 0)
                done, waiting = done + waiting, scratch.seek(0)
    return result


@cache
def _libc() -> Any:
    return ctypes.CDLL(None, use_errno=True)


class _Scratch:
    """Each thread keeps one, since new pages cost more than the copy. A forked process must not share it."""

    _kept = threading.local()

    def __init__(self) -> None:
        self.process, is_linux = os.getpid(), sys.platform == "linux"
        self.file = os.fdopen(os.memfd_create("nbnn"), "r+b", 0) if is_linux else tempfile.TemporaryFile("r+b", 0)  # noqa: SIM115
        weakref.finalize(self, self.file.close).atexit = False

    @classmethod
    def of_thread(cls) -> "_Scratch":
        if (kept := getattr(cls._kept, "scratch", None)) is None or kept.process != os.getpid():
            kept = cls._kept.scratch = cls()
        return kept
