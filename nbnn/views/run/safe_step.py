"""Chooses where to go back to after a divergence."""

import numpy as np

from nbnn.graph.node import Array

_PROGRESS_KEPT = 0.9


def safe_step(losses: Array) -> int:
    """The last step whose weights still had most of the run's progress.

    The last finite weights are no use: a loss grows for many steps before it overflows.
    """
    finite = losses[np.isfinite(losses)].astype(float)
    if not len(finite):
        return 0
    tolerated = finite.min() + (1 - _PROGRESS_KEPT) * (finite[0] - finite.min())
    # The loss at place n is measured with the weights after n steps.
    return int(np.flatnonzero(losses <= tolerated)[-1])
