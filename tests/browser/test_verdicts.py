"""What a run, a comparison and a sweep say of how they went. Screenshots are left in the test's temporary folder."""

import re

from playwright.sync_api import expect

from tests.browser.lab import click, expect_state, notebook_of

CELLS = {
    "data": """
import nbnn
import numpy as np
from nbnn import layers as L
from nbnn.optimizers import SGD, Adam
from sklearn.datasets import load_diabetes, load_digits

x, y = load_digits(return_X_y=True)
x, settings = x[:600] / 16, dict(y=y[:600], loss="cross_entropy", validation_split=0.25)

def net(inputs=64, outputs=10, units=32):
    return nbnn.Sequential([nbnn.Input((inputs,)), L.Dense(units, activation="relu"), L.Dense(outputs)], seed=0)
""",
    "wild": "wild = net().fit(x, optimizer=SGD(1000), epochs=8, **settings).wait()\nwild",
    "diverged": """
line = net(10, 1).fit(*load_diabetes(return_X_y=True), loss="mse", optimizer=SGD(10), epochs=30, scale_targets=False)
line
""",
    "overfitted": """
noisy = np.where(np.arange(600) % 4, y[:600], y[1:601])
long = net().fit(x, optimizer=Adam(0.01), epochs=60, **settings | {"y": noisy}).wait()
long
""",
    "compare": """
late = net().fit(x, optimizer=SGD(0.3), epochs=30, changes={200: {"learning_rate": 1e6}}, **settings)
nbnn.compare(wild, long, late)
""",
    "sweep": """
grid = {"units": [24, 32, 48], "learning_rate": [1e-4, 0.003, 0.01]}
nbnn.sweep(net, grid, x, epochs=24, seed=0, **settings).wait()
""",
    "find": 'net().find_learning_rate(x, y[:600], loss="cross_entropy")',
    "steps": "print(wild.total_steps)",
}


def test_each_verdict_has_its_line_and_its_button(open_notebook, tmp_path):
    notebook = open_notebook(notebook_of(CELLS), "verdicts.ipynb")

    def picture(cell, name=None):
        notebook.cell(cell).locator(".jp-OutputArea").screenshot(path=tmp_path / f"{name or cell}.png")

    notebook.run("data", "wild", "diverged", "overfitted")
    wild, diverged, overfitted = (notebook.view(cell, "run") for cell in ("wild", "diverged", "overfitted"))

    expect(wild.get_by_role("alert")).to_contain_text("The loss has blown up")
    expect(wild.locator(".nbnn-state")).to_have_attribute("data-broken", "true")
    expect(wild.locator(".nbnn-key").first).to_contain_text(re.compile(r"constant guess \(validation\) 2\.30"))
    expect(wild.get_by_label("Rate", exact=True)).to_have_value(re.compile(r"^0\.\d+$"))
    picture("wild")
    click(wild, "Rewind to step 0 and go on")
    expect(wild.locator(".nbnn-verdict")).to_contain_text("still improving")
    notebook.run("steps")
    picture("wild", "improving")
    wild.get_by_role("button", name="Add 4 epochs").dblclick()
    expect(wild.locator(".nbnn-pin-list")).to_contain_text("epoch 8 · step 120 Extended to step 180")
    expect_state(wild, "finished")
    assert notebook.printed_by("steps") == "180"

    rate = diverged.get_by_label("Rate", exact=True)
    expect(rate).to_have_value(re.compile(r"^0\.00\d+$"))
    expect(diverged).not_to_contain_text(re.compile(r"Infinity|run\.re"))
    picture("diverged")
    rate.fill("5")
    rate.press("Enter")
    expect(diverged.locator(".nbnn-pin-list")).to_contain_text("Learning rate 5")
    expect(rate).to_have_value(re.compile(r"^0\.00\d+$"))
    click(diverged, "Rewind to step 0 and go on")
    expect_state(diverged, "finished")
    expect(diverged.locator(".nbnn-state")).to_have_attribute("data-broken", "false")
    diverged.get_by_role("tab", name="Examples").click()
    expect(diverged).to_contain_text("Mean absolute error")
    picture("diverged", "regression")

    expect(overfitted.locator(".nbnn-verdict")).to_contain_text("overfitted since epoch")
    picture("overfitted")
    click(overfitted, "Restore the best")
    expect(overfitted.locator(".nbnn-verdict")).to_be_hidden()

    notebook.run("compare", "sweep", "find")
    comparison = notebook.view("compare", "comparison")
    expect(comparison.get_by_role("row", name="state")).to_contain_text(re.compile("blown up|diverged"))
    assert float(comparison.get_by_role("figure", name="loss", exact=True).get_attribute("data-highest")) < 10
    assert len(set(comparison.locator("thead th").all_inner_texts())) == 4
    expect(notebook.view("sweep", "leader")).to_contain_text("wins with the lowest val_loss")
    expect(notebook.cell("find").locator(".jp-OutputArea img")).to_be_visible()
    for cell in ("compare", "sweep", "find"):
        picture(cell)
