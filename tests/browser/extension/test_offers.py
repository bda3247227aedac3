"""Offered code, inserted and run in a notebook whose `model`, `run`, `x` and `y` are decoys."""

import subprocess

from playwright.sync_api import expect

from tests.browser.extension.site import MODEL
from tests.browser.lab import click, eventually, expect_state

SETUP = f"""{MODEL}
inputs, labels, net, run = x, y, model, "decoy"
x = y = model = "decoy"
"""
MISTAKE = """\
def block(x, filters):
    fine = L.Conv2D(16, 3, padding="same")(x)
    wide = L.Conv2D(filters, 5, padding="same")(x)
    return L.Merge(mode="sum")([fine, wide])

both = block(nbnn.Input((8, 8, 1)), 32)"""
LONG_RUN = """\
nbnn.training.run.autosave.SECONDS_BETWEEN_SAVES, nbnn.settings.runs_folder = 1, "nbnn_runs"
long = net.fit(inputs[:400], labels[:400], loss="cross_entropy", epochs=10**4, name="long",
               validation_data=(inputs[400:], labels[400:]), callbacks=[lambda run: time.sleep(0.05)])"""


def insert_and_run(page, offer, more=""):
    """Gives the new cell."""
    cells = page.locator(".jp-Notebook:visible .jp-Cell")
    count = cells.count()
    click(offer, "Insert as cell")
    expect(cells).to_have_count(count + 1)
    cell = page.locator(".jp-Notebook:visible .jp-Cell.jp-mod-active")
    cell.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+End")
    page.keyboard.insert_text(more)
    page.keyboard.press("ControlOrMeta+Enter")
    return cell


def test_tries_and_forks_are_compared_saved_and_exported_and_offered_code_runs(site, page, installed):
    page.set_viewport_size({"width": 1280, "height": 3400})
    cells = {"setup": SETUP, "form": "form = net.trainer(inputs[:400] / 2, labels[:400])\nform", "mistake": MISTAKE}
    site.write_notebook("a.ipynb", cells)
    site.visit()
    notebook = site.open_notebook("a.ipynb")
    notebook.run("setup", "form")
    form, run = notebook.view("form", "trainer"), notebook.view("form", "run").first
    expect(form.locator("pre")).to_contain_text("net.reset() run_2 = net.fit( inputs[:400] / 2, labels[:400],")

    form.get_by_label("Optimizer").select_option("sgd")
    form.get_by_label("Learning rate").fill("1000")
    form.get_by_role("button", name="Start").dblclick()
    expect(run.locator(".nbnn-progress")).to_be_visible()
    click(form, "Find")
    expect(form.locator("figcaption")).to_contain_text("Use a rate of")
    rate = form.get_by_label("Learning rate").input_value()
    expect(form.locator("pre")).to_contain_text(f"SGD({float(rate)})")
    form.screenshot(path=site.folder.parent / "found.png")
    click(form, "Start")
    expect(form.get_by_label("Try 2")).to_have_attribute("aria-pressed", "true")
    expect(form.get_by_label("Try 3")).to_have_count(0)
    expect_state(run, "finished")
    expect(notebook.view("form", "comparison")).to_contain_text("1000")
    notebook.cell("form").screenshot(path=site.folder.parent / "tries.png")

    run.get_by_text("Rewind", exact=True).first.click()
    run.locator("[name=step]").first.fill("20")
    click(run, "Fork")
    expect(run).to_contain_text("In Python it is form.run.forks[0].")
    form.get_by_label("Epochs").fill("7")
    eventually(lambda: all(each in str(notebook.save()["form"]) for each in ("fork 1", "SGD(1000.0)", "epochs=7")))
    export = [installed, "-m", "nbconvert", "--to=html", "--stdout", site.folder / "a.ipynb"]
    assert "SGD(1000.0)" in subprocess.run(export, check=True, capture_output=True, text=True).stdout

    site.show_runs()
    for name in ("sequential #2", "sequential #2 fork 1"):
        notebook.cell("setup").locator(".cm-content").click()
        click(site.entry(name), "a.ipynb")
        expect(notebook.cell("form")).to_contain_class("jp-mod-active")

    notebook.run("mistake")
    fix = notebook.cell("mistake").locator(".nbnn-remedy").filter(has_text="concat")
    notebook.view("mistake", "graph").screenshot(path=site.folder.parent / "fixes.png")
    expect(insert_and_run(page, fix, "\nprint(both.shape, x)")).to_contain_text("8, 8, 48) decoy")
    expect_state(insert_and_run(page, form).locator(".nbnn-run"), "finished")


def test_a_run_that_a_restart_cut_off_is_resumed_from_the_sidebar_of_its_renamed_notebook(site, page):
    site.write_notebook("a.ipynb", {"setup": SETUP, "long": LONG_RUN})
    site.visit()
    notebook = site.open_notebook("a.ipynb")
    notebook.run("setup", "long")
    site.show_runs()
    entry = site.entry("long")
    site.menu("File", "Rename Notebook…")
    page.locator(".jp-Dialog input").fill("b.ipynb")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(entry.locator(".nbnn-link")).to_have_text("b.ipynb")
    eventually(lambda: any("nbnn.resume" in each.read_text() for each in site.home.glob("runtime/*/*/status.json")))

    def restart():
        site.restart_kernel()
        expect_state(entry, "kernel gone")
        expect(entry).to_contain_text("Saved at step")

    restart()
    notebook.run("setup")
    site.picture("resume")
    cell = insert_and_run(page, entry, "\nprint(net is long.model, model, run)\nlong")
    expect(cell).to_contain_text("True decoy decoy")
    expect_state(cell.locator(".nbnn-run"), "running")
    expect(entry).to_have_count(1)
    restart()
