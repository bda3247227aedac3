"""The constants of MXNet's `.params` format, and the scan that finds and checks every record. See docs/formats.md."""

import math
import os
import struct
import sys
from collections import Counter
from dataclasses import dataclass
from typing import BinaryIO, Literal

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.atomic import FilePath
from nbnn.formats.weights.blocks import Block

Storage = Literal["dense", "row_sparse", "csr"]

FILE_MAGIC = 0x112
FILE_START = struct.pack("<Q", FILE_MAGIC)
NOTE_START = b"nbnn.note"
FIRST_CPU = struct.pack("<ii", 1, 0)
# So common a note takes the place of the CPU's number, which no reader uses. The file then stays one that all can read.
SHORT_NOTE, CPU_WITH_SHORT_NOTE = b'{"as_computed": true}', FIRST_CPU[:4] + b"nbnn"
V1_MAGIC, V2_MAGIC, V3_MAGIC = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
# The file stores a storage kind or a dtype as its position in these.
STORAGES: tuple[Storage, ...] = ("dense", "row_sparse", "csr")
MXNET_DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")
DTYPES = (*MXNET_DTYPES, "int16", "uint16", "uint32", "uint64", "bfloat16")

_MOST_AXES = 64  # NumPy's limit
_SMALLEST_RECORD = 4  # a V0 record of no array


@dataclass(frozen=True)
class Record:
    """One array of the file. Its blocks are the values, then any index arrays."""

    shape: tuple[int, ...]
    storage: Storage
    blocks: tuple[Block, ...]


def damaged(path: FilePath, fault: str) -> FormatError:
    return FormatError(f"{path} is not a valid .params file: {fault}.")


class Scanner:
    """Walks a file, seeking past the values. No size is believed until the file is known to be that long."""

    def __init__(self, file: BinaryIO, path: FilePath) -> None:
        self._file = file
        self._path = path
        self._size = os.fstat(file.fileno()).st_size
        self._place = "the header"
        self.note: bytes | None = None
        """The JSON that follows the names, where MXNet has stopped reading."""

    def scan(self) -> tuple[list[Record | None], list[str]]:
        """Return the records, with None for each that holds no array, and the names, which a list lacks."""
        records = []
        count = self._header()
        for number in range(1, count + 1):
            self._place = f"array {number} of {count}"
            records.append(self._record())
        names = self._names(count)
        if self._left():
            raise damaged(self._path, f"{self._left()} trailing bytes follow the names")
        return records, names

    def _header(self) -> int:
        if not self._size:
            raise damaged(self._path, "it is empty")
        magic = self._bytes(min(8, self._size))
        if not FILE_START.startswith(magic):
            raise damaged(self._path, f"it starts with {magic!r}, not with the magic number {FILE_MAGIC:#x}")
        reserved, count = self._numbers("Q", 2)
        if reserved:
            self._read_note(reserved)
        if count * _SMALLEST_RECORD > self._left():
            raise self._fault(f"counts {count} arrays, but only {self._left()} bytes follow")
        if count > limits.ARRAYS:
            raise self._fault(f"counts {count:,} arrays, and the limit is {limits.ARRAYS:,}")
        return count

    def _read_note(self, length: int) -> None:
        """The reserved field has its length, so that a file which is cut just before it does not pass for whole."""
        place, ending = self._file.tell(), b""
        if length <= min(self._left(), limits.JSON_BYTES):
            self._file.seek(self._size - length)
            ending = self._file.read(length)
        if not ending.startswith(NOTE_START):
            raise self._fault(f"has {length} in its reserved field, not 0, and the file ends in no note of that length")
        self.note, self._size = ending[len(NOTE_START) :], self._size - length
        self._file.seek(place)

    def _record(self) -> Record | None:
        magic = self._number("I")
        if magic in (V2_MAGIC, V3_MAGIC):
            storage = self._storage(magic)
        elif magic == V1_MAGIC or magic <= _MOST_AXES:
            storage = "dense"
        else:
            raise self._fault(f"starts with the unknown record magic {magic:#x}")
        stored_shape = None if storage == "dense" else self._shape()
        # V0 has no magic: its first word is the number of axes.
        shape = self._numbers("I", magic) if magic <= _MOST_AXES else self._shape(allow_unknown=magic == V3_MAGIC)
        if (-1 in shape) if magic == V3_MAGIC else not shape:
            return None
        if self._bytes(8) == CPU_WITH_SHORT_NOTE:
            self.note = self.note or SHORT_NOTE
        dtype = self._dtype()
        if stored_shape is None:
            return Record(shape, storage, (self._block(shape, dtype),))
        return self._sparse_record(storage, shape, stored_shape, dtype)

    def _sparse_record(
        self, storage: Storage, shape: tuple[int, ...], stored_shape: tuple[int, ...], dtype: str
    ) -> Record:
        if storage == "csr" and len(shape) != 2:
            raise self._fault(f"is csr, but its shape {shape} is not that of a matrix")
        indices = [(self._dtype(), self._shape()) for _ in range(2 if storage == "csr" else 1)]
        # MXNet notes this shape before it waits for the array to be computed, so the count may still be 0.
        if stored_shape[:1] == (0,):
            stored_shape = (*indices[-1][1][:1], *stored_shape[1:])
        count = stored_shape[0] if stored_shape else 0
        expected = [(count,), (shape[0] + 1,), (count,)] if storage == "csr" else [(count, *shape[1:]), (count,)]
        dtypes, shapes = zip((dtype, stored_shape), *indices, strict=True)
        if list(shapes) != expected:
            raise self._fault(f"is {storage} of shape {shape}, so its parts must be {expected}, not {list(shapes)}")
        if any("int" not in name for name in dtypes[1:]):
            raise self._fault(f"has indices of type {' and '.join(dtypes[1:])}, not integers")
        return Record(shape, storage, tuple(map(self._block, shapes, dtypes)))

    def _storage(self, magic: int) -> Storage:
        flag = self._number("i")
        if not 0 <= flag < (len(STORAGES) if magic == V2_MAGIC else 1):
            raise self._fault(f"has the unknown storage type {flag}")
        return STORAGES[flag]

    def _shape(self, *, allow_unknown: bool = False) -> tuple[int, ...]:
        lowest = -1 if allow_unknown else 0
        rank = self._number("i")
        if not lowest <= rank <= _MOST_AXES:
            raise self._fault(f"claims {rank} axes")
        shape = (-1,) if rank == -1 else self._numbers("q", rank)
        if min(shape, default=0) < lowest:
            raise self._fault(f"has a negative size in its shape {shape}")
        return shape

    def _dtype(self) -> str:
        flag = self._number("i")
        if not 0 <= flag < len(DTYPES):
            raise self._fault(f"has the unknown type flag {flag}")
        return DTYPES[flag]

    def _block(self, shape: tuple[int, ...], dtype: str) -> Block:
        length = math.prod(shape) * (2 if dtype == "bfloat16" else np.dtype(dtype).itemsize)
        self._require(length, f" for {dtype} values of shape {shape}")
        # A size of zero hides the others from the check above, yet NumPy must be able to multiply them.
        if math.prod(filter(None, shape)) * 8 > sys.maxsize:
            raise self._fault(f"has the impossible shape {shape}")
        block = Block(self._file.tell(), shape, dtype, length)
        self._file.seek(length, os.SEEK_CUR)
        return block

    def _names(self, array_count: int) -> list[str]:
        self._place = "the list of names"
        count = self._number("Q")
        if count not in (0, array_count):
            raise self._fault(f"counts {count} names for {array_count} arrays")
        names = []
        for number in range(1, count + 1):
            self._place = f"name {number} of {count}"
            try:
                names.append(self._bytes(self._number("Q")).decode())
            except UnicodeDecodeError:
                raise self._fault("is not UTF-8") from None
        for name, uses in Counter(names).items():
            if uses > 1:
                raise damaged(self._path, f"{uses} arrays have the duplicate name {name!r}")
        return names

    def _number(self, code: str) -> int:
        return self._numbers(code, 1)[0]

    def _numbers(self, code: str, count: int) -> tuple[int, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self._bytes(struct.calcsize(layout)))

    def _bytes(self, length: int) -> bytes:
        self._require(length)
        return self._file.read(length)

    def _require(self, length: int, purpose: str = "") -> None:
        if length > self._left():
            raise self._fault(f"needs {length} more bytes{purpose}, but the file ends after {self._left()}")

    def _left(self) -> int:
        return self._size - self._file.tell()

    def _fault(self, predicate: str) -> FormatError:
        return damaged(self._path, f"{self._place} {predicate}")
