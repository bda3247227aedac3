"""`to_code`."""

import pytest

import nbnn
from nbnn import Input, Model, Sequential
from nbnn import layers as L
from tests.formats import models
from tests.support import real

NEED_THEIR_CONFIG = {
    models.shared_parameters,
    models.branches_in_a_graph,
    models.first_called_elsewhere,
    models.own_layers,
    models.own_loop,
    models.one_own_layer_on_two_shapes,
}


def rebuilt(model):
    namespace = {}
    exec(model.to_code(), namespace)
    return namespace["model"]


def test_the_code_reads_as_a_person_would_write_it():
    x = Input((4,), name="x")
    y = L.Dense(4, "relu")(x)
    model = Model(x, L.Dense(2, name="out")(x + y * 2), seed=3)
    model["dense1"].configure(trainable=False)
    assert model.to_code().splitlines() == [
        "import nbnn",
        "from nbnn import layers as L",
        "",
        'x = nbnn.Input((4,), name="x")',
        'dense1 = L.Dense(4, activation="relu")(x)',
        "multiply1 = dense1 * 2",
        "add1 = x + multiply1",
        'out = L.Dense(2, name="out")(add1)',
        "model = nbnn.Model(x, out, seed=3)",
        'model["dense1"].trainable = False',
    ]


@pytest.mark.parametrize("make", models.EVERY_MODEL)
def test_the_code_gives_an_equal_config(make):
    model = make()
    assert rebuilt(model).to_config() == model.to_config()
    assert ("from_config" in model.to_code()) == (make in NEED_THEIR_CONFIG)


def test_names_stay_text():
    names = ["<img src=x onerror=alert(1)>", 'a"b\\', "层 1", "it's\nraise", "class", "L", "model", "1", "{}"]
    y = x = Input((2,))
    for name in names:
        y = L.Dense(2, name=name, trainable=False)(y)
    model = Model(x, Sequential([L.Dense(1)], name="nbnn")(y), name='"""')
    assert rebuilt(model).to_config() == model.to_config()


@pytest.mark.parametrize("shapes", [None, {"data": (1, 1, 28, 28)}])
@pytest.mark.parametrize("params", [None, "model-0000.params"])
def test_an_imported_graph_is_written_layer_by_layer(shapes, params):
    folder = real("lenet-2015")
    model = nbnn.load(folder / "model-symbol.json", params and folder / params, shapes)
    assert "from_config" not in model.to_code()
    assert rebuilt(model).to_config() == model.to_config()
