import comm
import numpy as np
import pytest

import nbnn
from tests.views.browser_end import BrowserEnd


@pytest.fixture
def model():
    return nbnn.Sequential([nbnn.Input((4,)), nbnn.layers.Dense(3)], name="tiny", seed=0, device="reference")


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    return random.normal(size=(40, 4)), random.integers(3, size=40)


@pytest.fixture(autouse=True)
def _stop_runs():
    yield
    for run in reversed(nbnn.runs()):
        run.stop()


@pytest.fixture
def connect(monkeypatch):
    """Makes a view, and gives the browser's end of its connection."""
    monkeypatch.setattr(comm, "create_comm", BrowserEnd)
    views = []

    def make(kind, *subject):
        views.append(view := kind(*subject))
        view.comm.view = view
        return view.comm

    yield make
    for view in views:
        view.close()
