"""Buffers in the host's memory."""

import ctypes
import math
from collections.abc import Callable
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

from nbnn.backends.device import LEAST_LENT, Buffer
from nbnn.graph.array_copies import copy_into
from nbnn.graph.dtype import DType
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape

# A vector that straddles two cache lines costs two loads.
ALIGNMENT = 64


def aligned_zeros(shape: Shape, dtype: DType) -> Array:
    return aligned(np.zeros, shape, dtype)


def aligned(allocate: Callable[..., Array], shape: Shape, dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    memory = allocate(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


class Watcher(Protocol):
    is_stale: bool


class HostBuffer(Buffer):
    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.displacement = ctypes.c_int64(0)
        """What native code adds to its address."""
        self._loan: Array | None = None
        self.watchers: WeakSet[Watcher] | None = None
        """Those who keep something that was computed from its contents."""
        self.heap: Callable[[], Any] = lambda: None
        """Gives the memory for temporaries, if the programs that write it share some."""

    def read(self) -> Array:
        return self.array.copy()

    def peek(self) -> Array:
        return self.array

    def write(self, values: Array) -> None:
        if self.watchers is not None:
            self.note_change()
        if self._loan is not None:
            self.take_back()
        copy_into(self.array, values)

    def take_back(self) -> None:
        self.displacement.value = 0
        self._loan = None

    def watch(self, watcher: Watcher) -> None:
        self.watchers = self.watchers or WeakSet()
        self.watchers.add(watcher)

    def note_change(self) -> None:
        for watcher in self.watchers or ():
            watcher.is_stale = True


class LendingBuffer(HostBuffer):
    """For programs that honour `displacement`."""

    def lend(self, values: Array) -> bool:
        if values.nbytes < LEAST_LENT or not isinstance(values, np.ndarray):
            return False
        if (values.shape, values.dtype) != (self.shape, self.dtype):
            return False
        if values.flags.c_contiguous and values.flags.aligned:
            if self.watchers is not None:
                self.note_change()
            self._loan = values
            self.displacement.value = values.ctypes.data - self.array.ctypes.data
        return self._loan is values
