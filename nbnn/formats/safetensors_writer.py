"""Writes safetensors one array at a time, with a checksum. The library would hold the whole file in memory twice."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nbnn.errors import FormatError
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape


class Stored(NamedTuple):
    """An array that is made only when its turn comes."""

    shape: Shape
    dtype: np.dtype[Any]
    make: Callable[[], Array]


class Checksum:
    """Takes the arrays in order of key. See docs/files.md."""

    def __init__(self, text: str) -> None:
        self._digest = hashlib.sha256(text.encode())

    def add(self, key: str, array: Array) -> None:
        self._digest.update(f"\0{key}\0{array.dtype.name}\0{','.join(map(str, array.shape))}\0".encode())
        self._digest.update(_little_endian(array).data)

    def __str__(self) -> str:
        return f"sha256:{self._digest.hexdigest()}"


def write_arrays(
    file: BinaryIO, arrays: Mapping[str, Stored], checksum: Checksum, metadata: Callable[[], Mapping[str, str]]
) -> None:
    """`metadata` may show the checksum, and must keep its length. Equal contents give equal bytes."""
    listing: dict[str, Any] = {}
    end = 0
    # The widest types first, so that every array is aligned.
    for key in sorted(arrays, key=lambda key: (-arrays[key].dtype.itemsize, key)):
        shape, dtype, _ = arrays[key]
        start, end = end, end + math.prod(shape) * dtype.itemsize
        listing[key] = {"dtype": _type_name(dtype), "shape": shape, "data_offsets": (start, end)}
    body = len(_header(listing, metadata()))
    # Hashing takes as long as preparing and writing, and none of them needs the GIL.
    with ThreadPoolExecutor(1) as pool:
        hashing = _started(pool, lambda: None)
        for key in sorted(arrays):
            array = arrays[key].make()
            hashing.result()
            hashing = _started(pool, partial(checksum.add, key, array))
            file.seek(body + listing[key]["data_offsets"][0])
            file.write(_little_endian(array).data)
        hashing.result()
    file.seek(0)
    file.write(_header(listing, metadata()))


def _started(pool: ThreadPoolExecutor, work: Callable[[], object]) -> Future[object]:
    """A pool takes no work once Python has begun to exit, and a run's last save may come that late."""
    try:
        return pool.submit(work)
    except RuntimeError:
        done: Future[object] = Future()
        done.set_result(work())
        return done


def _header(listing: Mapping[str, Any], metadata: Mapping[str, str]) -> bytes:
    text = json.dumps({"__metadata__": metadata, **listing}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _type_name(dtype: np.dtype[Any]) -> str:
    if dtype.itemsize > 8:
        raise FormatError(f"a file cannot hold an array of {dtype}.")
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def _little_endian(array: Array) -> Array:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
