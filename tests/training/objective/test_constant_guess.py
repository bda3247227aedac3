import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import huber
from sklearn.metrics import log_loss

import nbnn
from nbnn import layers as L
from nbnn.training.objective import constant_guess

RNG = np.random.default_rng(0)
X, VALUES, LABELS = RNG.normal(size=(60, 4)), RNG.exponential(3, (60, 2)), RNG.choice(3, 60, p=[0.6, 0.3, 0.1])
WEIGHTS = RNG.uniform(0.2, 3, 60)


def run_of(units, y, loss, **arguments):
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(units)], device="reference")
    return model.fit(X, y, loss=loss, steps=1, **arguments).wait()


@pytest.mark.parametrize(("loss", "formula"), [("mse", np.square), ("mae", np.abs), ("huber", lambda e: huber(1, e))])
def test_a_regression_is_held_to_the_best_constant_for_its_loss(loss, formula):
    best = [minimize_scalar(lambda c, y=y: (formula(y - c) * WEIGHTS).mean()).fun for y in VALUES.T]

    guess = run_of(2, VALUES, loss, sample_weight=WEIGHTS).constant_guess

    assert guess == (pytest.approx(np.mean(best), rel=1e-5), None, False)


@pytest.mark.parametrize(
    ("units", "y", "loss"),
    [(3, LABELS, "cross_entropy"), (3, np.eye(3)[LABELS], "cross_entropy"), (1, LABELS > 0, "binary_cross_entropy")],
)
def test_a_classifier_is_held_to_the_shares_of_the_training_rows(units, y, loss):
    run = run_of(units, y, loss, validation_split=0.5)
    labels = LABELS if units > 1 else (LABELS > 0).astype(int)
    sides = labels[run.split.training_rows], labels[run.split.validation_rows]
    shares = np.bincount(sides[0]) / len(sides[0])

    expected = [log_loss(each, [shares] * len(each), labels=range(len(shares))) for each in sides]

    assert run.constant_guess[:2] == pytest.approx(expected)


def test_class_weights_count_as_they_do_in_the_loss():
    run = run_of(3, LABELS, "cross_entropy", class_weight={0: 1, 1: 2, 2: 9}, validation_data=(X, LABELS))
    weights = np.array([1, 2, 9])[LABELS]

    total = log_loss(
        LABELS, [np.bincount(LABELS, weights) / weights.sum()] * 60, sample_weight=weights, normalize=False
    )

    assert run.constant_guess[:2] == (pytest.approx(total / 60), None)


def test_padded_steps_do_not_count_and_outputs_add_up():
    words = RNG.integers(1, 5, (60, 6)) * (np.arange(6) < RNG.integers(1, 7, (60, 1)))
    x = nbnn.Input((6,), dtype="int32")
    steps = L.Embedding(5, 3, mask_zero=True)(x)
    model = nbnn.Model(x, [L.Dense(5)(steps), L.Dense(2)(L.GRU(2)(steps))], device="reference")
    real = words[words > 0]

    run = model.fit(words, [words, VALUES], loss=["cross_entropy", "mse"], loss_weights=[1, 0.5], steps=1).wait()

    entropy = log_loss(real, [np.bincount(real)[1:] / len(real)] * len(real))
    assert run.constant_guess.loss == pytest.approx(entropy + 0.5 * VALUES.var(axis=0).mean())


@pytest.mark.parametrize(
    ("units", "y", "loss"),
    [
        (2, np.where(VALUES > 4, np.nan, VALUES), "mse(ignore_missing=True)"),
        (2, VALUES, "huber(delta=2.5)"),
        (4, np.where(WEIGHTS > 2, -100, LABELS), "cross_entropy(ignore_class=-100, label_smoothing=0.2)"),
        (3, np.eye(3)[LABELS], "cross_entropy(label_smoothing=0.2)"),
        (2, np.where(VALUES > 6, np.nan, VALUES > 1), "binary_cross_entropy(label_smoothing=0.2, ignore_missing=True)"),
    ],
)
def test_with_options_it_is_the_loss_that_a_model_without_inputs_comes_to(units, y, loss):
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(units)])
    rate = nbnn.schedules.Cosine(0.1, 600)

    run = model.fit(0 * X, y, loss=loss, optimizer=nbnn.optimizers.Adam(rate), batch_size=60, epochs=600)

    assert run.constant_guess.loss == pytest.approx(run.history["loss"][-1], rel=1e-4)


def test_a_sample_is_declared(monkeypatch):
    monkeypatch.setattr(constant_guess, "_MOST_VALUES", 80)
    run = run_of(2, VALUES, "mse")

    assert run.constant_guess.is_sampled
    assert "by a sample of the rows" in str(run.verdict())
