import pytest

import nbnn
from nbnn.training.scheduler import SCHEDULER


@pytest.fixture(autouse=True)
def _no_run_outlives_its_test():
    yield
    for run in reversed(nbnn.runs()):
        run.stop()
    unreported, SCHEDULER.unreported = SCHEDULER.unreported, []
    assert not unreported


@pytest.fixture(params=["reference", "cpu"])
def device_name(request):
    return request.param
