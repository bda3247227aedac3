"""Gives a regression's estimates the scale of its targets."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape, is_known, normalize_axis
from nbnn.layers.table.normalization import Normalization
from nbnn.network.tensor import Tensor


class TargetScaling(Normalization):
    """x * sqrt(variance) + mean, as the last layer of a regression, which then trains alike on targets of any scale.

    Unless `mean` and `variance` are given, they come from `adapt`, or else from the targets of the first `fit`.
    There is a pair for each place along `axis`, or one for all if that is None.
    """

    invert: ClassVar[bool] = True  # type: ignore[misc]
    offset: ClassVar[None] = None  # type: ignore[misc]
    state_settings = ()

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if self.is_fresh and self.axis == -1:
            (x, *_), shape = inputs, inputs[0].node.shape
            self.axis = 1 if x.layout.channels_first else -1 if x.ndim > 1 and is_known(shape[-1]) else None

    @property
    def knows_targets(self) -> bool:
        """`is_adapted` is about the inputs, of which it needs none."""
        return self.mean is not None or super(Normalization, self).is_adapted

    def shape_of_statistics(self, shape: Shape) -> Shape:
        """That in which they meet an input of this shape."""
        axes = [normalize_axis(axis, len(shape)) for axis in self._axes]
        return tuple(size if axis and axis in axes else 1 for axis, size in enumerate(shape))

    @property
    def statistics(self) -> tuple[Array, Array]:
        """The mean and the deviation of each feature."""
        stored = (each.value for each in self.own_parameters.values())
        mean, variance = map(np.ravel, stored if self.mean is None else (self.mean, self.variance))  # type: ignore[arg-type]
        return mean.astype(float), np.sqrt(np.where(variance > 0, variance, 1), dtype=float)
