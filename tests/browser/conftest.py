import nbformat
import pytest
from playwright.sync_api import sync_playwright

from tests.browser.lab import Notebook, chromium, jupyter_lab, open_page
from tests.support import need


@pytest.fixture
def page():
    need(chromium(), "Chromium is not on PATH")
    with sync_playwright() as playwright:
        page = open_page(playwright)
        yield page
        page.context.browser.close()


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
