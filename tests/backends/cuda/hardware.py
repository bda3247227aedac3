"""The real GPU, for the tests that can use one."""

import importlib.util

import pytest

from nbnn.backends.cuda.driver import find
from nbnn.backends.selection import choose
from nbnn.errors import DeviceError


def real_gpu():
    """Skips where there is none, in CI too. A GPU that is there and fails its check fails the test."""
    try:
        find()
    except DeviceError as error:
        pytest.skip(f"needs a real GPU: {error}")
    if importlib.util.find_spec("cupy") is None:
        pytest.skip("needs CuPy")
    return choose("cuda").device
