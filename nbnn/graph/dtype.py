"""The types of a graph's elements: their kinds, and which type an operation computes in."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
FLOAT32: DType = np.dtype(np.float32)


def is_float(dtype: DType) -> bool:
    """Only these have gradients."""
    return dtype.kind == "f"


def stored_as(dtype: DTypeLike) -> DType:
    """The type in which devices hold such elements."""
    given = np.dtype(dtype)
    if given.kind not in "fiub":
        raise TypeError(f"A tensor holds numbers or booleans, not {given}.")
    return given if given in (BOOL, UINT8) else FLOAT32 if is_float(given) else INT32
