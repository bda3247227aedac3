"""Sorting, as a bitonic network in a scan."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nbnn.graph.dtype import FLOAT32, INT32, is_float
from nbnn.graph.elementwise import equal, not_equal, remainder, typed_map, where
from nbnn.graph.indexing import take
from nbnn.graph.movement import broadcast_to, moveaxis, pad, reshape
from nbnn.graph.node import Node, arange
from nbnn.graph.op_listener import heard_as
from nbnn.graph.reductions import argmax, positions
from nbnn.graph.scan import scan
from nbnn.graph.shapes import ceil_div, is_known


@heard_as("argsort")
def argsort(x: Node, axis: int = -1, descending: bool = False) -> Node:
    """The positions that put an axis in order. Ties keep their order, and NaN is larger than any number."""
    moved = moveaxis(x, axis, -1)
    count = moved.shape[-1]
    lines = reshape(moved, (math.prod(moved.shape[:-1]), count))
    places = broadcast_to(arange(count), lines.shape)
    if is_float(x.dtype):
        # NaN takes the key of infinity, and a place that settles the tie with it.
        is_nan = not_equal(lines, lines)
        keys = where(is_nan, math.inf, lines.astype(FLOAT32))
        places = where(is_nan, places + (0 if descending else 2 * count), places + count)
        order = remainder(_sorted(keys if descending else -keys, places), count)
    else:
        keys = lines.astype(INT32)
        order = _sorted(keys if descending else -1 - keys, places)
    return moveaxis(reshape(order, moved.shape), -1, axis)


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
