"""Operators that sort, and the sort that they share with the detectors. It is a bitonic network in a scan."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import equal, remainder, typed_map, where
from nbnn.graph.indexing import take
from nbnn.graph.movement import broadcast_to, moveaxis, pad, reshape
from nbnn.graph.node import Node, arange
from nbnn.graph.reductions import argmax, positions
from nbnn.graph.scan import scan
from nbnn.graph.shapes import ceil_div, is_known
from nbnn.layers.mxnet.attributes import DataType
from nbnn.layers.mxnet.entry import Entry


def last_states(step: Callable[..., Sequence[Node]], initial: Sequence[Node], turns: int) -> list[Node]:
    """What `step(turn, *states)` makes of the states in so many turns.

    A scan keeps the states of all turns. One inside another keeps about twice the root of that number.
    """
    inner = math.isqrt(turns) if is_known(turns) else 64

    def one_turn(*values: Node) -> list[Node]:
        *states, turn = values
        pairs = zip(step(turn, *states), states, strict=True)
        return [where(turn < turns, new, old).astype(old.dtype) for new, old in pairs]

    def some_turns(*values: Node) -> list[Node]:
        return [each[-1] for each in scan(one_turn, values[:-1], values[-1:])]

    numbers = positions((ceil_div(turns, inner), inner), [0, 1])
    return [each[-1] for each in scan(some_turns, initial, [numbers])]


def picked(x: Node, places: Node) -> Node:
    """`x[row, places[row]]` for each row: (rows, n, ...) and (rows, k) give (rows, k, ...)."""
    rows, count, *rest = x.shape
    return take(reshape(x, (rows * count, *rest)), places + positions(places.shape, [0]) * count, from_end=False)


def largest(keys: Node, most: int | None = None) -> Node:
    """The places of the largest keys in each row of (rows, n), largest first. Ties keep their order. NaN is least."""
    keys = where(equal(keys, keys), keys, -math.inf)
    rows, count = keys.shape
    places = broadcast_to(arange(count), keys.shape)
    if most is not None and is_known(count) and (width := math.isqrt(count // most)) > 2:
        # They all lie in the `most` blocks with the largest maxima, so no other block needs sorting.
        blocks = ceil_div(count, width)
        keys = pad(keys, [(0, 0), (0, blocks * width - count)], -math.inf)
        best = argmax(reshape(keys, (rows, blocks, width))) + arange(blocks) * width
        best = _sorted(picked(keys, best), best)[:, :most, None]
        places = reshape(best - remainder(best, width) + arange(width), (rows, most * width))
        keys = picked(keys, places)
    return _sorted(keys, places)[:, :most]


def ranks(keys: Node) -> Node:
    """Where `largest` puts each key."""
    return largest(-largest(keys).astype(FLOAT32))


def _sorted(keys: Node, places: Node) -> Node:
    """`places`, ordered by their keys. Each exchange puts the larger key first, so the length needs no padding."""
    count = keys.shape[1]
    levels = (count - 1).bit_length() if is_known(count) else 31
    masks = [mask for level in range(levels) for mask in (2 * 2**level - 1, *(2**bit for bit in range(level)[::-1]))]
    here = arange(count)

    def exchange(turn: Node, keys: Node, places: Node) -> list[Node]:
        there = typed_map("xor", INT32, here, take(np.array(masks, INT32), turn, from_end=False))
        other_keys, other_places = (take(each, there, from_end=False) for each in (keys, places))
        is_ahead = (other_keys > keys) | (equal(other_keys, keys) & (other_places < places))
        swaps = (there < count)[:, None] & equal(is_ahead, (here < there)[:, None])
        return [where(swaps, other_keys, keys), where(swaps, other_places, places)]

    return last_states(exchange, [keys.T, places.T], len(masks))[1].T if masks else places


def _topk(
    data: Node,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["value", "indices", "mask", "both"] = "indices",
    is_ascend: bool = False,
    dtype: DataType = "float32",
) -> list[Node]:
    moved = reshape(data, (-1,)) if axis is None else moveaxis(data, axis, -1)
    *others, count = moved.shape
    if is_known(count) and k > count:
        raise ShapeError(f"cannot take k={k} from an axis of {count}.")
    lines = reshape(moved, (math.prod(others), count))
    keys = -lines if is_ascend else lines

    def in_place(y: Node) -> Node:
        return moveaxis(reshape(y, (*others, y.shape[1])), -1, axis or 0)

    if ret_typ == "mask":
        return [reshape(in_place(ranks(keys) < (k if k > 0 else count)), data.shape)]
    order = largest(keys, k if k > 0 else None)
    values, places = in_place(picked(lines, order)), in_place(order)
    return {"value": [values], "indices": [places], "both": [values, places]}[ret_typ]


def _sort(data: Node, *, axis: int | None = -1, is_ascend: bool = True) -> list[Node]:
    return _topk(data, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)


def _argsort(data: Node, *, axis: int | None = -1, is_ascend: bool = True, dtype: DataType = "float32") -> list[Node]:
    return _topk(data, axis=axis, k=0, is_ascend=is_ascend)


ENTRIES = {
    "topk": Entry(_topk, outputs=lambda a: 2 if a.ret_typ == "both" else 1),
    "sort": Entry(_sort),
    "argsort": Entry(_argsort),
}
