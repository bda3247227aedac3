"""Arguments of one call that are no tensors, and models that are applied to each step."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import nbnn
from nbnn import DataError, Input, Model, Sequential, from_config, ops
from nbnn import layers as L
from nbnn.backends.selection import choose
from tests.layers.running import network_of, normal, randomize, run
from tests.support import assert_close

REFERENCE = choose("reference").device
X = normal(3, 5, 8)


def copies_of(model):
    """Itself, and what its config and its code give."""
    exec(model.to_code(), names := {})
    copies = [from_config(model.to_config()), names["model"]]
    for each in copies:
        each.set_params(model.get_params())
    return [model, model.clone(), *copies]


def test_a_base_called_with_training_false_learns_but_keeps_its_statistics_and_drops_nothing():
    base = Sequential([Input((5, 8)), L.BatchNormalization(), L.Dropout(0.5)])
    x = Input((5, 8))
    model = Model(x, [base(x, training=False), L.Dropout(0.5)(x)])
    p = randomize(model)
    normalized = (X - p["bn1_moving_mean"]) / np.sqrt(p["bn1_moving_var"] + 1e-3)

    for each in copies_of(model):
        got = run(REFERENCE, each, X, training=True, dy=np.ones_like(X))

        assert_close(got.y, normalized * p["bn1_gamma"] + p["bn1_beta"])
        assert_close(got.param_grads["bn1_gamma"], normalized.sum((0, 1)))
        assert_array_equal(each.get_params()["bn1_moving_mean"], p["bn1_moving_mean"])


class Kept(nbnn.Layer):
    def build(self, x):
        return L.Dropout(0.5)(x, training=False)


@pytest.mark.parametrize("first", [lambda x: L.Dropout(0.5)(x, training=False), lambda x: Kept()(x)])
def test_the_mode_of_a_call_does_not_reach_the_next_layer(first):
    y = run(REFERENCE, network_of(lambda x: L.Dropout(0.75)(first(x)), X), np.ones_like(X), training=True).y

    assert np.unique(y).tolist() == [0, 4]


def test_dropout_called_with_training_true_drops_in_prediction(tmp_path):
    x = Input((100,))
    model = Model(x, L.Dropout(0.5)(x, training=True))

    first, second = model.predict(np.ones((2, 100)))

    assert np.unique(first).tolist() == [0, 2]
    assert (first != second).any()
    with pytest.raises(nbnn.FormatError, match="MXNet cannot express CallArguments"):
        model.export_mxnet(tmp_path / "m")


def test_a_batch_norm_that_trains_in_prediction_leaves_its_statistics_alone():
    norm = L.BatchNormalization()

    got = run(REFERENCE, network_of(lambda x: [norm(x, training=True), norm(x)], X), X + 5)

    assert_close(got.ys[0], (X - X.mean((0, 1))) / np.sqrt(X.var((0, 1)) + 1e-3))
    assert_close(got.ys[1], (X + 5) / np.sqrt(1 + 1e-3))


def test_a_comparison_can_be_a_mask():
    network = network_of(lambda x: L.GlobalAveragePooling1D()(x, mask=x[:, :, 0] != 9), X)
    x = X.copy()
    x[:, 2:] = 9

    assert_close(run(REFERENCE, network, x).y, X[:, :2].mean(1))


def test_calls_of_one_attention_may_differ_in_causal_masks_and_scores():
    x, attention = Input((5, 8)), L.MultiHeadAttention(2, 4)
    outputs = [attention(x, x, use_causal_mask=True), *attention(x, x, return_attention_scores=True)]
    model, theirs = Model(x, outputs, device="reference"), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    model.set_params(theirs.state_dict())
    with torch.no_grad():
        given = [torch.tensor(X)] * 3
        causal, _ = theirs(*given, attn_mask=torch.ones(5, 5, dtype=bool).triu(1))
        want = [causal, *theirs(*given, average_attn_weights=False)]

    for each in copies_of(model):
        for got, expected in zip(each.predict(X), want, strict=True):
            assert_close(got, expected)


def test_a_time_distributed_model_keeps_its_weights_and_the_mask():
    frame = Sequential([Input((8,)), L.Dense(4, "tanh")])
    p, x = randomize(frame), X.copy()
    x[0, 3:] = 0
    model = Sequential([Input((None, 8)), L.Masking(), L.TimeDistributed(frame), L.GlobalAveragePooling1D()])
    steps = np.tanh(x @ p["dense1_weight"].T + p["dense1_bias"])

    for each in copies_of(model):
        assert_close(run(REFERENCE, each, x).y, [steps[0, :3].mean(0), *steps[1:].mean(1)])
    assert model.all_parameters() == frame.all_parameters()


def test_a_time_distributed_sequential_needs_no_input():
    model = Sequential([Input((5, 8)), L.TimeDistributed(Sequential([L.Reshape((2, 4)), L.Dense(3, name="d")]))])
    p = randomize(model)

    for each in copies_of(model):
        assert_close(run(REFERENCE, each, X).y, X.reshape(3, 5, 2, 4) @ p["d_weight"].T + p["d_bias"])


class Squashed(nbnn.Layer):
    def build(self, x):
        return L.Dense(3, name="d")(ops.tanh(x))


def test_an_own_layer_in_time_distributed_is_saved_and_keeps_the_mask():
    x = X.copy()
    x[0, 3:] = 0
    model = Sequential([Input((None, 8)), L.Masking(), L.TimeDistributed(Squashed(), name="t"), L.GlobalAvgPool1D()])
    p = randomize(model)
    steps = np.tanh(x) @ p["t_d_weight"].T + p["t_d_bias"]

    for each in copies_of(model):
        assert_close(run(REFERENCE, each, x).y, [steps[0, :3].mean(0), *steps[1:].mean(1)])


def test_time_distributed_refuses_a_layer_that_it_would_keep_from_adapting():
    with pytest.raises(TypeError, match="adapts to its data"):
        L.TimeDistributed(L.Normalization())


def test_a_profile_gives_the_work_of_a_wrapped_layer_to_its_wrapper():
    model = Sequential([Input((5, 8)), L.TimeDistributed(L.Dense(3))], device="cpu")

    assert set(model.profile(X).seconds) <= set(model.all_layers())


def test_ops_take_the_spellings_of_keras():
    class Counted(nbnn.Layer):
        def build(self, x):
            return ops.reshape(x, -1) + ops.arange(start=2, stop=2 + x.size, step=1)

    assert_close(run(REFERENCE, network_of(Counted(), X), X).y, X.ravel() + np.arange(2, 122))


def test_text_and_ids_reach_a_nested_model_that_is_called_with_arguments():
    words = Sequential([Input((1,), dtype="string"), L.StringLookup(vocabulary=["a", "b"])])
    vectors = Sequential([Input((1,), dtype="int32"), L.Embedding(3, 2)])
    text, ids = Input((1,), dtype="string"), Input((1,), dtype="int32")

    assert Model(text, words(text, training=False)).predict(np.array([["b"], ["c"]])).tolist() == [[2], [0]]
    with pytest.raises(DataError, match="from 0 to 2"):
        Model(ids, vectors(ids, training=False)).predict(np.array([[3]]))
