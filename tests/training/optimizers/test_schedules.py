import math

import numpy as np
import pytest
from nbnn.optimizers import SGD
from nbnn.schedules import Cosine, Factor, MultiFactor, Warmup

import nbnn
from nbnn import layers as L
from nbnn.graph.dtype import INT32
from nbnn.graph.node import arange, variable
from tests.support import compute


def cosine(done, steps):
    return (1 + math.cos(math.pi * min(done / steps, 1))) / 2


EXPECTED = {
    Factor(0.8, 3, 0.5, final_rate=0.15): [0.8] * 3 + [0.4] * 3 + [0.2] * 3 + [0.15] * 3,
    MultiFactor(1.0, [2, 7], 0.1): [1] * 2 + [0.1] * 5 + [0.01] * 5,
    Cosine(0.5, 10, final_rate=0.1): [0.1 + 0.4 * cosine(done, 10) for done in range(12)],
    Warmup(0.5, 4, start_rate=0.1): [0.2, 0.3, 0.4] + [0.5] * 9,
    Warmup(Cosine(0.9, 8), 3): [0.3, 0.6, 0.9] + [0.9 * cosine(done, 8) for done in range(9)],
}


def slope_of_one():
    """Each step of plain SGD lowers its one weight by the rate."""
    model = nbnn.Sequential([nbnn.Input((1,)), L.Dense(1, use_bias=False, kernel_initializer="zeros")], device="cpu")
    return model, {"x": np.ones(1), "y": np.ones(1), "loss": lambda y_true, y_pred: y_pred}


@pytest.mark.parametrize("schedule", EXPECTED, ids=repr)
def test_rates_follow_their_formulas(device, schedule):
    first = variable((), INT32)

    [rates] = compute(device, [schedule.rate(first + arange(12))], {first: 0})

    assert rates == pytest.approx(EXPECTED[schedule], rel=1e-5, abs=1e-9)
    assert [schedule(done) for done in range(12)] == pytest.approx(EXPECTED[schedule], rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("schedule", EXPECTED, ids=repr)
def test_fit_follows_a_schedule_through_extend(schedule):
    model, problem = slope_of_one()

    run = model.fit(**problem, optimizer=SGD(schedule), steps=5).wait()
    assert run.learning_rate == pytest.approx(EXPECTED[schedule][5])
    weights = run.extend(steps=8).history["step_loss"]

    assert -np.diff(weights) == pytest.approx(EXPECTED[schedule], abs=1e-5)


def test_setting_the_rate_of_a_run_ends_its_schedule():
    model, problem = slope_of_one()
    run = model.fit(**problem, optimizer=SGD(Factor(1.0, 1, 0.5)), steps=2).wait()

    run.learning_rate = 2

    assert -np.diff(run.extend(steps=3).history["step_loss"]) == pytest.approx([1, 0.5, 2, 2])
    assert run.learning_rate == 2


@pytest.mark.parametrize(
    ("make", "culprit"),
    [
        (lambda: Factor(0.1, 0, 0.5), "step"),
        (lambda: Factor(0.1, 3, 2), "factor"),
        (lambda: MultiFactor(0.1, [7, 2], 0.5), "rising"),
        (lambda: Cosine(-1, 10), "learning_rate"),
        (lambda: Warmup(0.1, 2.5), "steps"),
    ],
)
def test_a_senseless_setting_is_refused_by_name(make, culprit):
    with pytest.raises(ValueError, match=culprit):
        make()
