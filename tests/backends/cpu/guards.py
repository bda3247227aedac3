"""Puts every array that native code touches against a page that cannot be touched, so that one stray access crashes."""

import ctypes
import math
import mmap
import sys

import numpy as np
import pytest

from nbnn.backends.cpu import device, executable, image
from nbnn.compiler.memory import Arena
from tests.support import compile_afresh

PAGE = mmap.PAGESIZE
_allocated, _memory = executable._allocated, image.ImageWriter._memory


def _pages(nbytes):
    return -(-nbytes // PAGE) * PAGE


def forbid(address):
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(PAGE), 0) == 0


def guarded_zeros(shape, dtype, at_end):
    """An array cannot touch a guard on both sides, so tests try each."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.frombuffer(mmap.mmap(-1, _pages(size) + 2 * PAGE), np.uint8)
    forbid(memory.ctypes.data)
    forbid(memory.ctypes.data + len(memory) - PAGE)
    start = len(memory) - PAGE - size if at_end else PAGE
    return memory[start : start + size].view(dtype).reshape(shape)


class _GuardedMemory(image.Memory):
    """No two temporaries share memory. `spans` has the start and the end of each."""


def _guarded_rows(memory, copies):
    rows = _allocated(memory, copies)
    for start, end in memory.spans:
        for address in (row.ctypes.data for row in rows):
            forbid(address + start - (address + start) % PAGE - PAGE)
            forbid(_pages(address + end))
    return rows


def guard(monkeypatch, at_end):
    """For CPU devices of one thread."""
    if sys.platform == "win32":
        pytest.skip("the guards need mprotect")

    def arrange(stages):
        offsets, size = {}, 0
        for storage in dict.fromkeys(each for stage in stages for each in stage if each.is_temporary):
            offsets[storage] = size + PAGE + (-storage.nbytes % PAGE if at_end else 0)
            size += _pages(storage.nbytes) + 2 * PAGE
        return Arena(size, offsets, tuple(each for each in offsets if each.fill))

    def memory(writer, arena, region, before, after):
        made = _GuardedMemory(*_memory(writer, arena, region, before, after))
        made.spans = [(before + start, before + start + each.nbytes) for each, start in arena.offsets.items()]
        return made

    def zeros(shape, dtype):
        # Arenas are rows of bytes, and have guards inside.
        return guarded_zeros(shape, dtype, at_end and len(shape) == 1)

    compile_afresh(monkeypatch)
    monkeypatch.setattr(image, "arrange", arrange)
    monkeypatch.setattr(image, "ALIGNMENT", PAGE)
    monkeypatch.setattr(image.ImageWriter, "_memory", memory)
    monkeypatch.setattr(executable, "_allocated", _guarded_rows)
    monkeypatch.setattr(executable, "aligned_zeros", zeros)
    monkeypatch.setattr(device, "aligned_zeros", lambda shape, dtype: guarded_zeros(shape, dtype, at_end))
