"""A JupyterLab of the test's own, and a notebook in it that is driven as a user would."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tests.support import ROOT

PATIENCE = 120

# Nothing may look for news, updates or extensions on the internet.
_OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--ServerApp.ip=127.0.0.1",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}


def chromium():
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


def open_page(playwright):
    expect.set_options(timeout=1000 * PATIENCE)
    browser = playwright.chromium.launch(executable_path=chromium(), args=_OFFLINE)
    # Tall, so that JupyterLab renders every cell.
    page = browser.new_page(viewport={"width": 1300, "height": 4400})
    page.set_default_timeout(1000 * PATIENCE)
    return page


def eventually(probe):
    """What `probe` returns, as soon as that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return result


def notebook_of(cells):
    """From the source of each cell, by its id."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    return new_notebook(cells=[new_code_cell(source, id=name) for name, source in cells.items()], metadata=kernel)


def click(view, label):
    view.get_by_role("button", name=label, exact=True).click()


def choose_theme(page, name):
    page.get_by_role("menuitem", name="Settings", exact=True).click()
    for item in ("Theme", name):
        page.locator(".lm-Menu").get_by_text(item, exact=True).click()
    expect(page.locator("body")).to_have_attribute("data-jp-theme-name", name)
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)


def expect_state(run, state):
    expect(run.locator(".nbnn-state")).to_have_text(state)


def last_step_drawn(run, figure="loss"):
    return float(run.get_by_role("figure", name=figure).get_attribute("data-last-step"))


def expect_curve_to_grow(run, figure="loss"):
    seen = set()
    eventually(lambda: seen.add(last_step_drawn(run, figure)) or len(seen) > 2)


@contextmanager
def jupyter_lab(folder, home, python=None, app="jupyterlab", options=()):
    """Serve `folder`, with all of Jupyter's own files under `home`. Yields the address and the token.

    It runs this checkout without nbnn's extensions, or else whatever is installed for another `python`.
    """
    for name, settings in _SETTINGS.items():
        path = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    token = secrets.token_hex()
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTER_TOKEN": token,
        "IPYTHONDIR": str(home / "ipython"),
        "PYTHONPATH": "" if python else str(ROOT),
    }
    if python is None:
        options = ["--ServerApp.jpserver_extensions=nbnn.server=False", *options]
        (home / "config/labconfig").mkdir()
        (home / "config/labconfig/page_config.json").write_text(json.dumps({"disabledExtensions": {"nbnn-lab": True}}))
    else:
        # An installed nbnn needs no Node, compiler or Graphviz of the system's.
        environment["PATH"] = str(Path(python).parent)
    # An older server, such as Colab's, does not tell which port it got for 0.
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = [f"--ServerApp.port={free.getsockname()[1]}", *options]
    server = subprocess.Popen([python or sys.executable, "-m", app, *_OPTIONS, *options], cwd=folder, env=environment)

    def address():
        assert server.poll() is None, "JupyterLab did not start."
        for path in home.glob("runtime/jpserver-*.json"):
            with suppress(json.JSONDecodeError, ConnectionRefusedError):
                found = json.loads(path.read_text())
                # It writes that file before it listens.
                socket.create_connection(("127.0.0.1", found["port"])).close()
                return found["url"]
        return None

    try:
        yield eventually(address), token
    finally:
        server.terminate()
        try:
            server.wait(PATIENCE)
        finally:
            server.kill()
            server.wait()


class Notebook:
    """Its cells are named by their ids in the file."""

    def __init__(self, page, path):
        self.page, self.path = page, path
        self._ids = [cell["id"] for cell in json.loads(path.read_text())["cells"]]
        self._wait_for_kernel()

    def cell(self, name):
        return self.page.locator(f'.jp-Notebook:visible .jp-Cell[data-windowed-list-index="{self._ids.index(name)}"]')

    def view(self, name, kind):
        return self.cell(name).locator(f".nbnn-{kind}")

    def start(self, name):
        self.cell(name).locator(".cm-content").click()
        self.page.keyboard.press("ControlOrMeta+Enter")

    def run(self, *names):
        for name in names:
            prompt = self.cell(name).locator(".jp-InputPrompt")
            before = prompt.inner_text()
            self.start(name)
            expect(prompt).not_to_have_text(before)
            expect(prompt).not_to_contain_text("*")

    def printed_by(self, name):
        self.run(name)
        # JupyterLab draws text a frame or more after it has arrived.
        return eventually(lambda: self.cell(name).locator(".jp-OutputArea-output").inner_text().strip())

    def save(self):
        """The outputs of each cell, as they are in the file now."""
        before = self.path.stat().st_mtime_ns

        def written():
            with suppress(json.JSONDecodeError, FileNotFoundError):
                if self.path.stat().st_mtime_ns != before:
                    return json.loads(self.path.read_text())
            # JupyterLab ignores the keys while an earlier save is under way.
            self.page.keyboard.press("ControlOrMeta+s")
            return None

        return {cell["id"]: cell.get("outputs") for cell in eventually(written)["cells"]}

    def reload(self):
        self.save()
        self.page.reload()
        self._wait_for_kernel()

    def choose_theme(self, name):
        choose_theme(self.page, name)

    def _wait_for_kernel(self):
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text("(ipykernel) | Idle")
