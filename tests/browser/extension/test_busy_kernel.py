from playwright.sync_api import expect

from tests.browser.extension.site import MODEL, endless_run
from tests.browser.lab import click, eventually, expect_curve_to_grow, expect_state

SWEEP = """
build = lambda: nbnn.Sequential([nbnn.Input((8,)), L.Dense(2)])
rest = [lambda run: time.sleep(0.05)]
sweep = nbnn.sweep(build, {"learning_rate": [0.1, 0.01]}, x, y, loss="cross_entropy", epochs=10**4, workers=1,
                   callbacks=rest)
sweep
"""
CELLS = {
    "run": MODEL + endless_run("first"),
    "evaluate": 'print("waiting")\nmodel.evaluate(x, y)\nmodel.reset()',
    "sweep": SWEEP,
    "winner": 'print("waiting")\nsweep.best_settings',
    "useless": 'model.fit(x, y, loss="cross_entropy", optimizer=nbnn.optimizers.Adam(1e3), name="wild").wait();',
}


def start_waiting(notebook, cell):
    notebook.start(cell)
    expect(notebook.cell(cell).locator(".jp-OutputArea")).to_contain_text("waiting")


def test_runs_and_sweeps_are_shown_and_stopped_while_a_cell_waits_for_them(site, page):
    site.write_notebook("a.ipynb", CELLS)
    page.set_viewport_size({"width": 1300, "height": 2200})
    site.visit()
    notebook = site.open_notebook("a.ipynb")
    notebook.run("run")
    start_waiting(notebook, "evaluate")
    run = notebook.view("run", "run")

    notebook.save()
    page.reload()

    expect_curve_to_grow(run)
    run.get_by_role("tab", name="Steer").click()
    run.get_by_label("Learning rate").first.fill("0.025")
    click(run, "Set")
    expect(run.locator(".nbnn-figures")).to_contain_text("0.025")
    click(run, "Add")
    expect(run.get_by_role("alert")).to_contain_text("until the running cell has ended")
    expect(page.locator("#jp-main-statusbar")).not_to_contain_text("Idle")
    site.picture("reloaded")
    click(run, "Stop")
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    expect_state(run, "stopped")

    def shows_the_rate_in_its_code():
        """The real view takes the stand-in's place at any moment now, and has no tab open."""
        if (tab := run.get_by_role("tab", name="Code")).get_attribute("aria-selected") != "true":
            tab.click()
        return "0.025" in "".join(run.locator("pre").all_text_contents())

    eventually(shows_the_rate_in_its_code)

    notebook.run("sweep")
    notebook.run("sweep")
    site.show_runs()
    start_waiting(notebook, "winner")
    sweep = notebook.view("sweep", "sweep")
    expect(sweep.locator(".nbnn-others")).to_contain_text("sweep #1")
    expect(sweep.locator(".nbnn-leader")).to_contain_text("#0 leads")
    site.picture("sweeps")
    click(site.entry("sweep #1"), "Stop")
    expect_state(site.entry("sweep #1"), "stopped")
    click(sweep, "Stop")
    expect(notebook.cell("winner")).to_contain_text("{'learning_rate': 0.1}")
    expect(sweep.get_by_role("row", name="#1")).to_contain_text("skipped")

    notebook.run("useless")
    expect(page.locator(".jp-toast-message").filter(has_text='"wild"')).to_contain_text(
        "in a.ipynb. The loss has blown"
    )
    expect(site.entry("wild")).to_have_attribute("data-broken", "true")
    site.picture("useless")
