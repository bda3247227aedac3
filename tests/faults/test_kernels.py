"""A real kernel is interrupted and shut down while work goes on in it."""

import psutil
import pytest
from jupyter_client import KernelManager

from tests.api.samples import PATIENCE
from tests.support import ROOT

SOURCES = """
from tests.api.samples import *
x, y = blobs()
never, leave, drawing = (threading.Event() for _ in range(3))
def stalls():
    yield x, y
    never.wait()
def silent():
    never.wait()
    yield x, y
def endless():
    while True:
        yield x, y
def sweep_of(**settings):
    return nbnn.sweep(lambda: classifier(), {"learning_rate": [0.1, 0.01]}, x, y, loss="cross_entropy", **settings)
"""
WORK = """
idle, starved, held = classifier(), classifier(), classifier()
hungry = starved.fit(stalls, loss="cross_entropy")
stuck = fit(held, callbacks=lambda run: never.wait())
sweep = sweep_of(callbacks=lambda run: never.wait())
until(lambda: hungry.step and stuck.step)
"""
WAITS = [
    "hungry.wait()",
    "hungry.history",
    "stuck.wait()",
    "starved.predict(x)",
    "starved.predict_classes(x)",
    "starved.evaluate(x, y)",
    "starved.get_params()",
    "starved.set_params(idle.get_params())",
    "starved.clone()",
    "starved.save('m.nbnn')",
    "starved.save_params('m.params')",
    "starved.export_onnx('m.onnx')",
    "starved.export_mxnet('m')",
    "starved.layers[-1].configure(units=4)",
    "nbnn.CachedOp(starved)(x)",
    "nbnn.Predictor(starved).predict(x)",
    "nbnn.Module(starved, {'x': x.shape}).forward(x)",
    "sweep.wait()",
    "sweep.best_model",
    "sweep.to_frame()",
    "idle.fit(silent, loss='cross_entropy')",
    "idle.predict(stalls)",
    "idle.predict(endless)",
    "idle.evaluate(stalls, loss='cross_entropy')",
    "idle.evaluate(endless, loss='cross_entropy')",
]
# A still that is slow to draw, and that says whether it was cut short.
SLOW_STILL = """
from pathlib import Path
from nbnn.views.run import view
def slow_still(*arguments, draw=view.run_still):
    drawing.set()
    time.sleep(0.5)
    Path("drawn").touch()
    return draw(*arguments)
shown = classifier().fit(stalls, loss="cross_entropy")
display(shown)
view.run_still = slow_still
threading.Thread(target=lambda: (leave.wait(), shown.stop()), daemon=True).start()
get_ipython().events.register("post_run_cell", lambda _: (leave.set(), drawing.wait()))
"""


class Kernel:
    def __init__(self, folder):
        self.manager = KernelManager(shutdown_wait_time=PATIENCE)
        self.manager.start_kernel(cwd=folder)
        self.client, self.heard = self.manager.client(), set()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)

    def run(self, code, on_print=lambda: None):
        """The name of the error, if there was one."""

        def hook(message):
            self.heard.add(message["msg_type"])
            if message["content"].get("name") == "stdout":
                on_print()

        reply = self.client.execute_interactive(code, timeout=PATIENCE, output_hook=hook, stop_on_error=False)
        return reply["content"].get("ename")

    def ports(self):
        return {each.laddr for each in psutil.Process(self.manager.provisioner.pid).net_connections()}

    def shut_down(self):
        """The status, which is negative if the kernel crashed or had to be killed."""
        process = self.manager.provisioner.process
        self.manager.shutdown_kernel()
        return process.returncode


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    kernel = Kernel(tmp_path)
    yield kernel
    kernel.client.stop_channels()
    if kernel.manager.has_kernel:
        kernel.manager.shutdown_kernel(now=True)


def test_every_wait_can_be_interrupted_and_nothing_holds_up_a_shutdown(kernel, tmp_path):
    assert kernel.run(f"import onnx, pandas\n{SOURCES}{WORK}\nbefore = idle.predict(x)") is None

    for call in WAITS:
        code = f"threading.Timer(0.05, print, ['now'], dict(end='', flush=True)).start()\n{call}"
        assert kernel.run(code, kernel.manager.interrupt_kernel) == "KeyboardInterrupt", call

    assert kernel.run("assert {hungry.state, stuck.state, sweep.state} == {'running'}") is None
    assert kernel.run("assert_array_equal(idle.predict(x), before)") is None
    assert list(tmp_path.iterdir()) == []
    assert kernel.run("busy = fit(idle, epochs=ENDLESS)") is None
    assert kernel.shut_down() == 0


def test_a_live_view_erases_nothing_opens_no_port_and_finishes_its_still_at_shutdown(kernel, tmp_path):
    assert kernel.run(SOURCES) is None
    ports = kernel.ports()

    assert kernel.run(SLOW_STILL) is None

    assert kernel.ports() == ports
    assert "display_data" in kernel.heard
    assert "clear_output" not in kernel.heard
    assert kernel.shut_down() == 0
    assert (tmp_path / "drawn").exists()
