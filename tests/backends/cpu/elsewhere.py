"""Runs the op cases and a short fit on the CPU of another Python, which needs no PyTorch.

python -m tests.backends.cpu.elsewhere COMMAND...

The command starts that Python. What it must find is computed here, by PyTorch and the reference device.
"""

import pickle
import platform
import subprocess
import sys
from importlib import import_module
from unittest.mock import MagicMock, patch

import llvmlite
import numpy as np

import nbnn
from nbnn import layers as L
from nbnn.backends import selection
from tests.support import ROOT, assert_close, compute

nbnn.settings.runs_folder = nbnn.settings.cache_folder = None
# Sums in another order can round a factor of bfloat16 the other way.
TOLERANCES = {"float32": 1e-4, "bfloat16": 1e-2}


def losses_of_a_fit(device, precision):
    x = np.random.default_rng(0).normal(size=(128, 12, 12, 3))
    layers = [L.Conv2D(16, 3), L.BatchNormalization(), L.ReLU(), L.MaxPooling2D(2), L.Flatten(), L.Dropout(0.1)]
    model = nbnn.Sequential([nbnn.Input(x.shape[1:]), *layers, L.Dense(3)], seed=0, device=device)
    run = model.fit(x, x.mean((1, 2)).argmax(1), loss="cross_entropy", batch_size=64, epochs=4, precision=precision)
    return run.wait().history["step_loss"]


def expectations():
    ops = import_module("tests.graph.test_ops")
    cases = [ops.in_pytorch(case, ops.traced(case)[-1]) for case in ops.CASES]
    return cases, {precision: losses_of_a_fit("reference", precision) for precision in TOLERANCES}


def check():
    cases, losses = pickle.load(sys.stdin.buffer)
    with patch.dict(sys.modules, {name: MagicMock() for name in ("torch", "torch.nn", "torch.nn.functional")}):
        ops = import_module("tests.graph.test_ops")
    device = selection.choose("cpu").device
    for case, expected in zip(ops.CASES, cases, strict=True):
        y, gradients, values = ops.traced(case)
        for got, want in zip(compute(device, [y, *gradients], values), expected, strict=True):
            assert_close(got, want, 1e-5)
    for precision, tolerance in TOLERANCES.items():
        assert_close(losses_of_a_fit("cpu", precision), losses[precision], tolerance)
    assert np.float32(1e-30) * np.float32(1e-10) > 0, "Denormals are still flushed to zero."
    print(
        f"{len(cases)} op cases and {len(losses)} fits pass on {platform.machine()}, llvmlite {llvmlite.__version__}."
    )


if __name__ == "__main__":
    command = [*sys.argv[1:], "-c", f"from {__spec__.name} import check; check()"]
    sys.exit(subprocess.run(command, cwd=ROOT, input=pickle.dumps(expectations())).returncode)
