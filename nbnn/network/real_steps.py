"""Picks, cuts and lines up the real steps of padded nodes. A step's rank is its place among those of its row."""

from collections.abc import Sequence
from typing import Any

from nbnn.graph import ops
from nbnn.graph.axes import Place
from nbnn.graph.build_context import building
from nbnn.graph.node import Node
from nbnn.network.padding import Facts, Padding, PaddingTracker, note_use


def ranks(real: Node) -> Node:
    with building(wraps=True):  # It cannot, which spares a check.
        return ops.cumsum(real, 1) - real


def picked(x: Node, real: Node, wanted: Node, axis: int = 1, *, must_exist: bool = False) -> Node:
    """The real steps of `x` with the `wanted` ranks. `real` and `wanted` have as many axes as `x`.

    A rank below 0 gives the first step. One beyond the last gives the last step, or an error if it `must_exist`.
    """
    reached = ops.expand_dims(ops.cumsum(real, axis), axis + 1) <= ops.expand_dims(wanted, axis)
    return ops.take_along_axis(x, reached.sum(axis), axis, must_exist)


def unmerged(tracker: PaddingTracker, x: Node, axis: int) -> Node:
    """Steps that were repeated or tiled become a plain sequence, with a mask of its own."""
    for each in tracker.along(x, [axis]):
        if not each.steps.is_alone and not (each.rows and each.rows.axis == axis):
            real = Padding(each.mask, Place(0), each.steps._replace(axis=1)).spread(2)
            mask = tracker.mask(real, [each.mask], is_moved=True, has_gaps=each.steps.outer != 1)
            return tracker.alias(x, _replaced(tracker.paddings(x), each, [Padding(mask, each.rows, Place(axis))]))
    return x


def aligned(tracker: PaddingTracker, parts: Sequence[Node], axes: Sequence[int]) -> list[Node]:
    """With steps of one rank at one place along these axes. In a table of positions, the rank is the place."""
    pairs = list(zip(parts, axes, strict=True))
    masks = {each.mask for x, axis in pairs for each in tracker.along(x, [axis])}
    if len(masks) > 1 or any(axis in tracker.facts(x).positional for x, axis in pairs):
        pairs = [(unmerged(tracker, x, axis), axis) for x, axis in pairs]
    owns = [own for x, axis in pairs if (own := tracker.only(x, axis)) and own.mask.real.shape[1] != 1]
    if not owns:
        return list(parts)
    leader = min(owns, key=lambda own: own.mask.is_moved)
    return [_following(tracker, x, axis, leader) for x, axis in pairs]


def _following(tracker: PaddingTracker, x: Node, axis: int, leader: Padding) -> Node:
    facts, own, target = tracker.facts(x), tracker.only(x, axis), leader.mask.real
    if axis in facts.positional and axis == leader.steps.axis:
        note_use()
        y = ops.take_along_axis(tracker.bare(x), leader.spread(x.ndim, ranks(target)), axis, from_end=False)
        return tracker.alias(y, facts.paddings, Facts((), facts.by_data | {axis}, facts.by_place))
    if not (own and own.mask.is_moved and own.mask is not leader.mask and own.mask.real.shape[1] != 1):
        return x
    note_use()
    # Rows of unequal lengths have no result alone, and stay as they are.
    is_equal = ops.equal(own.mask.real.sum(1, keepdims=True), target.sum(1, keepdims=True))
    real = ops.where(is_equal, target, own.mask.real) > 0
    y = picked(tracker.bare(x), own.spread(x.ndim), own.spread(x.ndim, ranks(real)), axis)
    moved = own._replace(mask=tracker.mask(real, [leader.mask]))
    return tracker.alias(y, _replaced(facts.paddings, own, [moved]), facts)


def sliced(tracker: PaddingTracker, x: Node, own: Padding, cut: slice, *, is_index: bool) -> Node:
    """Each row's real steps, cut by Python's rules. The step is positive, and a negative start has no positive stop."""
    start, stop, step, axis, real = cut.start, cut.stop, cut.step, own.steps.axis, own.mask.real
    count = real.sum(1, keepdims=True)
    first: Any = ops.maximum(count + start, 0) if start < 0 else start
    end = count if stop is None else count + stop if stop < 0 else ops.minimum(count, stop)
    if not is_index and step == 1 and start >= 0 and (stop is None or stop < 0):
        # The steps stay beside those of targets that are cut alike.
        y = tracker.bare(x)[(*[slice(None)] * axis, cut)]
        kept = (real & (ranks(real) >= first) & (ranks(real) < end))[:, cut]
    else:
        places = ops.arange(real[:, cut].shape[1])[None]
        if start < 0:  # What is counted from the end ends at the end.
            places = places - ops.max(places) - 1 + (ops.maximum(end - first, 0) + step - 1) // step
        kept = (places >= 0) & (first + places * step < end)
        wanted = own.spread(x.ndim, ops.broadcast_to(first + places * step, kept.shape))
        y = picked(tracker.bare(x), own.spread(x.ndim), wanted, axis)
        y = ops.where(own.spread(x.ndim, kept), y, 0).astype(x.dtype)
    moved = [] if is_index else [own._replace(mask=tracker.mask(kept, [own.mask], is_moved=True))]
    return tracker.alias(y, _replaced(tracker.paddings(x), own, moved), tracker.facts(x))


def _replaced(paddings: Sequence[Padding], old: Padding, new: Sequence[Padding]) -> list[Padding]:
    return [*(each for each in paddings if each is not old), *new]
