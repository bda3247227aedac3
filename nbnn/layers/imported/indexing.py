"""Cutting, padding, gathering and scattering.

Negative indices count from the end. One out of range is an error.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32, INT32, computed_in, is_float
from nbnn.graph.elementwise import equal, floor_divide, mod, where
from nbnn.graph.indexing import ScatterAdd, places_along, take
from nbnn.graph.movement import broadcast_to, concatenate, pad, reshape
from nbnn.graph.node import Node, Operand, arange, full
from nbnn.graph.reductions import positions, reduce_max, reduce_min, reduce_prod
from nbnn.graph.shapes import is_known, normalize_axis
from nbnn.graph.sizes import is_free, maximum
from nbnn.layers.imported.known import LARGEST_INT

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
PadMode = Literal["constant", "reflect", "edge", "wrap"]


def cut(x: Node, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Node:
    """A slice along one axis. The ends of int32 and beyond are open ends."""
    start, stop = (
        each if each is None or is_free(each) or abs(each) < LARGEST_INT else 2**31 * (1 if each > 0 else -1)
        for each in (start, stop)
    )
    return x[(slice(None),) * normalize_axis(axis, x.ndim) + (slice(start, stop, step),)]


def padded(x: Node, pairs: Sequence[tuple[int, int]], mode: PadMode = "constant", value: Operand = 0) -> Node:
    """With (before, after) more elements on each axis. A negative width crops first."""
    if len(pairs) != x.ndim:
        raise ShapeError(f"needs a pair of widths for each of {x.ndim} axes, but got {len(pairs)}.")
    if mode == "constant" and isinstance(value, int | float):
        return pad(x, pairs, value)
    if mode == "constant":
        return where(pad(full(x.shape, 1), pairs) > 0, pad(x, pairs), value).astype(x.dtype)
    added = [(maximum(before, 0), maximum(after, 0)) for before, after in pairs]
    x = pad(x, [(pair[0] - more[0], pair[1] - more[1]) for pair, more in zip(pairs, added, strict=True)])
    for axis, (before, after) in enumerate(added):
        x = _bordered(x, axis, before, after, mode) if before or after else x
    return x


def _bordered(x: Node, axis: int, before: int, after: int, mode: str) -> Node:
    size = x.shape[axis]
    if mode == "reflect" and all(map(is_known, (size, before, after))) and max(before, after) < size:
        start = [cut(x, axis, before, 0, -1)] if before else []
        end = [cut(x, axis, -2, -after - 2, -1)] if after else []
        return concatenate([*start, x, *end], axis)
    places = arange(before + size + after) - before
    if mode == "reflect":
        places = size - 1 - abs(mod(places, maximum(2 * size - 2, 1)) - (size - 1))
    return take(x, mod(places, size) if mode == "wrap" else places, axis, from_end=False)


def _flat_places(shape: Sequence[int], indices: Sequence[Node]) -> Node:
    """The place of each among the leading axes."""
    flat = full((), 0, INT32)
    for each, size in zip(indices, shape[: len(indices)], strict=True):
        flat = flat * size + places_along(size, each)
    return flat


def _as_rows(x: Node, count: int) -> Node:
    return reshape(x, (math.prod(x.shape[:count]), *x.shape[count:]))


def gather_nd(x: Node, indices: Sequence[Node]) -> Node:
    """`x[*indices]`, for arrays of integers that broadcast."""
    return take(_as_rows(x, len(indices)), _flat_places(x.shape, indices), from_end=False)


def gather_elements(x: Node, indices: Node, axis: int) -> Node:
    """PyTorch's `gather`. On the other axes, the indices may be shorter than `x`."""
    axis = normalize_axis(axis, x.ndim)
    x = x[tuple(slice(None if each == axis else size) for each, size in enumerate(indices.shape))]
    y: Node = ops.take_along_axis(x, indices, axis)
    return y


def scatter_nd(x: Node, indices: Sequence[Node], updates: Node, reduction: Reduction = "none") -> Node:
    """`x` after `x[*indices] = updates`, or `+=` and so on. Of several updates of one place, the last one stays."""
    if reduction == "mean":
        total = scatter_nd(x.astype(computed_in(x.dtype)), indices, updates, "add")
        count = scatter_nd(full(x.shape, 1, total.dtype), indices, full((), 1), "add")
        return (total / count if is_float(x.dtype) else floor_divide(total, count)).astype(x.dtype)
    places = _flat_places(x.shape, indices)
    rows = _as_rows(x, len(indices))
    new = _as_rows(broadcast_to(updates, places.shape + rows.shape[1:]), places.ndim).astype(x.dtype)
    places, ones = reshape(places, (places.size,)), (1,) * (rows.ndim - 1)
    if reduction == "none":
        sources = _last_sources(places, rows.shape[0])
        y = where(reshape(sources >= 0, (-1, *ones)), take(new, sources, from_end=False), rows)
    elif reduction == "add" and x.dtype == FLOAT32:
        y = rows + _summed(new, places, rows.shape[0])
    else:
        lands = reshape(equal(places[:, None], arange(rows.shape[0])), (places.size, rows.shape[0], *ones))
        neutral: Any = {"add": 0, "mul": 1}.get(reduction, rows)
        fold: Any = {"add": ops.sum, "mul": reduce_prod, "max": reduce_max, "min": reduce_min}[reduction]
        y = fold(concatenate([rows[None], where(lands, new[:, None], neutral)]), 0)
    return reshape(y, x.shape).astype(x.dtype)


def _summed(values: Node, places: Node, count: int) -> Node:
    return Node(ScatterAdd(), (values.astype(FLOAT32), places), (count, *values.shape[1:]), FLOAT32)


def _last_sources(places: Node, count: int) -> Node:
    """For each of `count` places, the last entry of `places` that names it, or -1. It is found bit by bit."""
    numbers, found = arange(places.size) + 1, full((count,), 0, INT32)
    for bit in reversed(range(places.size.bit_length() if is_known(places.size) else 31)):
        claims = equal(floor_divide(numbers, 2**bit), take(found, places, from_end=False) * 2 + 1)
        found = found * 2 + (_summed(claims, places, count) > 0)
    return found - 1


def scatter_elements(x: Node, indices: Node, updates: Node, axis: int, reduction: Reduction = "none") -> Node:
    """PyTorch's `scatter`: the reverse of `gather_elements`."""
    axis = normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ShapeError(f"needs indices with {x.ndim} axes, as its data has.")
    along = [indices if each == axis else positions(indices.shape, [each]) for each in range(x.ndim)]
    return scatter_nd(x, along, updates[tuple(map(slice, indices.shape[: updates.ndim]))], reduction)
