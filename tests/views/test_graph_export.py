import base64
import json
from collections import Counter
from pathlib import Path

import matplotlib
import pygraphviz
import pytest
from PIL import Image, ImageDraw

import nbnn
from nbnn import layers as L
from nbnn.views.graph import fonts
from nbnn.views.graph.view import GraphView
from tests.support import real
from tests.views.pictures import TIMES, key_of, names, shapes, texts

AWKWARD_NAMES = ["<img src=x onerror=alert(1)>", 'a"b\\', "层 1", "&lt;\\N\\n", "<b>"]


def exported(model, path, **options):
    model.export_graph(path, **options)
    return path.read_text(encoding="utf-8")


def named_twice(name):
    """Both as a layer and as the heading of a nested model."""
    inner = nbnn.Sequential([L.Dense(1, name=name)], name=f"{name}s")
    return nbnn.Sequential([nbnn.Input((2,)), inner], name=f"the {name}")


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text_in_svg_and_dot(name, tmp_path):
    model = named_twice(name)

    svg, dot = (exported(model, tmp_path / file, unfold=True) for file in ("m.svg", "m.dot"))

    by_graphviz = pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")
    assert texts(svg, "layer")[1][0] == name
    assert texts(svg, "heading") == texts(by_graphviz, "cluster") == [[f"{name}s"]]
    assert name in [lines[0] for lines in texts(by_graphviz, "node") if lines]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_are_written_into_a_png_as_they_are_or_by_code_point(name, tmp_path, monkeypatch):
    written, write = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *given: written.append(given[2]) or write(*given))

    named_twice(name).export_graph(tmp_path / "m.png", unfold=True)

    assert name in "".join(written).replace("\\u5c42", "层")
    with Image.open(tmp_path / "m.png") as image:
        assert image.format == "PNG"


def test_a_png_takes_a_character_from_another_font_if_its_own_lacks_it(monkeypatch):
    other = str(Path(matplotlib.get_data_path()) / "fonts/ttf/STIXGeneral.ttf")
    monkeypatch.setattr(fonts, "_host_files", lambda: [other])
    monkeypatch.setattr(fonts, "_file_with", fonts._file_with.__wrapped__)

    runs = fonts.runs_of("é\N{MATHEMATICAL BOLD FRAKTUR CAPITAL A}层", 12, bold=False)

    assert [(text, font.path == other) for text, font in runs] == [
        ("é", False),
        ("\N{MATHEMATICAL BOLD FRAKTUR CAPITAL A}", True),
        ("\\u5c42", False),
    ]


def test_a_button_exports_what_the_call_does_with_the_same_parts_unfolded(connect, tmp_path):
    model = named_twice("inner")
    browser = connect(GraphView, model)
    browser.ask("unfold", key=key_of(browser, "inners"))

    for suffix in ("svg", "png", "dot"):
        model.export_graph(tmp_path / f"m.{suffix}", unfold=["inner"])
        outcome = browser.ask("export", format=suffix)

        assert outcome["name"] == f"the inner.{suffix}"
        assert base64.b64decode(outcome["base64"]) == (tmp_path / f"m.{suffix}").read_bytes()


def test_a_wrong_suffix_or_name_writes_nothing(model, tmp_path):
    with pytest.raises(ValueError, match=r"\.svg, \.png or \.dot"):
        model.export_graph(tmp_path / "m.pdf")
    with pytest.raises(ValueError, match="'absent'"):
        model.export_graph(tmp_path / "m.svg", unfold="absent")

    assert not list(tmp_path.iterdir())


def load_real(name):
    known = json.loads(real(f"graphs/{name}-shapes.json").read_text())
    return nbnn.load(real(f"graphs/{name}-symbol.json"), input_shapes=known["inputs"]), known


@pytest.mark.parametrize("name", ["resnet-152", "inceptionv3_ucf101"])
def test_every_edge_of_a_real_graph_is_drawn_with_the_shape_that_mxnet_infers(name, tmp_path):
    model, known = load_real(name)
    expected = {
        node: str((None, *shape[1:])).replace("None", "batch")
        for node, shape in (known["inputs"] | known["nodes"]).items()
    }

    svg, dot = (exported(model, tmp_path / file, unfold=True) for file in ("m.svg", "m.dot"))

    graph = pygraphviz.AGraph(string=dot)
    edges = [(edge[0].attr["label"].split("\\n")[0], edge.attr["label"].strip()) for edge in graph.edges()]
    # The Flatten before a FullyConnected is nbnn's own.
    assert {(node, shape) for node, shape in edges if not node.endswith("_flatten")} == set(expected.items())
    assert Counter(shapes(svg)) == Counter(shape for _, shape in edges)
    assert set(names(svg)) >= expected.keys()


def test_the_stages_of_a_resnet_fold_into_their_repeated_units(tmp_path):
    stages = [f"down to {size} {TIMES} {size}" for size in (56, 28, 14, 7)]
    shown = names(exported(load_real("resnet-152")[0], tmp_path / "m.svg", unfold=stages))

    # Its stages have 3, 8, 36 and 3 units, and the first of each changes the shape.
    assert [name for name in shown if TIMES in name] == [f"residual block {TIMES} {times}" for times in (2, 7, 35, 2)]


def test_the_modules_of_an_inception_fold_whole(tmp_path):
    stages = [f"down to {size} {TIMES} {size}" for size in (35, 17, 8)]
    shown = names(exported(load_real("inceptionv3_ucf101")[0], tmp_path / "m.svg", unfold=stages))

    assert {f"inception30_{module}" for module in ("A1", "B", "C4", "D", "E1")} <= set(shown)
