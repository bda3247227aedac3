"""Asks the NVIDIA driver what there is. Importing CuPy takes far longer, and most machines have no GPU."""

import ctypes
import sys
from typing import NamedTuple

from nbnn.errors import DeviceError

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_MAJOR, _MINOR = 75, 76
_OLDEST_CARD_OF_CUDA_13 = (7, 5)


class Driver(NamedTuple):
    version: int
    """The latest CUDA that it serves: 12080 for 12.8."""
    capability: tuple[int, int]
    """That of the first card."""

    def __str__(self) -> str:
        major, minor = self.capability
        return f"for CUDA {self.version // 1000}.{self.version % 1000 // 10}, with a card of capability {major}.{minor}"


def suitable_extra() -> str:
    """The extra whose CuPy suits the driver and the card. Raises DeviceError if none does."""
    version, capability = find()
    return "cuda13" if version >= 13000 and capability >= _OLDEST_CARD_OF_CUDA_13 else "cuda12"


def find() -> Driver:
    """Raises DeviceError if there is none that can be used."""
    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        raise DeviceError("No NVIDIA driver was found.") from None
    version, card, major, minor = (ctypes.c_int() for _ in range(4))
    status = (
        driver.cuInit(0)
        or driver.cuDriverGetVersion(ctypes.byref(version))
        or driver.cuDeviceGet(ctypes.byref(card), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, card)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, card)
    )
    if status:
        raise DeviceError(f"The NVIDIA driver finds no usable GPU (CUDA error {status}).")
    if version.value < 12000:
        raise DeviceError("The NVIDIA driver is too old. Update it to one for CUDA 12 or later.")
    return Driver(version.value, (major.value, minor.value))
