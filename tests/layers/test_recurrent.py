"""Recurrent layers, against PyTorch's."""

import numpy as np
import pytest
import torch
from torch.func import functional_call

import nbnn
from nbnn import ShapeError
from nbnn import layers as L
from nbnn.backends.selection import choose
from nbnn.inspection.costs import costs_of
from tests.layers.running import assert_like_torch, network_of, normal, randomize, run
from tests.support import assert_close

KINDS = {"rnn": (L.SimpleRNN, torch.nn.RNN), "gru": (L.GRU, torch.nn.GRU), "lstm": (L.LSTM, torch.nn.LSTM)}
X = normal(3, 5, 4)
REFERENCE = choose("reference").device


def pytorch(kind, params, *inputs, **settings):
    """PyTorch's layer, on the parameters of ours, which is named "r"."""
    module = KINDS[kind][1](4, 6, batch_first=True, dtype=torch.float64, **settings)
    return functional_call(module, {name[2:]: value for name, value in vars(params).items()}, inputs, strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_are_pytorchs(device, kind):
    layer = KINDS[kind][0](6, return_sequences=True, name="r")

    assert_like_torch(device, layer, lambda p, x: pytorch(kind, p, x)[0], X)


def test_states_go_in_and_come_out(device_name):
    def wire(x, h, c):
        return L.concatenate(L.LSTM(6, return_state=True, use_bias=False, name="r")(x, initial_state=[h, c]))

    def expected(p, x, h, c):
        y, (h, c) = pytorch("lstm", p, x, (h[None], c[None]), bias=False)
        return torch.cat([y[:, -1], h[0], c[0]], 1)

    assert_like_torch(choose(device_name).device, wire, expected, X, normal(3, 6), normal(3, 6, seed=1))


def test_going_backwards_gives_outputs_in_the_order_of_reading():
    layer = L.SimpleRNN(6, "relu", return_sequences=True, go_backwards=True, name="r")

    assert_like_torch(REFERENCE, layer, lambda p, x: pytorch("rnn", p, x.flip(1), nonlinearity="relu")[0], X)


def test_a_padded_batch_is_pytorchs_packed_one(device):
    lengths = [5, 2, 1]
    real = np.arange(5) < np.array(lengths)[:, None]

    def wire(x):
        return L.Bidirectional(L.LSTM(6, return_sequences=True), name="r")(L.Masking()(x))

    def expected(p, x):
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
        return torch.nn.utils.rnn.pad_packed_sequence(pytorch("lstm", p, packed, bidirectional=True)[0], True)[0]

    assert_like_torch(device, wire, expected, X * real[..., None])


@pytest.mark.parametrize(
    ("mode", "merged"), [("sum", torch.add), ("mul", torch.mul), ("ave", lambda a, b: (a + b) / 2)]
)
def test_bidirectional_merges_the_last_output_of_each_direction(mode, merged):
    layer = L.Bidirectional(L.GRU(6), mode, name="r")

    assert_like_torch(REFERENCE, layer, lambda p, x: merged(*pytorch("gru", p, x, bidirectional=True)[1]), X)


def test_bidirectional_gives_both_outputs_and_all_states():
    layer = L.Bidirectional(L.LSTM(6, return_state=True), None, L.GRU(2, return_state=True, go_backwards=True))

    assert [y.shape[1] for y in layer(nbnn.Input((None, 4)))] == [6, 2, 6, 6, 2]


def test_a_gru_can_reset_before_its_product():
    def expected(p, x):
        h = torch.zeros(3, 6, dtype=torch.float64)
        for step in x.unbind(1):
            r, z, n = (step @ p.r_weight_ih_l0.T + p.r_bias_ih_l0 + p.r_bias_hh_l0).chunk(3, 1)
            wr, wz, wn = p.r_weight_hh_l0.chunk(3)
            r, z = torch.sigmoid(r + h @ wr.T), torch.sigmoid(z + h @ wz.T)
            h = z * h + (1 - z) * torch.tanh(n + (r * h) @ wn.T)
        return h

    assert_like_torch(REFERENCE, L.GRU(6, reset_after=False, name="r"), expected, X)


def test_an_lstm_starts_orthogonal_with_its_forget_gate_open():
    params = network_of(L.LSTM(6), X).get_params()

    assert_close(params["lstm1_weight_hh_l0"].T @ params["lstm1_weight_hh_l0"], np.eye(6))
    assert (params["lstm1_bias_ih_l0"] + params["lstm1_bias_hh_l0"]).tolist() == [0] * 6 + [1] * 6 + [0] * 12


@pytest.mark.parametrize(("setting", "kept"), [("dropout", [2, 4, 6]), ("recurrent_dropout", [1, 3, 7])])
def test_dropout_is_the_same_at_every_step_and_only_in_training(setting, kept):
    x = np.ones((50, 3, 4), np.float32)
    network = network_of(L.SimpleRNN(4, None, use_bias=False, return_sequences=True, name="r", **{setting: 0.5}), x)
    network.set_params({"r_weight_ih_l0": np.eye(4), "r_weight_hh_l0": np.eye(4)})

    def courses(training):
        return np.unique(run(REFERENCE, network, x, training=training).y.swapaxes(1, 2).reshape(-1, 3), axis=0).tolist()

    assert courses(training=True) == [[0, 0, 0] if setting == "dropout" else [1, 1, 1], kept]
    assert courses(training=False) == [[1, 2, 3]]


def test_time_distributed_treats_steps_as_rows():
    x = normal(2, 3, 5, 5, 2)
    wrapped = network_of(L.TimeDistributed(L.Conv2D(4, 3), name="conv1"), x)
    plain = network_of(L.Conv2D(4, 3), x[0])
    plain.set_params(randomize(wrapped))

    assert_close(run(REFERENCE, wrapped, x).y[1], run(REFERENCE, plain, x[1]).y)


def test_mistakes_name_their_remedy():
    x = nbnn.Input((5, 4))
    with pytest.raises(ShapeError, match="return_sequences=True"):
        L.LSTM(3)(L.LSTM(3)(x))
    with pytest.raises(ShapeError, match=r"needs 2 tensors of \(None, 3\)"):
        L.LSTM(3)(x, initial_state=nbnn.Input((3,)))
    with pytest.raises(TypeError, match="takes no stateful="):
        L.GRU(3)(x, stateful=True)
    with pytest.raises(TypeError, match="takes an LSTM"):
        L.Bidirectional(L.Dense(3))
    (used := L.Dense(2))(x)
    with pytest.raises(ValueError, match="connected already"):
        L.TimeDistributed(used)


def test_the_work_of_every_step_is_counted():
    network = network_of(layer := L.LSTM(6), X)

    assert costs_of(network)[layer].multiply_adds == 5 * 4 * 6 * (4 + 6)


@pytest.mark.parametrize("names", [["rnn"], ["rnn.0", "rnn.1", "rnn.2"]])
def test_a_state_dict_of_stacked_layers_loads_by_their_numbers(names):
    x, theirs = normal(2, 5, 6), torch.nn.LSTM(6, 3, len(names), batch_first=True, bidirectional=True)
    stack = [L.Bidirectional(L.LSTM(3, return_sequences=True), name=name) for name in names]
    model = nbnn.Sequential([nbnn.Input((5, 6)), *stack], device="reference")

    model.set_params(theirs.state_dict(prefix="rnn."))

    assert_close(model.predict(x), theirs(torch.tensor(x))[0].detach())
