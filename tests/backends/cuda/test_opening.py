"""What `open_gpu` finds, and what it tells users."""

import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import nbnn
from benchmarks.workloads import dense
from nbnn.backends import selection
from nbnn.backends.cuda import driver, open_gpu, sample_steps, scalars
from nbnn.backends.cuda.self_check import CheckedDevice
from nbnn.errors import DeviceError
from tests.backends.cuda.mock_runtime import tiny_samples
from tests.support import ROOT, need

_DRIVER = """extern "C" {
int cuInit(unsigned) { return STATUS; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuDeviceGet(int* card, int ordinal) { *card = 5; return ordinal; }
int cuDeviceGetAttribute(int* value, int which, int card) { *value = which == 75 ? SM / 10 : SM % 10; return card - 5; }
}"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Installs a driver that only answers questions, and hides CuPy or not."""
    need(shutil.which("g++"), "g++ is not installed")

    def install(has_cupy=False, wheels=(), version=13000, capability=90, status=0):
        library = tmp_path / "driver.so"
        answers = [f"-DVERSION={version}", f"-DSM={capability}", f"-DSTATUS={status}"]
        command = ["g++", "-shared", "-fPIC", *answers, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=_DRIVER, text=True, check=True)
        monkeypatch.setattr(driver, "LIBRARY", str(library))
        monkeypatch.setattr(driver, "_started_in", [])
        if not has_cupy:
            monkeypatch.setitem(sys.modules, "cupy", None)
        for name in ("_open", "_automatic"):
            monkeypatch.setattr(selection, name, cache(getattr(selection, name).__wrapped__))
        found = {f"cupy-cuda{each}x": [each] for each in wheels}
        monkeypatch.setattr("importlib.metadata.distributions", lambda name: found.get(name, []))

    return install


def test_without_a_driver_nothing_heavy_is_imported(tmp_path):
    script = f"""
import sys
from nbnn.backends import cuda
cuda.driver.LIBRARY = {str(tmp_path / "absent.so")!r}
try:
    cuda.open_gpu()
except cuda.DeviceError as error:
    print(error, "cupy" in sys.modules, "nbnn.backends.cuda.device" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)

    assert result.stdout == "No NVIDIA driver was found. False False\n"


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({}, 'CuPy is not installed. In nbnn\'s folder, run: pip install ".[cuda13]"'),
        ({"version": 12080}, 'pip install ".[cuda12]"'),
        ({"capability": 61}, 'pip install ".[cuda12]"'),
        ({"wheels": [12]}, 'run: pip install ".[cuda12]"'),
        ({"wheels": [13], "version": 12080}, 'run: pip uninstall cupy-cuda13x && pip install ".[cuda12]"'),
        ({"wheels": [12, 13]}, 'run: pip uninstall cupy-cuda13x cupy-cuda12x && pip install ".[cuda13]"'),
        ({"version": 11080}, "driver is too old"),
        ({"status": 100}, "finds no usable GPU (CUDA error 100)"),
    ],
)
def test_the_reason_says_what_is_missing(machine, found, message):
    machine(**found)

    with pytest.raises(DeviceError) as caught:
        open_gpu()

    assert message in str(caught.value)


def fitted(*widths):
    x = nbnn.Input((30,))
    model = nbnn.Model(x, dense(x, *widths), seed=0)
    rows = np.ones((32, 30), np.float32)
    run = model.fit(rows, np.arange(32) % 2, loss="cross_entropy", batch_size=32, steps=1)
    run.wait()
    model.predict(rows)
    return run.progress()


def test_auto_leaves_the_gpu_unopened_for_a_small_model_and_takes_it_for_a_larger_one(machine, runtime):
    machine(has_cupy=True)

    small = fitted(64, 64, 2)

    assert small.device.startswith("CPU, ") and "too small to gain" in small.device_reason
    assert not runtime.calls and not driver._started_in
    assert fitted(1000, 2).device == "CPU shim"


def test_a_forked_child_takes_the_cpu_and_says_why(machine, runtime, monkeypatch):
    machine(has_cupy=True)
    buffer = selection.choose("auto").device.zeros((2**20,), np.dtype("f"))
    runtime.calls.clear()

    monkeypatch.setattr(os, "getpid", lambda: -1)

    device, reason = selection.choose("auto")
    assert device.name == "cpu" and "forked" in reason
    for use in (buffer.read, lambda: selection.choose("cuda")):
        with pytest.raises(DeviceError, match=r'forked.*"spawn"'):
            use()
    assert not runtime.calls


@pytest.mark.parametrize("wrong", ["tanhf({0}) * 1.001f", "tanhf({0}) + __int_as_float(-1)"])
def test_a_gpu_that_computes_wrongly_is_refused(machine, runtime, monkeypatch, wrong):
    machine(has_cupy=True)
    monkeypatch.setitem(scalars._FUNCTIONS, "tanh", wrong)

    with pytest.raises(DeviceError, match="gave wrong results"):
        open_gpu()


@pytest.mark.parametrize(
    ("found", "has_cupy", "expected"),
    [
        ({"status": 100}, False, ["finds no usable GPU (CUDA error 100). Models run on the CPU."]),
        ({"version": 12080}, False, ["for CUDA 12.8, with a card of capability 9.0", 'pip install ".[cuda12]"']),
        ({}, True, ["CPU shim, which passed its check", "CuPy", "NVRTC"]),
    ],
)
def test_the_doctor_says_what_was_found_and_what_to_install(
    machine, runtime, monkeypatch, capsys, found, has_cupy, expected
):
    machine(has_cupy, **found)
    monkeypatch.setitem(sys.modules, "onnx", None)

    nbnn.doctor()

    printed = capsys.readouterr().out
    for words in [*expected, platform.python_version(), " thread", "JupyterLab", 'pip install ".[onnx]"']:
        assert words in printed


def test_the_doctors_gpu_report_names_what_works_and_what_fails(machine, runtime, monkeypatch, capsys):
    machine(has_cupy=True)
    monkeypatch.setattr(sample_steps, "SAMPLES", tiny_samples())
    monkeypatch.setattr(sample_steps, "_SECONDS_TO_TIME", 0)
    runtime.on_call = lambda name: 801 * (name == "cuGraphInstantiate")

    nbnn.doctor(gpu=True)

    found = dict(re.split("  +", line, maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert found.pop("graph replay") == "FAILED: The GPU failed: CUDA_ERROR_NOT_SUPPORTED"
    assert found["large tiles"] == "passed" and not any("FAILED" in each for each in found.values())
    for name in sample_steps.SAMPLES:
        assert re.fullmatch(r"within \S+ of the reference, repeats bit for bit, [\d,]+ us a step", found[name])


def test_the_doctor_has_printed_what_came_before_a_form_that_hangs(machine, runtime, monkeypatch, capsys):
    def interrupt(device, form):
        raise KeyboardInterrupt

    machine(has_cupy=True)
    monkeypatch.setattr(CheckedDevice, "verdict", interrupt)

    with pytest.raises(KeyboardInterrupt):
        nbnn.doctor(gpu=True)

    assert capsys.readouterr().out.endswith("CPU shim, which passed its check\n")


def test_a_full_gpu_is_not_blamed_on_the_installation(machine, runtime):
    machine(has_cupy=True)
    runtime.capacity = 0

    device, reason = selection.choose("auto")

    assert device.name == "cpu" and "memory is full" in reason and "pip" not in reason


def test_auto_reaches_the_cpu_whatever_a_broken_cupy_raises(machine, monkeypatch, tmp_path):
    machine()
    (tmp_path / "cupy.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy")

    device, reason = selection.choose("auto")

    assert device.name == "cpu" and "CuPy does not load" in reason


def test_missing_headers_give_one_piece_of_advice(machine, runtime, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("Failed to find CUDA headers. Please install them (e.g., pip install cupy-cuda12x[ctk])")

    machine(has_cupy=True, wheels=[13])
    monkeypatch.setattr("cupy.cuda.compiler._core.add_runtime_include_dirs", fail)

    with pytest.raises(DeviceError, match=r'CUDA headers\. For all that it needs, .* pip install "\.\[cuda13\]"$'):
        open_gpu()


def test_a_missing_cuda_library_gives_a_reason_of_one_line(machine, runtime, monkeypatch):
    def fail(*arguments):
        raise OSError("libnvrtc.so.13 was not found.\nMany lines of search paths")

    machine(has_cupy=True)
    monkeypatch.setattr("tests.backends.cuda.shim.build", fail)

    with pytest.raises(DeviceError, match=r"^The GPU could not run its check\. libnvrtc\.so\.13 was not found\. .*$"):
        open_gpu()
