"""Group normalization."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.shapes import is_known, normalize_axis
from nbnn.network import masks
from nbnn.network.arguments import integer, number, positive_integer
from nbnn.network.initializers import Initializer
from nbnn.network.layer import Layer
from nbnn.network.regularizers import RegularizerSpec
from nbnn.network.tensor import Tensor


class GroupNormalization(Layer):
    """Normalizes each row by itself, in `groups` of neighbouring channels. -1 gives each channel its own group.

    `axis` is that of the channels: by default the last, or 1 on a channels-first map.
    """

    groups: int = 32
    axis: int | None = None
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: str | Initializer = "zeros"
    gamma_initializer: str | Initializer = "ones"
    _: KW_ONLY
    beta_regularizer: RegularizerSpec = None
    gamma_regularizer: RegularizerSpec = None

    family = "normalization"
    prefix = "gn"

    def __post_init__(self) -> None:
        self.groups = -1 if self.groups == -1 else positive_integer(self, "groups", self.groups)
        self.epsilon = number(self, "epsilon", self.epsilon, 0)
        self.axis = None if self.axis is None else integer(self, "axis", self.axis)

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if inputs[0].layout.channels_first and self.is_fresh and self.axis is None:
            self.axis = 1

    def build(self, x: Node) -> Node:
        axis = normalize_axis(-1 if self.axis is None else self.axis, x.ndim)
        if axis == 0 or not is_known(x.shape[axis]):
            raise ShapeError("needs an axis of channels, of a known size, after the batch.", axis=axis)
        channels = x.shape[axis]
        groups = channels if self.groups == -1 else self.groups
        if channels % groups:
            raise ShapeError(
                f"cannot split {channels} channels into {groups} groups.\nSet groups to a divisor of {channels}.",
                axis=axis,
            )
        x, mask = (x, None) if axis == 1 else self._apart(x)
        y = ops.moveaxis(x.astype(FLOAT32), axis, -1)
        centred = y - _group_mean(y, groups, mask)
        factor = ops.rsqrt(_group_mean(ops.square(centred), groups, mask) + self.epsilon)
        per_channel = partial(self.param, shape=channels, feature_axis=0 if axis == x.ndim - 1 else None)
        if self.scale:
            factor = factor * per_channel("gamma", init=self.gamma_initializer, regularizer=self.gamma_regularizer)
        y = centred * factor
        if self.center:
            y = y + per_channel("beta", init=self.beta_initializer, regularizer=self.beta_regularizer)
        result = ops.moveaxis(y, -1, axis)
        return result if mask is None else self.with_mask(result, mask)


def _group_mean(x: Node, groups: int, mask: Node | None) -> Node:
    """The mean of each channel's group. Pixels are summed first, so that the long loops run along all channels."""
    of_channels = masks.filled(x, mask).mean(tuple(range(1, x.ndim - 1)), keepdims=True)
    if mask is not None:
        share = masks.spread(mask, x.ndim).mean(1, keepdims=True)
        of_channels = of_channels / ops.where(share > 0, share, 1)
    grouped = ops.reshape(of_channels, (x.shape[0], groups, x.shape[-1] // groups))
    return ops.reshape(ops.broadcast_to(grouped.mean(-1, keepdims=True), grouped.shape), of_channels.shape)
