"""Puts every array that native code touches against a page that cannot be touched, so that one stray access crashes."""

import ctypes
import math
import mmap
import sys

import numpy as np
import pytest

from nbnn.backends.cpu import constant_weights, device, executable
from nbnn.compiler.memory import Arena

PAGE = mmap.PAGESIZE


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


class _GuardedArena(Arena):
    """No two temporaries share memory. The guards are set once the arena has its place."""

    def prepare(self, memory):
        super().prepare(memory)
        for storage, offset in self.offsets.items():
            address = memory.ctypes.data + offset
            forbid(address - address % PAGE - PAGE)
            forbid(_pages(address + storage.nbytes))


def guard(monkeypatch, at_end):
    """For CPU devices of one thread."""
    if sys.platform == "win32":
        pytest.skip("the guards need mprotect")

    def arrange(stages):
        offsets, size = {}, 0
        for storage in dict.fromkeys(each for stage in stages for each in stage if each.is_temporary):
            offsets[storage] = size + PAGE + (-storage.nbytes % PAGE if at_end else 0)
            size += _pages(storage.nbytes) + 2 * PAGE
        return _GuardedArena(size, offsets, tuple(each for each in offsets if each.fill))

    monkeypatch.setattr(executable, "arrange", arrange)
    monkeypatch.setattr(executable, "ALIGNMENT", PAGE)
    monkeypatch.setattr(executable, "aligned_zeros", lambda shape, dtype: guarded_zeros(shape, dtype, False))
    for module in (device, constant_weights):
        monkeypatch.setattr(module, "aligned_zeros", lambda shape, dtype: guarded_zeros(shape, dtype, at_end))
