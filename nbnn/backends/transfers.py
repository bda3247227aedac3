"""Moves NumPy and CuPy arrays into and out of buffers. A CuPy array never leaves the GPU."""

import sys
from typing import Any

from nbnn.backends.device import Buffer
from nbnn.graph.gpu_arrays import is_on_gpu
from nbnn.graph.node import Array


def write(buffer: Buffer, array: Any) -> None:
    if not is_on_gpu(array):
        buffer.write(array)
    elif is_on_gpu(memory := _memory_of(buffer)):
        with memory.device:
            memory[...] = array
            _finish_queued_work()
    else:
        buffer.write(array.get())


def read(buffer: Buffer, *, on_gpu: bool) -> Any:
    """A copy."""
    if not on_gpu:
        return buffer.read()
    if not is_on_gpu(memory := _memory_of(buffer)):
        return to_gpu(buffer.read())
    with memory.device:
        copy = memory.copy()
        _finish_queued_work()
    return copy


def to_gpu(array: Array) -> Any:
    return sys.modules["cupy"].asarray(array)


def _memory_of(buffer: Buffer) -> Any:
    return getattr(buffer, "array", None)


def _finish_queued_work() -> None:
    """Copies go on the user's stream, behind the work that makes their source. Programs run on other streams."""
    sys.modules["cupy"].cuda.get_current_stream().synchronize()
