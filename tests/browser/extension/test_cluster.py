"""A sweep's view, while the workers of a real Dask cluster train the trials."""

from playwright.sync_api import expect

from tests.browser.extension.site import MODEL
from tests.browser.lab import click, expect_curve_to_grow, expect_state

CLUSTER = """
from pathlib import Path
from distributed import Client

client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False})
"""
SWEEP = """
def build():
    return nbnn.Sequential([nbnn.Input((8,)), L.Dense(16, "tanh"), L.Dense(2)])

def rest(run):
    Path(f"{os.getpid()}.pid").touch()
    time.sleep(0.05)

sweep = nbnn.sweep(build, {"learning_rate": [1e-7, 0.03]}, x, y, loss="cross_entropy", epochs=10**5, seed=0,
                   callbacks=rest, client=client)
sweep
"""
CELLS = {
    "sweep": MODEL + CLUSTER + SWEEP,
    "winner": "sweep.best_settings",
    "workers": 'print({int(each.stem) for each in Path().glob("*.pid")} == set(client.run(os.getpid).values()))',
    "close": "client.shutdown()",
}


def test_the_view_follows_trials_on_workers_and_stops_them_past_a_busy_cell(site, page):
    site.write_notebook("a.ipynb", CELLS)
    page.set_viewport_size({"width": 1300, "height": 2200})
    site.visit()
    notebook = site.open_notebook("a.ipynb")
    notebook.run("sweep")
    sweep = notebook.view("sweep", "sweep")

    expect(sweep.locator('tr[data-state="running"]')).to_have_count(2)
    expect(sweep.locator(".nbnn-leader")).to_contain_text("#1 leads")
    expect_curve_to_grow(sweep, "validation loss")
    notebook.start("winner")
    expect(notebook.cell("winner").locator(".jp-InputPrompt")).to_contain_text("*")
    site.picture("cluster")
    click(sweep, "Stop")

    expect_state(sweep, "stopped")
    expect(sweep.locator('tr[data-state="stopped"]')).to_have_count(2)
    expect(notebook.cell("winner")).to_contain_text("{'learning_rate': 0.03}")
    assert notebook.printed_by("workers") == "True"
    notebook.run("close")
