"""Gives a map of (batch, height, width, channels) another height and width, in public ops."""

from collections.abc import Sequence

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.sizes import maximum


def repeated(x: Node, factors: Sequence[int]) -> Node:
    """Each pixel becomes a block of its copies."""
    (batch, height, width, channels), (down, across) = x.shape, factors
    blocks = ops.broadcast_to(x[:, :, None, :, None], (batch, height, down, width, across, channels))
    return ops.reshape(blocks, (batch, height * down, width * across, channels))


def nearest(x: Node, lengths: Sequence[int]) -> Node:
    """Each new pixel is the old one that its centre lies in."""
    for axis, length in enumerate(lengths, start=1):
        # One division of whole numbers, so that a centre on a border is not rounded to its wrong side.
        x = _picked(x, axis, (2.0 * ops.arange(length) + 1) * x.shape[axis] / (2 * length))
    return x


def bilinear(x: Node, lengths: Sequence[int], align_corners: bool = False) -> Node:
    """Each new pixel is a blend of the four around its centre. Beyond the outermost centres, the edge is repeated."""
    for axis, length in enumerate(lengths, start=1):
        old, places = x.shape[axis], ops.arange(length)
        centres = (
            places * ((old - 1) / maximum(length - 1, 1)) if align_corners else (places + 0.5) * (old / length) - 0.5
        )
        centres = ops.maximum(centres, 0)
        below = ops.floor(centres)
        share = ops.reshape(centres - below, (length,) + (1,) * (x.ndim - axis - 1))
        x = _picked(x, axis, below) * (1 - share) + _picked(x, axis, below + 1) * share
    return x


def _picked(x: Node, axis: int, places: Node) -> Node:
    """Places are rounded down, and those beyond the end count as the last."""
    return ops.moveaxis(ops.take(ops.moveaxis(x, axis, 0), ops.floor(places), from_end=False), 0, axis)
