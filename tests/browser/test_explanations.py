import re

from playwright.sync_api import expect

from tests.browser.lab import click, expect_state, notebook_of

CELLS = {
    "table": """
import nbnn
from nbnn import layers as L
from sklearn.datasets import load_digits, load_wine

wine = load_wine(as_frame=True)
x = wine.data.rename(columns={"proline": "<b>proline</b>"})
model = nbnn.Sequential([L.TableEncoder(x), L.Dense(16, activation="relu"), L.Dense(3)], seed=0)
model.fit(x, wine.target_names[wine.target], loss="cross_entropy", epochs=20, validation_split=0.2).wait()
""",
    "images": """
digits = load_digits()
layers = [L.Conv2D(16, 3, padding="same", activation="relu"), L.Conv2D(32, 3, padding="same", activation="relu")]
model = nbnn.Sequential([nbnn.Input((8, 8, 1)), *layers, L.GlobalMaxPooling2D(), L.Dense(10)], seed=0)
model.fit(digits.images / 16, digits.target, loss="cross_entropy", epochs=10, validation_split=0.2).wait()
""",
}


def examples_of(notebook, cell):
    notebook.run(cell)
    expect_state(run := notebook.view(cell, "run"), "finished")
    run.get_by_role("tab", name="Examples").click()
    return run.get_by_role("tabpanel", name="Examples")


def test_a_picked_row_shows_the_shares_of_its_columns_or_a_map_over_its_image(open_notebook, tmp_path):
    notebook = open_notebook(notebook_of(CELLS), "why.ipynb")

    examples = examples_of(notebook, "table")
    examples.get_by_label("Row", exact=True).fill("0")
    click(examples, "Why this answer?")
    why = examples.get_by_role("region", name="Why this answer")
    expect(why).to_contain_text("Row 0 is taken for class_0, with a probability of")
    expect(why.get_by_role("row", name="<b>proline</b>")).to_have_text(re.compile(r"1065\+0\.\d+"))
    examples.screenshot(path=tmp_path / "shares.png")

    examples = examples_of(notebook, "images")
    (worst := examples.get_by_role("button", name="loss").first).click()
    expect(examples.get_by_role("img", name="Class activation map")).to_be_visible()
    expect(worst).to_have_attribute("aria-pressed", "true")
    examples.screenshot(path=tmp_path / "map.png")
