"""Lets readers and writers of paths take open binary files."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOBase
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

from nbnn.errors import FormatError
from nbnn.formats.atomic import FilePath, atomic_write

if TYPE_CHECKING:
    from typing_extensions import TypeIs

File = FilePath | IO[bytes]


class NewFile(BytesIO):
    """One in memory that its maker drops after an error, so that it is written in place."""


def is_path(file: File) -> TypeIs[FilePath]:
    if isinstance(file, TextIOBase):
        raise TypeError('The file is open for text, but a model is binary. Open it with "rb" or "wb".')
    return isinstance(file, os.PathLike) or not (hasattr(file, "read") or hasattr(file, "write"))


@contextmanager
def written(file: File) -> Iterator[BinaryIO]:
    """Nothing reaches `file` unless the block ends well. An open one is written from where it stands, and left open."""
    if is_path(file):
        with atomic_write(file) as opened:
            yield opened
        return
    if isinstance(file, NewFile):
        yield file
        return
    # Writers seek, which a pipe or a member of an archive cannot.
    yield (buffer := BytesIO())
    buffer.seek(0)
    shutil.copyfileobj(buffer, file)


@contextmanager
def as_path(file: IO[bytes]) -> Iterator[Path]:
    """A temporary copy of the rest of it, since the libraries that check files take paths. Errors name the original."""
    with tempfile.TemporaryDirectory(prefix="nbnn-") as folder:
        path = Path(folder, "model")
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        name = str(getattr(file, "name", "the file object"))
        if not path.stat().st_size:
            raise FormatError(f"Cannot load {name}: nothing is left to read. After writing, go back with seek(0).")
        try:
            yield path
        except FormatError as error:
            raise FormatError(str(error).replace(str(path), name)) from None
