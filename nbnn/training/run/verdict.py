"""Reads from a run's losses how it is going."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nbnn.graph.node import Array
from nbnn.training.objective.constant_guess import ConstantGuess

Kind = Literal["diverged", "blown_up", "no_better", "stalled", "overfitted", "improving", "settled"]
Remedy = Literal["retry", "restore_best", "extend", "report"]

# A running run gets this long to pass the constant guess.
_GRACE_STEPS, _GRACE_SHARE = 200, 0.2
# Shares of a loss. Less than these is taken for noise.
_LEAST_LEAD, _LEAST_FALL, _LEAST_RISE, _NO_CHANGE = 0.02, 0.02, 0.1, 0.01
# Shares of the constant guess, so that a loss near 0 does not make every flicker count.
_FELT_FALL, _FELT_RISE = 0.001, 0.01
_EPOCHS_OF_PROOF = 3


@dataclass(frozen=True)
class Verdict:
    """How a run is going. `remedy` names the method of the run that helps, if one does."""

    kind: Kind
    text: str
    remedy: Remedy | None = None
    epochs: int | None = None
    """How many to `extend` it by."""

    @property
    def is_broken(self) -> bool:
        """Whether the weights are of no use."""
        return self.kind in ("diverged", "blown_up", "no_better", "stalled")

    def __str__(self) -> str:
        return self.text


class Evidence(NamedTuple):
    """All that is known of a run, up to the step whose weights it has."""

    first_loss: float
    """That of the weights that it began with."""
    levels: Array
    """Means of the training loss: of each epoch, or of equal parts of a run of few epochs."""
    losses: Array
    val_losses: Array
    """For each epoch. Without validation rows, the second is empty."""
    val_rows: int
    guess: ConstantGuess | None
    step: int
    total_steps: int
    has_ended: bool
    is_from_seed: bool
    best_epoch: int | None
    """The one that `restore_best` would go back to, counted from 1. None if it has that one's weights."""
    can_go_on: bool
    """Whether more epochs would be trained at a rate that matters."""


def verdict_on(run: Evidence) -> Verdict | None:
    """None where the losses prove nothing."""
    # No model can do better than a guess that is always right.
    run = run._replace(guess=run.guess if run.guess and run.guess.loss > 0 else None)
    with np.errstate(invalid="ignore"):
        return _blown_up(run) or _no_better(run) or _stalled(run) or _overfitted(run) or _lost_lead(run) or _trend(run)


def _blown_up(run: Evidence) -> Verdict | None:
    first, lowest, now = run.first_loss, float(run.levels.min()), float(run.levels[-1])
    if run.guess is None:
        # A trained model's loss on one batch is a shaky yardstick.
        is_sure = run.is_from_seed or now > 10 * lowest or now > max(1e4 * first, 10)
        is_beyond_start = is_sure and now > 10 * first > 0
        has_lost_progress = False
    else:
        is_beyond_start = now > 2 * max(first, run.guess.loss)
        has_lost_progress = lowest < run.guess.loss / 2 and now > max(3 * lowest, (run.guess.loss + lowest) / 2)
    if is_beyond_start or has_lost_progress:
        text = (
            f"The loss has blown up, from {figure(min(first, lowest) if is_beyond_start else lowest)} to {figure(now)}."
        )
    elif run.guess and now > run.guess.loss / 2 and (peak := run.levels.max()) > 3 * max(first, run.guess.loss):
        text = f"The loss has blown up to {figure(peak)}, and come back only to {figure(now)}."
    else:
        return None
    against = "" if run.guess is None else f" A constant guess has {_about(run.guess, run.guess.loss)}."
    return Verdict("blown_up", text + against, "retry")


def _no_better(run: Evidence) -> Verdict | None:
    guess, now = run.guess, float(run.levels[-1])
    if guess is None or not (run.has_ended or run.step >= max(_GRACE_STEPS, _GRACE_SHARE * run.total_steps)):
        return None
    has_fitted = now < (1 - _LEAST_LEAD) * guess.loss
    # Dropout and augmentation can keep the training loss high, so a good validation loss has the last word.
    if guess.val_loss is not None and len(run.val_losses):
        # Among many epochs, one beats the guess on a few rows by luck.
        lead = min(_LEAST_LEAD + 4 / run.val_rows, 0.2)
        best = float(np.fmin.reduce(run.val_losses))
        if (best if has_fitted else run.val_losses[-1]) < (1 - lead) * guess.val_loss:
            return None
        if has_fitted:
            text = _against_guess("at best the validation loss is", best, guess, guess.val_loss)
            if _falls(run.val_losses, guess):
                return _still_falling(run, text)
            return Verdict("no_better", f"{text} It learns only the training rows.", "report")
    if has_fitted:
        return None
    text = _against_guess("the loss is", now, guess, guess.loss)
    gain = float(run.levels[len(run.levels) // 2 - 1]) - now
    if _falls(run.levels, guess) and now - 2 * gain < 0.9 * guess.loss:
        return _still_falling(run, text)
    return Verdict("no_better", text, "retry")


def _stalled(run: Evidence) -> Verdict | None:
    """Weights that were drawn may beat the guess by luck. A long first epoch would hide all that was learnt in it."""
    losses = run.losses
    if not (run.guess and run.is_from_seed and len(losses) >= _EPOCHS_OF_PROOF and run.step <= 200 * len(losses)):
        return None
    if losses[-1] < run.guess.loss / 2 or np.ptp(losses) > _NO_CHANGE * losses[0]:
        return None
    return Verdict(
        "stalled", f"It is not learning: the loss has stayed at {figure(losses[-1], 3)} from the start.", "retry"
    )


def _against_guess(what: str, loss: float, guess: ConstantGuess, to_beat: float) -> str:
    return (
        f"{'Hardly' if loss < to_beat else 'No'} better than a constant guess: "
        f"{what} {figure(loss)}, against {_about(guess, to_beat)}."
    )


def _still_falling(run: Evidence, text: str) -> Verdict | None:
    if not run.has_ended:
        return None
    if not run.can_go_on:
        return Verdict("no_better", text, "retry")
    return Verdict("no_better", f"{text} It is still falling.", "extend", max(len(run.losses), 1))


def _overfitted(run: Evidence) -> Verdict | None:
    val, epoch = run.val_losses, run.best_epoch
    if epoch is None or len(val) - epoch < _EPOCHS_OF_PROOF or not run.losses[-1] < run.losses[epoch - 1]:
        return None
    # The best epoch is also the luckiest, so its neighbours say what was reached.
    reached = float(np.median(val[max(epoch - 2, 0) : epoch + 1]) if epoch > 1 else val[0])
    noise = max(_LEAST_RISE * abs(reached), _FELT_RISE * run.guess.loss if run.guess else 0)
    if not val[-_EPOCHS_OF_PROOF:].min() > reached + noise:
        return None
    rise = f"the validation loss has risen from {figure(val[epoch - 1])} to {figure(val[-1])}"
    return Verdict("overfitted", f"It has overfitted since epoch {epoch:,}: {rise}.", "restore_best")


def _lost_lead(run: Evidence) -> Verdict | None:
    """An earlier epoch beat the guess, but the weights that the run ends with do not."""
    guess, val = run.guess, run.val_losses
    if not (run.has_ended and len(val)) or guess is None or guess.val_loss is None or val[-1] < guess.val_loss:
        return None
    text = _against_guess("the validation loss ends at", float(val[-1]), guess, guess.val_loss)
    return Verdict("no_better", text, "report" if run.best_epoch is None else "restore_best")


def _trend(run: Evidence) -> Verdict | None:
    is_validated = len(run.val_losses) > 1
    curve, name = (run.val_losses, "validation loss") if is_validated else (run.losses, "loss")
    if not (run.has_ended and run.can_go_on) or len(curve) < 2 or not np.isfinite(curve).all():
        return None
    span = _span(curve)
    if _falls(curve, run.guess):
        epochs = "epoch" if span == 1 else f"{span:,} epochs"
        fall = f"the {name} fell from {figure(curve[-1 - span])} to {figure(curve[-1])} in the last {epochs}"
        more = math.ceil(len(curve) / 2)
        return Verdict("improving", f"It is still improving: {fall}.", "extend", more)
    guess = run.guess and (run.guess.val_loss if is_validated else run.guess.loss)
    if run.guess is None or guess is None or len(curve) <= _EPOCHS_OF_PROOF or curve[-1] >= guess:
        return None
    if np.ptp(curve[-1 - span :]) > max(_LEAST_RISE * curve[-1], _FELT_RISE * guess):
        return None
    text = f"The {name} has levelled off at {figure(curve[-1])}. A constant guess has {_about(run.guess, guess)}."
    return Verdict("settled", text)


def _span(curve: Array) -> int:
    return max(len(curve) // 5, 1)


def _falls(curve: Array, guess: ConstantGuess | None) -> bool:
    """Whether its last fifth lies clearly below the fifth before."""
    span = _span(curve)
    if len(curve) < 2 or not np.isfinite(curve[-2 * span :]).all():
        return False
    before, now = curve[-2 * span : -span].mean(), curve[-span:].mean()
    noise = max(_LEAST_FALL * abs(before), _FELT_FALL * guess.loss if guess else 0)
    return bool(min(before - now, curve[-1 - span] - curve[-1]) > noise and curve[-span:].min() <= curve.min())


def _about(guess: ConstantGuess, loss: float) -> str:
    return f"about {figure(loss)}, by a sample of the rows" if guess.is_sampled else figure(loss)


def figure(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.{digits}g}"
