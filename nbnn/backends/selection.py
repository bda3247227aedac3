"""Chooses the device that a name stands for. Each back end is imported only when it is wanted."""

import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from nbnn.backends import cuda
from nbnn.backends.device import Device
from nbnn.errors import DeviceError

DEVICE_NAMES = ("auto", "cpu", "cuda", "reference")
# An estimate of the multiply-adds that a CPU does in the time of a GPU's few launches.
_LEAST_WORK_FOR_A_GPU = 2e6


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
    if name == "cuda":
        cuda.driver.refuse_if_forked()
    return _automatic(os.getpid()) if name == "auto" else Choice(_open(name), "as asked")


def cpu_if_quicker(name: str, multiply_adds: Callable[[], float]) -> Choice | None:
    """What "auto" gives for a step or a call that is too small for a GPU. The GPU is not even opened then."""
    if name == "auto" and cuda.driver.is_installed() and multiply_adds() < _LEAST_WORK_FOR_A_GPU:
        return Choice(_open("cpu"), 'The model is too small to gain from a GPU. device="cuda" takes one anyway.')
    return None


@cache
def _automatic(process: int) -> Choice:
    """A forked child chooses afresh."""
    try:
        cuda.driver.refuse_if_forked()
        return Choice(_open("cuda"), "it passed its check")
    except DeviceError as error:
        return Choice(_open("cpu"), str(error))


@cache
def _open(name: str) -> Device:
    if name == "cuda":
        return cuda.open_gpu()
    if name == "cpu":
        from nbnn.backends.cpu.device import CpuDevice

        return CpuDevice()
    from nbnn.backends.reference import ReferenceDevice

    return ReferenceDevice()
