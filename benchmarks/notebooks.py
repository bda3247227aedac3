"""Opens a notebook in a JupyterLab of its own, as the browser tests do. Importing it makes their helpers importable."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).parent.parent))

from tests.browser.lab import Notebook, jupyter_lab, notebook_of, open_page


@contextmanager
def open_notebook(cells: dict[str, str]) -> Iterator[Notebook]:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        path = Path(scratch) / "work/benchmark.ipynb"
        path.parent.mkdir()
        nbformat.write(notebook_of(cells), path)
        with jupyter_lab(path.parent, Path(scratch) / "jupyter") as (address, token):
            page = open_page(playwright)
            page.goto(f"{address}lab/tree/{path.name}?token={token}")
            yield Notebook(page, path)
