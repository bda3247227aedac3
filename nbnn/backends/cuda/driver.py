"""Asks the NVIDIA driver what there is. Importing CuPy takes far longer, and most machines have no GPU."""

import ctypes
import os
import sys
from typing import NamedTuple

from nbnn.errors import DeviceError

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_MAJOR, _MINOR = 75, 76
_OLDEST_CARD_OF_CUDA_13 = (7, 5)
# The process that started CUDA, if any has.
_started_in: list[int] = []


class Driver(NamedTuple):
    version: int
    """The latest CUDA that it serves: 12080 for 12.8."""
    capability: tuple[int, int]
    """That of the first card."""

    def __str__(self) -> str:
        major, minor = self.capability
        return f"for CUDA {self.version // 1000}.{self.version % 1000 // 10}, with a card of capability {major}.{minor}"


def install_command() -> str:
    """For the CuPy that suits the driver and the card. Those for CUDA 12 and 13 break each other in one environment."""
    from importlib import metadata

    version, capability = find()
    suitable = (13, 12) if version >= 13000 and capability >= _OLDEST_CARD_OF_CUDA_13 else (12,)
    installed = [each for each in (13, 12, 11) if any(metadata.distributions(name=f"cupy-cuda{each}x"))]
    if len(installed) == 1 and installed[0] in suitable:
        return f'pip install ".[cuda{installed[0]}]"'
    removal = f"pip uninstall {' '.join(f'cupy-cuda{each}x' for each in installed)} && " * bool(installed)
    return f'{removal}pip install ".[cuda{suitable[0]}]"'


def is_installed() -> bool:
    """Whether there is a driver. Unlike `find`, it leaves CUDA unstarted."""
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        return False
    return True


def is_forked() -> bool:
    """CUDA does not work in the child of a process that has started it."""
    return bool(_started_in) and _started_in[0] != os.getpid()


def refuse_if_forked() -> None:
    if is_forked():
        raise DeviceError('A process cannot use the GPU if it was forked from one that did. Start it with "spawn".')


def find() -> Driver:
    """Raises DeviceError if there is none that can be used."""
    refuse_if_forked()
    if not is_installed():
        raise DeviceError("No NVIDIA driver was found.")
    driver = ctypes.CDLL(LIBRARY)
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
    _started_in[:] = [os.getpid()]
    return Driver(version.value, (major.value, minor.value))
