import numpy as np
import pytest
from nbnn.optimizers import SGD
from numpy.testing import assert_equal

import nbnn
from nbnn import layers as L

X = np.random.default_rng(0).normal(size=(256, 4))
Y = X @ [1.0, -2, 3, 0.5]


def line():
    return nbnn.Sequential([nbnn.Input((4,)), L.Dense(1)], seed=0)


@pytest.mark.parametrize("scale", [1e-2, 1, 1e4])
def test_the_rate_lies_just_inside_the_range_in_which_descent_is_stable(scale):
    x = np.column_stack([X * scale, np.ones(256)])
    limit = 1 / np.linalg.eigvalsh(x.T @ x / 256).max()

    search = line().find_learning_rate(X * scale, Y, loss="mse", optimizer="sgd", batch_size=256)

    assert limit / 100 < search.rate < limit
    assert np.isinf(search.losses[search.rates > 1.5 * limit]).all()


def test_a_trial_is_what_fit_would_do_and_the_model_stays_as_it_is():
    model = line()
    before, runs = model.get_params(), nbnn.runs()

    search = model.find_learning_rate(X, Y, loss="mse", optimizer=SGD(momentum=0.5), steps=20)

    assert_equal(model.get_params(), before)
    assert set(nbnn.runs()) <= set(runs)
    losses = model.fit(X, Y, loss="mse", optimizer=SGD(0.01, momentum=0.5), steps=20).history["step_loss"]
    assert search.losses[search.rates == 0.01] == pytest.approx(losses[10:].mean())


def test_it_is_drawn_and_takes_a_source_of_batches():
    class Batches:
        def __iter__(self):
            return ((X[start : start + 32], Y[start : start + 32]) for start in range(0, 256, 32))

    search = line().find_learning_rate(Batches(), loss="mse", steps=30)

    assert search.rate == line().find_learning_rate(X, Y, loss="mse", steps=30, shuffle=False).rate
    assert f"use {search.rate:g}" in search._repr_mimebundle_()[0]["image/svg+xml"]
    assert search.plot().axes[0].get_xscale() == "log"


def test_an_argument_that_fit_lacks_is_named():
    with pytest.raises(TypeError, match="no 'lr'"):
        line().find_learning_rate(X, Y, loss="mse", lr=1)
