"""Imported graphs under `fit`, `Module` and `CachedOp`: their labels, their time axis and their late shapes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import CachedOp, DataError, Module, Predictor, ShapeError
from tests.formats.mxnet.symbols import model_of, symbol
from tests.layers.running import normal
from tests.support import assert_close

X, Y = normal(4, 2), np.array([0, 2, 1, 2])
DATA = {"data": X.shape}


def dense(name, source, units=3):
    return "FullyConnected", name, f"{source} {name}_weight", {"num_hidden": units, "no_bias": True}


def classifier(*steps, **attributes):
    label = steps[-1][1] if steps else "softmax_label"
    return model_of(
        symbol(dense("fc", "data"), *steps, ("SoftmaxOutput", "softmax", f"fc {label}", attributes)), None, DATA
    )


def recurrent(input_shapes):
    state = ("_zeros", "h", "", {"shape": (1, 0, 3)})
    rnn = ("RNN", "rnn", "data rnn_parameters h", {"mode": "rnn_tanh", "state_size": 3, "num_layers": 1})
    return model_of(symbol(state, rnn), None, input_shapes)


def pooled(**pooling):
    nodes = ("Pooling", "pool", "data", {"kernel": (2, 2), "stride": (2, 2), **pooling}), dense("fc", "pool", 1)
    return model_of(symbol(*nodes), {"fc_weight": np.ones((1, 1 if pooling else 4))})


@pytest.mark.parametrize("wrong", [3, -1, 0.5])
def test_a_label_that_is_no_class_is_refused_by_row(wrong):
    with pytest.raises(DataError, match='Row 2 of the label "softmax_label"'):
        Module(classifier(), DATA).forward(X, [0, 1, wrong, 2])


def test_ignored_soft_and_unread_labels_are_let_through():
    Module(classifier(use_ignore=True, ignore_label=255), DATA).forward(X, [0, 1, 255, 2])
    Module(classifier(), DATA).forward(X, np.full((4, 3), 1 / 3))
    Module(classifier(), DATA, for_training=False).forward(X, [9] * 4)


def test_a_label_is_checked_as_its_head_gets_it():
    module = Module(classifier(("_minus_scalar", "shifted", "label", {"scalar": 1})), DATA)

    module.forward(X, Y + 1)
    with pytest.raises(DataError, match=r"Row 0 .* has -1"):
        module.forward(X, Y)


def test_the_name_of_a_label_stands_for_its_target():
    model, labels = classifier(), {"softmax_label": Y}

    model.fit({"data": X}, labels, loss="cross_entropy").wait()
    module = Module(model, DATA, loss="cross_entropy")
    module.forward(X, labels)

    expected = -np.log(model.predict({"data": X, **labels})[range(4), Y]).mean()
    assert_close([model.evaluate(X, labels)["loss"], module.get_loss()], [expected] * 2)


def test_labels_find_their_heads_by_name_and_not_by_order():
    heads = [
        ("LinearRegressionOutput", name, f"{source} {name}_label", {})
        for name, source in (("a", "data"), ("b", "twice"))
    ]
    model = model_of(symbol(("_mul_scalar", "twice", "data", {"scalar": 2}), *heads, heads=["a", "b"]), None, DATA)

    module = Module(model, DATA, {"b_label": X.shape, "a_label": X.shape}, loss="mse")
    module.forward(X, {"a_label": X, "b_label": 2 * X})

    assert module.get_loss() == 0


def test_time_is_never_cut_or_shuffled_as_if_it_were_the_batch():
    model, x = recurrent({"data": (5, 4, 2)}), normal(5, 4, 2)

    assert_close(model.predict(x[:3, :2]), model.predict(x)[:3, :2])
    for wrong in (
        lambda: model.predict(x, batch_size=2),
        lambda: model.fit(x, normal(5, 4, 3), loss="mse"),
        lambda: nbnn.Sequential([nbnn.Input((4, 2)), model]).predict(x, batch_size=2),
        lambda: Predictor(model).batch_predict(x),
    ):
        with pytest.raises(ShapeError, match="takes that axis for time"):
            wrong()


def test_a_first_call_leaves_free_what_the_graph_allows():
    model = pooled(global_pool=True)

    Module(model, {"data": (2, 1, 4, 4)})

    assert model.input.shape == (None, 1, None, None)
    assert_array_equal(model.predict(np.ones((1, 1, 7, 9))), [[1]])


def test_a_size_that_happens_to_fit_does_not_lock_out_the_right_one():
    model = pooled()
    op = CachedOp(model)

    for size in (5, 4, 5):
        assert_array_equal(op(np.ones((1, 1, size, size)))[0], [[4]])
    Module(model, {"data": (1, 1, 4, 4)}).forward(np.ones((1, 1, 4, 4)))
    with pytest.raises(ShapeError):
        op(np.ones((1, 1, 8, 8)))
    assert model.input.shape == (None, 1, 4, 4)


@pytest.mark.parametrize(
    "fail", [lambda m: CachedOp(m)(np.full((1, 5), np.nan)), lambda m: Module(m, {"data": (1, 5)}, grad_req="?")]
)
def test_a_first_call_that_fails_fixes_no_size(fail):
    model = model_of(symbol(dense("fc", "data")))

    with pytest.raises(ValueError, match=r"finite|grad_req"):
        fail(model)

    assert CachedOp(model)(X)[0].shape == (4, 3)
