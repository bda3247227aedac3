"""What a network was last fitted to."""

from typing import Any, NamedTuple


class Measures(NamedTuple):
    """These arguments of `fit`, which `evaluate` and `predict_classes` fall back on."""

    loss: Any = None
    metrics: Any = None
    loss_weights: Any = None
    pos_label: Any = None
