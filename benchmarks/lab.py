"""Times the JupyterLab extension in Chromium: the table of a 1 GB file, and clicks while a cell is busy."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import expect, sync_playwright

import nbnn

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.browser.extension.site import MODEL, Site
from tests.browser.lab import click, expect_state, jupyter_lab, open_page
from tests.browser.wheel import python_with_wheel

CLICKS = 10
RUN = 'run = model.fit(x, y, loss="cross_entropy", steps=10**9)\nrun'
CELLS = {"a loop of Python": "while run.state != 'stopped': pass", "waiting for the run": "run.wait()"}

# In the page, so that Playwright's own delays do not count.
STOPWATCH = """([event, selector, text]) => {
  window.stopwatch = new Promise((done) => addEventListener(event, ({ timeStamp }) => {
    const look = () => document.querySelector(selector)?.textContent.match(text)
      ? done(performance.now() - timeStamp) : setTimeout(look, 1);
    look();
    setTimeout(done, 10000, NaN);
  }, { capture: true, once: true }));
}"""


def milliseconds(page, event, action, selector, text):
    """From the event that `action` causes until the element shows the text."""
    page.evaluate(STOPWATCH, [event, selector, text])
    action()
    return page.evaluate("window.stopwatch")


def time_table(site):
    start = time.perf_counter()
    first = milliseconds(site.page, "dblclick", lambda: site.open("large.params"), ".nbnn-arrays tbody", "weight")
    expect(site.page.locator(".nbnn-arrays td").last).to_have_text("0")
    print(f"1 GB file: table in {first:.0f} ms, all ranges in {time.perf_counter() - start:.1f} s")


def time_clicks(site, cell):
    page, notebook = site.page, site.open_notebook(f"{cell}.ipynb")
    notebook.run("run")
    view = notebook.view("run", "run")
    expect_state(view, "running")
    notebook.start("busy")
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Busy")
    badge = f"#{page.locator('.jp-Notebook:visible').get_attribute('id')} .nbnn-state"
    times = []
    for _ in range(CLICKS):
        times.append(milliseconds(page, "click", lambda: click(view, "Pause"), badge, "paused"))
        times.append(milliseconds(page, "click", lambda: click(view, "Resume"), badge, "running"))
    times.append(milliseconds(page, "click", lambda: click(view, "Stop"), badge, "stopped"))
    print(f"{cell}: click to new state in {statistics.median(times):.0f} ms (median), {max(times):.0f} ms at most")


def main():
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        top = Path(temporary)
        folder = top / "work"
        folder.mkdir()
        weight = np.random.default_rng(0).standard_normal((1000, 1000), np.float32)
        nbnn.write_params(folder / "large.params", {f"layer{place}_weight": weight for place in range(250)})
        page = open_page(playwright)
        page.set_viewport_size({"width": 1300, "height": 1100})
        python = python_with_wheel(top)
        with jupyter_lab(folder, top / "jupyter", python, options=["--log-level=ERROR"]) as (address, token):
            site = Site(page, folder, top / "jupyter", address, token)
            for name, source in CELLS.items():
                site.write_notebook(f"{name}.ipynb", {"run": MODEL + RUN, "busy": source})
            site.visit()
            time_table(site)
            for name in CELLS:
                time_clicks(site, name)


if __name__ == "__main__":
    main()
