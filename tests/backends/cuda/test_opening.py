"""What `open_gpu` finds, and what it tells users."""

import platform
import shutil
import subprocess
import sys

import pytest

import nbnn
from nbnn.backends import selection
from nbnn.backends.cuda import driver, open_gpu, scalars
from nbnn.backends.cuda.self_check import trial_program
from nbnn.errors import DeviceError
from tests.backends.cuda.count_launches import routines
from tests.support import ROOT, need

_DRIVER = """extern "C" {
int cuInit(unsigned) { return STATUS; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuDeviceGet(int* card, int ordinal) { *card = 5; return ordinal; }
int cuDeviceGetAttribute(int* value, int which, int card) { *value = which == 75 ? SM / 10 : SM % 10; return card - 5; }
}"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Installs a driver that only answers questions, and a CuPy or none."""
    need(shutil.which("g++"), "g++ is not installed")

    def install(cupy=None, version=13000, capability=90, status=0):
        library = tmp_path / "driver.so"
        answers = [f"-DVERSION={version}", f"-DSM={capability}", f"-DSTATUS={status}"]
        command = ["g++", "-shared", "-fPIC", *answers, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=_DRIVER, text=True, check=True)
        monkeypatch.setattr(driver, "LIBRARY", str(library))
        monkeypatch.setitem(sys.modules, "cupy", cupy)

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
        ({"version": 11080}, "driver is too old"),
        ({"status": 100}, "finds no usable GPU (CUDA error 100)"),
    ],
)
def test_the_reason_says_what_is_missing(machine, found, message):
    machine(**found)

    with pytest.raises(DeviceError) as caught:
        open_gpu()

    assert message in str(caught.value)


def test_a_gpu_opens_after_a_check_of_every_form_and_of_replay(machine, cupy):
    machine(cupy)

    device = open_gpu()

    assert (device.name, device.description) == ("cuda", "CPU shim")
    assert {each.form for each in routines(trial_program())} == {"map", "scatter", "fold", "product"}
    assert cupy.calls["graph"]


@pytest.mark.parametrize("wrong", ["tanhf({0}) * 1.001f", "tanhf({0}) + __int_as_float(-1)"])
def test_a_gpu_that_computes_wrongly_is_refused(machine, cupy, monkeypatch, wrong):
    machine(cupy)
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
    machine, cupy, monkeypatch, capsys, found, has_cupy, expected
):
    machine(cupy if has_cupy else None, **found)
    monkeypatch.setattr(selection, "_open", selection._open.__wrapped__)
    monkeypatch.setitem(sys.modules, "onnx", None)

    nbnn.doctor()

    printed = capsys.readouterr().out
    for words in [*expected, platform.python_version(), " thread", "JupyterLab", 'pip install ".[onnx]"']:
        assert words in printed


def test_a_missing_cuda_library_gives_a_reason_of_one_line(machine, cupy):
    def fail(name):
        if name == "compile":
            raise OSError("libnvrtc.so.13 was not found.\nMany lines of search paths")

    machine(cupy)
    cupy.on_call = fail

    with pytest.raises(DeviceError, match=r"^The GPU could not run its check\. libnvrtc\.so\.13 was not found\. .*$"):
        open_gpu()
