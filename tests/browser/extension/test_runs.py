import json
import os
import signal

import pytest
from playwright.sync_api import expect

from tests.browser.extension.site import MODEL, endless_run
from tests.browser.lab import Notebook, choose_theme, click, eventually, expect_state

SAVING = "nbnn.training.run.autosave.SECONDS_BETWEEN_SAVES, nbnn.settings.runs_folder = 1, 'nbnn_runs'\n"
BUSY = 'print("busy")\nwhile not os.path.exists("release"):\n    sum(range(10**5))'


def test_the_runs_of_two_kernels_are_listed_and_steered_while_a_cell_is_busy(site, page):
    site.write_notebook("a.ipynb", {"run": MODEL + endless_run("first <b>"), "busy": BUSY})
    site.write_notebook("b.ipynb", {"run": f"{MODEL}{SAVING}{endless_run('second')}", "pid": "os.getpid()"})
    site.visit()
    other = site.open_notebook("b.ipynb")
    other.run("run")
    pid = int(other.printed_by("pid"))
    notebook = site.open_notebook("a.ipynb")
    notebook.run("run")
    page.locator(".nbnn-status").get_by_text("2 runs").click()
    first, second, widget = site.entry("first <b>"), site.entry("second"), notebook.view("run", "run")
    expect_state(first, "running")
    expect_state(second, "running")

    notebook.start("busy")
    expect(notebook.cell("busy").locator(".jp-OutputArea")).to_contain_text("busy")
    click(widget, "Pause")
    expect_state(widget, "paused")
    expect_state(first, "paused")
    widget.get_by_text("Steer", exact=True).click()
    widget.locator("[name=rate]").fill("0.025")
    click(widget, "Set")
    expect(widget.locator(".nbnn-figures")).to_contain_text("0.025")
    click(first, "Resume")
    expect_state(widget, "running")
    site.picture("runs")
    # The widget's own Pause arrives only now, and must not act again.
    (site.folder / "release").touch()
    notebook.run("busy")
    expect_state(widget, "running")

    click(second, "b.ipynb")
    expect(site.current_tab).to_have_text("b.ipynb")
    click(first, "Stop")
    expect(page.locator(".jp-toast-message").filter(has_text='Run "first <b>" stopped')).to_be_visible()
    choose_theme(page, "JupyterLab Dark")

    (status,) = [path for path in site.home.glob("runtime/nbnn-*/*/status.json") if '"second"' in path.read_text()]
    eventually(lambda: "nbnn.resume" in status.read_text() and list(status.parent.glob("*.still")))
    site.command("Pause All Runs")
    expect_state(second, "paused")
    os.kill(pid, signal.SIGKILL)
    expect_state(second, "kernel gone")
    expect(second.locator("pre")).to_contain_text('run = nbnn.resume( "nbnn_runs/second-')
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(other.cell("run")).to_contain_text("the kernel that made this view is gone")
    expect(other.cell("run").locator(".jp-RenderedSVG img")).to_be_visible()
    site.picture("gone")
    click(second, "Dismiss")
    expect(second).to_have_count(0)
    assert {path.stat().st_mode & 0o077 for path in site.home.glob("runtime/nbnn-*/*/*.json*")} == {0}


def test_a_reopened_notebook_goes_live_or_else_shows_the_final_curves(site, page):
    site.write_notebook("a.ipynb", {"run": MODEL + endless_run("first")})
    site.visit()
    notebook = site.open_notebook("a.ipynb")
    notebook.run("run")
    notebook.reload()
    expect_state(notebook.view("run", "run"), "running")

    # The kernel's update of the output is lost on a page that was reloaded, so the extension has to fetch it.
    site.show_runs()
    click(site.entry("first"), "Stop")
    expect_state(notebook.view("run", "run"), "stopped")
    notebook.cell("run").locator(".cm-content").click()
    eventually(lambda: "stopped" in "".join(notebook.save()["run"][0]["data"]["text/plain"]))

    site.restart_kernel()
    for _ in range(2):
        expect(notebook.cell("run")).to_contain_text("the kernel that made this view is gone")
        expect(notebook.cell("run").locator(".jp-RenderedSVG img")).to_be_visible()
        expect(notebook.cell("run")).not_to_contain_text("model not found")
        site.picture("still")
        notebook.reload()


def test_a_failure_is_announced_and_a_restart_cuts_a_run_off(site, page):
    failing = 'model.clone().fit(x, y, loss="cross_entropy", steps=20, name="bad", callbacks=[lambda run: 1 / 0]);'
    site.write_notebook("a.ipynb", {"bad": MODEL + failing, "run": endless_run("first")})
    site.visit()
    notebook = site.open_notebook("a.ipynb")
    site.show_runs()

    notebook.start("bad")
    expect(page.locator(".jp-toast-message")).to_contain_text('Run "bad" failed')
    expect(site.entry("bad")).to_contain_text("division by zero")
    notebook.run("run")
    expect_state(site.entry("first"), "running")
    site.restart_kernel()

    expect_state(site.entry("first"), "kernel gone")
    expect(site.entry("first")).to_contain_text("cannot be resumed")


def test_the_launcher_makes_a_starter_notebook_that_runs_and_a_setting_silences_its_end(site, page):
    settings = site.home / "config/lab/user-settings/nbnn-lab/runs.jupyterlab-settings"
    settings.parent.mkdir()
    settings.write_text(json.dumps({"notifications": "failures"}))
    site.visit()

    page.locator(".jp-LauncherCard").get_by_text("nbnn Starter").click()
    expect(site.current_tab).to_have_text("Untitled.ipynb")
    Notebook(page, site.folder / "Untitled.ipynb")
    site.command("Run All Cells")
    site.show_runs()

    expect_state(page.locator(".nbnn-listed-run"), "finished")
    eventually((site.folder / "spirals.nbnn").exists)
    site.picture("starter")
    expect(page.locator(".jp-toast-message")).to_have_count(0)


@pytest.mark.parametrize("app", ["notebook"])
def test_notebook_7_lists_runs_and_steers_them_while_a_cell_is_busy(site, page):
    site.write_notebook("a.ipynb", {"run": MODEL + endless_run("first"), "wait": "run.wait();"})
    site.visit("notebooks/a.ipynb")
    expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute("data-status", "idle")

    # The indicator says idle too soon. Cells that are run then are dropped, or start a second kernel.
    def is_connected():
        kernels = page.request.get(f"{site.address}api/kernels?token={site.token}").json()
        return any(each["connections"] and each["execution_state"] == "idle" for each in kernels)

    eventually(is_connected)
    expect(page.locator(".jp-Toolbar-kernelName")).to_contain_text("Python 3")
    site.menu("Run", "Run All Cells")
    site.menu("View", "Left Sidebar", "Show Runs")
    expect_state(site.entry("first"), "running")
    site.picture("notebook7")
    click(page.locator(".nbnn-run"), "Stop")

    expect_state(site.entry("first"), "stopped")
