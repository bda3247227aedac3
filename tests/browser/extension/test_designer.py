"""Building a model in its graph, without a line of layer code."""

import nbformat
import numpy as np
from playwright.sync_api import expect

from tests.browser.extension.site import MODEL
from tests.browser.lab import Notebook, click, expect_state


def box(view, name):
    return view.locator(".layer").filter(has=view.page.locator(".name").get_by_text(name, exact=True))


def choose(view, typed, result):
    view.get_by_label("Search the palette").fill(typed)
    view.page.keyboard.press("Enter")
    expect(view.locator(".nbnn-inspector .nbnn-title")).to_have_text(result)


def test_the_two_branch_model_is_built_trained_and_made_again_by_run_all(site, page):
    page.set_viewport_size({"width": 1400, "height": 2200})
    site.visit()
    page.locator(".jp-LauncherCard").get_by_text("nbnn Designer").click()
    expect(site.current_tab).to_have_text("Untitled.ipynb")
    notebook = Notebook(page, site.folder / "Untitled.ipynb")
    notebook.run("data", "model")
    view = notebook.view("model", "graph")

    box(view, "image").click()
    click(view, "Insert after")
    expect(view.get_by_role("listbox").get_by_role("option").first).to_be_visible()
    site.picture("palette")
    choose(view, "conv2d(", "conv1")
    box(view, "image").click()
    click(view, "Branch")
    choose(view, 'Conv2D(16, 5, padding="same", activation="relu")', "conv2")
    expect(view.get_by_text("not joined yet")).to_be_visible()
    box(view, "conv2").drag_to(box(view, "conv1"))
    site.picture("merging")
    choose(view, "concat", "merge1")
    page.keyboard.press("i")
    choose(view, "maxpool", "pool1")
    page.keyboard.press("i")
    choose(view, "Dense(10)", "dense1")
    view.locator(".shape").get_by_text("(batch, 4, 4, 32)").click()
    choose(view, "flat", "flatten1")
    page.keyboard.press("ControlOrMeta+z")
    expect(box(view, "flatten1")).to_have_count(0)
    click(view, "Redo")
    expect(view.locator(".shape").last).to_have_text("(batch, 10)")

    cells = page.locator(".jp-Notebook .jp-CodeCell")
    expect(cells.nth(2)).to_contain_text('model.insert(L.Flatten(name="flatten1")')
    cells.last.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+Enter")
    click(form := page.locator(".nbnn-trainer"), "Start")
    expect_state(page.locator(".jp-Notebook .nbnn-run").first, "finished")
    expect(form).to_be_visible()
    site.picture("designer")
    notebook.save()
    sources = [cell.source for cell in nbformat.read(notebook.path, 4).cells if cell.cell_type == "code"]
    exec("\n".join(sources[:-1]), scope := {})
    assert scope["model"].count_params() == 160 + 416 + 5130
    assert scope["model"].predict(np.zeros((1, 8, 8, 1))).shape == (1, 10)

    click(view, "Open in a tab")
    expect(page.locator(".jp-LinkedOutputView .layer")).to_have_count(7)


def test_edits_in_two_views_of_a_model_reach_the_notebook_in_their_order(site, page):
    page.set_viewport_size({"width": 1400, "height": 2600})
    site.write_notebook("two.ipynb", {"upper": f"{MODEL}model", "lower": "model"})
    site.visit()
    site.open_notebook("two.ipynb").run("upper", "lower")
    upper, lower = (page.locator(".jp-Notebook .nbnn-graph").nth(place) for place in (0, 1))
    cells = page.locator(".jp-Notebook .cm-content")

    box(lower, "dense1").click()
    page.keyboard.press("i")
    choose(lower, "Dropout(0.5)", "dropout1")
    box(upper, "dropout1").click()
    click(upper, "Remove")
    expect(cells).to_contain_text(["Sequential", "model", "model.insert(L.Dropout", 'model.remove("dropout1")'])

    click(upper, "Undo")
    expect(cells).to_have_count(3)
    click(upper, "Undo")
    expect(cells).to_have_count(2)
