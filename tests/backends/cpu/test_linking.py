import ctypes
import subprocess
import sys

import pytest

from nbnn.backends.cpu.code import Code, Value
from nbnn.backends.cpu.jit import Jit, object_code
from nbnn.backends.cpu.target import host
from tests.support import ROOT

AMONG_LARGE_ARRAYS = """
import ctypes, mmap
import numpy as np
import nbnn

def apply(activation):
    x = nbnn.Input((4,))
    return nbnn.Model(x, nbnn.layers.Activation(activation)(x), device="cpu").predict(np.ones((1, 4)))

def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))

apply("relu")
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
start = reserve(2**38)
while reserve(mmap.PAGESIZE) > start:
    pass
for gap in range(start + 2**32, start + 2**38, 2**32):
    libc.munmap(ctypes.c_size_t(gap), ctypes.c_size_t(mmap.PAGESIZE))
np.testing.assert_allclose(apply("tanh"), np.tanh(1), rtol=1e-6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux puts a new mapping")
def test_code_loads_when_the_free_pages_lie_gigabytes_apart():
    subprocess.run([sys.executable, "-c", AMONG_LARGE_ARRAYS], cwd=ROOT, check=True)


def test_a_function_may_have_a_frame_of_many_pages():
    code = Code()
    frame = code.local("i64", 10_000)
    code.do(f"store volatile i64 7, {frame}")
    code.do(f"store {code.let('i64', 0, f'load volatile i64, {frame}')}, {Value('ptr', 0, '%out')}")
    (function,) = Jit(host()).load(object_code({"large": ("ptr %out", code)}, host()), ["large"])
    out = ctypes.c_int64()

    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function.address)(ctypes.byref(out))

    assert out.value == 7
