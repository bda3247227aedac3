"""Holds nbnn to AVX2 on a processor that has AVX-512."""

from nbnn.backends import selection
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.target import Target, host


def target(avx2: bool) -> Target:
    return Target(host().triple, "haswell", lanes=8, registers=16) if avx2 else host()


def use_device(avx2: bool, threads: int | None = None) -> CpuDevice:
    """For all models of this process."""
    device = CpuDevice(target(avx2), threads=threads)
    # Models choose their device by name, and no name stands for this one.
    selection._open = lambda name: device
    return device
