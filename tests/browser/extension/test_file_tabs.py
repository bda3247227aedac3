import json
import shutil

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import nbnn
from nbnn import layers as L
from tests.browser.lab import choose_theme, click
from tests.formats.onnx import graphs
from tests.support import CORPUS, DATA

MARKUP = "<img src=x onerror=alert(1)>"


def small_model():
    image = nbnn.Input((3, 16, 16), name="image")
    branches = [
        L.Conv2D(16, size, padding="same", data_format="channels_first", name=name)(image)
        for name, size in (("fine", 3), ("wide", 5))
    ]
    joined = L.BatchNormalization()(L.Merge(mode="sum")(branches))
    return nbnn.Model(image, L.Dense(10, name="scores")(L.Flatten()(L.MaxPooling2D(2)(joined))), name="net", seed=0)


def cells_of(tab, name):
    return tab.locator("tbody tr").filter(has_text=name).locator("td")


def test_a_weight_file_is_searched_pictured_and_compared_without_a_kernel_or_a_download(site, page):
    arrays = {f"arg:{name}": array for name, array in small_model().get_params().items()}
    nbnn.write_params(site.folder / "a.params", arrays | {MARKUP: np.float32([-2, np.nan, 3, 0])})
    nbnn.write_params(site.folder / "b.params", arrays | {MARKUP: np.float32([2, np.nan, 3, 0])})
    shutil.copy(CORPUS / "params_damaged/cut_in_data.params", site.folder)
    whole = (site.folder / "a.params").read_bytes()
    site.visit()

    site.open("a.params")
    tab = page.locator(".nbnn-arrays")
    expect(cells_of(tab, MARKUP)).to_have_text([MARKUP, "4", "float32", "4", "16 B", "-2.000", "3.000", "1"])
    cells_of(tab, "wide_weight").first.click()
    expect(tab.get_by_role("img", name="Histogram")).to_be_visible()
    expect(tab.get_by_role("img", name="Heat map")).to_be_visible()
    site.picture("arrays")
    click(tab, "Values")
    expect(tab.locator("tbody tr").first).to_contain_text("scores_weight")
    tab.get_by_label("Find an array").fill("SCORES")
    expect(tab.locator("tbody tr")).to_have_count(2)
    tab.get_by_label("Find an array").clear()
    page.keyboard.press("ControlOrMeta+s")

    click(tab, "Compare with…")
    page.locator(".jp-Dialog").get_by_text("b.params").click()
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(cells_of(tab, MARKUP)).to_have_text([MARKUP, "1 (25%)", "4.000", "111%", "1 (25%)"])
    expect(cells_of(tab, "scores_bias").last).to_have_text("identical")
    choose_theme(page, "JupyterLab Dark")
    site.picture("compare")

    site.open("cut_in_data.params")
    expect(page.locator(".nbnn-unreadable")).to_contain_text("cut_in_data.params is not a valid .params file")
    assert site.kernels() == []
    assert [url for url in site.requests if ".params" in url and ("content=1" in url or "ada/files/" in url)] == []
    assert list(site.folder.glob(".ipynb_checkpoints/*")) == []
    assert (site.folder / "a.params").read_bytes() == whole


def test_a_symbol_file_asks_for_its_shape_and_opens_in_a_notebook(site, page):
    small_model().export_mxnet(site.folder / "net")
    symbol = json.loads((site.folder / "net-symbol.json").read_text())
    symbol["nodes"][0].pop("attrs", None)
    (site.folder / "net-symbol.json").write_text(json.dumps(symbol))
    (site.folder / "plain.json").write_text('{"a": 1}')
    small_model().save(site.folder / "whole.nbnn")
    site.visit()

    site.open("plain.json")
    expect(page.locator(".jp-RenderedJSON")).to_be_visible()
    site.open("whole.nbnn")
    click(page.locator(".nbnn-arrays"), "Graph")
    tab = page.locator(".nbnn-file-tab:visible .nbnn-graph")
    tab.locator("[data-key]").filter(has_text="wide").click()
    expect(tab.locator(".nbnn-inspector")).to_contain_text("Open the model in a notebook to edit it.")
    site.picture("graph")

    site.open("net-symbol.json")
    tab.get_by_label("Shape of image").fill("1, 3, 16, 16")
    site.picture("shapeless")
    click(tab, "Set shape")
    expect(tab.locator(".nbnn-viewport")).to_contain_text("1024")
    assert site.kernels() == []

    click(tab, "Open in notebook")
    call = 'nbnn.load("net-symbol.json", params="net-0000.params", input_shapes={"image": (1, 3, 16, 16)})'
    expect(page.locator(".jp-Notebook .cm-content")).to_contain_text(call)
    expect(page.locator("#jp-main-statusbar")).to_contain_text("(ipykernel) | Idle")
    site.command("Run All Cells")
    expect(page.locator(".jp-Notebook .nbnn-viewport")).to_contain_text("1024")


def test_onnx_and_keras_files_open_as_graphs(site, page):
    onnx.save(graphs.convolutional(), site.folder / "net.onnx")
    shutil.copy(DATA / "keras" / "3.16.keras", site.folder / "net.keras")
    site.visit()
    tab = page.locator(".nbnn-file-tab:visible .nbnn-graph")

    site.open("net.keras")
    expect(tab.locator(".nbnn-viewport")).to_contain_text("params")
    site.picture("keras")
    site.open("net.onnx")
    expect(tab.locator(".nbnn-viewport")).to_contain_text("Dense 3")
    site.picture("onnx")
    assert site.kernels() == []

    click(tab, "Open in notebook")
    expect(page.locator(".jp-Notebook .cm-content")).to_contain_text('nbnn.load("net.onnx")')


@pytest.mark.parametrize("app", ["notebook"])
def test_notebook_7_opens_weight_files(site, page):
    small_model().save(site.folder / "whole.nbnn")
    site.visit("tree")

    with page.context.expect_page() as opened:
        site.open("whole.nbnn")
    site.watch(opened.value)

    expect(cells_of(opened.value, "scores_bias").last).to_have_text("0")
    opened.value.screenshot(path=site.folder.parent / "notebook7.png")
