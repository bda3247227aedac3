"""The first screen fits a panel with legible text, and shows skips and sizes."""

from xml.etree import ElementTree

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.views.graph.view import GraphView
from tests.support import CORPUS
from tests.views.pictures import TIMES, drawn, groups, key_of, names, shapes, stressed, texts


def unet(depth):
    def block(x, filters):
        for _ in range(2):
            x = L.ReLU()(L.BatchNormalization()(L.Conv2D(filters, 3, padding="same", use_bias=False)(x)))
        return x

    picture = nbnn.Input((None, None, 1), name="picture")
    x, skips = block(picture, 2), []
    for level in range(depth):
        skips.append(x)
        x = block(L.MaxPooling2D(2)(x), 4 << level)
    for skip in reversed(skips):
        x = block(L.Concatenate()([L.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x), skip]), skip.shape[-1])
    return nbnn.Model(picture, L.Conv2D(3, 1)(x), device="reference")


def chain(length):
    return nbnn.Sequential([nbnn.Input((2,)), *(L.Dense(width) for width in range(3, 3 + length))])


def zoo(name):
    return nbnn.load(next((CORPUS / "zoo" / name).glob("*symbol.json")), input_shapes={"data": (1, 3, 224, 224)})


def modules():
    """Named as an import is, with a mask that all blocks read."""
    x = y = nbnn.Input((None, 8), name="x")
    mask = L.Rescaling(2, name="mask")(x)
    for block in range(4):
        for name in ("attention.query", "attention.output", "mlp.wide", "mlp.narrow"):
            y = L.Dense(8, name=f"net.blocks.{block}.{name}")(y)
        y = L.Multiply(name=f"net.blocks.{block}.masked")([y, mask])
    return nbnn.Model(x, L.Dense(2, name="head")(y))


def frames(svg):
    bodies = (each for group in groups(svg, "layer") for each in group if "body" in each.get("class", ""))
    return [[float(body.get(name)) for name in ("x", "y", "width", "height")] for body in bodies]


MODELS = {
    **{f"unet {depth}": lambda depth=depth: unet(depth) for depth in (2, 4, 6)},
    **{f"chain {length}": lambda length=length: chain(length) for length in (7, 12, 20, 33, 400)},
    **{
        name: lambda name=name: zoo(name) for name in ("densenet121", "mobilenetv2_1.0", "resnet18_v1", "squeezenet1.1")
    },
    "modules": modules,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_first_screen_fits_with_legible_text_and_no_box_on_another(connect, name):
    assert_fits(drawn(connect(GraphView, MODELS[name]())))


def assert_fits(svg):
    root, boxes = ElementTree.fromstring(svg), frames(svg)
    assert int(root.get("width")) <= 900
    assert int(root.get("height")) <= 620
    assert min(float(text.get("font-size")) for text in root.iterfind(".//{*}text")) >= 11
    for place, (x, y, width, height) in enumerate(boxes):
        assert min(x, y, int(root.get("width")) - x - width, int(root.get("height")) - y - height) >= 0
        assert not any(x < a + w and a < x + width and y < b + h and b < y + height for a, b, w, h in boxes[:place])


def test_a_unet_is_a_u_of_stages_with_level_skips_and_its_sizes_as_formulas(connect):
    svg = drawn(connect(GraphView, unet(3)))

    sizes = [f"h{part} {TIMES} w{part}" for part in ("", "/2", "/4", "/8")]
    down, up = [f"down to {each}" for each in sizes[1:]], [f"up to {each}" for each in sizes[2::-1]]
    assert names(svg) == ["picture", f"at {sizes[0]}", *down, *up]
    assert "(batch, h/2, w/2, 4)" in shapes(svg)
    tops = [top for _, top, _, _ in frames(svg)]
    assert tops[1:4] == pytest.approx(tops[:4:-1], abs=1)


def test_a_convolution_is_one_box_with_its_norm_and_activation_until_it_is_opened(connect):
    browser = connect(GraphView, unet(2))

    browser.ask("unfold", key=key_of(browser, f"at h {TIMES} w"))
    assert texts(drawn(browser), "layer")[1] == ["conv1", "26 params", f"Conv2D 2 · 3{TIMES}3 · same + norm + relu"]
    browser.ask("unfold", key=key_of(browser, "conv1"))
    assert names(drawn(browser))[1:5] == ["conv1", "bn1", "relu1", "conv2"]


def test_dotted_names_fold_by_module(connect):
    browser = connect(GraphView, modules())
    assert names(drawn(browser)) == ["x", "mask", f"net.blocks {TIMES} 4", "head"]

    browser.ask("unfold", key=key_of(browser, f"net.blocks {TIMES}"))

    assert [lines[0] for lines in texts(drawn(browser), "layer")][2:4] == ["attention", "mlp"]


def test_sizes_inside_a_nested_model_are_those_that_reach_it(connect):
    inner = nbnn.Sequential([nbnn.Input((None, None, 1)), L.MaxPooling2D(2), L.Conv2D(3, 1)], name="inner")
    browser = connect(GraphView, nbnn.Sequential([nbnn.Input((None, None, 1)), L.MaxPooling2D(2), inner]))

    browser.ask("unfold", key=key_of(browser, "inner"))

    assert shapes(drawn(browser))[2] == "(batch, h/4, w/4, 1)"


def test_a_sample_gives_real_sizes_and_a_preview_for_each_box(connect):
    browser = connect(GraphView, unet(2), [np.ones((3, 8, 12, 1), np.float32)])

    assert {"(3, 8, 12, 1)", "(3, 2, 3, 8)", "(3, 8, 12, 3)"} <= set(shapes(drawn(browser)))
    browser.wait_until(lambda: len(browser.state["status"]["previews"]) == len(names(drawn(browser))))


def test_search_gives_every_match_and_knows_the_families(connect):
    found = connect(GraphView, zoo("resnet18_v1")).ask("find", query="Convolution")

    assert len(found["matches"]) == found["total"] >= 20


@pytest.mark.parametrize("join", [lambda a, b: a + b, lambda a, b: L.Add()([a, b])])
def test_every_axis_that_differs_is_marked(connect, join):
    x = nbnn.Input((8, 8, 2))
    with pytest.raises(nbnn.ShapeError, match="axes 1, 2 and 3 differ") as caught:
        join(x, L.Conv2D(5, 2, strides=2)(x))

    assert stressed(drawn(connect(GraphView, caught.value))) == ["8", "8", "2", "4", "4", "5"]


@pytest.mark.parametrize(
    ("kind", "settings", "stack"),
    [
        ("BertModel", {"intermediate_size": 8}, "encoder.layer"),
        ("GPT2LMHeadModel", {"use_cache": False, "bos_token_id": 0, "eos_token_id": 0}, "transformer.h"),
        ("ViTModel", {"intermediate_size": 8, "image_size": 8, "patch_size": 4}, "layer"),
    ],
)
def test_an_imported_transformer_shows_its_stack_of_blocks(connect, kind, settings, stack):
    import torch
    import transformers

    made = getattr(transformers, kind)
    sizes = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
    ids = torch.ones(2, 5, dtype=torch.long)
    example = torch.ones(2, 3, 8, 8) if kind == "ViTModel" else {"input_ids": ids, "attention_mask": ids.clone()}
    model = nbnn.from_torch(made(made.config_class(**sizes, **settings)), example)

    svg = drawn(connect(GraphView, model))

    assert_fits(svg)
    assert any(stack in name and name.endswith(f"{TIMES} 3") for name in names(svg))


def test_the_check_of_an_imported_modules_sizes_shows_no_formulas(connect):
    torch = pytest.importorskip("torch")
    model = nbnn.from_torch(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3)), torch.ones(2, 3, 16, 16))

    assert ["input_sizes", "0 params", "require"] in texts(drawn(connect(GraphView, model)), "layer")
