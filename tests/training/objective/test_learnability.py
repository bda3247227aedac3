"""Set-ups that cannot learn are refused, and their harmless neighbours are not."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import ops

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(9, 4)), RANDOM.integers(0, 2, 9)
LOSSES = ["mse", "binary_cross_entropy_from_logits", lambda t, p: abs(t - p)]


def ending_in(ending, shape=(4,)):
    x = nbnn.Input(shape)
    return nbnn.Model(x, ending(x), seed=0, device="reference")


class OwnNorm(nbnn.Layer):
    def build(self, x):
        return x - ops.mean(x, -1, keepdims=True)


def by_hand(x):
    scores = L.Dense(1)(x)
    return ops.exp(scores) / ops.sum(ops.exp(scores), -1, keepdims=True)


OF_ONE_VALUE = {
    "softmax": L.Dense(1, "softmax"),
    "log_softmax": L.Dense(1, "log_softmax"),
    "softmax by hand": by_hand,
    "hidden softmax": lambda x: L.Dense(1)(x * L.Dense(1, "softmax")(x)),
    "layer norm": lambda x: L.Dense(1)(L.LayerNormalization()(L.Dense(1)(x))),
    "group norm": lambda x: L.Dense(1)(L.GroupNormalization(4)(L.Dense(4)(x))),
    "own norm": lambda x: L.Dense(1)(OwnNorm()(L.Dense(1)(x))),
}
WITHOUT_SLOPE = {
    "argmax": lambda x: ops.argmax(L.Dense(2)(x)),
    "round": lambda x: ops.round(L.Dense(1)(x)),
    "comparison": lambda x: ops.where(L.Dense(1)(x) > 0, 1.0, 0.0),
    "hidden round": lambda x: L.Dense(1)(ops.round(L.Dense(3)(x))),
    "stop_gradient": lambda x: ops.stop_gradient(L.Dense(1)(x)),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", [*OF_ONE_VALUE, *WITHOUT_SLOPE])
def test_an_output_that_cannot_change_is_refused_under_any_loss(name, loss):
    with pytest.raises(nbnn.NbnnError, match="of one " if name in OF_ONE_VALUE else "No gradient"):
        ending_in((OF_ONE_VALUE | WITHOUT_SLOPE)[name]).fit(X, Y, loss=loss)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda t, p: ops.not_equal(t, p > 0), "No gradient"),
        (lambda t, p: t, "No gradient"),
        (lambda t, p: -t * ops.log_softmax(p), "of one value"),
        (ops.binary_crossentropy, "holds logits"),
    ],
)
def test_a_loss_that_cannot_change_is_refused(loss, message):
    with pytest.raises(nbnn.TrainingError, match=message):
        ending_in(L.Dense(1)).fit(X, Y, loss=loss)


def test_a_cross_entropy_for_probabilities_takes_no_logits():
    with pytest.raises(nbnn.TrainingError, match="from_logits=True"):
        ending_in(L.Dense(2)).fit(X, Y, loss=ops.sparse_categorical_crossentropy)

    ending_in(L.Dense(2, "softmax")).fit(X, Y, loss=ops.sparse_categorical_crossentropy).wait()


def test_targets_far_outside_an_outputs_range_are_refused():
    with pytest.raises(nbnn.TrainingError, match="stays between 0 and 1"):
        ending_in(L.Dense(1, "sigmoid")).fit(X, Y * 255, loss="mse")


def normalized(x):
    return L.Dense(1)(L.Flatten()(L.BatchNormalization(name="bn")(x)))


@pytest.mark.parametrize("loss", LOSSES)
def test_batch_norm_over_one_value_is_refused(loss):
    for data, size in (((X, Y), 1), ((X[:1], Y[:1]), 32), (([(X[:1], Y[:1])] * 3,), 32)):
        with pytest.raises(nbnn.TrainingError, match=r'"bn" .* a batch has only one'):
            ending_in(normalized).fit(*data, loss=loss, batch_size=size)


def test_a_fork_to_batches_of_one_row_is_refused_too():
    run = ending_in(normalized).fit(X, Y, loss="mse", batch_size=3, epochs=2).wait()

    with pytest.raises(nbnn.TrainingError, match="a batch has only one"):
        run.fork(0, batch_size=1)


def attending_to_one_key(x):
    steps = L.Reshape((1, 4))(x)
    return L.Dense(1)(L.Flatten()(L.MultiHeadAttention(1, 4)(steps, steps)))


@pytest.mark.parametrize(
    "ending",
    [
        lambda x: normalized(L.Reshape((2, 2))(x)),
        lambda x: L.Dense(1)(L.BatchNormalization(trainable=False)(x)),
        lambda x: ops.round_ste(L.Dense(1)(x)),
        lambda x: L.Dense(1)(ops.stop_gradient(L.Dense(3)(x))),
        attending_to_one_key,
    ],
    ids=["norm over steps", "frozen norm", "straight through", "frozen part", "one key"],
)
def test_what_can_learn_from_single_rows_does(ending):
    model = ending_in(ending)
    before = model.get_params()

    model.fit(X, Y + 0.25, loss="mse", batch_size=1)

    assert any((model.get_params()[name] != value).any() for name, value in before.items())


def test_batch_norm_on_maps_of_one_pixel_learns_from_several_rows():
    model = ending_in(lambda x: normalized(L.Reshape((1, 1, 4))(x)))

    assert model.fit(X, Y, loss="mse", batch_size=3).wait().state == "finished"


def test_a_softmax_over_steps_may_meet_a_single_step():
    model = ending_in(lambda x: ops.sum(L.Softmax(1)(L.Dense(1)(x)) * x, 1), (None, 1))

    assert model.fit([(X[:, :1, None], Y), (X[..., None], Y)], loss="mse").wait().state == "finished"


def test_a_last_batch_of_one_row_takes_the_running_statistics_and_leaves_them():
    model = ending_in(L.BatchNormalization(name="bn"))
    rows = torch.tensor(X)

    run = model.fit([(X[:8], X[:8]), (X[8:], X[8:])], loss="mse", optimizer=nbnn.optimizers.SGD(0))

    last = torch.nn.functional.batch_norm(rows[8:], rows[:8].mean(0), rows[:8].var(0, correction=0), eps=1e-3)
    assert_allclose(run.history["step_loss"][1], ((last - rows[8:]) ** 2).mean(), rtol=1e-4)
    assert_allclose(model.get_params()["bn_moving_var"], X[:8].var(0), rtol=1e-4)


def zeros(units, activation=None):
    return L.Dense(units, activation, kernel_initializer="zeros")


@pytest.mark.parametrize("activation", [None, "relu", "tanh"])
@pytest.mark.parametrize("is_drawn", [False, True])
def test_stacked_layers_that_all_start_at_zero_are_refused(activation, is_drawn):
    model = ending_in(lambda x: zeros(1)(L.Dropout(0.1)(zeros(3, activation)(x))))
    if is_drawn:
        model.predict(X)

    with pytest.raises(nbnn.TrainingError, match="dense1_weight, dense2_weight"):
        model.fit(X, Y, loss="mse")


@pytest.mark.parametrize(
    "ending",
    [
        zeros(1),
        lambda x: zeros(1)(L.Dense(3, "relu")(x)),
        lambda x: zeros(1)(x + zeros(4)(x)),
        lambda x: zeros(1)(zeros(3, "sigmoid")(x)),
        lambda x: (lambda h: h + zeros(1)(h))(zeros(1)(x)),
    ],
    ids=["linear", "last", "residual", "sigmoid", "one after the other"],
)
def test_weights_that_can_leave_zero_do(ending):
    model = ending_in(ending)

    model.fit(X, Y, loss="mse", epochs=3)

    assert all(value.any() for value in model.get_params().values())
