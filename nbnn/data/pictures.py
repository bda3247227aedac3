"""Decodes files of pictures as a viewer shows them, on threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbnn.data.row_stores import RowStore
from nbnn.errors import DataError
from nbnn.graph.dtype import UINT8
from nbnn.graph.node import Array

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
_MOST_KEPT_BYTES, _MOST_NAMED = 2**29, 10


@dataclass(frozen=True)
class Decoding:
    size: tuple[int, int]
    """Height and width."""
    color_mode: str
    interpolation: str
    crops: bool
    channels_first: bool

    @property
    def shape(self) -> tuple[int, ...]:
        channels = len(MODES[self.color_mode])
        return (channels, *self.size) if self.channels_first else (*self.size, channels)

    def __call__(self, image: Picture) -> Array:
        from PIL import Image, ImageOps

        # A JPEG can skip most of its work. Twice the size keeps the result as sharp.
        image.draft(None, (2 * max(self.size),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        image = _in_mode(image, MODES[self.color_mode])
        size, method = self.size[::-1], Image.Resampling[self.interpolation.upper()]
        pixels = np.atleast_3d(
            np.asarray(ImageOps.fit(image, size, method) if self.crops else image.resize(size, method))
        )
        return np.moveaxis(pixels, -1, 0) if self.channels_first else pixels


def _in_mode(image: Picture, mode: str) -> Picture:
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        levels = np.asarray(image)
        if image.mode == "F" or not 0 <= levels.min() <= levels.max() < 2**16:
            raise ValueError("its pixels are numbers without a range. Save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(levels / 257).astype(UINT8))
    if image.has_transparency_data and mode != "RGBA":
        # The colours under transparent pixels are arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


class PictureFile(NamedTuple):
    path: Path
    stamp: tuple[int, int]
    """Its size and the time of its last change."""


def _stamp_of(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_size, found.st_mtime_ns


@contextmanager
def _opened(path: Path) -> Iterator[Picture]:
    """Whatever goes wrong, here or in the block, is a DataError that names the file."""
    from PIL import Image, UnidentifiedImageError  # Only now, since it takes a while.

    try:
        with Image.open(path) as image:
            yield image
    except UnidentifiedImageError:
        raise DataError(f"{path} is no picture, or of a format that Pillow does not read.") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def checked_files(paths: Sequence[Path]) -> list[PictureFile]:
    """Reads the header of each, so that most bad files are named at once and together."""
    files, faults = [], []
    for path in paths:
        try:
            with _opened(path):
                files.append(PictureFile(path, _stamp_of(path)))
        except DataError as error:
            faults.append(f"  {error}")
    if faults:
        named = faults[:_MOST_NAMED] + ["  ..."] * (len(faults) > _MOST_NAMED)
        lines = [f"{len(faults):,} of {len(paths):,} pictures cannot be read:", *named, "Remove or convert them."]
        raise DataError("\n".join(lines))
    return files


class Pictures(RowStore):
    """Indexed like an array of bytes. The first that it decodes stay in memory, up to a limit."""

    def __init__(self, files: Sequence[PictureFile], decoding: Decoding) -> None:
        self.files, self.decoding = files, decoding
        self.shape, self.dtype = (len(files), *decoding.shape), UINT8
        self._kept: dict[int, Array] = {}

    def __getitem__(self, rows: Any) -> Array:
        if isinstance(rows, int | np.integer):
            return self._decoded(range(len(self))[rows]).copy()
        numbers = self.numbers_of(rows)
        found = {row: self._kept.get(row) for row in numbers}
        if missing := [row for row, pixels in found.items() if pixels is None]:
            with ThreadPoolExecutor(thread_name_prefix="nbnn decoding") as pool:
                found.update(zip(missing, pool.map(self._decoded, missing), strict=True))
        return np.array([found[row] for row in numbers], UINT8).reshape(-1, *self.shape[1:])

    def numbers_of(self, rows: Any) -> list[int]:
        """From a slice, a mask or numbers."""
        everything = range(len(self))
        if isinstance(rows, slice):
            return list(everything[rows])
        rows = np.asarray(rows)
        return [everything[row] for row in (np.flatnonzero(rows) if rows.dtype == bool else rows).tolist()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def _decoded(self, row: int) -> Array:
        path, stamp = self.files[row]
        with _opened(path) as image:
            if _stamp_of(path) != stamp:
                raise ValueError("it has changed since its folder was opened")
            pixels = self.decoding(image)
        if len(self._kept) * pixels.nbytes < _MOST_KEPT_BYTES:
            self._kept[row] = pixels
        return pixels
