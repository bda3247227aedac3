"""Losses with options, `nbnn.losses`, under Keras's names.

Each gives a name such as "cross_entropy(label_smoothing=0.1)". So files and generated code hold it like any other name.
`from_logits=None` reads from the graph what an output holds. `ignore_missing` leaves out targets of NaN or None.
"""

from typing import Any

import numpy as np

from nbnn.training.objective.losses import get

__all__ = [
    "CTC",
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Huber",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "SparseCategoricalCrossentropy",
]


def CategoricalCrossentropy(
    from_logits: bool | None = None, label_smoothing: float = 0.0, *, ignore_missing: bool = False
) -> str:
    """For labels, or for one-hot or soft rows."""
    return _entropy("cross_entropy", from_logits, label_smoothing=label_smoothing, ignore_missing=ignore_missing)


def SparseCategoricalCrossentropy(
    from_logits: bool | None = None,
    ignore_class: int | None = None,
    *,
    label_smoothing: float = 0.0,
    ignore_missing: bool = False,
) -> str:
    """For labels. Those that equal `ignore_class` count in neither the loss nor the metrics."""
    options = {"label_smoothing": label_smoothing, "ignore_missing": ignore_missing}
    return _entropy("cross_entropy", from_logits, ignore_class=ignore_class, **options)


def BinaryCrossentropy(
    from_logits: bool | None = None,
    label_smoothing: float = 0.0,
    *,
    ignore_class: int | None = None,
    ignore_missing: bool = False,
) -> str:
    """For targets from 0 to 1. `label_smoothing` moves them towards 0.5."""
    options = {"label_smoothing": label_smoothing, "ignore_missing": ignore_missing}
    return _entropy("binary_cross_entropy", from_logits, ignore_class=ignore_class, **options)


def MeanSquaredError(*, ignore_missing: bool = False) -> str:
    """The loss "mse". `ignore_missing` leaves out the targets that are NaN."""
    return _named("mse", ignore_missing=ignore_missing)


def MeanAbsoluteError(*, ignore_missing: bool = False) -> str:
    """The loss "mae". `ignore_missing` leaves out the targets that are NaN."""
    return _named("mae", ignore_missing=ignore_missing)


def Huber(delta: float = 1.0, *, ignore_missing: bool = False) -> str:
    """Half the squared error up to an error of `delta`, and linear beyond."""
    return _named("huber", delta=delta, ignore_missing=ignore_missing)


def CTC() -> str:
    """For scores of (rows, steps, classes), and labels of (rows, length) from 1 up, padded with 0."""
    return "ctc"


def _entropy(name: str, from_logits: bool | None, **options: Any) -> str:
    if from_logits not in (None, True, False):
        raise ValueError(f"from_logits must be True, False or None, but got {from_logits!r}.")
    return _named(name + {None: "", True: "_from_logits", False: "_from_probabilities"}[from_logits], **options)


def _named(name: str, **options: Any) -> str:
    plain = {key: each.item() if isinstance(each, np.generic) else each for key, each in options.items()}
    given = [f"{key}={value!r}" for key, value in plain.items() if value != getattr(get(name), key)]
    return get(f"{name}({', '.join(given)})" if given else name).name
