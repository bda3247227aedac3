import json
from xml.etree import ElementTree

from PIL import Image
from playwright.sync_api import expect

from tests.browser.lab import click, eventually, notebook_of
from tests.support import real

NAMES = ["<img src=x onerror=alert(1)>", 'a"b\\', "层 1"]
IMPORTS = "import numpy as np\nimport nbnn\nfrom nbnn import layers as L\n"
MODEL = f"""{IMPORTS}
x, y = np.random.default_rng(0).normal(size=(64, 8, 8, 1)), np.arange(64) % 3
image = nbnn.Input((8, 8, 1), name="image")
fine, wide = (L.Conv2D(4, size, padding="same", activation="relu")(image) for size in (3, 5))
both = L.Merge(mode="sum", name="both")([fine, wide])
model = nbnn.Model(image, L.Dense(3)(L.Flatten()(both)), seed=0)
model.show(x)"""


def box(graph, name):
    return graph.locator(".layer").filter(has=graph.page.locator(".name").get_by_text(name, exact=True))


def enter(graph, label, text):
    field = graph.get_by_label(label, exact=True)
    field.fill(text)
    field.press("Enter")


def expect_in_sight(graph, part):
    def inside():
        inner, outer = part.bounding_box(), graph.locator(".nbnn-viewport").bounding_box()
        sides = (("x", "width"), ("y", "height"))
        return inner and all(0 <= inner[at] - outer[at] <= outer[size] - inner[size] for at, size in sides)

    eventually(inside)


def test_a_sequential_grows_on_screen_and_can_be_explored_and_exported(open_notebook):
    cells = {
        "show": f"{IMPORTS}model = nbnn.Sequential([nbnn.Input((4,))])\nmodel",
        "name": f"for name in {NAMES!r}:\n    model.add(L.Dense(3, name=name))",
        "grow": "for _ in range(300):\n    model.add(L.Dense(5))",
    }
    notebook = open_notebook(notebook_of(cells), "graph.ipynb")
    graph = notebook.view("show", "graph")

    notebook.run("show", "name")
    expect(graph.locator(".layer .name")).to_have_text(["input1", *NAMES])
    pan_and_zoom(graph)
    find_and_export_awkward_names(graph)

    notebook.run("grow")
    expect(graph.locator(".layer")).to_have_count(5)
    unfold_with_the_keyboard(graph)


def pan_and_zoom(graph):
    mouse, keyboard = graph.page.mouse, graph.page.keyboard

    def place():
        return eventually(graph.locator("svg").bounding_box)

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
    expect(graph.get_by_label("Inspector", exact=True), "A drag is no click.").to_be_hidden()
    click(graph, "Fit")
    assert place() == start


def find_and_export_awkward_names(graph):
    for name in NAMES:
        graph.get_by_label("Find a layer").fill(name)
        expect(graph.locator("[role=option] .nbnn-title")).to_have_text([name])
        graph.page.keyboard.press("Enter")
        expect(graph.locator(".nbnn-inspector .nbnn-title")).to_have_text(name)
    expect(graph.locator("img")).to_have_count(0)
    click(graph, "Close the inspector")

    files = {}
    for kind in ("SVG", "PNG", "DOT"):
        with graph.page.expect_download() as download:
            click(graph, kind)
        files[kind] = download.value.path()
    assert set(NAMES) < {text.text for text in ElementTree.parse(files["SVG"]).iterfind(".//{*}text")}
    assert NAMES[2] in files["DOT"].read_text(encoding="utf-8")
    with Image.open(files["PNG"]) as image:
        assert image.format == "PNG"


def unfold_with_the_keyboard(graph):
    keyboard, chosen = graph.page.keyboard, graph.locator("[aria-current] .name")
    graph.locator(".nbnn-viewport").focus()
    for _ in range(5):
        keyboard.press("ArrowDown")
    expect(chosen).to_have_text("Dense \N{MULTIPLICATION SIGN} 300")
    keyboard.press("Enter")
    expect(graph.locator(".heading")).to_have_count(1)

    keyboard.press("/")
    keyboard.type("dense250")
    keyboard.press("Enter")
    expect(chosen).to_have_text("dense250")
    expect_in_sight(graph, box(graph, "dense250"))
    click(graph, "Fit")
    expect_in_sight(graph, graph.locator(".layer").last)
    click(graph, "Fold all")
    expect(graph.locator(".layer")).to_have_count(5)


def test_a_model_is_inspected_edited_and_watched_in_both_themes_and_when_narrow(open_notebook):
    cells = {
        "show": MODEL,
        "again": "model",
        "fit": 'run = model.fit(x, y, loss="cross_entropy", steps=10**8)',
        "stop": "run.stop()",
    }
    notebook = open_notebook(notebook_of(cells), "editing.ipynb")
    graph, other = notebook.view("show", "graph"), notebook.view("again", "graph")
    notebook.run("show", "again")

    edit(graph, other)
    notebook.choose_theme("JupyterLab Dark")
    watch(notebook, graph, other)

    notebook.page.set_viewport_size({"width": 640, "height": 4400})
    inspector, viewport = graph.get_by_label("Inspector", exact=True), graph.locator(".nbnn-viewport")
    eventually(lambda: inspector.bounding_box()["y"] > viewport.bounding_box()["y"] + 100)
    assert graph.evaluate("card => card.scrollWidth <= card.clientWidth")


def edit(graph, other):
    graph.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    box(graph, "conv1").click()
    enter(graph, "filters", "6")
    expect(box(graph, "both")).to_contain_text("does not fit")
    expect(graph.locator(".shape tspan")).to_have_text(["6", "4"])
    expect(graph.get_by_label("filters")).to_have_value("4")
    expect(graph.locator(".nbnn-inspector .nbnn-reason")).to_contain_text("axis 3 differs")

    box(graph, "both").click()
    graph.get_by_label("mode", exact=True).select_option("concat")
    for each, rows in ((graph, 32), (other, "batch")):
        expect(each.locator(".shape").nth(4)).to_have_text(f"({rows}, 8, 8, 8)")
        expect(each.locator(".nbnn-note")).to_contain_text("Reset dense1_weight.")

    click(graph, "Copy code")
    expect(graph.locator(".nbnn-note .nbnn-code")).to_contain_text('mode="concat"')
    expect(graph.locator(".nbnn-script .nbnn-code")).to_have_text('both.layer.configure(mode="concat")')
    eventually(lambda: 'mode="concat"' in graph.page.evaluate("navigator.clipboard.readText()"))
    click(other, "Undo")
    expect(graph.get_by_label("mode", exact=True)).to_have_value("sum")

    graph.get_by_label("Colour by").select_option("time")
    expect(graph.locator(".readout").get_by_text("fused with").first).to_be_visible()


def watch(notebook, graph, other):
    box(graph, "conv1").click()
    notebook.run("fit")
    expect(graph.get_by_label("filters")).to_be_disabled()
    for each in (graph, other):
        expect(box(each, "conv1")).to_contain_text("% dead")
    picture, legend = graph.locator("svg").element_handle(), graph.locator(".nbnn-legend")
    expect(legend).not_to_have_text(legend.inner_text())
    assert picture.evaluate("svg => svg.isConnected"), "The figures change on the same drawing."

    notebook.run("stop")
    expect(graph.get_by_label("filters")).to_be_enabled()
    click(graph, "Values")
    click(graph, "Refresh")
    expect(graph.locator("figure b")).to_have_text(["activations", "weight", "bias"])
    expect(graph.locator("figure img")).to_have_count(2)


def test_a_mistake_is_drawn_under_its_traceback_though_nothing_was_displayed_before(open_notebook):
    source = f"{IMPORTS}x = nbnn.Input((4,))\nleft, right = L.Dense(64)(x), L.Dense(32)(x)\nnbnn.merge([left, right])"
    notebook = open_notebook(notebook_of({"wrong": source}), "mistake.ipynb")
    graph = notebook.view("wrong", "graph")

    notebook.run("wrong")

    expect(graph.locator(".shape tspan")).to_have_text(["64", "32"])
    expect(graph.locator(".nbnn-remedy").nth(2)).to_contain_text('mode="concat"')
    error, picture = notebook.save()["wrong"]
    assert error["ename"] == "ShapeError"
    assert "merge_layer.py" not in "".join(error["traceback"])
    assert "does not fit" in "".join(picture["data"]["image/svg+xml"])


def test_an_imported_resnet_gets_its_input_shape_from_the_form_and_unfolds(open_notebook):
    source = f"{IMPORTS}nbnn.load({str(real('graphs/resnet-152-symbol.json'))!r})"
    known = json.loads(real("graphs/resnet-152-shapes.json").read_text())["nodes"]
    notebook = open_notebook(notebook_of({"load": source}), "resnet.ipynb")
    graph = notebook.view("load", "graph")
    notebook.run("load")

    enter(graph, "Shape of data", "1, 3, 224, 224")
    expect(graph.locator(".shape").last).to_have_text(f"(batch, {known['softmax'][1]})")
    enter(graph, "Find a layer", "stage3_unit20_conv2")

    times = "\N{MULTIPLICATION SIGN}"
    headings = [f"down to 14 {times} 14", f"residual block {times} 35", "stage3_unit20"]
    expect(graph.locator(".heading .name")).to_have_text(headings)
    sizes = ", ".join(map(str, known["stage3_unit20_conv2"][1:]))
    expect(graph.locator(".nbnn-facts")).to_contain_text(f"output(batch, {sizes})")
    expect_in_sight(graph, box(graph, "stage3_unit20_conv2"))
    graph.locator(".nbnn-minimap").click(position={"x": 10, "y": 2})
    expect_in_sight(graph, box(graph, "data"))


def test_thirty_views_run_ten_times_leave_a_small_notebook_and_no_spare_widgets(open_notebook):
    cells = {
        "model": MODEL.removesuffix("model.show(x)"),
        "views": "for _ in range(30):\n    display(model)",
        # What JupyterLab would add to the file, if it were told to save the state of widgets.
        "state": "import json, ipywidgets\nstate = ipywidgets.Widget.get_manager_state(drop_defaults=True)['state']\n"
        "print(len(state), len(json.dumps(state)))",
    }
    notebook = open_notebook(notebook_of(cells), "many.ipynb")
    notebook.run("model")

    for _ in range(10):
        notebook.run("views")
        expect(notebook.view("views", "graph")).to_have_count(30)
    widgets, state_size = map(int, notebook.printed_by("state").split())
    notebook.save()

    # Each view has a second widget for its layout.
    assert widgets == 60
    assert notebook.path.stat().st_size < 2_000_000
    assert state_size < 2_000_000
