import os

import pytest

import nbnn
from nbnn.backends.selection import choose
from nbnn.training.scheduler import SCHEDULER
from tests.cuda.stand_in import shim_device
from tests.support import avx2_device

# The variable is for the scripts and kernels that tests start.
os.environ["NBNN_RUNS"], nbnn.settings.runs_folder = "off", None


@pytest.fixture(scope="session", params=["reference", "cpu", "avx2", "cuda-shim"])
def device(request):
    special = {"avx2": avx2_device, "cuda-shim": shim_device}
    return special[request.param]() if request.param in special else choose(request.param).device


@pytest.fixture(params=["reference", "cpu"])
def device_name(request):
    return request.param


@pytest.fixture(autouse=True)
def _no_run_outlives_its_test():
    yield
    for run in reversed(nbnn.runs()):
        run.stop()
    unreported, SCHEDULER.unreported = SCHEDULER.unreported, []
    assert not unreported
