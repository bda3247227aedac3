"""How the meaning of a tensor's axes carries over to what is made from it."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from nbnn.graph.node import Node, variable
from nbnn.graph.shapes import Shape, is_known
from nbnn.memory import require_room
from nbnn.network.tensor import Layout, Tensor


def inherited(inputs: Sequence[Tensor], y: Node, *, keeps_features: bool = True) -> Layout:
    """A map stays a map, and features keep their order."""
    alike = [x for x in inputs if x.ndim == y.ndim]
    orders = (x.layout.feature_order for x in alike if keeps_features and x.node.shape[-1:] == y.shape[-1:])
    return Layout(any(x.layout.channels_first for x in alike), next((o for o in orders if o is not None), None))


def flattened(channels_last: Shape) -> Layout:
    """The layout of a map's features, or none in particular if this is no map."""
    size = math.prod(channels_last)
    if len(channels_last) < 3 or not is_known(size) or channels_last[-1] in (1, size):
        return Layout()
    require_room(8 * size, f"the order of the features of a flattened {channels_last}")
    channels = channels_last[-1]
    return Layout(feature_order=np.add.outer(np.arange(channels), np.arange(0, size, channels)).ravel())


def reshaped(x: Tensor, y: Node) -> Layout:
    if y.shape == x.node.shape:
        return x.layout
    if x.layout.channels_first:
        return Layout(channels_first=y.ndim > 2)
    return flattened(x.node.shape[1:]) if y.ndim == 2 and y.shape[0] == x.node.shape[0] else Layout()


def axis_order(move: Callable[[Node], Node], rank: int) -> list[int]:
    """Which axis of its input each axis of the result of a transposition was."""
    # Each axis of the stand-in has a size of its own.
    return [size - 2 for size in move(variable(range(2, rank + 2))).shape]


def transposed(x: Tensor, order: Sequence[int]) -> Layout:
    """A map is channels-first if its channels land on axis 1."""
    return Layout(channels_first=x.ndim > 3 and order[1] == (1 if x.layout.channels_first else x.ndim - 1))


def joined(parts: Sequence[Tensor], y: Node) -> Layout:
    """Flattened maps that are joined side by side each keep their own order."""
    widths = [x.node.shape[-1] for x in parts]
    if sum(widths) != y.shape[-1] or not is_known(y.shape[-1]) or all(x.layout.feature_order is None for x in parts):
        return inherited(parts, y)
    require_room(16 * y.shape[-1], f"the order of {y.shape[-1]:,} joined features")
    orders = [np.arange(x.node.shape[-1]) if x.layout.feature_order is None else x.layout.feature_order for x in parts]
    starts = accumulate(widths[:-1], initial=0)
    return Layout(feature_order=np.concatenate([start + order for start, order in zip(starts, orders, strict=True)]))
