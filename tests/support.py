"""What tests in several folders share."""

import os
from pathlib import Path

import numpy as np
import pytest

import nbnn
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.jit import Jit
from nbnn.backends.cpu.target import Target, host
from nbnn.compiler import forms
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
CORPUS = DATA / "conformance"
EXAMPLES = ROOT / "examples"


def need(condition, reason):
    """Skip on a user's machine. CI installs everything, so there a missing thing is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def real(relative):
    """A path in the folder of public checkpoints and data sets, which may lie beside the repository."""
    path = ROOT.parent / "shared" / "real" / relative
    need(path.exists(), f"../shared/real/{relative} is absent")
    return path


def avx2_device():
    """The CPU as a processor without AVX-512 would be compiled for."""
    if "+avx2" not in host().features:
        pytest.skip("this processor has no AVX2")
    return CpuDevice(Target(host().triple, "haswell", lanes=8, registers=16))


def compile_afresh(monkeypatch):
    """For a test that replaces a function of the compiler. No stored program may stand in, nor come of it."""
    monkeypatch.setattr(nbnn.settings, "cache_folder", None)
    monkeypatch.setattr(forms, "_known", {})
    monkeypatch.setattr(Jit, "stored_program", lambda *_: None)
    monkeypatch.setattr(Jit, "store_program", lambda *_: None)


def compute(device, outputs, values, constant_weights=()):
    """Compile and run the nodes `outputs` on a device, given an array for each variable."""
    targets = [variable(y.shape, y.dtype) for y in outputs]
    buffers = {node: device.upload(np.asarray(array, node.dtype)) for node, array in values.items()}
    buffers |= {target: device.zeros(target.shape, target.dtype) for target in targets}
    device.run([(device.compile(list(map(Assignment, targets, outputs)), buffers, constant_weights), 1)])
    return [buffers[target].read() for target in targets]


def assert_close(got, want, tolerance=1e-4):
    """The measure of MXNet's corpus: the largest error, relative to the largest value."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    finite = np.abs(want[np.isfinite(want)].astype(float))
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * finite.max(initial=0.1))
