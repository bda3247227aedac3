"""Chooses the device that a name stands for. Each back end is imported only when it is wanted."""

from functools import cache
from typing import NamedTuple

from nbnn.backends.device import Device
from nbnn.errors import DeviceError

DEVICE_NAMES = ("auto", "cpu", "cuda", "reference")


class Choice(NamedTuple):
    device: Device
    reason: str
    """Why it was chosen, in words for users."""


def check_name(name: str) -> None:
    if name not in DEVICE_NAMES:
        raise DeviceError(f"There is no device {name!r}. Choose from: {', '.join(DEVICE_NAMES)}.")


def choose(name: str) -> Choice:
    """ "auto" takes a working GPU, else the CPU. Any other name gives that device or a DeviceError."""
    check_name(name)
    return _automatic() if name == "auto" else Choice(_open(name), "as asked")


@cache
def _automatic() -> Choice:
    try:
        return Choice(_open("cuda"), "it passed its check")
    except DeviceError as error:
        return Choice(_open("cpu"), str(error))


@cache
def _open(name: str) -> Device:
    if name == "cuda":
        from nbnn.backends.cuda import open_gpu

        return open_gpu()
    if name == "cpu":
        from nbnn.backends.cpu.device import CpuDevice

        return CpuDevice()
    from nbnn.backends.reference import ReferenceDevice

    return ReferenceDevice()
