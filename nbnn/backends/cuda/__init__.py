"""Runs plans on NVIDIA GPUs, through CuPy."""

from importlib import import_module

from nbnn.backends.cuda.driver import suitable_extra
from nbnn.backends.device import Device
from nbnn.errors import DeviceError


def open_gpu() -> Device:
    """A GPU that has passed its check. Otherwise the DeviceError says, in a line for users, what is in the way."""
    install = f'pip install ".[{suitable_extra()}]"'
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        trouble = "is not installed" if error.name == "cupy" else "does not load"
        raise DeviceError(f"There is an NVIDIA GPU, but CuPy {trouble}. In nbnn's folder, run: {install}") from error

    from nbnn.backends.cuda.device import CudaDevice
    from nbnn.backends.cuda.self_check import computes_correctly

    try:
        device = CudaDevice(cupy)
        correct = computes_correctly(device)
    except Exception as error:
        # A missing or mismatched CUDA library can raise anything, and "auto" must still reach the CPU.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise DeviceError(f"The GPU could not run its check. {reason}. The CuPy that suits it: {install}") from error
    if not correct:
        raise DeviceError(f"The GPU ({device.description}) gave wrong results in its check, so it is not used.")
    return device
