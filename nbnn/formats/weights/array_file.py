"""Looks into a `.params`, `.safetensors` or `.nbnn` file of any size, a piece at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from nbnn.errors import FormatError
from nbnn.formats.native.checksum import Checksum
from nbnn.formats.native.nbnn_file import holds_model, is_safetensors
from nbnn.formats.params import read_record
from nbnn.formats.weights.params_layout import FILE_START, Record, Scanner
from nbnn.formats.weights.safetensors_reader import DTYPES
from nbnn.formats.weights.weight_files import opened_safetensors
from nbnn.graph.node import Array

_PIECE = 1 << 20
_MOST_SPREAD_OUT = 1 << 26


class ArrayFile:
    """Opening it checks the file's structure, and reads no values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata: dict[str, str] = {}
        self.records: dict[str, Record | None] = {}
        """By name, or by place as in "[0]". None stands for an entry that holds no array."""
        with path.open("rb") as file:
            start = file.read(9)
            file.seek(0)
            if is_safetensors(start) or (path.suffix in (".safetensors", ".nbnn") and start[:2] != FILE_START[:2]):
                with opened_safetensors(path) as checked:
                    self.metadata = checked.metadata
                for name, block in sorted(checked.blocks.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
                    self.records[name] = Record(block.shape, "dense", (block,))
            else:
                records, names = Scanner(file, path).scan()
                for place, (name, record) in enumerate(zip_longest(names, records)):
                    self.records[f"[{place}]" if name is None else name] = record

    @property
    def holds_model(self) -> bool:
        return holds_model(self.metadata)

    def read(self, record: Record) -> Array:
        """The whole array, with a sparse one spread out."""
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
            with Checksum(self.metadata["nbnn.graph"]) as checksum:
                for key in sorted(self.records):
                    if record := self.records[key]:
                        checksum.begin(key, record.blocks[0].dtype, record.shape)
                        for piece in self.stored_pieces(record):
                            checksum.wait()
                            checksum.add(piece.data)
                if str(checksum) != self.metadata.get("nbnn.checksum"):
                    raise FormatError(f"{self.path} is damaged: its contents do not match its checksum.")
