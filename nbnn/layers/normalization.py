"""Layers that shift and scale."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import reduce

import numpy as np

from nbnn.data.adaptive import Encoding
from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.movement import reshape
from nbnn.graph.node import Array, Node, Operand, full
from nbnn.graph.normalization import blend, normalize, normalize_by, normalize_where
from nbnn.graph.shapes import may_equal, normalize_axis
from nbnn.layers.table.normalization import centred, shrunk
from nbnn.network.arguments import integer, number
from nbnn.network.initializers import Initializer
from nbnn.network.layer import Layer
from nbnn.network.masks import spread
from nbnn.network.parameter import Kind
from nbnn.network.regularizers import RegularizerSpec
from nbnn.network.tensor import Tensor
from nbnn.network.trace import current_trace


class BatchNormalization(Layer):
    """Normalizes each channel: by the batch's statistics in training, and by running ones otherwise or when frozen.

    The running statistics are debiased: they average the batches seen, and owe nothing to their first values.
    `axis` is by default the last, or 1 on a channels-first map.

    Three settings are for MXNet's form: plain moving averages, a gamma that is stored but counts as 1, and
    running statistics in training too. Two more are for PyTorch's: the running variance takes in the `unbiased`
    estimate, and `count_batches` keeps the number of steps as a state.
    """

    axis: int | None = None
    momentum: float = 0.99
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: str | Initializer = "zeros"
    gamma_initializer: str | Initializer = "ones"
    debias: bool = True
    fix_gamma: bool = False
    use_global_stats: bool = False
    _: KW_ONLY
    beta_regularizer: RegularizerSpec = None
    gamma_regularizer: RegularizerSpec = None
    unbiased: bool = False
    count_batches: bool = False

    family = "normalization"
    prefix = "bn"

    def __post_init__(self) -> None:
        self.momentum = number(self, "momentum", self.momentum, 0, 1)
        self.epsilon = number(self, "epsilon", self.epsilon, 0)
        if self.axis is not None:
            self.axis = integer(self, "axis", self.axis)

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if self.axis is None and self.is_fresh and inputs[0].layout.channels_first:
            self.axis = 1

    def build(self, x: Node) -> Node:
        axis = normalize_axis(-1 if self.axis is None else self.axis, x.ndim)
        if axis == 0:
            raise ShapeError("needs an axis of channels after the batch, and would use the batch itself.", axis=0)
        tracker = current_trace().padding
        for each in tracker.along(x, [axis]):
            tracker.refuse("has statistics for each place along", x, each)
        shape = [size if each == axis else 1 for each, size in enumerate(x.shape)]

        def per_channel(name: str, init: str | Initializer, kind: Kind) -> Node:
            values = self.param(name, x.shape[axis], init, kind=kind, feature_axis=0 if axis == x.ndim - 1 else None)
            self._penalize(name, values, getattr(self, f"{name}_regularizer", None))
            return reshape(values, shape)

        gamma = per_channel("gamma", self.gamma_initializer, "learned") if self.scale else full(shape, 1)
        if self.fix_gamma:
            gamma = full(shape, 1)
        beta = per_channel("beta", self.beta_initializer, "learned") if self.center else full(shape, 0)
        mean, variance = per_channel("moving_mean", "zeros", "state"), per_channel("moving_var", "ones", "state")
        # The total weight of the batches seen so far: 1 - momentum ** steps.
        seen = self.param("seen", (), "zeros", kind="private") if self.debias else None
        batches = self.param("batches", (), "zeros", kind="state") if self.count_batches else None
        # One value has no statistics, so a last batch of one row is normalized as in inference.
        is_alone = current_trace().batch_share < 1 and x.size == x.shape[axis]
        if self.use_global_stats or is_alone or not (self.training and self.trainable):
            return normalize_by(x, mean, variance, self.epsilon, gamma, beta)

        others = [each for each in range(x.ndim) if each != axis]
        x, mask = self._apart(x)
        # Steps may lie on other axes too, as among the rows under TimeDistributed.
        paddings = tracker.paddings(x)
        if reals := [each.spread(x.ndim) for each in paddings] + ([] if mask is None else [spread(mask, x.ndim)]):
            real = reduce(ops.logical_and, reals)
            batch = normalize_where(tracker.bare(x).astype(FLOAT32), real, others, self.epsilon, gamma, beta)
            count = ops.broadcast_to(real, x.shape).sum(others, keepdims=True) if self.unbiased else None
        else:
            batch = normalize(x.astype(FLOAT32), others, self.epsilon, gamma, beta)
            count = ops.constant(x.size // x.shape[axis]) if self.unbiased else None
        if batches is not None:
            self.update("batches", batches + 1)
        if self.momentum < 1:
            share: Operand = (1 - self.momentum) * current_trace().batch_share
            if seen is not None:
                seen = seen + (1 - seen) * share
                share = share / seen
                self.update("seen", seen)
            self.update("moving_mean", blend(mean, batch.mean, share))
            estimate = batch.variance if count is None else batch.variance * (count / ops.maximum(count - 1, 1))
            self.update("moving_var", blend(variance, estimate, share))
        y = tracker.alias(batch.value, paddings) if paddings else batch.value
        return y if mask is None else self.with_mask(y, mask)

    def params_were_set(self, names: set[str]) -> None:
        if self.debias and names & {"moving_mean", "moving_var"}:
            mean, variance = (self.own_parameters[name].value for name in ("moving_mean", "moving_var"))
            untrained = (mean is None or not mean.any()) and (variance is None or (variance == 1).all())
            self.own_parameters["seen"].value = np.array(0 if untrained else 1, FLOAT32)


class Rescaling(Encoding):
    """x * scale + offset. Either may have one value for each channel."""

    scale: float | Sequence[float]
    offset: float | Sequence[float] = 0.0

    family = "normalization"

    def __post_init__(self) -> None:
        for name in ("scale", "offset"):
            given = np.asarray(getattr(self, name))
            values = tuple(number(self, name, each) for each in given.ravel().tolist())
            if given.size not in (1, max(given.shape, default=1)) or not values:
                raise ValueError(f"Rescaling needs one number, or one a channel, for {name}, but got {given.shape}.")
            setattr(self, name, values[0] if len(values) == 1 else values)

    @property
    def encodes(self) -> bool:
        return self._centre(()) is not None

    def _centre(self, shape: Sequence[object]) -> Array | None:
        """What it maps to 0, for the columns that float32 would round visibly, as it does timestamps. Else 0."""
        if np.abs(self.offset).max() <= 2**14 or (len(shape) > 2 and np.ndim(self.offset) + np.ndim(self.scale)):
            return None
        centre = -np.divide(self.offset, np.where(self.scale, self.scale, np.inf))
        is_far = (np.abs(self.offset) > 2**14) & (abs(centre) > 2**20)
        return np.where(is_far, centre, 0) if is_far.any() else None

    def encoded(self, values: Array, label: str) -> Array | None:
        centre = self._centre(values.shape)
        return None if centre is None or values.dtype == FLOAT32 else shrunk(values, centre)

    def build(self, x: Node) -> Node:
        scale, offset = self._per_channel(self.scale, x), self._per_channel(self.offset, x)
        if (centre := self._centre(x.shape)) is None:
            return x.astype(FLOAT32) * scale + offset
        rest = np.where(centre, 0, self.offset).astype(FLOAT32)
        return centred(x, ops.constant(centre.astype(FLOAT32)), centre) * scale + rest

    def _per_channel(self, values: float | Sequence[float], x: Node) -> Operand:
        if not isinstance(values, Sequence):
            return values
        axis = 1 if self._arriving.channels_first else x.ndim - 1
        if not (axis and may_equal(len(values), x.shape[axis])):
            raise ShapeError(f"has values for {len(values)} channels, which axis {axis} does not match.", axis=axis)
        return np.reshape(values, (-1,) + (1,) * (x.ndim - axis - 1))
