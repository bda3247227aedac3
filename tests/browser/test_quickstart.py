"""The quickstart, in a real JupyterLab. Screenshots are left in the test's temporary folder."""

import re

import nbformat
from nbformat.v4 import new_code_cell
from playwright.sync_api import expect

import nbnn
from tests.browser.lab import click, eventually, expect_curve_to_grow, expect_state, last_step_drawn
from tests.support import ROOT

PROBES = {
    "busy": "from pathlib import Path\n\nwhile not Path('enough').exists():\n    pass",
    "step": "print(run.state, run.step)",
    "forget": "model.reset()",
    "weights": "print(repr(float(model.get_params()['dense1_weight'][0, 0])))",
    "widgets": "import ipywidgets\n\nprint(len(ipywidgets.Widget.get_manager_state()['state']))",
}


def endless_quickstart():
    """However fast the machine, its run lasts until it is stopped."""
    notebook = nbformat.read(ROOT / "examples" / "01_quickstart.ipynb", as_version=4)
    (fit,) = [cell for cell in notebook.cells if cell.id == "fit"]
    fit.source, replaced = re.subn(r"epochs=\d+", "epochs=1_000_000", fit.source)
    assert replaced == 1
    notebook.cells += [new_code_cell(source, id=name) for name, source in PROBES.items()]
    return notebook


def test_a_new_user_wires_trains_and_saves_a_model(open_notebook, tmp_path):
    notebook = open_notebook(endless_quickstart(), "01_quickstart.ipynb")

    wire_the_model(notebook)
    train_beside_a_busy_cell(notebook)
    for theme in ("Dark", "Light"):
        notebook.choose_theme(f"JupyterLab {theme}")
        notebook.page.screenshot(path=tmp_path / f"{theme.lower()}.png")
    save_in_mid_run(notebook)
    reload_in_mid_run(notebook)
    load_the_saved_weights(notebook)
    train_from_the_form(notebook)
    run_cells_again(notebook)


def wire_the_model(notebook):
    notebook.run("data", "merge")
    merge, model = notebook.view("merge", "graph"), notebook.view("model", "graph")
    expect(merge).to_contain_text("not connected")

    notebook.run("model")

    shapes = ["(batch, 8, 8, 1)"] * 2 + ["(batch, 8, 8, 16)"] * 2 + ["(batch, 8, 8, 32)"]
    expect(merge.locator(".shape")).to_have_text(shapes)
    expect(model.locator(".shape")).to_have_text([*shapes, "(batch, 4, 4, 32)", *["(batch, 512)"] * 2, "(batch, 10)"])
    expect(model.locator(".layer", has_text="Dense")).to_contain_text("5,130 params")


def train_beside_a_busy_cell(notebook):
    notebook.run("fit")
    run = notebook.view("fit", "run")
    expect_state(run, "running")
    expect(run.get_by_role("figure", name="accuracy")).to_contain_text("validation")

    notebook.start("busy")
    busy = notebook.cell("busy").locator(".jp-InputPrompt")
    expect(busy).to_contain_text("*")
    expect_curve_to_grow(run)
    click(run, "Pause")
    expect(run.get_by_text("Pending")).to_be_visible()
    expect_curve_to_grow(run)
    expect(busy).to_contain_text("*")

    (notebook.path.parent / "enough").touch()
    expect_state(run, "paused")
    expect(run.get_by_text("Pending")).to_be_hidden()
    assert notebook.printed_by("step") == f"paused {last_step_drawn(run):.0f}"
    click(run, "Log scale")
    expect(run.get_by_role("button", name="Log scale")).to_have_attribute("aria-pressed", "true")


def save_in_mid_run(notebook):
    run, path = notebook.view("fit", "run"), notebook.path.parent / "mine.params"
    click(run, "Save…")
    run.get_by_label("Name of the file").fill("mine")
    click(run, "Save")
    expect(run.get_by_text("Saved 5,706 parameters")).to_be_visible()
    at_the_pause = path.read_bytes()

    click(run, "Resume")
    expect_curve_to_grow(run)
    click(run, "Save")
    expect(run.get_by_text("mine.params already exists.")).to_be_visible()
    assert path.read_bytes() == at_the_pause
    click(run, "Replace")
    expect(run.get_by_text("Saved 5,706 parameters")).to_be_visible()
    assert path.read_bytes() != at_the_pause

    click(run, "Load…")
    click(run, "Load")
    expect(run.get_by_role("alert")).to_contain_text("Stop it, or let it finish")


def reload_in_mid_run(notebook):
    run = notebook.view("fit", "run")
    before = last_step_drawn(run)

    notebook.reload()

    eventually(lambda: last_step_drawn(run) > before)
    expect_curve_to_grow(run)
    click(run, "Stop")
    expect_state(run, "stopped")
    assert notebook.printed_by("step") == f"stopped {last_step_drawn(run):.0f}"


def load_the_saved_weights(notebook):
    model = notebook.view("model", "graph")
    notebook.run("forget")

    click(model, "Load…")
    model.get_by_label("Name of the file").fill("absent.params")
    click(model, "Load")
    expect(model.get_by_role("alert")).to_contain_text("absent.params")
    click(model, "mine.params")
    click(model, "Load")

    expect(model.locator(".nbnn-success")).to_contain_text("Loaded 5,706 parameters from mine.params.")
    saved = nbnn.read_params(notebook.path.parent / "mine.params")
    assert float(notebook.printed_by("weights")) == saved["arg:dense1_weight"][0, 0]


def train_from_the_form(notebook):
    notebook.run("trainer")
    form, run = notebook.view("trainer", "trainer"), notebook.view("trainer", "run")

    form.get_by_label("Epochs").fill("a few")
    click(form, "Start")
    expect(form.get_by_role("alert")).to_have_text("Epochs must be a whole number, but got 'a few'.")
    form.get_by_label("Epochs").fill("3")
    form.get_by_label("Optimizer").select_option("sgd")
    click(form, "Start")

    expect(form.locator("pre")).to_have_text(
        'run_2 = model.fit( x, y, loss="cross_entropy", optimizer=nbnn.optimizers.SGD(0.01), '
        "batch_size=32, epochs=3, validation_split=0.1, ) run_2"
    )
    expect_state(run, "finished")
    assert last_step_drawn(run) == 3 * 41
    eventually(lambda: "image/png" in notebook.save()["trainer"][0]["data"])
    expect(form.get_by_label("Epochs")).to_have_value("3")
    expect_state(run, "finished")


def run_cells_again(notebook):
    before = notebook.printed_by("widgets")
    notebook.run("merge", "model", "fit", "fit")
    run = notebook.view("fit", "run")
    assert int(notebook.printed_by("widgets")) <= int(before)

    number = int(run.locator(".nbnn-bar .nbnn-title").inner_text().partition("#")[2])
    expect(run).to_contain_text(f"Queued behind reader #{number - 1}")
    notebook.run("merge", "model")
    click(run, f"Stop reader #{number - 1} and start where it started")
    expect_state(run, "running")
    notebook.run("fit")
    click(run, f"Stop reader #{number}")
    expect(run.get_by_text("Also active")).to_be_hidden()
    click(run, "Stop")
    expect_state(run, "stopped")
