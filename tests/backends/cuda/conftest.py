import gc

import pytest

from tests.backends.cuda.hardware import real_gpu
from tests.backends.cuda.mock_runtime import RUNTIME, mocked_cupy, shim_device


@pytest.fixture(
    scope="session", params=[pytest.param("shim", marks=pytest.mark.wide), pytest.param("gpu", marks=pytest.mark.gpu)]
)
def cuda(request):
    return shim_device() if request.param == "shim" else real_gpu()


@pytest.fixture
def runtime():
    """The mock beneath CuPy, with no calls counted and no module remembered."""
    mocked_cupy().clear_memo()
    gc.collect()
    RUNTIME.reset()
    yield RUNTIME
    RUNTIME.reset()
