"""Arrays that wait on disk, and are read one at a time.

Their file has no name, so the system removes it when nothing refers to them any more, or when the process is killed.
"""

import errno
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nbnn import settings
from nbnn.graph.node import Array
from nbnn.network.parameter import Parameter

# The user's own files come first.
_BYTES_LEFT_FREE = 2**30
_BYTES_MAPPED = 2**23


class _File:
    def __init__(self, nbytes: int) -> None:
        # The system's temporary folder often lies in memory.
        folder = Path(settings.cache_folder or tempfile.gettempdir()).expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if shutil.disk_usage(folder).free < nbytes + _BYTES_LEFT_FREE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.stream = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.stream.close).atexit = False


class DiskArray:
    def __init__(self, file: _File, array: Array) -> None:
        self._file, self._start, self._dtype, self.nbytes = file, file.stream.tell(), array.dtype, array.nbytes
        # In the order of its memory, as a weight that came from a file may be transposed.
        order = np.argsort(array.strides, kind="stable")[::-1]
        self._shape, self._axes = [array.shape[axis] for axis in order], np.argsort(order)
        rest = array.transpose(order).ravel().view(np.uint8).data
        while rest:
            rest = rest[file.stream.write(rest) :]

    def read(self) -> Array:
        """Through a map, since threads and forked processes share the file's position."""
        array, skipped = np.empty(self.nbytes, np.uint8), self._start % mmap.ALLOCATIONGRANULARITY
        for start in range(0, self.nbytes, _BYTES_MAPPED):
            piece = array[start : start + _BYTES_MAPPED]
            place = {"length": skipped + len(piece), "offset": self._start + start - skipped}
            with mmap.mmap(self._file.stream.fileno(), access=mmap.ACCESS_READ, **place) as pages:
                piece[:] = np.frombuffer(pages, np.uint8, offset=skipped)
        return array.view(self._dtype).reshape(self._shape).transpose(self._axes)


def written(arrays: Sequence[Array]) -> list[DiskArray]:
    """Raises OSError unless the disk has taken them all."""
    file = _File(nbytes_of(arrays))
    result = [DiskArray(file, array) for array in arrays]
    # A network drive may not report a full disk before this.
    os.fsync(file.stream.fileno())
    return result


class DiskSlots(Sequence[Array]):
    def __init__(self, entries: Sequence[DiskArray]) -> None:
        self.entries = entries

    def __getitem__(self, place: Any) -> Any:
        return self.entries[place].read()

    def __len__(self) -> int:
        return len(self.entries)


def nbytes_of(arrays: Sequence[Array]) -> int:
    return sum(each.nbytes for each in (arrays.entries if isinstance(arrays, DiskSlots) else arrays))


class DiskValues(Mapping[Parameter, Array]):
    """It can also stand in a parameter, in place of the value."""

    def __init__(self, entries: Mapping[Parameter, Array | DiskArray]) -> None:
        self.entries = entries

    def __getitem__(self, parameter: Parameter) -> Array:
        entry = self.entries[parameter]
        return entry.read() if isinstance(entry, DiskArray) else entry

    def __contains__(self, parameter: object) -> bool:
        return parameter in self.entries

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def hand_back(self, parameter: Parameter) -> None:
        value = self[parameter]
        if parameter.latest is self:
            parameter.value = value
