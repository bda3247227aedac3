import os

import numpy as np
import pytest
from nbnn.optimizers import SGD, Adam
from sklearn.datasets import load_diabetes, load_digits

import nbnn
from nbnn import layers as L
from nbnn.training.objective.constant_guess import ConstantGuess
from nbnn.training.run.safe_step import safe_step
from nbnn.training.run.verdict import Evidence, verdict_on
from tests.training.run.study import study

X, Y = load_digits(return_X_y=True)
X = X / 16


def reader(*layers):
    return nbnn.Sequential([nbnn.Input((64,)), L.Dense(32, activation="relu"), *layers, L.Dense(10)], seed=0)


def batches(y):
    return ((X[start : start + 32], y[start : start + 32]) for start in range(0, 1600, 32))


def fitted(optimizer, rows=800, model=None, y=Y, **arguments):
    arguments = {"loss": "cross_entropy", "epochs": 10} | arguments
    return (model or reader()).fit(X[:rows], y[:rows], optimizer=optimizer, **arguments).wait()


def test_broken_runs_are_flagged_healthy_ones_are_not_and_the_offered_rate_trains():
    """The rules were tuned on the seeds below 126."""
    runs = int(os.environ.get("NBNN_STUDY_RUNS", "7"))

    false_alarms, flagged, trained = study(range(1000, 1000 + runs))

    assert false_alarms <= runs // 40
    assert min(flagged, trained) >= 0.95 * runs


def test_a_run_that_blew_up_without_overflowing_says_so_and_is_retried_from_its_start():
    run = fitted(SGD(1000))
    assert (run.state, run.verdict().kind, run.verdict().remedy) == ("finished", "blown_up", "retry")
    assert "blown up" in repr(run)

    run.retry().wait()

    assert (run.changes[-1].step, run.verdict().is_broken) == (0, False)
    assert run.model.evaluate(X[800:], Y[800:])["accuracy"] > 0.85


def test_after_a_typed_rate_has_failed_too_a_lower_one_is_offered():
    x, y = load_diabetes(return_X_y=True)
    model = nbnn.Sequential([nbnn.Input((10,)), L.Dense(32, activation="relu"), L.Dense(1)], seed=0)
    run = model.fit(x, y, loss="mse", optimizer=SGD(10), epochs=20, scale_targets=False)
    for _ in range(2):
        with pytest.raises(nbnn.TrainingError):
            run.wait()
        assert run.divergence.suggested_rate < run.learning_rate
        run.retry(0, 5) if run.learning_rate == 10 else run.retry()

    assert run.history["loss"][-1] < 0.7 * y.var()


def test_a_run_that_ends_behind_the_guess_is_broken_although_an_epoch_was_ahead():
    losses, val_losses = np.array([0.9, 0.8, 0.8, 0.8]), np.array([0.9, 0.8, 0.85, 1.03])
    run = Evidence(1, losses, losses, val_losses, 500, ConstantGuess(1, 1, False), 40, 40, True, True, 2, True)

    assert (verdict_on(run).is_broken, verdict_on(run).remedy) == (True, "restore_best")
    assert verdict_on(run._replace(has_ended=False)) is None


def test_overfitting_is_dated_and_over_once_the_best_weights_are_back():
    noisy = np.where(np.arange(len(Y)) % 3, Y, np.roll(Y, 7))
    run = fitted(Adam(0.01), 400, y=noisy, epochs=60, validation_split=0.3)
    best = run.history["val_loss"].argmin() + 1

    assert f"overfitted since epoch {best}:" in str(run.verdict())
    getattr(run, run.verdict().remedy)()

    assert run.verdict() is None
    assert run.weights_step == run.report().step == run.best_step < run.step


def test_a_short_run_is_still_improving_unless_its_schedule_is_spent():
    verdict = fitted(Adam(0.003), validation_split=0.2).verdict()
    spent = fitted(Adam(nbnn.schedules.Cosine(0.003, 80)), epochs=4, validation_split=0.2).verdict()

    assert (verdict.kind, verdict.remedy, verdict.epochs, verdict.is_broken) == ("improving", "extend", 5, False)
    assert spent is None


def test_where_the_rate_is_not_the_cause_a_retry_says_so_and_changes_nothing():
    run = reader().fit(np.zeros((640, 64)), np.arange(640) % 10, loss="cross_entropy", epochs=5).wait()

    with pytest.raises(nbnn.TrainingError, match="rate is not the cause"):
        run.retry()
    assert (run.verdict().kind, run.step, run.changes) == ("no_better", 100, [])


def test_nothing_is_claimed_against_a_guess_that_cannot_be_known():
    def own(y_true, y_pred):
        return nbnn.ops.square(y_pred - y_true)

    runs = [
        fitted(SGD(0), y=np.eye(10)[Y], loss=own),
        reader().fit(batches(np.eye(10)[Y]), loss="mse", optimizer=SGD(0)).wait(),
    ]

    assert [(run.constant_guess, run.verdict()) for run in runs] == [(None, None)] * 2


def test_a_step_of_the_users_gets_no_verdict_even_if_its_loss_climbs():
    def ascend(step, x):
        step.minimize(-nbnn.ops.square(step["player"](x)), step["player"])
        return {"loss": nbnn.ops.square(step["player"](x))}

    game = nbnn.group(player=reader())
    run = game.fit(X[:320], train_step=ascend, optimizer=Adam(0.1), epochs=5).wait()

    assert run.history["loss"][-1] > 100 * run.history["loss"][0]
    assert (run.verdict(), run.constant_guess) == (None, None)
    with pytest.raises(TypeError, match="step of your own"):
        run.find_learning_rate()


def test_a_classifier_on_a_source_is_held_to_equal_shares():
    run = reader().fit(batches(Y), loss="cross_entropy", optimizer=SGD(0)).wait()

    assert (run.constant_guess.loss, run.verdict().kind, run.verdict().remedy) == (np.log(10), "no_better", None)


def test_a_penalty_on_weights_neither_raises_an_alarm_nor_hides_a_failure():
    def penalised():
        return reader(L.Dense(32, kernel_regularizer=nbnn.regularizers.L2(1.0), name="held"))

    good = penalised()
    good["held"].own_parameters["weight"].lr_mult = 0
    good, useless = fitted(Adam(0.01), model=good), fitted(SGD(0), model=penalised())

    assert good.history["loss"][-1] > 2 * good.constant_guess.loss and good.history["accuracy"][-1] > 0.9
    assert good.verdict() is None
    assert useless.verdict().kind == "no_better"


def test_asking_in_every_epoch_changes_no_bit():
    def ask(run):
        run.verdict(), run.constant_guess

    plain, asked = (fitted(Adam(0.01), model=reader(L.Dropout(0.2)), callbacks=each) for each in (None, ask))
    asked.find_learning_rate(steps=5)

    np.testing.assert_equal(*(run.extend(1).wait().model.get_params() for run in (plain, asked)))


@pytest.mark.parametrize(
    ("losses", "guess", "step"),
    [
        ([9, 3, 1, 1.5, 4, 1e9, np.inf], None, 3),
        ([1, 5, np.nan], None, 0),
        ([np.nan], 1, 0),
        ([2, -4, 7], None, 1),
        ([2.4, 90, *[2.3] * 30, 2.2, 1e9], 2.3, 0),
        ([2.4, 90, *[0.1] * 30, 1e9, 0.1], 2.3, 31),
    ],
)
def test_the_safe_step_is_the_last_with_most_of_the_progress_before_the_spike(losses, guess, step):
    assert safe_step(np.array(losses), guess) == step


def test_runs_of_different_models_get_different_names():
    assert len({fitted("adam", epochs=1).name for _ in range(3)}) == 3
