"""A folder of pictures with a folder for each class."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nbnn.data import frames
from nbnn.data.batches import Parts
from nbnn.data.pictures import MODES, Decoding, Pictures, checked_files
from nbnn.errors import DataError
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array
from nbnn.network.arguments import are_sizes

# Also some that Pillow reads only with a plugin, which must not be passed over in silence.
_PICTURE = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jp2|jpe|jpe?g|p[bgp]m|png|tiff?|webp)", re.IGNORECASE)
_CHOICES = {
    "color_mode": tuple(MODES),
    "interpolation": ("bilinear", "nearest", "bicubic", "lanczos"),
    "data_format": ("channels_last", "channels_first"),
}
_OF_FIT = ("batch_size", "shuffle", "seed", "validation_split", "subset")


class ImageFolder:
    """What `fit`, `evaluate` and `predict` take in place of `x` and `y`. `folder[rows]` is a part of it."""

    def __init__(self, images: Pictures, labels: Array | None, class_names: list[str]) -> None:
        self.images = images
        """Indexed like an array of bytes, from 0 to 255."""
        self.labels = labels
        """For each picture, its place in `class_names`. None for a folder without classes."""
        self.class_names = class_names

    @property
    def file_paths(self) -> list[Path]:
        """In the order of the rows."""
        return [each.path for each in self.images.files]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Any) -> "ImageFolder":
        numbers = self.images.numbers_of([rows] if isinstance(rows, int | np.integer) else rows)
        images = Pictures([self.images.files[row] for row in numbers], self.images.decoding)
        return ImageFolder(images, None if self.labels is None else self.labels[numbers], self.class_names)

    def parts_with(self, given: Parts) -> Parts:
        """The labels go as text, so that a model matches them with its classes by name."""
        has_labels = given.y is None and self.labels is not None
        y = np.array(self.class_names)[self.labels] if has_labels else self.images if given.y is self else given.y
        return Parts(self.images, y, given.weights)

    def __repr__(self) -> str:
        classes = f" in the classes {frames.listed(self.class_names)}" * bool(self.class_names)
        return f"<ImageFolder: {len(self):,} pictures of {self.images.shape[1:]}{classes}>"


def image_dataset_from_directory(
    directory: str | os.PathLike[str],
    *,
    image_size: Sequence[int] = (256, 256),
    color_mode: str = "rgb",
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    data_format: str = "channels_last",
    **others: Any,
) -> ImageFolder:
    """The pictures in a folder, each with the name of its subfolder as its class. They are decoded as they are needed.

    `image_size` is the height and the width. Hidden files, and those that are no pictures by name, are passed over.
    """
    if others:
        name = next(iter(others))
        hint = "Batches and splits are up to fit: model.fit(folder, batch_size=32, validation_split=0.2, ...)."
        hint = hint if name in _OF_FIT else "The classes are the subfolders. Other targets go to fit, as y."
        raise TypeError(f"image_dataset_from_directory takes no {name}=. {hint}")
    for name, value in zip(_CHOICES, (color_mode, interpolation, data_format), strict=True):
        if value not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {frames.listed(_CHOICES[name])}, but got {value!r}.")
    if np.shape(image_size) != (2,) or None in image_size or not are_sizes(tuple(image_size)):
        raise ValueError(f"image_size must be a height and a width, but got {image_size!r}.")
    root = Path(directory).expanduser().absolute()
    by_class = {each.name: paths for each in _entries(root) if each.is_dir() and (paths := list(_pictures_in(each)))}
    paths = [path for each in by_class.values() for path in each] or list(_pictures_in(root))
    if not paths:
        raise DataError(f"There are no pictures in {root}, or in its subfolders.")
    size, is_first = (int(image_size[0]), int(image_size[1])), data_format == "channels_first"
    images = Pictures(checked_files(paths), Decoding(size, color_mode, interpolation, crop_to_aspect_ratio, is_first))
    labels = np.repeat(np.arange(len(by_class), dtype=INT32), list(map(len, by_class.values()))) if by_class else None
    return ImageFolder(images, labels, list(by_class))


def _entries(folder: Path) -> list[Path]:
    """Without what notebooks, archivers and file servers leave behind."""
    strays = (".", "__MACOSX", "@eaDir")
    return sorted((each for each in folder.iterdir() if not each.name.startswith(strays)), key=lambda each: each.name)


def _pictures_in(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        if not entry.is_dir():
            yield from [entry] if _PICTURE.fullmatch(entry.suffix) else []
        elif not (entry.is_symlink() and entry.resolve() in (each.resolve() for each in entry.parents)):
            yield from _pictures_in(entry)
