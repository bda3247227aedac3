"""Reads scattered rows of a memory map. Left alone, the system would read megabytes around each of them."""

import mmap
import sys
from typing import Any

import numpy as np

from nbnn.graph.node import Array
from nbnn.process.locks import new_lock

# Rows that lie closer than this on average gain from the system's reading around them.
_NEAR_BYTES, _WIDE_BYTES = 2**14, 2**14

# Advice holds for a whole map, so two readers would undo each other's.
_advising = new_lock()


def rows_of(array: Array, rows: Array) -> Array:
    memory: Any = array
    while isinstance(memory, np.ndarray):
        memory = memory.base
    width = abs(array.strides[0])
    is_advisable = isinstance(memory, mmap.mmap) and len(rows) > 1
    if (
        sys.platform == "win32"
        or not is_advisable
        or int(np.ptp(rows)) * width < len(rows) * max(_NEAR_BYTES, 2 * width)
    ):
        return np.asarray(array[rows])
    with _advising:
        memory.madvise(mmap.MADV_RANDOM)
        try:
            if width >= _WIDE_BYTES and array.flags.c_contiguous:
                # Or each page of a row would wait for the disk by itself.
                first = array.ctypes.data - np.frombuffer(memory, np.uint8).ctypes.data
                for start in (first + row * width for row in rows.tolist()):
                    memory.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, width + start % mmap.PAGESIZE)
            return np.asarray(array[rows])
        finally:
            memory.madvise(mmap.MADV_NORMAL)
