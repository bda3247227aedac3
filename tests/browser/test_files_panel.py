"""The Files panel, in a real JupyterLab with its default limits."""

import filecmp

import numpy as np
from playwright.sync_api import expect

import nbnn
from tests.browser.lab import click, eventually, notebook_of

CELLS = {
    "model": "import nbnn\n\nmodel = nbnn.Sequential([nbnn.Input((4,)), nbnn.layers.Dense(3, name='fc')])\nmodel",
    "edit": "model['fc'].configure(units=5);",
    "bias": "print(model.get_params()['fc_bias'].tolist())",
}


def open_model(open_notebook):
    notebook = open_notebook(notebook_of(CELLS), "files.ipynb")
    notebook.run("model")
    return notebook, notebook.view("model", "graph")


def upload(view, path):
    with view.page.expect_file_chooser() as chooser:
        click(view, "Upload…")
    chooser.value.set_files(path)


def test_weights_are_saved_browsed_previewed_loaded_and_taken_back(open_notebook, tmp_path):
    notebook, view = open_model(open_notebook)
    (folder := notebook.path.parent / "<b>kept").mkdir()
    nbnn.write_params(mine := tmp_path / "mine.params", {"fc.bias": np.ones(3), "stray": np.ones(1)})

    click(view, "Save…")
    click(view, "<b>kept/")
    expect(view.get_by_role("navigation")).to_contain_text("<b>kept")
    for suffix in (".params", ".safetensors", ".nbnn"):
        view.get_by_label("Format").select_option(suffix)
        click(view, "Save")
        expect(view.get_by_role("button", name=f"weights{suffix}", exact=True)).to_be_visible()
    assert nbnn.load(folder / "weights.nbnn").count_params() == 15

    click(view, "Load…")
    click(view, "weights.safetensors")
    expect(view.locator(".nbnn-fit")).to_contain_text("fits the model.")
    upload(view, mine)
    expect(view.locator(".nbnn-fit summary")).to_have_text(["1 renamed", "1 missing", "1 unused"])
    view.screenshot(path=tmp_path / "preview.png")
    upload(view, mine)
    expect(view.get_by_text("mine.params already exists.")).to_be_visible()
    click(view, "Replace")
    click(view, "Load those that match")
    expect(view.locator(".nbnn-success")).to_contain_text("Loaded")
    assert notebook.printed_by("bias") == "[1.0, 1.0, 1.0]"

    click(view.locator(".nbnn-success"), "Undo")
    expect(view.locator(".nbnn-success")).to_contain_text("are back")
    assert notebook.printed_by("bias") == "[0.0, 0.0, 0.0]"


def test_a_preview_and_the_code_on_show_follow_an_edit(open_notebook):
    notebook, view = open_model(open_notebook)
    nbnn.write_params(notebook.path.with_name("wide.params"), {"fc_weight": np.ones((5, 4)), "fc_bias": np.ones(5)})
    click(view, "Copy code")
    click(view, "Load…")
    click(view, "wide.params")
    expect(view.locator(".nbnn-fit")).to_contain_text("does not fit")
    expect(view.locator(".nbnn-note pre")).to_contain_text("Dense(3")

    notebook.run("edit")

    expect(view.locator(".nbnn-fit")).to_contain_text("fits the model.")
    expect(view.locator(".nbnn-note pre")).to_contain_text("Dense(5")


def test_a_file_of_200_megabytes_goes_up_and_comes_down(open_notebook, tmp_path):
    notebook, view = open_model(open_notebook)
    folder, progress = notebook.path.parent, view.locator(".nbnn-transfer")
    nbnn.write_params(big := tmp_path / "big.params", {"w": np.random.default_rng(0).random(50_000_000, np.float32)})
    click(view, "Load…")
    before = set(folder.iterdir())

    upload(view, big)
    eventually(lambda: float(progress.locator("progress").get_attribute("value") or 0))
    click(progress, "Cancel")
    expect(progress).to_be_hidden()
    assert set(folder.iterdir()) == before

    upload(view, big)
    expect(progress).to_contain_text("of 200.0 MB")
    expect(view.locator(".nbnn-success")).to_contain_text("Uploaded big.params.")
    assert filecmp.cmp(big, folder / "big.params", shallow=False)

    with notebook.page.expect_download() as download:
        click(view, "Download big.params")
    assert download.value.suggested_filename == "big.params"
    assert filecmp.cmp(big, download.value.path(), shallow=False)
    for path in (big, folder / "big.params"):
        path.unlink()


# Once `cutAfter` large messages have gone out, all are lost for a while, and then the socket closes.
CUT = """
const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (data) {
  if (data.byteLength > 1e6 && window.cutAfter-- === 0) {
    window.isCut = true;
    setTimeout(() => { window.isCut = window.staysCut; this.close(); }, 2000);
  }
  if (!window.isCut) send.call(this, data);
};
"""


def test_an_upload_outlasts_a_cut_and_can_be_cancelled_during_one(open_notebook, page, tmp_path):
    page.add_init_script(CUT)
    notebook, view = open_model(open_notebook)
    (folder := notebook.path.parent / "outer/inner").mkdir(parents=True)
    (sent := tmp_path / "sent.bin").write_bytes(np.random.default_rng(0).bytes(14_000_000))
    click(view, "Save…")
    view.get_by_role("button", name="outer/").dblclick(delay=80)
    expect(view.get_by_role("button", name="inner/")).to_be_visible()

    page.evaluate("window.cutAfter = 1")
    upload(view, sent)
    expect(view.locator(".nbnn-transfer")).to_contain_text("the connection is cut", use_inner_text=True)
    view.screenshot(path=tmp_path / "cut.png")
    expect(view.get_by_role("button", name="sent.bin", exact=True)).to_be_visible()
    assert filecmp.cmp(sent, folder.parent / "sent.bin", shallow=False)

    page.evaluate("window.cutAfter = 1; window.staysCut = true")
    upload(view, sent.rename(sent.with_name("other.bin")))
    page.wait_for_function("window.isCut")
    click(view.locator(".nbnn-transfer"), "Cancel")
    expect(view.get_by_role("alert")).to_have_text("Uploading other.bin was cancelled.")
    expect(view.get_by_role("button", name="Upload…")).to_be_enabled()
