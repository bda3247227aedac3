"""What the graph shows of a binary network, in a real JupyterLab. Screenshots are left in the temporary folder."""

from playwright.sync_api import expect

from tests.browser.lab import notebook_of
from tests.browser.test_graph_widget import IMPORTS, box

CELLS = {
    "show": f"""{IMPORTS}
x, y = np.random.default_rng(0).normal(size=(64, 8, 8, 1)), np.arange(64) % 4
layers = [L.Conv2D(32, 3), L.QActivation(name="sign"), L.QConv2D(32, 3, use_bias=False), L.BatchNormalization()]
layers += [L.QActivation(), L.Flatten(), L.QDense(125, "relu", False, name="wide"), L.QDense(4, bits=2, name="last")]
model = nbnn.Sequential([nbnn.Input((8, 8, 1)), *layers], seed=0)
model""",
    "pack": "model.pack()",
    "fit": 'run = model.fit(x, y, loss="cross_entropy", epochs=1_000_000)',
}


def test_boxes_show_bits_and_sizes_and_in_a_run_what_is_cancelled_and_flips(open_notebook, tmp_path):
    notebook = open_notebook(notebook_of(CELLS), "binary.ipynb")
    graph, packed = notebook.view("show", "graph"), notebook.view("pack", "graph")

    notebook.run("show", "pack", "fit")

    expect(box(graph, "last")).to_contain_text("2 bits")
    expect(box(graph, "wide")).to_contain_text("256 kB in float")
    expect(box(packed, "wide")).to_contain_text("8 kB packed")
    expect(box(graph, "sign")).to_contain_text("% cancelled")
    expect(box(graph, "wide")).to_contain_text("% flip")
    expect(graph).to_contain_text("cancelled gradients, sign flips")
    graph.screenshot(path=tmp_path / "training.png")
    packed.screenshot(path=tmp_path / "packed.png")
