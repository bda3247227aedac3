"""Knows arrays that lie on a GPU, without importing their libraries."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from nbnn.errors import DataError

# DLPack's numbers for a GPU's own memory and for managed memory.
_CUDA_MEMORIES = (2, 13)


def is_on_gpu(array: object) -> bool:
    """Whoever has a CuPy array has imported CuPy, so nbnn need not."""
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def as_array(given: Any) -> Any:
    """A CuPy array for what lies on a GPU, as PyTorch's or JAX's may, and else a NumPy one. Neither is a copy."""
    if is_on_gpu(given):
        return given
    if _is_foreign_on_gpu(given):
        return _cupy().from_dlpack(given.detach() if hasattr(given, "detach") else given)
    return np.asarray(given)


def on_host(given: Any) -> Any:
    """A NumPy copy of what lies on a GPU. Anything else stays as it is."""
    return as_array(given).get() if is_on_gpu(given) or _is_foreign_on_gpu(given) else given


def _cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError as error:
        raise DataError(
            "The data lies on a GPU, where nbnn reads it through CuPy, which is missing or does not load.\n"
            "Move it to the host, as tensor.cpu() does, or install the CuPy that nbnn.doctor() names."
        ) from error


def _is_foreign_on_gpu(given: Any) -> bool:
    offers_dlpack = not isinstance(given, np.ndarray) and hasattr(type(given), "__dlpack_device__")
    return offers_dlpack and given.__dlpack_device__()[0] in _CUDA_MEMORIES
