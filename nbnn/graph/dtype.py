"""The types of a graph's elements: their kinds, and which type an operation gives.

Devices compute in float32 and int32. The narrower types are stored and cast: an op widens them, and rounds its result.
"""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from nbnn.errors import ShapeError

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT8: DType = np.dtype(np.int8)
UINT16: DType = np.dtype(np.uint16)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)

HALVES = (FLOAT16, BFLOAT16)
TYPES = (FLOAT32, INT32, BOOL, UINT8, INT8, UINT16, INT16, *HALVES)


def is_float(dtype: DType) -> bool:
    """Only these have gradients."""
    return dtype.kind == "f" or dtype == BFLOAT16


def computed_in(dtype: DType) -> DType:
    """The type that devices compute with, and that sums accumulate in."""
    return FLOAT32 if is_float(dtype) else INT32


def promoted(dtypes: Iterable[DType], *, floating: bool = False) -> DType:
    """The type of arithmetic on arrays. Integers give int32, as in C, unless the result must be `floating`.

    A float of 16 bits stays, beside its like and beside types whose values it holds exactly. Other floats give float32.
    """
    wide = {each for each in dtypes if each.itemsize > 1}
    if len(wide) == 1 and (only := next(iter(wide))) in HALVES:
        return only
    return FLOAT32 if floating or any(map(is_float, wide)) else INT32


def stored_as(dtype: DTypeLike) -> DType:
    """The type in which an array from the host enters a graph."""
    given = np.dtype(dtype)
    if not (given.kind in "iub" or is_float(given)):
        raise TypeError(f"A tensor holds numbers or booleans, not {given}.")
    return given if given in (BOOL, UINT8) else computed_in(given)


def nearest(dtype: DTypeLike) -> DType:
    """The type itself, or for one of 64 bits that of its kind with 32."""
    return given if (given := np.dtype(dtype)) in TYPES else stored_as(given)


def cast_target(dtype: DTypeLike) -> DType:
    """Python's `int` and `float` name no width. A type that names a wider one than devices have is refused."""
    target = nearest(dtype)
    if target != dtype and not any(dtype is each or str(dtype) == each.__name__ for each in (int, float)):
        raise ShapeError(
            f"cannot cast to {np.dtype(dtype)}, because models compute in 32 bits.\n"
            f'Cast to "{target}". For larger or finer numbers, shift or scale them before they enter the model.'
        )
    return target
