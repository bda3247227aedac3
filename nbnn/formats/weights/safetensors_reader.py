"""Reads safetensors straight into arrays. The library checks the header, but would map the file and then copy it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from pathlib import Path

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.atomic import FilePath
from nbnn.formats.native.checksum import Checksum
from nbnn.formats.weights.blocks import Block, BlockReader
from nbnn.graph.node import Array

DTYPES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in (("F", "float"), ("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("F", 8)
}


class Safetensors:
    """An open file. All comes through one handle, so a save that replaces the file meanwhile does no harm."""

    def __init__(self, file: BufferedIOBase) -> None:
        length = int.from_bytes(file.read(8), "little")
        entries = json.loads(file.read(length))
        if len(entries) > limits.ARRAYS:
            raise FormatError(f"it has more than {limits.ARRAYS:,} arrays.")
        self._file = file
        self.metadata: dict[str, str] = entries.pop("__metadata__", None) or {}
        self.blocks: dict[str, Block] = {}
        """In order of key."""
        for key, entry in sorted(entries.items()):
            start, end = entry["data_offsets"]
            dtype = DTYPES.get(entry["dtype"], entry["dtype"].lower())
            self.blocks[key] = Block(8 + length + start, tuple(entry["shape"]), dtype, end - start)

    def read(self, keys: Iterable[str] | None = None) -> dict[str, Array]:
        """By default, all arrays."""
        blocks = self.blocks if keys is None else {key: self.blocks[key] for key in keys}
        reader = self._reader(blocks)
        return {key: reader.read(block) for key, block in blocks.items()}

    def read_checked(self, document_key: str) -> dict[str, Array]:
        """All arrays, once the checksum has been found to hold."""
        reader, arrays = self._reader(self.blocks), {}
        checksum = Checksum(self.metadata[document_key], stored := self.metadata["nbnn.checksum"])
        for key, block in self.blocks.items():
            checksum.begin(key, block.dtype, block.shape)
            arrays[key] = reader.read(block, checksum.add)
        if str(checksum) != stored:
            raise FormatError("it is damaged: its contents do not match its checksum.")
        return arrays

    def _reader(self, blocks: dict[str, Block]) -> BlockReader:
        for key, block in blocks.items():
            if block.dtype not in DTYPES.values():
                raise FormatError(f'its "{key}" is of type {block.dtype}, which nbnn cannot read.')
        return BlockReader(self._file, blocks.values())


@contextmanager
def opened(path: FilePath | bytes) -> Iterator[Safetensors]:
    """A fault, here or in the block, is a FormatError that leaves the file for the caller to name.

    Bytes are the contents of a file, from a pickle. That is trusted anyway, so the library does not check it.
    """
    from safetensors import SafetensorError, safe_open

    try:
        if isinstance(path, bytes):
            yield Safetensors(BytesIO(path))
            return
        with (path := Path(path).expanduser()).open("rb") as file:
            with safe_open(path, "numpy"):
                contents = Safetensors(file)
            yield contents
    except FormatError:
        raise
    # The others come from a shape that NumPy cannot hold, or a header in a form that only the library takes.
    except (SafetensorError, TypeError, ValueError, OverflowError) as error:
        raise FormatError(f"it is damaged or cut short: {error}.") from None
