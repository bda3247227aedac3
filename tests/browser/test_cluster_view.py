"""The view of a run on real workers. A screenshot is left in the test's temporary folder."""

import re

from playwright.sync_api import expect

from tests.browser.lab import click, expect_curve_to_grow, expect_state, notebook_of
from tests.cluster.clusters import mpi_cluster

FIT = """
from distributed import Client
from tests.cluster.problems import FIT, convnet, pictures

convnet().fit(*pictures(64), **FIT | {{"steps": 10**7}}, client=Client("{}"))
"""


def test_it_shows_the_workers_and_the_share_of_exchanging(open_notebook, tmp_path):
    with mpi_cluster(2) as client:
        notebook = open_notebook(notebook_of({"fit": FIT.format(client.scheduler.address)}), "cluster.ipynb")
        notebook.run("fit")
        run = notebook.view("fit", "run")

        expect_curve_to_grow(run)
        expect(run.locator(".nbnn-small-print")).to_contain_text(f"Workers: {', '.join(sorted(client.nthreads()))}")
        expect(run.locator(".nbnn-small-print")).to_contain_text("exchange gradients by MPI")
        expect(run.locator(".nbnn-figures")).to_contain_text("2 \N{MULTIPLICATION SIGN} CPU, 1 thread")
        expect(run.get_by_text(re.compile(r"^\d+% of the time$"))).to_be_visible()
        run.screenshot(path=tmp_path / "cluster.png")
        click(run, "Stop")
        expect_state(run, "stopped")
