"""Which array each variable of a symbol gets, and which variables are inputs or constants."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import FormatError
from nbnn import layers as L
from tests.formats.mxnet.symbols import model_of, symbol
from tests.layers.running import normal
from tests.support import assert_close

SHAPES = {"data": (1, 3)}


def dense(name, source):
    return "FullyConnected", name, f"{source} {name}_weight", {"num_hidden": 3, "no_bias": True}


def gate(first, second):
    """`first` comes first in the graph."""
    return symbol(dense(first, "data"), dense(second, "data"), ("elemwise_sub", "out", f"{first} {second}", {}))


def stored(*paths):
    return {f"{path}.weight": normal(3, 3, seed=seed) for seed, path in enumerate(paths)}


@pytest.mark.parametrize("paths", [("fc1", "fc2"), ("body.0", "downsample.0")])
@pytest.mark.parametrize(("early", "late"), [("g0_dense9", "g0_dense10"), ("stage1_dense1", "stage2_dense0")])
def test_alike_layers_get_their_weights_in_the_order_of_gluons_counters(paths, early, late):
    arrays = stored(*paths)

    params = model_of(gate(late, early), arrays, SHAPES).get_params()

    assert_array_equal([params[f"{early}_weight"], params[f"{late}_weight"]], list(arrays.values()))


@pytest.mark.parametrize(
    ("layers", "paths"),
    [(("left", "right"), ("fc1", "fc2")), (("dense1", "dense0"), ("0", "1")), (("dense0", "dense1"), ("1", "0"))],
)
def test_alike_layers_whose_order_is_in_doubt_are_refused(layers, paths):
    with pytest.raises(FormatError, match="missing"):
        model_of(gate(*layers), stored(*paths), SHAPES)


def test_automatic_names_are_not_taken_for_gluons_counters(tmp_path):
    x = nbnn.Input((3,))
    model = nbnn.Model(x, L.Add()([L.Dense(3, use_bias=False)(x) for _ in range(2)]))
    nbnn.write_params(tmp_path / "w.params", stored("fc1", "fc2"))

    with pytest.raises(FormatError, match="missing"):
        model.load_params(tmp_path / "w.params")


def test_one_layer_is_too_few_to_drop_a_prefix():
    with pytest.raises(FormatError, match="missing: fc_weight"):
        model_of(symbol(dense("fc", "data")), {"teacher_fc_weight": normal(3, 3)}, SHAPES)


@pytest.mark.parametrize("node", [("broadcast_sub", "first", "data c", {}), dense("first", "data")])
def test_gluons_constants_are_not_trained(node):
    document = symbol(node, dense("fc", "first"))
    document["nodes"][1] |= {"name": "c", "attrs": {"__init__": "Constant_c_140234339203216"}}
    arrays = {"c": normal(3, 3), "fc_weight": normal(3, 3, seed=1)}
    model = model_of(document, arrays, {"data": (3, 3)})

    with nbnn.Module(model, {"data": (3, 3)}) as module:
        module.forward(normal(3, 3))
        module.backward(normal(3, 3))

        assert list(module.get_param_grads()) == ["fc_weight"]


@pytest.mark.parametrize(("name", "arrays"), [("sample_weight", None), ("row_weight", {"fc_weight": np.eye(3)})])
def test_an_input_may_be_named_like_a_weight(name, arrays):
    model = model_of(symbol(dense("fc", "data"), ("broadcast_mul", "out", f"fc {name}", {})), arrays)
    model.set_params({"fc_weight": np.eye(3)})

    assert_close(nbnn.CachedOp(model)({"data": [[1, 2, 3]], name: [[2]]})[0], [[2, 4, 6]])
