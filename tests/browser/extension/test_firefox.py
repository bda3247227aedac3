import nbformat

from tests.browser.extension.site import MODEL, endless_run
from tests.browser.firefox import firefox, firefox_tab
from tests.browser.lab import eventually, jupyter_lab, notebook_of
from tests.support import need

CELLS = {
    "model": f"{MODEL}model",
    "run": endless_run("first"),
    "evaluate": "print(*run.wait().model.evaluate(x, y))\nmodel.reset()",
    "wild": 'model.clone().fit(x, y, loss="cross_entropy", optimizer=nbnn.optimizers.Adam(1e3), epochs=8).wait()',
}
ENTER = "\ue007"


def test_a_model_is_shown_trained_steered_and_saved(installed, tmp_path):
    need(firefox(), "Firefox is not on PATH")
    (folder := tmp_path / "work").mkdir()
    nbformat.write(notebook_of(CELLS), folder / "a.ipynb")
    with (
        jupyter_lab(folder, tmp_path / "jupyter", installed) as (address, token),
        firefox_tab(tmp_path / "profile") as tab,
    ):
        tab.visit(f"{address}lab/tree/a.ipynb?token={token}")
        tab.click("body:not(:has(#jupyterlab-splash)) .jp-Cell .cm-content")
        tab.wait_for("#jp-main-statusbar", "(ipykernel) | Idle")
        tab.click(".lm-MenuBar-item", "Run")
        tab.click(".lm-Menu [data-command='runmenu:run-all']")

        tab.wait_for(".nbnn-graph", "% dead")
        tab.wait_for(".nbnn-run .nbnn-key", "constant guess")
        tab.wait_for(".jp-OutputArea", "Waiting for")
        tab.click(".nbnn-run button", "Pause")
        tab.wait_for(".nbnn-run .nbnn-state", "paused")
        tab.click(".nbnn-run [role=tab]", "Steer")
        tab.click(".nbnn-run [name=rate]")
        tab.type(f"0.025{ENTER}")
        tab.wait_for(".nbnn-pin-list", "Learning rate 0.025")
        tab.click(".nbnn-run button", "Resume")
        tab.wait_for(".nbnn-run .nbnn-state", "running")
        tab.click(".nbnn-run button", "Stop")
        tab.wait_for(".jp-OutputArea", "loss accuracy")

        tab.wait_for(".nbnn-verdict", "blown up")
        tab.picture(tmp_path / "firefox.png")
        tab.click(".nbnn-verdict button", "and go on")
        tab.wait_for(".nbnn-pin-list", "Rewound from step 128")
        tab.wait_for(".nbnn-state[data-broken=false]", "finished")
        tab.click(".nbnn-run button", "Save…")
        tab.click(".nbnn-run .nbnn-primary", "Save")
        eventually((folder / "weights.params").exists)
        assert [error for error in tab.errors if "blob:" in error or "nbnn" in error] == []
