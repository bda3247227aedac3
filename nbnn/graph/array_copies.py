"""Copies arrays from one layout in memory to another."""

import numpy as np

from nbnn.graph.dtype import DType
from nbnn.graph.node import Array


def copy_into(target: Array, source: Array) -> None:
    """NumPy transposes a large matrix several times sooner in strips, which stay in the cache."""
    if not isinstance(source, np.ndarray) or source.size < 2**16 or source.strides[-1] <= source.itemsize:
        target[...] = source
        return
    width = max(16, 2**12 * source.shape[-1] // source.size)
    for start in range(0, source.shape[-1], width):
        target[..., start : start + width] = source[..., start : start + width]


def in_c_order(array: Array, dtype: DType) -> Array:
    """A copy."""
    copy = np.empty(array.shape, dtype)
    copy_into(copy, array)
    return copy
