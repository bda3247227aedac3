"""Chooses where to go back to after the loss has blown up."""

import numpy as np

from nbnn.graph.node import Array

_PROGRESS_KEPT = 0.9
_WINDOW, _SPIKE, _LEARNT = 10, 4, 0.8


def safe_step(losses: Array, constant_guess: float | None = None) -> int:
    """The last step whose weights still had most of the run's progress.

    The last finite weights are no use: a loss grows for many steps before it overflows.
    """
    losses = losses[: _first_spike(losses.astype(float), constant_guess)]
    finite = losses[np.isfinite(losses)].astype(float)
    if not len(finite):
        return 0
    tolerated = finite.min() + (1 - _PROGRESS_KEPT) * (finite[0] - finite.min())
    # The loss at place n is measured with the weights after n steps.
    return int(np.flatnonzero(losses <= tolerated)[-1])


def _first_spike(losses: Array, constant_guess: float | None) -> int | None:
    """A spike kills units, and a lucky batch after it must not pass for progress. One that the run got over is none."""
    if constant_guess is None or not len(losses):
        return None
    window = max(len(losses) // 8, _WINDOW)
    means = (
        np.where(np.isnan(losses), np.inf, losses)[: len(losses) // window * window].reshape(-1, window).mean(axis=1)
    )
    start = window * int(means.argmin()) if means.min(initial=np.inf) < _LEARNT * constant_guess else 0
    spikes = np.flatnonzero(losses[start:] > _SPIKE * max(losses[start], constant_guess))
    if not len(spikes):
        return None
    return start + int(spikes[0]) if start + spikes[0] > _WINDOW else 1
