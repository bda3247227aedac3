"""Reads, lists and writes MXNet's `.params` files."""

import json
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from io import BufferedReader
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from nbnn.errors import FormatError
from nbnn.formats.atomic import FilePath, atomic_write
from nbnn.formats.faults import faults_of
from nbnn.formats.native.config.values import parse
from nbnn.formats.sparse import RowSparseArray, csr_array
from nbnn.formats.weights.blocks import BlockReader
from nbnn.formats.weights.noted_arrays import note_in, with_note
from nbnn.formats.weights.params_layout import (
    CPU_WITH_SHORT_NOTE,
    FILE_MAGIC,
    FIRST_CPU,
    MXNET_DTYPES,
    NOTE_START,
    SHORT_NOTE,
    STORAGES,
    V2_MAGIC,
    V3_MAGIC,
    Record,
    Scanner,
    Storage,
    damaged,
)

_PIECE = 1 << 16  # values converted at a time, so that no conversion needs a second whole array


@dataclass(frozen=True)
class ArrayInfo:
    """One entry of a file. A list has no names, and an entry that holds no array has nothing else."""

    name: str | None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    storage: Storage | None = None


def list_params(path: FilePath) -> list[ArrayInfo]:
    """Describe the arrays of a file, in order, without reading their values."""
    with Path(path).expanduser().open("rb") as file:
        records, names = Scanner(file, path).scan()
    return [
        ArrayInfo(name, record.shape, record.blocks[0].dtype, record.storage) if record else ArrayInfo(name)
        for name, record in zip_longest(names, records)
    ]


def read_params(path: FilePath) -> dict[str, Any] | list[Any]:
    """Read a file's arrays: a dict with the keys as stored, or a list if it has no names."""
    arrays = []
    with Path(path).expanduser().open("rb") as file:
        records, names = (scanner := Scanner(file, path)).scan()
        reader = BlockReader(file, (block for record in records if record for block in record.blocks))
        for index, record in enumerate(records):
            try:
                arrays.append(_read_array(reader, record) if record else None)
            except ValueError as error:
                raise damaged(path, f"in array {repr(names[index]) if names else index + 1}, {error}") from None
    return with_note(dict(zip(names, arrays, strict=True)), _parsed(scanner.note, path)) if names else arrays


def read_shapes(path: FilePath) -> dict[str, tuple[int, ...]] | list[tuple[int, ...]]:
    """What `read_params` would give, with shapes for arrays."""
    with Path(path).expanduser().open("rb") as file:
        records, names = (scanner := Scanner(file, path)).scan()
    shapes = [record.shape if record else () for record in records]
    return with_note(dict(zip(names, shapes, strict=True)), _parsed(scanner.note, path)) if names else shapes


def _parsed(note: bytes | None, path: FilePath) -> Any:
    with faults_of(f"Cannot read the note of {path}"):
        return None if note is None else parse(note)


def read_record(file: BufferedReader, record: Record) -> Any:
    """Read one array that a `Scanner` has found."""
    return _read_array(BlockReader(file, record.blocks), record)


def write_params(path: FilePath, arrays: Mapping[str, Any] | Iterable[Any]) -> None:
    """Write a dict or a list of dense or sparse arrays. If this fails, a file already at `path` is untouched."""
    with atomic_write(path) as file:
        dump_params(arrays, path, file)


def dump_params(arrays: Mapping[str, Any] | Iterable[Any], path: FilePath, file: BinaryIO) -> None:
    """Into an open file, which errors call `path`."""
    if isinstance(arrays, Mapping):
        names, entries = [_encode_name(name) for name in arrays], list(arrays.items())
    else:
        # Iterating over a lone array would save it row by row.
        names, entries = [], list(enumerate([arrays] if hasattr(arrays, "shape") else arrays))
    contents = [None if array is None else _take_apart(array, f"array {key!r} to {path}") for key, array in entries]
    # Only V3 can hold a scalar or an empty array. MXNet reads it in a mode of its own, so all dense records go along.
    shapes = [content.shape for content in contents if content and content.storage == "dense"]
    magic = V3_MAGIC if any(not shape or 0 in shape for shape in shapes) else V2_MAGIC
    note = b"" if note_in(arrays) is None else NOTE_START + json.dumps(note_in(arrays)).encode()
    note, device = (b"", CPU_WITH_SHORT_NOTE) if note == NOTE_START + SHORT_NOTE else (note, FIRST_CPU)
    file.write(struct.pack("<QQQ", FILE_MAGIC, len(note), len(contents)))
    for content in contents:
        _write_record(file, content, magic, device)
    file.write(struct.pack("<Q", len(names)))
    file.writelines(struct.pack("<Q", len(name)) + name for name in names)
    file.write(note)


def _read_array(reader: BlockReader, record: Record) -> Any:
    values, *indices = map(reader.read, record.blocks)
    if record.storage == "row_sparse":
        return RowSparseArray(values, indices[0], record.shape)
    if record.storage == "csr":
        return csr_array(values, indices[0], indices[1], record.shape)
    return values


@dataclass(frozen=True)
class _Content:
    """An array taken apart into what its record stores."""

    storage: Storage
    shape: tuple[int, ...]
    values: NDArray[Any]
    indices: tuple[NDArray[Any], ...] = ()


def _take_apart(array: Any, description: str) -> _Content:
    if isinstance(array, RowSparseArray):
        values, rows = array.data, array.indices
        if (rows[1:] < rows[:-1]).any():  # MXNet needs rising rows, as it needs rising columns below.
            values, rows = values[np.argsort(rows)], np.sort(rows)
        content = _Content("row_sparse", array.shape, values, (rows,))
    elif hasattr(array, "tocsr"):
        if array.ndim != 2:
            raise FormatError(f"Cannot write {description}: a SciPy array must be a matrix, not {array.shape}.")
        matrix = array.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        content = _Content("csr", matrix.shape, matrix.data, (matrix.indptr, matrix.indices))
    else:
        values = np.asarray(array)
        content = _Content("dense", values.shape, values)
    if content.values.dtype.name not in MXNET_DTYPES:
        raise FormatError(
            f"Cannot write {description}: MXNet has no type {content.values.dtype}. "
            f"Convert it to one of {', '.join(MXNET_DTYPES)}."
        )
    return content


def _encode_name(name: object) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"The names of arrays must be strings, not {name!r}.")
    return name.encode()


def _write_record(file: BinaryIO, content: _Content | None, dense_magic: int, device: bytes) -> None:
    if content is None:
        file.write(struct.pack("<Iii", dense_magic, 0, -1 if dense_magic == V3_MAGIC else 0))
        return
    file.write(struct.pack("<Ii", V2_MAGIC if content.indices else dense_magic, STORAGES.index(content.storage)))
    if content.indices:
        file.write(_pack_shape(content.values.shape))
    file.write(_pack_shape(content.shape) + device + _pack_dtype(content.values.dtype.name))
    file.writelines(_pack_dtype("int64") + _pack_shape(index.shape) for index in content.indices)
    _write_values(file, content.values, content.values.dtype)
    for index in content.indices:
        _write_values(file, index, np.dtype(np.int64))


def _pack_shape(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _pack_dtype(name: str) -> bytes:
    return struct.pack("<i", MXNET_DTYPES.index(name))


def _write_values(file: BinaryIO, array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Write in C order and little-endian, whatever the layout in memory."""
    pieces: Iterable[Any] = np.nditer(
        array,
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=dtype.newbyteorder("<"),
        order="C",
        casting="same_kind",
        buffersize=_PIECE,
    )
    file.writelines(np.ascontiguousarray(piece).data for piece in pieces)
