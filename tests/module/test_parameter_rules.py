import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import Module
from nbnn import layers as L
from tests.formats.mxnet.symbols import model_of, symbol
from tests.support import assert_close

STEPS = (2, 3, 40)


def built():
    layers = [L.Dense(30, name="fc"), L.LSTM(4, name="lstm"), L.Dense(2, kernel_initializer="ones", name="ones")]
    return nbnn.Sequential([nbnn.Input(STEPS[1:]), *layers], seed=3, device="reference")


def imported(node, shapes, **notes):
    """`notes` has the `__init__` of some variables."""
    document = symbol(node)
    for each in document["nodes"]:
        if note := notes.get(each["name"]):
            each["attrs"] = {"__init__": note if isinstance(note, str) else json.dumps(note)}
    return model_of(document, None, shapes)


def dense(**notes):
    return imported(("FullyConnected", "fc", "data fc_weight fc_bias", {"num_hidden": 80}), {"data": STEPS}, **notes)


def test_a_module_starts_layers_as_they_would_start_without_it():
    params = Module(built(), STEPS).get_params()

    for name, value in built().get_params().items():
        assert_array_equal(params[name], value)


def test_an_initializer_that_is_passed_replaces_those_of_all_weights():
    params = Module(built(), STEPS, initializer=nbnn.initializers.Constant(3)).get_params()

    assert all((value == 3).all() == ("weight" in name) for name, value in params.items())


@pytest.mark.parametrize("copy", [lambda model: model, nbnn.Model.clone], ids=["itself", "clone"])
def test_a_symbol_that_names_no_initializer_gets_mxnets(copy):
    params = Module(copy(dense()), STEPS).get_params()

    assert 0.0099 < abs(params["fc_weight"]).max() <= 0.01
    assert not params["fc_bias"].any()


def test_an_imported_slope_starts_at_a_quarter():
    prelu = imported(("LeakyReLU", "act", "data slope", {"act_type": "prelu"}), {"data": STEPS})

    assert_array_equal(Module(prelu, STEPS).get_params()["slope"], [0.25] * 3)


@pytest.mark.parametrize(
    ("note", "deviation"),
    [
        (["normal", {"sigma": 0.5}], 0.5),
        (["uniform", {"scale": 3}], 3**0.5),
        (["xavier", {"rnd_type": "gaussian", "factor_type": "in", "magnitude": 2}], (2 / 120) ** 0.5),
        (["orthogonal", {"scale": 2, "rand_type": "uniform"}], 2 / 120**0.5),
        ("xavier", (1 / 100) ** 0.5),
    ],
    ids=str,
)
def test_a_symbol_starts_as_it_says_with_and_without_a_module(note, deviation):
    notes = {"fc_weight": note, "fc_bias": ["lstmbias", {"forget_bias": 2.0}]}

    for owner in (dense(**notes), Module(dense(**notes), STEPS, initializer="zeros")):
        assert owner.get_params()["fc_weight"].std() == pytest.approx(deviation, rel=0.03)
        assert_array_equal(owner.get_params()["fc_bias"], np.repeat([0, 2, 0, 0], 20))


def test_a_fused_lstm_starts_with_its_forget_biases():
    sizes = {"num_layers": 2, "mode": "lstm", "bidirectional": True}
    note = ["fusedrnn", {"init": json.dumps(["constant", {"value": 7}]), "num_hidden": 5, "forget_bias": 1.0, **sizes}]
    shapes = {"data": STEPS, "h": (4, 3, 5), "c": (4, 3, 5)}

    flat = imported(("RNN", "rnn", "data w h c", {"state_size": 5, **sizes}), shapes, w=note).get_params()["w"]

    assert_array_equal(flat, [7] * (2 * 20 * (45 + 15)) + [*np.repeat([0, 1, 0, 0], 5)] * 8)


def test_a_variable_with_a_shape_and_an_initializer_is_a_parameter():
    document = symbol(("broadcast_mul", "scaled", "data scale", {}))
    document["nodes"][1]["attrs"] = {"__init__": '["constant", {"value": 20}]', "__shape__": "(1, 3, 1)"}

    assert_array_equal(model_of(document, None, {"data": STEPS}).predict(np.ones(STEPS)), np.full(STEPS, 20))


def test_an_initializer_of_the_authors_own_is_reported(caplog):
    dense(fc_weight=["mine", {}])

    assert '"fc_weight" starts from the initializer ["mine"' in caplog.text


def test_recurrent_weights_decay_and_their_biases_do_not():
    module = Module(built(), STEPS)
    module.init_optimizer("sgd", learning_rate=0.5, wd=0.2)
    before = module.get_params()

    module.forward(np.ones(STEPS))
    module.backward(np.zeros((2, 2)))
    module.update()

    for name, value in module.get_params().items():
        assert_close(value, before[name] * (0.9 if "weight" in name else 1))
