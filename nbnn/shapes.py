"""Shapes as text, such as "28,28,1", and the number of elements in one."""

import math
import operator
import re
from collections.abc import Iterable

from nbnn.errors import ShapeError

__all__ = ["from_string", "length", "to_string"]

# Stricter than `int`, which would also read "2_8" as 28.
_SIZE = re.compile(r"[+-]?[0-9]{1,18}")


def to_string(shape: Iterable[int]) -> str:
    """Join the sizes with commas: (28, 28, 1) -> "28,28,1"."""
    return ",".join(map(str, _sizes(shape)))


def from_string(text: str) -> tuple[int, ...]:
    """Read sizes that commas separate: "28,28,1" -> (28, 28, 1). Spaces and a final comma are allowed."""
    if not isinstance(text, str):
        raise ShapeError(f'from_string takes text such as "28,28,1", but got {text!r}.')
    parts = [part.strip() for part in text.removeprefix("\ufeff").strip().removesuffix(",").split(",")]
    for part in parts:
        if not _SIZE.fullmatch(part):
            raise ShapeError(
                f'The shape {text!r} has {part!r} where an integer belongs. Write sizes with commas, as in "28,28,1".'
            )
    return tuple(map(int, parts))


def length(shape: Iterable[int] | str) -> int:
    """The number of elements in a shape, which needs at least one axis, and positive sizes."""
    sizes = from_string(shape) if isinstance(shape, str) else _sizes(shape)
    if not sizes:
        raise ShapeError("A shape needs one or more dimensions to have a length, but got ().")
    # Each size is checked, because two negative ones would make a positive product.
    if min(sizes) < 1:
        raise ShapeError(f"The length of a shape must be positive, but {sizes} has a size of {min(sizes)}.")
    return math.prod(sizes)


def _sizes(shape: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise ShapeError(
            f"A shape is a sequence of integers, such as (28, 28, 1), but got {shape!r}. Leave out the batch's None."
        ) from None
