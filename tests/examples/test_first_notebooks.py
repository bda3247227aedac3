"""The example notebooks, run from top to bottom as nbconvert would."""

import os
from pathlib import Path

import nbformat
import pytest

from tests.support import EXAMPLES, need


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_are_stored_without_outputs(path):
    assert not any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells)


def test_the_quickstart_learns_the_digits_and_keeps_stills(execute, tmp_path):
    outputs = execute("01_quickstart.ipynb")

    accuracy = float(outputs["last"][0].text)
    assert accuracy > 0.95
    assert f"After load:  {accuracy:.1%}" in "".join(each.get("text", "") for each in outputs["save"])
    assert (tmp_path / "digits.params").exists()
    merge, model, run = (outputs[cell][0].data for cell in ("merge", "model", "fit"))
    assert "(batch, 8, 8, 32)" in merge["image/svg+xml"]
    assert "finished" in run["text/plain"]
    for data in (merge, model, run):
        assert {"application/vnd.jupyter.widget-view+json", "image/svg+xml", "image/png"} <= data.keys()


def need_fashion_mnist():
    folder = Path(os.environ.get("FASHION_MNIST_DIR") or "/usr/share/datasets/fashion-mnist")
    need(len(list(folder.glob("*-ubyte.gz"))) >= 4, "Fashion-MNIST is absent: see examples/02_fashion_mnist.ipynb")


def test_the_cnn_gets_nine_in_ten_of_fashion_mnist_right(execute):
    need_fashion_mnist()

    outputs = execute("02_fashion_mnist.ipynb")

    assert float(outputs["last"][0].text) >= 0.9


def test_the_binary_cnn_comes_within_three_points_of_its_float_twin(execute):
    need_fashion_mnist()

    outputs = execute("04_binary_networks.ipynb", "print(result['accuracy'], twin_result['accuracy'], agreeing)")

    binary, twin, agreeing = map(float, outputs["last"][0].text.split())
    assert binary >= max(0.89, twin - 0.03)
    assert agreeing == 10_000


def test_the_generator_learns_a_style_through_a_frozen_module(execute):
    frozen = "all((value == filters[name]).all() for name, value in judge.get_params().items())"
    outputs = execute("03_neural_style.ipynb", f"print(style_before, style_after, likeness, int({frozen}))")

    before, after, likeness, unchanged = map(float, outputs["last"][0].text.split())
    assert after < before / 5
    assert likeness > 0.5
    assert unchanged
    assert "image/png" in outputs["show"][-1].data
