"""Renews the manual's pictures. Run it as `python -m scripts.pictures [NAME ...]`, with the test extra and Chromium.

A picture that follows a sample shows what that sample displays in JupyterLab. The others have a scene below.
"""

import io
import os
import signal
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.browser.extension.site import Site
from tests.browser.lab import click, eventually, expect_state, jupyter_lab, last_step_drawn, open_page
from tests.browser.wheel import python_with_wheel
from tests.support import ROOT
from tests.test_docs import FENCE

IMAGES = ROOT / "docs" / "images"
DIGITS = """\
import os, time
from sklearn.datasets import load_digits
import nbnn
from nbnn import layers as L

digits = load_digits()
x, y = digits.images[..., None] / 16, digits.target
image = nbnn.Input((8, 8, 1), name="image")
fine = L.Conv2D(16, 3, padding="same", activation="relu", name="fine")(image)
wide = L.Conv2D(16, 5, padding="same", activation="relu", name="wide")(image)
both = L.Merge(mode="concat")([fine, wide])
model = nbnn.Model(image, L.Dense(10)(L.Flatten()(L.MaxPooling2D(2)(both))), seed=0)
"""
MODULE = """\
import torch, nbnn
from sklearn.datasets import load_digits
from torch import nn

class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.wide = nn.Conv2d(1, 8, 3, padding=1), nn.Conv2d(1, 8, 5, padding=2)
        self.head = nn.Linear(512, 10)

    def forward(self, image):
        return self.head((self.fine(image) + self.wide(image)).relu().flatten(1))

torch.manual_seed(0)
digits = load_digits()
x, y = torch.tensor(digits.images[:, None] / 16).float(), digits.target
model = nbnn.from_torch(Reader(), x[:2])
model
"""


def slow_run(name, epochs):
    """It rests after each epoch, so that it can be pictured while it runs."""
    settings = f"epochs={epochs}, validation_split=0.1, name={name!r}, callbacks=[lambda run: time.sleep(1)]"
    return f'run = model.fit(x, y, loss="cross_entropy", {settings})\nrun'


def samples():
    """By the name of each picture that directly follows a sample, that sample."""
    found = {}
    for page in sorted(IMAGES.parent.glob("*.md")):
        text = page.read_text("utf-8")
        for fence in FENCE.finditer(text):
            if text.startswith("\n\n![", fence.end()):
                found[Path(text[fence.end() :].split("](")[1].split(")")[0]).stem] = fence["code"]
    return found


def run_cell(site, name, code):
    site.write_notebook(f"{name}.ipynb", {"cell": code})
    site.page.locator('[data-command="filebrowser:refresh"]').click()
    notebook = site.open_notebook(f"{name}.ipynb")
    notebook.run("cell")
    return notebook.cell("cell").locator(".nbnn-card").first


def picture_of(part):
    part.page.mouse.move(0, 0)
    part.page.wait_for_timeout(2000)  # Views redraw once a second at the least.
    return Image.open(io.BytesIO(part.screenshot(style=".Toastify { display: none }"))).convert("RGB")


def at_rest(view):
    expect(view).to_be_visible()
    expect(view.locator(".nbnn-state", has_text="running")).to_have_count(0)
    return view


def layer(view, name):
    return view.locator(".layer").filter(has=view.page.locator(".name").get_by_text(name, exact=True))


def use_as_the_guide_says(name, view):
    """Gives the part to picture."""
    if name == "graph":
        layer(view, "conv1").click()
        click(view, "Values")
    elif name == "views":
        click(view, "Start")
        expect_state(view.page.locator(".jp-Notebook:visible .nbnn-run").first, "finished")
        return view.page.locator(".jp-Notebook:visible .jp-OutputArea-output").last
    elif name in ("images", "explanations"):
        view.get_by_role("tab", name="Examples").click()
        examples = view.get_by_role("tabpanel", name="Examples")
        expect(examples.locator(".nbnn-confusion")).to_be_visible()
        if name == "images":
            return examples
        examples.get_by_label("Row", exact=True).fill("0")
        click(examples, "Why this answer?")
        return examples.get_by_role("region", name="Why this answer")
    return view


def quickstart(site):
    fit = (
        'model.fit(x, y, loss="cross_entropy", optimizer=nbnn.optimizers.Adam(1e-5), epochs=5000, validation_split=0.1)'
    )
    site.write_notebook("reader.ipynb", {"model": MODULE, "run": fit})
    site.page.locator('[data-command="filebrowser:refresh"]').click()
    notebook = site.open_notebook("reader.ipynb")
    site.page.set_viewport_size({"width": 960, "height": 1500})  # Narrow, so that both are legible side by side.
    notebook.run("model")
    graph = picture_of(notebook.view("model", "graph"))
    site.page.set_viewport_size({"width": 1200, "height": 1500})
    notebook.run("run")
    view = notebook.view("run", "run")
    eventually(lambda: last_step_drawn(view) > 30_000)
    run = picture_of(view)
    both = Image.new("RGB", (graph.width + 16 + run.width, max(graph.height, run.height)), "white")
    both.paste(graph, (0, (both.height - graph.height) // 2))
    both.paste(run, (graph.width + 16, (both.height - run.height) // 2))
    return both


def shape_error(site):
    mistake = DIGITS.split("both =")[0].replace("Conv2D(16, 5", "Conv2D(8, 5") + "both = L.Add()([fine, wide])"
    view = run_cell(site, "mistake", mistake)
    expect(view.locator(".nbnn-remedy").first).to_be_visible()
    return picture_of(view)


def cluster(site):
    client = 'from dask.distributed import Client\nclient = Client(n_workers=2, dashboard_address="127.0.0.1:0")\n'
    fit = 'model.fit(x, y, loss="cross_entropy", batch_size=128, epochs=20, client=client).wait()'
    view = run_cell(site, "cluster", DIGITS + client + fit)
    view.wait_for(timeout=120_000)
    return picture_of(view)


def lab_runs(site):
    saving = "nbnn.training.run.autosave.SECONDS_BETWEEN_SAVES, nbnn.settings.runs_folder = 1, 'nbnn_runs'\n"
    run_cell(site, "overnight", f"{DIGITS}{saving}open('pid', 'w').write(str(os.getpid()))\n{slow_run('wide', 500)}")
    view = run_cell(site, "digits", DIGITS + slow_run("reader", 60))
    site.show_runs()
    eventually(lambda: any("nbnn.resume" in path.read_text() for path in site.home.glob("runtime/*/*/status.json")))
    os.kill(int((site.folder / "pid").read_text()), signal.SIGKILL)
    expect_state(site.entry("wide"), "kernel gone")
    site.page.locator(".jp-Dialog .jp-mod-accept").click()
    site.page.set_viewport_size({"width": 1200, "height": 720})
    view.scroll_into_view_if_needed()
    return picture_of(site.page.locator("#main"))


def open_saved_model(site):
    at_rest(
        run_cell(
            site, "save", f'{DIGITS}model.fit(x, y, loss="cross_entropy", epochs=10)\nmodel.save("digits.nbnn")\nmodel'
        )
    )
    site.page.locator('[data-command="filebrowser:refresh"]').click()
    site.page.set_viewport_size({"width": 1300, "height": 660})
    site.open("digits.nbnn")
    return site.page.locator(".nbnn-arrays")


def lab_arrays(site):
    tab = open_saved_model(site)
    tab.locator("tbody tr").filter(has_text="wide_weight").click()
    expect(tab.get_by_role("img", name="Heat map")).to_be_visible()
    return picture_of(site.page.locator("#jp-main-dock-panel"))


def lab_graph(site):
    click(open_saved_model(site), "Graph")
    layer(site.page.locator(".nbnn-file-tab:visible .nbnn-graph"), "wide").click()
    return picture_of(site.page.locator("#jp-main-dock-panel"))


# The sidebar comes first, before it has other runs to list.
SCENES = {
    scene.__name__.replace("_", "-"): scene
    for scene in (lab_runs, lab_arrays, lab_graph, quickstart, shape_error, cluster)
}


def take(site, name):
    site.page.set_viewport_size({"width": 1300, "height": 1500})
    site.visit(f"lab/workspaces/{name}")
    if name in SCENES:
        picture = SCENES[name](site)
    else:
        picture = picture_of(use_as_the_guide_says(name, at_rest(run_cell(site, name, samples()[name]))))
    picture.quantize(256, Image.Quantize.FASTOCTREE).save(IMAGES / f"{name}.png", optimize=True)
    site.page.goto("about:blank")
    for kernel in site.kernels():
        site.page.request.delete(f"{site.address}api/kernels/{kernel['id']}?token={site.token}")


def main():
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder, home = Path(scratch, "work"), Path(scratch, "jupyter")
        folder.mkdir()
        with jupyter_lab(folder, home, python_with_wheel(Path(scratch))) as (address, token):
            site = Site(open_page(playwright), folder, home, address, token)
            for name in sys.argv[1:] or [*SCENES, *samples()]:
                take(site, name)
                print(f"Wrote {name}.png", flush=True)


if __name__ == "__main__":
    main()
