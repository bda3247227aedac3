"""A served folder, and the page that shows it."""

from contextlib import suppress

import nbformat
from playwright.sync_api import TimeoutError as BrowserTimeout
from playwright.sync_api import expect

from tests.browser.lab import Notebook, eventually, notebook_of

MODEL = """\
import os, time
import numpy as np
import nbnn
from nbnn import layers as L

x = np.random.default_rng(0).normal(size=(512, 8))
y = (x[:, 0] * x[:, 1] > 0).astype(int)
model = nbnn.Sequential([nbnn.Input((8,)), L.Dense(32, activation="relu"), L.Dense(2)], seed=0, device="cpu")
"""


def endless_run(name):
    """Its callback leaves the cores to the browser."""
    rest = "callbacks=[lambda run: time.sleep(0.05)]"
    return f'run = model.fit(x, y, loss="cross_entropy", epochs=10**4, name={name!r}, {rest})\nrun'


class Site:
    def __init__(self, page, folder, home, address, token):
        self.page, self.folder, self.home, self.address, self.token = page, folder, home, address, token
        self.errors, self.requests = [], []
        self.watch(page)

    def watch(self, page):
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("console", lambda line: line.type == "error" and self.errors.append(f"{line.text} {line.location}"))
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("request", lambda request: self.requests.append(request.url))

    def visit(self, route="lab"):
        self.page.goto(f"{self.address}{route}?token={self.token}")
        expect(self.page.locator("#main, #main-panel").first).to_be_visible()
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def open(self, name):
        self.page.locator(".jp-DirListing-item:visible").get_by_text(name, exact=True).dblclick()

    def write_notebook(self, name, cells):
        nbformat.write(notebook_of(cells), self.folder / name)

    def open_notebook(self, name):
        self.open(name)
        expect(self.current_tab).to_have_text(name)
        return Notebook(self.page, self.folder / name)

    @property
    def current_tab(self):
        return self.page.locator(".lm-DockPanel-tabBar .jp-mod-current")

    def command(self, label):
        """Through the palette, which closes if a document that has just opened takes the focus."""
        field = self.page.locator(".lm-CommandPalette-input")
        item = self.page.locator(".lm-CommandPalette-item.lm-mod-active").get_by_text(label, exact=True)

        def chosen():
            with suppress(BrowserTimeout):
                if not field.is_visible():
                    self.page.keyboard.press("ControlOrMeta+Shift+c")
                field.fill("", timeout=3000)
                field.fill(label, timeout=3000)
                item.wait_for(timeout=3000)
                field.press("Enter")
                return True
            return False

        eventually(chosen)

    def restart_kernel(self):
        """To its end: Jupyter's server hangs if it is stopped in the middle."""
        self.command("Restart Kernel…")
        with self.page.expect_response(lambda response: "/restart" in response.url):
            self.page.locator(".jp-Dialog .jp-mod-accept").click()

    def show_runs(self):
        """The palette may still close just before it gets the Enter key."""
        eventually(lambda: self.page.locator("#nbnn-runs").is_visible() or self.command("Show Runs"))

    def menu(self, title, *items):
        self.page.get_by_role("menuitem", name=title, exact=True).click()
        for item in items:
            self.page.locator(".lm-Menu").get_by_text(item, exact=True).click()

    def entry(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def kernels(self):
        return self.page.request.get(f"{self.address}api/kernels?token={self.token}").json()

    def picture(self, name):
        """For people to look at."""
        self.page.screenshot(path=self.folder.parent / f"{name}.png")
