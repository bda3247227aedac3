"""Runs plans on NVIDIA GPUs, through CuPy."""

from nbnn.backends.device import Device
from nbnn.errors import DeviceError


def open_gpu() -> Device:
    raise DeviceError("The CUDA back end is not built yet.")
