"""A generator's images in the view of its run. A screenshot is left in the test's temporary folder."""

import nbformat
from playwright.sync_api import expect

from tests.browser.lab import click, expect_state
from tests.support import EXAMPLES


def test_samples_change_while_the_gan_trains(open_notebook, tmp_path):
    example = nbformat.read(EXAMPLES / "13_gan_and_distillation.ipynb", as_version=4)
    for cell in example.cells:
        cell.source = cell.source.replace("epochs=500", "epochs=10**6")
    notebook = open_notebook(example, "gan.ipynb")

    notebook.run("data", "models", "step", "fit")

    run = notebook.view("fit", "run")
    image = run.locator(".nbnn-samples img")
    expect(image).to_be_visible()
    for _ in range(2):
        expect(image).not_to_have_attribute("src", image.get_attribute("src"))
    expect(run.get_by_role("figure", name="penalty")).to_be_visible()
    click(run, "Stop")
    expect_state(run, "stopped")
    notebook.cell("fit").locator(".jp-OutputArea").screenshot(path=tmp_path / "gan.png")
