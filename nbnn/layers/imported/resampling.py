"""Reads maps between their elements: resizing one axis at a time, and sampling at the points of a grid."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from operator import add, mul
from typing import Literal

from nbnn.errors import ShapeError
from nbnn.graph import ops, sizes
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import clip, floor, maximum, mod, where
from nbnn.graph.indexing import take
from nbnn.graph.movement import moveaxis, reshape
from nbnn.graph.node import Node, arange, full
from nbnn.graph.reductions import positions
from nbnn.graph.shapes import is_known

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
Rounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
Border = Literal["zeros", "border", "reflection"]

_REACH = {"linear": 1, "cubic": 2}


def source_places(old: int, length: int, scale: float, coordinates: Coordinates) -> Node:
    """Where each of `length` new elements lies among the `old` ones."""
    places = arange(length).astype(FLOAT32)
    if coordinates == "asymmetric":
        return places / scale
    if coordinates == "align_corners":
        return places * (old - 1) / maximum(length - 1, 1)
    centres = (places + 0.5) / scale - 0.5
    if coordinates == "half_pixel_symmetric":
        return centres + (old - length / scale) / 2
    return centres * sizes.minimum(length - 1, 1) if coordinates == "pytorch_half_pixel" else centres


def resized(
    x: Node,
    axis: int,
    length: int,
    scale: float | None = None,
    mode: Mode = "nearest",
    coordinates: Coordinates = "half_pixel",
    rounding: Rounding = "floor",
    cubic: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
) -> Node:
    """`scale` is by default the ratio of the lengths."""
    old = x.shape[axis]
    scale = length / old if scale is None else scale
    only_repeats = scale == 1 or (mode, coordinates, rounding) == ("nearest", "asymmetric", "floor")
    if only_repeats and is_known(scale) and scale == int(scale) and length == old * int(scale):
        return ops.repeat(x, int(scale), axis)
    places, shrinking = source_places(old, length, scale, coordinates), sizes.minimum(scale, 1) if antialias else None
    return resampled(x, axis, places, mode, rounding, cubic, shrinking, exclude_outside)


def resampled(
    x: Node,
    axis: int,
    places: Node,
    mode: Mode,
    rounding: Rounding = "floor",
    cubic: float = -0.75,
    shrinking: float | None = None,
    exclude_outside: bool = False,
) -> Node:
    """`x` at `places` along an axis. Beyond its ends they are repeated, or with `exclude_outside` given no weight.

    With `shrinking`, the filter is wider by the inverse of that.
    """
    axis, old = axis % x.ndim, x.shape[axis]
    if mode == "nearest":
        places = places + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
        return take(x, ops.ceil(places) if rounding in ("ceil", "round_prefer_floor") else floor(places), axis, False)

    def kept(weights: Node, taps: Node) -> Node:
        return where((taps >= 0) & (taps < old), weights, 0) if exclude_outside else weights

    if shrinking is not None:
        reach = math.ceil(_REACH[mode] / shrinking) + 1
        taps = arange(old + 2 * reach) - reach
        weights = kept(_weight((taps[:, None] - places) * shrinking, mode, cubic), taps[:, None])
        return moveaxis(moveaxis(take(x, taps, axis, False), axis, -1) @ (weights / weights.sum(0)), -1, axis)
    weighted = [(tap, kept(weight, tap)) for tap, weight in _neighbours(places, mode, cubic)]
    total = reduce(add, (weight for _, weight in weighted)) if exclude_outside else 1
    along = (-1,) + (1,) * (x.ndim - axis - 1)
    return reduce(add, (take(x, tap, axis, False) * reshape(weight / total, along) for tap, weight in weighted))


def _weight(distance: Node, mode: str, a: float) -> Node:
    d = abs(distance)
    if mode == "linear":
        return maximum(1 - d, 0)
    return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


def _neighbours(places: Node, mode: str, cubic: float = -0.75) -> Iterator[tuple[Node, Node]]:
    """The elements that each place is blended from, with their weights."""
    below = floor(places)
    if mode == "nearest":
        yield ops.round(places), full((), 1)
    elif mode == "linear":
        yield from ((below, 1 - (places - below)), (below + 1, places - below))
    else:
        yield from ((below + step, _weight(places - below - step, mode, cubic)) for step in range(-1, 3))


def grid_sampled(x: Node, grid: Node, mode: Mode, border: Border, align_corners: bool) -> Node:
    """(batch, channels, *lengths) at the points (batch, *new lengths, axes), from -1 to 1 and the last axis first."""
    lengths = x.shape[2:]
    if grid.ndim != x.ndim or grid.shape[-1] != len(lengths) or len(lengths) > 3:
        raise ShapeError("needs a map of up to three lengths, and a grid with a coordinate for each of them.")

    def within(places: Node, length: int) -> Node:
        if border == "reflection":
            low, span = (0.0, sizes.maximum(length - 1, 1)) if align_corners else (-0.5, length)
            places = low + span - abs(mod(places - low, 2 * span) - span)
        return places if border == "zeros" else clip(places, 0, length - 1)

    def neighbours(axis: int, length: int) -> Iterator[tuple[Node, Node]]:
        shares = (grid[..., -1 - axis] + 1) * 0.5
        places = shares * (length - 1) if align_corners else shares * length - 0.5
        for tap, weight in _neighbours(places if mode == "cubic" else within(places, length), mode):
            tap = within(tap, length) if mode == "cubic" else tap
            yield clip(tap, 0, length - 1).astype(INT32), where((tap >= 0) & (tap < length), weight, 0)

    rows, terms = reshape(moveaxis(x, 1, -1), (x.shape[0] * math.prod(lengths), x.shape[1])), []
    for corner in itertools.product(*(neighbours(*each) for each in enumerate(lengths))):
        flat = positions(grid.shape[:-1], [0])
        for (tap, _), length in zip(corner, lengths, strict=True):
            flat = flat * length + tap
        terms.append(take(rows, flat, from_end=False) * reduce(mul, (weight for _, weight in corner))[..., None])
    return moveaxis(reduce(add, terms), -1, 1)
