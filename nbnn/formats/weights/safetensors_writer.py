"""Writes safetensors one array at a time, with a checksum. The library would hold the whole file in memory twice."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.native.checksum import Checksum
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape


class Stored(NamedTuple):
    """An array that is made only when its turn comes."""

    shape: Shape
    dtype: np.dtype[Any]
    make: Callable[[], Array]

    @classmethod
    def of(cls, array: Array) -> "Stored":
        return cls(array.shape, array.dtype, lambda: array)


def write_arrays(
    file: BinaryIO, arrays: Mapping[str, Stored], metadata: Mapping[str, str], checksum: Checksum | None = None
) -> None:
    """Equal contents give equal bytes."""

    def header() -> bytes:
        return _header(listing, {**metadata, "nbnn.checksum": str(checksum)} if checksum else metadata)

    listing: dict[str, Any] = {}
    end = 0
    # The widest types first, so that every array is aligned.
    for key in sorted(arrays, key=lambda key: (-arrays[key].dtype.itemsize, key)):
        shape, dtype, _ = arrays[key]
        start, end = end, end + math.prod(shape) * dtype.itemsize
        listing[key] = {"dtype": _type_name(dtype), "shape": shape, "data_offsets": (start, end)}
    body = len(header())
    for key in sorted(arrays):
        array = arrays[key].make()
        raw = _little_endian(array).data
        if checksum:
            checksum.begin(key, array.dtype.name, array.shape)
            checksum.add(raw)
        file.seek(body + listing[key]["data_offsets"][0])
        file.write(raw)
    file.seek(0)
    file.write(header())


def _header(listing: Mapping[str, Any], metadata: Mapping[str, str]) -> bytes:
    text = json.dumps({"__metadata__": metadata, **listing} if metadata else listing, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _type_name(dtype: np.dtype[Any]) -> str:
    if dtype.itemsize > 8:
        raise FormatError(f"a file cannot hold an array of {dtype}.")
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def _little_endian(array: Array) -> Array:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
