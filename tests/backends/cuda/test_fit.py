"""Whole runs of `fit`, against the same runs on the reference."""

import subprocess
import sys
from importlib import import_module

import pytest

import nbnn
from benchmarks.workloads import OTHERS, STANDARD, Workload, dense, normalized, residual
from nbnn.backends import selection
from nbnn.backends.cuda.launches import module_source
from nbnn.backends.cuda.scalars import OPTIONS
from tests.backends.cuda import shim
from tests.backends.cuda.count_launches import launches
from tests.support import ROOT, assert_close, need

SMALL = {
    "tabular": STANDARD["tabular"],
    "mlp": STANDARD["mlp"]._replace(batch=5),
    "lenet": STANDARD["lenet"]._replace(shape=(12, 12, 1), batch=3),
    "convnet": STANDARD["convnet"]._replace(shape=(9, 9, 1), batch=2),
    "resnet": Workload((8, 8, 3), 5, lambda x: dense(residual(normalized(x, 6), (6, 12), 1), 10)),
    "branches": OTHERS["branches"]._replace(batch=3),
}


@pytest.mark.parametrize("name", SMALL)
def test_fit_on_the_gpu_follows_fit_on_the_reference(cuda, monkeypatch, name):
    workload = SMALL[name]
    x, y = workload.data(4)

    def trained(device):
        image = nbnn.Input(workload.shape)
        model = nbnn.Model(image, workload.wire(image), seed=0, device=device)
        # Adam would blow up the rounding in gradients that are truly zero, as a bias's is before batch norm.
        optimizer = nbnn.optimizers.SGD(0.01, momentum=0.9)
        run = model.fit(x, y, loss="cross_entropy", optimizer=optimizer, epochs=2, batch_size=workload.batch)
        return run.history["step_loss"], model.predict(x)

    wanted = trained("reference")
    monkeypatch.setattr(selection, "_open", lambda name: cuda)

    for got, want in zip(trained("cuda"), wanted, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("name", STANDARD)
def test_steps_of_full_size_compile_and_keep_to_registers(name):
    shim.need_tools()
    source = module_source(launches(STANDARD[name].step_program()))
    options = (*OPTIONS, "--ptxas-options=-warn-spills", "--ptxas-options=-warn-lmem-usage")

    assert shim.nvrtc_log(source, options, "sm_90") == ""


def test_the_heaviest_products_of_a_large_model_are_mostly_multiply_adds_and_spill_nothing():
    shim.need_tools()
    need(import_module("cuda.pathfinder").find_nvidia_binary_utility("nvdisasm"), "nvdisasm is not installed")
    command = [sys.executable, "benchmarks/gpu_products.py", "resnet18", "--cards", "sm_90", "--heaviest", "2"]

    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert result.returncode == 0 and "| resnet18 | sm_90 | 2 |" in result.stdout, result.stdout + result.stderr
