"""Layers that are called inside the `build` of another."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import nbnn
from nbnn import Input, Model, Sequential, ShapeError, from_config, ops
from nbnn import layers as L
from nbnn.backends.selection import choose
from tests.layers.running import normal, randomize, run
from tests.support import assert_close

REFERENCE = choose("reference").device


class Encoder(nbnn.Layer):
    def __init__(self, width, rate=0.0):
        self.self_attn = L.MultiHeadAttention(2, width // 2)
        self.linear1, self.linear2, self.dropout = L.Dense(7, "relu"), L.Dense(width), L.Dropout(rate)
        self.norm1, self.norm2 = L.LayerNormalization(epsilon=1e-5), L.LayerNormalization(epsilon=1e-5)

    def build(self, x, training=False):
        x = self.norm1(x + self.dropout(self.self_attn(x, x), training=training))
        return self.norm2(x + self.linear2(self.linear1(x)))


class Holder(nbnn.Layer):
    inner: object

    def build(self, x):
        return self.inner(x)


class Stack(nbnn.Layer):
    def __init__(self):
        self.blocks = [Encoder(4), Encoder(4)]

    def build(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def reopened(model):
    other = from_config(model.to_config())
    other.set_params(model.get_params())
    return other


@pytest.mark.parametrize("copy", [Model.clone, reopened])
def test_blocks_of_blocks_match_pytorch_and_keep_their_padding(copy):
    model, x = Sequential([Input((None, 4)), L.Masking(), Stack(name="stack")]), normal(2, 5, 4)
    x[0, 3:] = 0
    real, params = x.any(-1), randomize(model)
    blocks = torch.nn.ModuleList(torch.nn.TransformerEncoderLayer(4, 2, 7, 0, batch_first=True) for _ in range(2))
    theirs = {f"stack_blocks_{name.replace('.', '_')}": each for name, each in blocks.named_parameters()}
    theirs = {
        name.replace("weight", "gamma").replace("bias", "beta") if "norm" in name else name: each
        for name, each in theirs.items()
    }
    for name, each in theirs.items():
        each.data = torch.tensor(params[name])
    want, dy = torch.tensor(x), normal(2, 5, 4, seed=1) * real[..., None]
    for block in blocks:
        want = block(want, src_key_padding_mask=torch.tensor(~real))
    want.backward(torch.tensor(dy))

    got = run(REFERENCE, copy(model), x, dy=dy)

    assert_close(got.y[real], want.detach()[real])
    assert got.param_grads.keys() == theirs.keys()
    for name, each in theirs.items():
        assert_close(got.param_grads[name], each.grad)
    assert copy(model).output.layout.paddings


@pytest.mark.parametrize(
    "make",
    [
        lambda: Sequential([L.Conv1D(3, 2), L.BatchNormalization(), L.LeakyReLU(), L.Dropout(0.5), L.Softmax()]),
        lambda: L.Bidirectional(L.GRU(2, dropout=0.5)),
    ],
)
def test_a_saved_holder_trains_as_its_layers_do_by_themselves(make):
    x = normal(3, 5, 4)
    plain, held = Sequential([Input((5, 4)), make()]), Sequential([Input((5, 4)), Holder(make())])
    held.set_params(dict(zip(held.get_params(), randomize(plain).values(), strict=True)))
    models, dy = [plain, held.clone(), reopened(held)], normal(3, *plain.output.shape[1:])

    want, *others = (run(REFERENCE, each, x, training=True, dy=dy) for each in models)

    for got in others:
        assert_close(got.y, want.y)
        assert_close(got.input_grads, want.input_grads)
    for mine, theirs in zip(models[1].get_params().values(), plain.get_params().values(), strict=True):
        assert_close(mine, theirs)


def test_the_keywords_of_a_call_work_inside_build():
    def wire(attention, lstm, x):
        y = attention(query=x, value=x, use_causal_mask=True)
        return lstm(y, mask=x[..., 0] > 0, initial_state=[x[:, 0], x[:, 1]])

    class Wired(nbnn.Layer):
        def build(self, x):
            return wire(L.MultiHeadAttention(2, 2, name="look"), L.LSTM(4, name="read"), x)

    x, array = Input((5, 4)), normal(3, 5, 4)
    plain, held = Model(x, wire(L.MultiHeadAttention(2, 2), L.LSTM(4), x)), Model(x, Wired()(x))
    held.set_params(dict(zip(held.get_params(), randomize(plain).values(), strict=True)))

    assert_close(run(REFERENCE, reopened(held), array).y, run(REFERENCE, plain, array).y)


def test_parameters_follow_an_edit_and_frozen_layers_stay_frozen():
    holder = Holder(Sequential([L.Dense(2, trainable=False), L.Dense(1)]), name="h")
    model = Sequential([Input((3,)), L.Dense(4, name="first"), holder], device="reference")

    model["first"].configure(units=5)
    before = model.get_params()
    model.fit(normal(8, 3), normal(8, 1), loss="mse", steps=1).wait()

    assert before["h_inner_0_weight"].shape == (2, 5)
    unchanged = [name for name, value in model.get_params().items() if np.array_equal(value, before[name])]
    assert unchanged == ["h_inner_0_weight", "h_inner_0_bias"]
    assert model.costs()[holder].multiply_adds == 5 * 2 + 2


def test_a_layer_that_a_constructor_is_given_is_named_by_its_attribute():
    class Around(nbnn.Layer):
        def __init__(self, given):
            self.inner = given

        def build(self, x):
            return self.inner(x)

    model = Sequential([Input((3,)), Around(L.Dense(2))])
    assert (
        list(model.get_params()) == list(model.clone().get_params()) == ["around1_inner_weight", "around1_inner_bias"]
    )


def test_an_argument_called_training_gets_the_mode():
    class Shift(nbnn.Layer):
        def build(self, x, training=False, y=None):
            return ops.where(training, x, y)

    inputs, a, b = [Input(2), Input(2)], normal(1, 2), normal(1, 2, seed=1)
    model = Model(inputs, Shift()(inputs))

    assert_array_equal([run(REFERENCE, model, a, b, training=each).y for each in (True, False)], [a, b])


@pytest.mark.parametrize(
    ("misuse", "error", "text"),
    [
        (lambda dense: Holder(dense)(Input(3)), TypeError, "this Holder cannot share them"),
        (lambda dense: dense(Input(3)), TypeError, "cannot be connected elsewhere too"),
        (lambda dense: setattr(dense, "trainable", False), TypeError, "freeze the outer layer"),
        (lambda dense: dense.configure(units=5), TypeError, "cannot change now"),
        (lambda _: Holder(Sequential([Input(3), L.Dense(2)]))(Input(3)), TypeError, r"y = layer\(x\), then Holder"),
        (lambda _: Holder(L.Conv1D(2, 5))(Input((3, 1))), ShapeError, r'"holder1" calls a Conv1D on \(None, 3, 1\)'),
    ],
)
def test_what_would_silently_do_something_else_is_refused(misuse, error, text):
    dense = L.Dense(2)
    Holder(dense)(Input(3))

    with pytest.raises(error, match=text):
        misuse(dense)


def test_a_python_loop_over_a_free_axis_is_refused():
    class Summing(nbnn.Layer):
        def build(self, x):
            return sum(x[:, step] for step in range(x.shape[1]))

    assert Summing()(nbnn.Input((4, 3))).shape == (None, 3)
    with pytest.raises(nbnn.ShapeError, match="loops over an axis of any length"):
        Summing()(nbnn.Input((None, 3)))
