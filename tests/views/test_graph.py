import base64
import io
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import nbnn
from nbnn import layers as L
from nbnn import views
from nbnn.layers.merge_layer import MODES
from nbnn.views.graph.view import GraphView
from tests.views.pictures import shapes, texts


def still(subject):
    return views.mimebundle(subject)[0]["image/svg+xml"]


def test_every_edge_has_its_shape_and_every_layer_its_parameter_count():
    image = nbnn.Input((8, 8, 1), name="image")
    fine, wide = (L.Conv2D(n, size, padding="same", activation="relu")(image) for n, size in ((4, 3), (2, 5)))

    svg = still(nbnn.Model(image, L.Concatenate()([fine, wide])))

    assert shapes(svg) == [*["(batch, 8, 8, 1)"] * 2, "(batch, 8, 8, 4)", "(batch, 8, 8, 2)", "(batch, 8, 8, 6)"]
    assert texts(svg, "layer") == [
        ["image", "0 params", "Input float32"],
        ["conv1", "40 params", "Conv2D 4 · 3\N{MULTIPLICATION SIGN}3 · same · relu"],
        ["conv2", "52 params", "Conv2D 2 · 5\N{MULTIPLICATION SIGN}5 · same · relu"],
        ["a|b", "merge1", "0 params", "Merge concat · axis -1"],
    ]


def test_each_merge_mode_has_its_own_sign():
    x = nbnn.Input((3,))

    signs = {texts(still(nbnn.merge([x, x], mode=mode)), "layer")[-1][0] for mode in MODES}

    assert len(signs) == len(MODES)


def test_a_tensor_shows_what_leads_to_it_under_the_names_of_its_model():
    x = nbnn.Input((3,))
    left, right = L.Dense(2)(x), L.Dense(5)(x)
    model = nbnn.Model(x, [left, right])

    assert [lines[0] for lines in texts(still(right), "layer")] == ["input1", model.layers[-1].name]


def test_shared_frozen_and_nested_layers_are_marked():
    x, tower = nbnn.Input((3,)), nbnn.Sequential([L.Dense(3), L.ReLU()], trainable=False)

    _, first, second = texts(still(tower(tower(x))), "layer")

    assert first == second
    assert first[1:] == ["12 params", "Sequential of 2 layers", "shared \N{MULTIPLICATION SIGN}2", "frozen"]


@pytest.mark.parametrize(
    ("subject", "boxes"),
    [
        (L.Dense(3), 1),
        (L.Merge(), 1),
        (L.Merge([nbnn.Sequential([L.Dense(2, input_shape=(3,))]), L.Dense(2)]), 3),
        (nbnn.Sequential(), 0),
        (nbnn.Sequential([L.Dense(2), L.Dense(2)]), 2),
        (nbnn.Input((None, 2)), 1),
    ],
)
def test_unfinished_things_are_drawn_too(subject, boxes):
    assert len(texts(still(subject), "layer")) == boxes


def test_displaying_leaves_parameters_without_values(model, connect):
    views.mimebundle(model)
    connect(GraphView, model).view.still()

    assert [parameter.value for parameter in model.all_parameters()] == [None, None]


def test_the_still_is_also_a_png_and_text(model, capfd):
    data, metadata = views.mimebundle(model)

    assert Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).width == 2 * metadata["image/png"]["width"]
    assert data["text/plain"] == repr(model)
    assert capfd.readouterr() == ("", "")


def test_characters_that_xml_cannot_carry_are_replaced():
    assert texts(still(L.Dense(1, name="a\0b")), "layer")[0][0] == "a\N{REPLACEMENT CHARACTER}b"


def test_a_layer_redraws_when_it_is_connected(connect):
    layer = L.Dense(3)
    browser = connect(GraphView, layer)
    assert shapes(browser.state["drawing"]["svg"]) == ["?", "?"]

    layer(nbnn.Input((5,)))

    assert shapes(browser.state["drawing"]["svg"]) == ["(batch, 5)", "(batch, 3)"]


def test_many_added_layers_are_all_drawn_once_the_cell_ends(model, connect, capfd):
    browser = connect(GraphView, model)

    for _ in range(1100):
        model.add(L.ReLU())
    browser.view.edition()

    assert texts(browser.state["drawing"]["svg"], "layer")[-1][0] == "ReLU \N{MULTIPLICATION SIGN} 1,100"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("seed", range(20))
def test_boxes_never_overlap_in_a_tangled_graph(seed):
    random, tensors = np.random.default_rng(seed), [nbnn.Input((2,)) for _ in range(3)]
    for _ in range(25):
        parts = [tensors[i] for i in random.integers(len(tensors), size=random.integers(1, 5))]
        tensors.append(nbnn.merge(parts) if len(parts) > 1 else L.Dense(2)(parts))

    svg = ElementTree.fromstring(still(nbnn.Model(tensors[:3], tensors[-8:])))

    boxes = [group.find("{*}rect") for group in svg.iterfind("{*}g[@class='layer']")]
    x, y, width, height = (np.array([float(box.get(key)) for box in boxes]) for key in ("x", "y", "width", "height"))
    starts_before_end = (x[:, None] < x + width) & (y[:, None] < y + height)
    assert np.array_equal(starts_before_end & starts_before_end.T, np.eye(len(boxes)))
