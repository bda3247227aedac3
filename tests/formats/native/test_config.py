import json
import random
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbnn
from nbnn import FormatError, Input, Sequential, from_config
from nbnn import layers as L
from nbnn.backends.selection import choose
from tests.formats import models
from tests.formats.models import EVERY_MODEL, assert_same

REFERENCE = choose("reference").device

LAYERS = [
    {"index": 0, "class": "Conv2D", "filters": 4, "kernel_size": 5, "activation": "relu"},
    {"index": 1, "class": "MaxPooling2D"},
    {"index": 2, "class": "Flatten"},
    {"index": 3, "class": "Dense", "settings": {"units": 10}},
]
SHAPES = {"conv1_weight": (4, 1, 5, 5), "conv1_bias": (4,), "dense1_weight": (10, 4 * 12 * 12), "dense1_bias": (10,)}


def shapes_of(model):
    return {name: value.shape for name, value in model.get_params().items()}


@pytest.mark.parametrize("make", EVERY_MODEL)
def test_every_model_round_trips_through_json_in_any_order(make):
    model = make()
    text = json.dumps(model.to_config(), allow_nan=False)
    config = json.loads(text)
    assert config == model.to_config()
    random.Random(0).shuffle(config["layers"])

    other = from_config(config)

    assert other.to_config() == json.loads(text)
    assert_same(REFERENCE, model, other)


def test_a_config_is_short_and_draws_no_weights():
    model = Sequential([Input((4,)), L.Dropout(0.5, name="noise"), L.Dense(2)], seed=7)

    config = model.to_config()

    assert {**config, "layers": config["layers"][:1]} == {
        "format": "nbnn",
        "version": 2,
        "class": "Sequential",
        "seed": 7,
        "input_shape": [4],
        "layers": [
            {
                "index": 0,
                "class": "Dropout",
                "name": "noise",
                "settings": {"rate": 0.5},
            }
        ],
    }
    assert all(parameter.value is None for parameter in model.all_parameters())


def test_sharing_and_branches_are_kept():
    makers = (models.shared_and_nested, models.towers, models.shared_parameters)
    nested, towers, tied = (from_config(make().to_config()) for make in makers)

    assert nested["dense1"] in nested["encoder"].layers
    assert nested["dense1"] in nested["sequential1"].layers
    assert towers["merge1"].layers == [towers["sequential1"]] * 2
    assert tied["dense1"].own_parameters["weight"] is tied["dense2"].own_parameters["weight"]


def test_a_sequential_without_an_input_round_trips():
    other = from_config(Sequential([L.Dense(3), L.Dense(2)]).to_config())

    assert other(Input((5,))).shape == (None, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: from_config("28,28,1", {json.dumps(each) for each in LAYERS}),
        lambda: from_config((28, 28, 1), tuple(reversed(LAYERS))),
        lambda: from_config(LAYERS[::-1], "28, 28, 1"),
        lambda: from_config(LAYERS[::-1], input_shape=[28, 28, 1]),
        lambda: from_config(input_shape="28,28,1", layers=frozenset(map(json.dumps, LAYERS))),
        lambda: from_config({"input_shape": "28,28,1", "layers": LAYERS[::-1]}),
        lambda: from_config("\ufeff" + json.dumps({"input_shape": [28, 28, 1], "layers": LAYERS})),
        lambda: from_config("28,28,1", from_config("9,9,1", LAYERS).to_config()["layers"]),
    ],
)
def test_an_input_shape_and_unordered_layers_make_a_model(make):
    model = make()

    assert [type(layer) for layer in model.layers] == [L.Conv2D, L.MaxPooling2D, L.Flatten, L.Dense]
    assert shapes_of(model) == SHAPES


def test_the_seed_decides_the_first_weights():
    by_hand = Sequential([Input("28,28,1"), L.Conv2D(4, 5), L.MaxPooling2D(), L.Flatten(), L.Dense(10)], seed=3)

    np.testing.assert_equal(from_config("28,28,1", LAYERS, seed=3).get_params(), by_hand.get_params())


def test_the_layers_of_a_graph_take_another_input_shape():
    x = Input((3,))
    layers = nbnn.Model(x, L.concatenate([x, L.Dense(2)(x)])).to_config()["layers"]

    assert from_config("5", layers[::-1]).output.shape == (None, 7)


def test_a_graph_may_be_written_by_hand():
    layers = [
        {"type": "input", "name": "x", "shape": "3"},
        {"class_name": "Dense", "config": {"units": 3, "name": "inner", "trainable": False}},
        {"class": "Add", "inputs": ["x", 1]},
    ]

    model = from_config(layers)

    assert (model.input_names, model.output_names, model["inner"].trainable) == (["x"], ["merge1"], False)


@pytest.mark.parametrize(
    ("indices", "text"),
    [
        ([0, 1, 3, 4], "index 2 is missing"),
        ([1, 2, 3, 4], "index 0 is missing"),
        ([0, 1, 1, 2], "index 1 is repeated"),
        ([0, 1, 2, -1], "index -1 is negative"),
        ([0, 1, 2, 10**18], "index 3 is missing"),
        ([0, 1, 2, 3.5], "must be an integer, but is 3.5"),
    ],
)
def test_a_wrong_index_is_named(indices, text):
    with pytest.raises(FormatError, match=text):
        from_config("28,28,1", [{**each, "index": index} for each, index in zip(LAYERS, indices, strict=True)])


def nested(depth):
    return {"class": "Flatten"} if not depth else {"class": "Sequential", "layers": [nested(depth - 1)]}


def doubling(levels):
    twice = [{"class": "Sequential", "id": f"{i + 1}", "layers": [{"same_as": f"{i}"}] * 2} for i in range(levels)]
    return [{"class": "Flatten", "id": "0"}, *twice]


@pytest.mark.parametrize(
    ("shape", "layers", "text"),
    [
        ("4", [{"class": "Dence", "units": 1}], 'layer 0: there is no layer class "Dence". Did you mean "Dense"'),
        ("4", [{"class": "Dense", "unit": 1}], "unexpected keyword argument 'unit'"),
        ("4", [{"class": "Flatten"}, {"class": "Conv2D", "filters": 1, "kernel_size": 1}], "layer 1: .*needs a map"),
        ("4", [{"units": 1}], 'needs a "class"'),
        ("4", {'{"class": "Flatten"}'}, 'no "index"'),
        ("4", ['{"class": "Flatten"'], "not valid JSON"),
        ("4,x", [], "'x' where an integer belongs"),
        ("4", [{"class": "Flatten", "inputs": [3]}], "3 is not the index or the name of a layer"),
        ("4", [{"class": "Op", "op": "wraps", "args": [], "kwargs": {}}], "there is no op 'wraps'"),
        ("4", [nested(60)], "nested more than 50 deep"),
        (None, doubling(18), "more than 200,000 layers"),
        (None, {"version": 3, "layers": []}, "version 3, and this nbnn reads up to 2"),
        (None, "[" * 100_000, "nested too deeply"),
        (None, "model.json", "use nbnn.load"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_fault_in_a_config_is_named(shape, layers, text):
    with pytest.raises(FormatError, match=text):
        from_config(layers, input_shape=shape)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_save_it_reads_the_same(tmp_path, encoding):
    config = Sequential([Input((2,)), L.Dense(1, name="größe")]).to_config()
    text = f"\n {json.dumps(config, indent='  ', ensure_ascii=False)} \n\n".replace("\n", " \r\n")
    (tmp_path / "model.txt").write_bytes(text.encode(encoding))

    assert nbnn.load(tmp_path / "model.txt").to_config() == config


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize("make", [models.own_layers, models.arithmetic, models.shared_and_nested, models.towers])
def test_only_format_errors_come_out_of_a_mutated_config(make):
    text = json.dumps(make().to_config())
    strays = st.sampled_from([None, True, -1, 0, 1, 2, 9, 10**30, 0.5, "", "add", "Model", [], [0], {}, {"$value": 99}])

    @settings(max_examples=60, deadline=None, derandomize=True, database=None)
    @given(st.data())
    def check(data):
        config = json.loads(text)
        places = list(places_in(config))
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        if data.draw(st.booleans()):
            holder[key] = data.draw(strays)
        else:
            del holder[key]
        with suppress(FormatError):
            repr(from_config(config))

    check()


def test_layers_may_come_from_a_generator():
    assert from_config("28,28,1", (each for each in LAYERS)).output.shape == (None, 10)


def test_what_stands_under_extra_is_passed_over():
    config = {"extra": {"by": 1}, "input_shape": [3], "layers": [{"class": "Dense", "units": 2, "extra": ["$later"]}]}

    assert from_config(config).output.shape == (None, 2)


def test_the_configs_of_single_layers_make_the_model_again():
    model = Sequential([Input((3, 3, 2)), L.Conv2D(2, 2), L.Flatten(), models.Gated(4), L.Dense(2, "relu")], seed=3)

    other = from_config("3,3,2", [layer.to_config() for layer in model.layers], seed=3)

    assert L.Dense(2, name="last").to_config() == {"class": "Dense", "name": "last", "settings": {"units": 2}}
    assert_same(REFERENCE, model, other)
