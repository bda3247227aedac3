import pytest

from nbnn.backends.selection import choose
from tests.support import avx2_device


@pytest.fixture(scope="session", params=["reference", "cpu", "avx2"])
def device(request):
    return avx2_device() if request.param == "avx2" else choose(request.param).device
