"""Looks into a `.params`, `.safetensors` or `.nbnn` file of any size, a piece at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from io import BufferedReader
from itertools import zip_longest
from pathlib import Path

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.faults import faults_of
from nbnn.formats.mxnet.checkpoint import bare_name
from nbnn.formats.mxnet.packed_weights import packed_beside
from nbnn.formats.native.checksum import Checksum
from nbnn.formats.native.nbnn_file import holds_model, is_safetensors
from nbnn.formats.params import read_record
from nbnn.formats.weights.params_layout import Record, Scanner
from nbnn.formats.weights.safetensors_reader import DTYPES
from nbnn.formats.weights.weight_files import opened_safetensors, refuse_other_files
from nbnn.graph.node import Array

_PIECE = 1 << 20
_MOST_SPREAD_OUT = 1 << 26
BITS = "packed bits"
"""The type of BMXNet's binary weights. Each bit reads as -1 or +1, in the order of the file."""


class ArrayFile:
    """Opening it checks the file's structure, and reads no values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata: dict[str, str] = {}
        self.records: dict[str, Record | None] = {}
        """By name, or by place as in "[0]". None stands for an entry that holds no array."""
        with path.open("rb") as file:
            if is_safetensors(refuse_other_files(path)):
                with opened_safetensors(path) as checked:
                    self.metadata = checked.metadata
                for name, block in sorted(checked.blocks.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
                    self.records[name] = Record(block.shape, "dense", (block,))
            else:
                records, names = Scanner(file, path).scan()
                packed = packed_beside(path)
                for place, (name, record) in enumerate(zip_longest(names, records)):
                    if name and record and bare_name(name) in packed and _holds_words(record, file):
                        record = replace(record, blocks=(replace(record.blocks[0], dtype=BITS),))
                    self.records[f"[{place}]" if name is None else name] = record

    @property
    def holds_model(self) -> bool:
        return holds_model(self.metadata)

    def read(self, record: Record) -> Array:
        """The whole array, with a sparse one spread out."""
        if (block := record.blocks[0]).dtype == BITS:
            raw = replace(block, shape=(block.nbytes,), dtype="uint8")
            bits = np.unpackbits(self.read(Record(raw.shape, "dense", (raw,))), bitorder="little").view(np.int8)
            return (2 * bits - 1).reshape(*record.shape[:-1], -1)
        if record.blocks[0].dtype not in DTYPES.values():
            raise FormatError(f"nbnn cannot read values of type {record.blocks[0].dtype}.")
        if record.storage != "dense" and math.prod(record.shape) > _MOST_SPREAD_OUT:
            raise FormatError(f"A sparse array of shape {record.shape} is too large to spread out.")
        with self.path.open("rb") as file:
            try:
                array = read_record(file, record)
            except (ValueError, ImportError) as error:
                raise FormatError(f"Cannot read {self.path}: {error}.") from None
        dense: Array = array if record.storage == "dense" else array.toarray()
        return dense

    def stored_pieces(self, record: Record) -> Iterator[Array]:
        """The values that the file holds, as vectors. A sparse array leaves out its zeros."""
        block = record.blocks[0]
        count = math.prod(block.shape)
        for start in range(0, count, _PIECE):
            width, length = block.nbytes // count, min(_PIECE, count - start)
            piece = replace(block, offset=block.offset + start * width, shape=(length,), nbytes=length * width)
            yield self.read(Record(piece.shape, "dense", (piece,)))

    def pieces(self, record: Record) -> Iterator[Array]:
        """All values, as vectors. Arrays of one size are cut at the same places."""
        if record.storage == "dense":
            return self.stored_pieces(record)
        flat = self.read(record).reshape(-1)
        return (flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE))

    def verify(self) -> None:
        """Only a model has a checksum."""
        if self.holds_model:
            with faults_of(f"Cannot read {self.path}"):
                checksum = Checksum(self.metadata["nbnn.graph"], stored := self.metadata.get("nbnn.checksum", ""))
            for key in sorted(self.records):
                if record := self.records[key]:
                    checksum.begin(key, record.blocks[0].dtype, record.shape)
                    for piece in self.stored_pieces(record):
                        checksum.add(piece.data)
            if str(checksum) != stored:
                raise FormatError(f"{self.path} is damaged: its contents do not match its checksum.")


def _holds_words(record: Record, file: BufferedReader) -> bool:
    """Unlike the signs that nbnn saves under the same name."""
    if record.storage != "dense" or not record.blocks[0].nbytes or record.blocks[0].dtype not in ("float32", "float64"):
        return False
    return not (np.abs(read_record(file, record)) == 1).all()
