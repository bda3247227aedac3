import atexit
import gc
import importlib
import os
import shutil
import signal
import tempfile

import pytest

import nbnn
from nbnn.backends import selection
from nbnn.training.run.scheduler import SCHEDULER
from tests.backends.cuda import mock_runtime
from tests.support import avx2_device

mock_runtime.install()
# The variable is for the scripts and kernels that tests start.
os.environ["NBNN_RUNS"], nbnn.settings.runs_folder = "off", None
# All processes of one run of the suite share their compiled code. Name a folder to keep it for the next run.
if "NBNN_TEST_CACHE" not in os.environ:
    os.environ["NBNN_TEST_CACHE"] = tempfile.mkdtemp(prefix="nbnn-tests-")
    atexit.register(shutil.rmtree, os.environ["NBNN_TEST_CACHE"], ignore_errors=True)
os.environ["NBNN_CACHE"] = nbnn.settings.cache_folder = os.environ["NBNN_TEST_CACHE"]
# A shell starts its background jobs deaf to interrupts, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

# With NBNN_TEST_DEVICE=cuda, a GPU takes the place of the usual devices, and `-m gpu` selects the tests that use it.
_ON_A_GPU = [pytest.param("cuda", marks=pytest.mark.gpu)] * (os.environ.get("NBNN_TEST_DEVICE") == "cuda")
_STAND_INS = [pytest.param(name, marks=pytest.mark.wide) for name in ("avx2", "cuda-shim")]


def pytest_configure(config):
    if getattr(config.option, "numprocesses", None):
        # The workers fill the cores, so the threads of PyTorch and OpenBLAS would only spin.
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_itemcollected(item):
    if item.nodeid.startswith(("tests/browser/", "tests/examples/")) and "quickstart" not in item.nodeid:
        item.add_marker(pytest.mark.wide)


def pytest_collection_finish():
    """Otherwise each full collection of garbage walks through all of PyTorch and pytest, for most of a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", params=_ON_A_GPU or ["reference", "cpu", *_STAND_INS])
def device(request):
    special = {"avx2": avx2_device, "cuda-shim": mock_runtime.shim_device}
    return special[request.param]() if request.param in special else selection.choose(request.param).device


@pytest.fixture(params=_ON_A_GPU or ["reference", "cpu"])
def device_name(request):
    return request.param


@pytest.fixture(scope="session")
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    return importlib.import_module("keras")


@pytest.fixture(autouse=True)
def _no_run_outlives_its_test():
    yield
    for run in reversed(nbnn.runs()):
        run.stop()
    unreported, SCHEDULER.unreported = SCHEDULER.unreported, []
    assert not unreported


@pytest.fixture
def on_device(device, monkeypatch):
    """Whatever device a model names, it gets the one under test."""
    monkeypatch.setattr(selection, "choose", lambda name: selection.Choice(device, "under test"))
    return device


@pytest.fixture
def compiled(monkeypatch):
    """The programs that the CPU is asked to compile."""
    device, programs = selection.choose("cpu").device, []
    original = device.compile
    monkeypatch.setattr(device, "compile", lambda *arguments: programs.append(arguments[0]) or original(*arguments))
    return programs
