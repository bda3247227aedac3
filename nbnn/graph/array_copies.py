"""Copies arrays from one layout in memory to another."""

import numpy as np

from nbnn.graph.dtype import DType
from nbnn.graph.node import Array

_LEAST_WIDTH = 16


def copy_into(target: Array, source: Array) -> None:
    """NumPy transposes a large matrix several times sooner in strips, which stay in the cache."""
    if not isinstance(source, np.ndarray) or source.size < 2**16 or source.strides[-1] <= source.itemsize:
        target[...] = source
        return
    if source.shape == target.shape and source.ndim > 2 and target.flags.c_contiguous:
        target, source = target.squeeze(), source.squeeze()
        if source.ndim > 2 and source.strides[0] == source.itemsize and source.shape[-1] < _LEAST_WIDTH:
            # A kernel for a file. Its last axes are too short for NumPy's loops, so they join the others first.
            columns = np.ascontiguousarray(np.moveaxis(source, 0, -1)).reshape(-1, len(source))
            target, source = target.reshape(len(target), -1), columns.T
    width = max(_LEAST_WIDTH, 2**12 * source.shape[-1] // source.size)
    for start in range(0, source.shape[-1], width):
        target[..., start : start + width] = source[..., start : start + width]


def in_c_order(array: Array, dtype: DType) -> Array:
    """A copy."""
    copy = np.empty(array.shape, dtype)
    copy_into(copy, array)
    return copy
