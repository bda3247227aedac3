import pytest

from tests.backends.cuda.hardware import real_gpu
from tests.backends.cuda.stand_in import StandIn, shim_device


@pytest.fixture(scope="session", params=["shim", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda(request):
    return shim_device() if request.param == "shim" else real_gpu()


@pytest.fixture
def cupy():
    return StandIn()
