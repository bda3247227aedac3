from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tests.browser.lab import eventually

NAMES = ["<img src=x onerror=alert(1)>", 'a"b\\', "层 1"]
CELLS = {
    "show": "import nbnn\n\nmodel = nbnn.Sequential([nbnn.Input((4,))])\nmodel",
    "name": f"for name in {NAMES!r}:\n    model.add(nbnn.layers.Dense(3, name=name))",
    "grow": "for _ in range(300):\n    model.add(nbnn.layers.Dense(3))",
}


def test_a_sequential_grows_on_screen_and_can_be_explored(open_notebook):
    cells = [new_code_cell(source, id=name) for name, source in CELLS.items()]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = open_notebook(new_notebook(cells=cells, metadata=kernel), "graph.ipynb")
    graph, mouse, keyboard = notebook.view("show", "graph"), notebook.page.mouse, notebook.page.keyboard

    def place():
        return eventually(graph.locator("svg").bounding_box)

    notebook.run("show", "name")
    expect(graph.locator(".layer text[font-weight]")).to_have_text(["input1", *NAMES])
    expect(graph.locator("img")).to_have_count(0)

    graph.locator(".nbnn-viewport").hover()
    start = place()
    mouse.wheel(0, -100)
    keyboard.down("Control")
    mouse.wheel(0, -100)
    keyboard.up("Control")
    eventually(lambda: place()["width"] > start["width"])
    assert round(place()["width"] / start["width"], 2) == 1.3, "Only the wheel with Ctrl zooms."

    zoomed = place()
    mouse.down()
    mouse.move(start["x"] + start["width"] / 2 + 80, start["y"] + start["height"] / 2)
    mouse.up()
    eventually(lambda: abs(place()["x"] - zoomed["x"] - 80) < 2)
    graph.get_by_role("button", name="Fit").click()
    assert place() == start

    notebook.run("grow")
    expect(graph.locator(".layer")).to_have_count(304)
    graph.get_by_role("button", name="Fit").click()
    assert place()["height"] <= graph.locator(".nbnn-viewport").bounding_box()["height"] + 1
