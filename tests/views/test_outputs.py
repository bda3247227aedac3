import subprocess
import sys
from types import SimpleNamespace

import ipywidgets
import pytest
from IPython.core.events import EventManager, available_events

import nbnn
from nbnn.views import outputs
from nbnn.views.graph.view import GraphView
from tests.support import ROOT


class Shell:
    """Just enough of a kernel's shell: cells, and the output that each display id has now."""

    def __init__(self):
        self.events = EventManager(self, available_events, print_on_error=False)
        self.display_pub, self.shown = self, {}
        self.outputs = outputs.Outputs(self)

    def publish(self, data, metadata, transient, update):
        assert update == (transient["display_id"] in self.shown)
        self.shown[transient["display_id"]] = data

    def run_cell(self, cell_id, subject=None):
        self.get_parent = lambda: {"metadata": {"cellId": cell_id}}
        self.events.trigger("pre_run_cell", SimpleNamespace(cell_id=cell_id))
        if subject is not None:
            self.outputs.show(GraphView(subject))
        self.events.trigger("post_execute")
        self.events.trigger("post_run_cell", None)


@pytest.fixture
def shell():
    yield Shell()
    ipywidgets.Widget.close_all()


def open_widgets():
    return len(ipywidgets.Widget.get_manager_state()["state"])


def test_running_a_cell_again_closes_its_earlier_views_only(shell, model):
    shell.run_cell("other", model)
    before = open_widgets()

    for _ in range(5):
        shell.run_cell("again", model)
    shell.run_cell("again")

    assert open_widgets() == before > 0


def test_the_oldest_views_become_stills_where_cells_have_no_ids(shell, model, monkeypatch):
    monkeypatch.setattr(outputs, "MOST_LIVE_VIEWS", 2)

    for _ in range(4):
        shell.run_cell(None, model)

    assert [outputs.WIDGET_TYPE in data for data in shell.shown.values()] == [False, False, True, True]
    assert all("image/svg+xml" in data for data in shell.shown.values())


def test_the_still_follows_a_change_made_in_a_later_cell(shell, model):
    shell.run_cell("first", model)

    model.add(nbnn.layers.Dense(7))
    shell.run_cell("second")

    (data,) = shell.shown.values()
    assert "(batch, 7)" in data["image/svg+xml"]


def test_a_terminal_gets_text_and_only_displaying_loads_the_views(tmp_path):
    code = "import sys, nbnn; print('nbnn.views' in sys.modules); display(nbnn.layers.Dense(3))"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", code]

    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout

    assert printed.splitlines()[-2:] == ["False", "Dense(units=3, name='dense')"]
