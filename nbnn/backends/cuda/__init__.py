"""Runs plans on NVIDIA GPUs, through CuPy."""

from importlib import import_module

from nbnn.backends.cuda import driver
from nbnn.backends.device import Device
from nbnn.errors import DeviceError


def open_gpu() -> Device:
    """A GPU that has passed its check. Otherwise the DeviceError says, in a line for users, what is in the way."""
    driver.find()
    try:
        cupy = import_module("cupy")
    except Exception as error:
        # Two CuPys in one folder, or one that was built for another NumPy, can raise anything.
        trouble = "is not installed" if isinstance(error, ImportError) and error.name == "cupy" else "does not load"
        advice = f"In nbnn's folder, run: {driver.install_command()}"
        raise DeviceError(f"There is an NVIDIA GPU, but CuPy {trouble}. {advice}") from error

    from nbnn.backends.cuda.gpu import Gpu, GpuMemoryError
    from nbnn.backends.cuda.self_check import CheckedDevice

    try:
        device = CheckedDevice(Gpu(cupy))
        correct = device.agrees_with_reference(None)
    except GpuMemoryError as error:
        raise DeviceError("The GPU's memory is full. nvidia-smi shows which processes hold it.") from error
    except Exception as error:
        # A missing or mismatched CUDA library can raise anything, and "auto" must still reach the CPU.
        # After its first sentence CuPy may give advice of its own, for the wrong version of CUDA.
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__
        advice = f"For all that it needs, run in nbnn's folder: {driver.install_command()}"
        raise DeviceError(f"The GPU could not run its check. {reason}. {advice}") from error
    if not correct:
        raise DeviceError(f"The GPU ({device.description}) gave wrong results in its check, so it is not used.")
    return device
