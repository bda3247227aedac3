import pytest

from nbnn.backends.selection import choose


@pytest.fixture(scope="session", params=["reference"])
def device(request):
    return choose(request.param).device
