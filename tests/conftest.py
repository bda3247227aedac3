import os
import signal

import pytest

import nbnn
from nbnn.backends.selection import choose
from nbnn.training.scheduler import SCHEDULER
from tests.cuda.stand_in import shim_device
from tests.support import avx2_device

# The variable is for the scripts and kernels that tests start.
os.environ["NBNN_RUNS"], nbnn.settings.runs_folder = "off", None
# A shell starts its background jobs deaf to interrupts, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

# With NBNN_TEST_DEVICE=cuda, a GPU takes the place of the usual devices, and `-m gpu` selects the tests that use it.
_ON_A_GPU = [pytest.param("cuda", marks=pytest.mark.gpu)] * (os.environ.get("NBNN_TEST_DEVICE") == "cuda")


@pytest.fixture(scope="session", params=_ON_A_GPU or ["reference", "cpu", "avx2", "cuda-shim"])
def device(request):
    special = {"avx2": avx2_device, "cuda-shim": shim_device}
    return special[request.param]() if request.param in special else choose(request.param).device


@pytest.fixture(params=_ON_A_GPU or ["reference", "cpu"])
def device_name(request):
    return request.param


@pytest.fixture(autouse=True)
def _no_run_outlives_its_test():
    yield
    for run in reversed(nbnn.runs()):
        run.stop()
    unreported, SCHEDULER.unreported = SCHEDULER.unreported, []
    assert not unreported
