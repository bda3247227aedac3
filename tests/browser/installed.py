"""The quickstart in a clean environment, whose Python is in NBNN_TEST_PYTHON. scripts/check_install.py runs this."""

import os

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.extension.site import Site
from tests.browser.lab import click, expect_curve_to_grow, expect_state, jupyter_lab
from tests.browser.test_quickstart import endless_quickstart, save_in_mid_run, train_from_the_form, wire_the_model

SURROUNDINGS = """\
import shutil, sys
from pathlib import Path

programs = [name for name in ("node", "npm", "cc", "gcc", "clang", "cl", "ld", "dot") if shutil.which(name)]
print(Path(nbnn.__file__).is_relative_to(sys.prefix), programs)
"""


@pytest.fixture
def site(page, tmp_path):
    folder, home = tmp_path / "work", tmp_path / "jupyter"
    folder.mkdir()
    with jupyter_lab(folder, home, os.environ["NBNN_TEST_PYTHON"]) as (address, token):
        yield Site(page, folder, home, address, token)
        page.screenshot(path=tmp_path / "last.png")


def test_the_quickstart_runs_with_nothing_else_on_the_path(site):
    quickstart = endless_quickstart()
    quickstart.cells.append(nbformat.v4.new_code_cell(SURROUNDINGS, id="surroundings"))
    nbformat.write(quickstart, site.folder / "quickstart.ipynb")
    site.visit()
    notebook = site.open_notebook("quickstart.ipynb")

    wire_the_model(notebook)
    assert notebook.printed_by("surroundings") == "True []"
    notebook.run("fit")
    run = notebook.view("fit", "run")
    expect_state(run, "running")
    expect_curve_to_grow(run)
    expect(site.page.locator(".nbnn-status")).to_contain_text("reader #1")
    click(run, "Pause")
    expect_state(run, "paused")
    save_in_mid_run(notebook)
    click(run, "Stop")
    expect_state(run, "stopped")
    assert "accuracy" in notebook.printed_by("evaluate")
    assert "After load" in notebook.printed_by("save")
    train_from_the_form(notebook)

    site.open("digits.params")
    expect(site.page.get_by_text("dense1_weight").last).to_be_visible()
    assert [error for error in site.errors if "nbnn" in error or "blob:" in error] == []
