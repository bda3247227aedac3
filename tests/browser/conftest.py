import shutil

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.lab import PATIENCE, Notebook, jupyter_lab
from tests.support import need

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    path = next(filter(None, map(shutil.which, _BROWSERS)), None)
    need(path, "Chromium is not on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_OFFLINE)
        # Tall, so that JupyterLab renders every cell.
        page = browser.new_page(viewport={"width": 1300, "height": 4400})
        page.set_default_timeout(1000 * PATIENCE)
        yield page
        browser.close()


@pytest.fixture
def open_notebook(page, tmp_path):
    """Writes a notebook into an empty folder, and opens it. No script of nbnn's may fail meanwhile."""
    folder = tmp_path / "work"
    folder.mkdir()
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on(
        "dialog", lambda dialog: dialog.accept() if dialog.type == "beforeunload" else errors.append(dialog.message)
    )

    with jupyter_lab(folder, tmp_path / "jupyter") as (address, token):

        def open_it(notebook, name):
            nbformat.write(notebook, folder / name)
            page.goto(f"{address}lab/tree/{name}?token={token}")
            return Notebook(page, folder / name)

        yield open_it
        page.screenshot(path=tmp_path / "last.png")
    # anywidget loads each front end from a blob.
    assert [error for error in errors if "blob:" in error] == []
