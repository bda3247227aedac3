"""Padding masks: booleans of (rows, steps) that travel beside tensors of (rows, steps, ...), in `Trace.masks`.

Masks are no inputs of a call. An exporter that traces the whole network gets them as ordinary nodes. One that walks the
calls puts the masks of a layer's inputs in the `Trace` before `layer.trace`, and then finds those of its outputs there.
The saved trace of a user's layer reaches them through the steps "mask_of" and "with_mask".
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, cast

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import BOOL
from nbnn.graph.movement import Reshape
from nbnn.graph.node import Node, ancestry, variable
from nbnn.graph.op_listener import heard_as
from nbnn.graph.shapes import differing_axes, normalize_axis, public
from nbnn.network.tensor import Tensor
from nbnn.network.trace import current_trace

NEVER = -1e30
"""A score to which a softmax gives no weight. It is finite, so that nothing but such scores gives no NaN."""


class MaskUser:
    """The part of a layer that reads and gives masks."""

    _meets_masks = False
    """Of a user's layer. Its saved trace must then serve with and without a mask, so it always gets one."""
    _outer_scope: Any = None
    """Of a working copy that is called inside another layer's `build`, where masks are found."""

    def mask_of(self, x: Node) -> Node | None:
        """Inside `build`: the mask of an input, true at the real steps, or None if it has no padding."""
        if self._outer_scope is not None:
            return cast(Node | None, self._outer_scope.mask_of(x))
        mask = current_trace().masks.get(x)
        return mask_or_all(x) if self._is_saved_with_masks(mask) else mask

    def with_mask(self, y: Node, mask: Node | None) -> Node:
        """Inside `build`: an output with this mask, or with none, in place of the one that it would inherit."""
        if self._outer_scope is not None:
            return cast(Node, self._outer_scope.with_mask(y, mask))
        return masked_alias(y, mask) if self._is_saved_with_masks(mask) else _assign(y, mask)

    def _is_saved_with_masks(self, mask: Node | None) -> bool:
        if mask is not None and not type(self).__module__.startswith("nbnn."):
            self._meets_masks = True
        return self._meets_masks


@heard_as("mask_of")
def mask_or_all(x: Node) -> Node:
    mask = current_trace().masks.get(x)
    return ops.full(x.shape[:2], True, BOOL) if mask is None else mask


@heard_as("with_mask")
def masked_alias(y: Node, mask: Node | None) -> Node:
    """A new node, because `y` may be an input, whose own mask must stay."""
    return _assign(Node(Reshape(), (y,), y.shape, y.dtype), mask)


def _assign(y: Node, mask: Node | None) -> Node:
    trace = current_trace()
    if mask is None:
        trace.unmasked.add(y)
    elif fits(mask, y):
        trace.masks[y] = mask.astype(BOOL)
    else:
        raise ShapeError(f"needs a mask of (batch, steps) for {public(y.shape)}, but got {public(mask.shape)}.")
    return y


def fits(mask: Node, y: Node) -> bool:
    return mask.ndim == 2 <= y.ndim and not differing_axes([mask.shape, y.shape[:2]])


def spread(mask: Node, rank: int) -> Node:
    """With axes of size 1 at its end, to broadcast against a tensor of this rank."""
    result: Node = ops.reshape(mask, (*mask.shape, *[1] * (rank - mask.ndim)))
    return result


def filled(x: Node, mask: Node | None, value: float = 0) -> Node:
    """With `value` at the padded steps."""
    return x if mask is None else ops.where(spread(mask, x.ndim), x, value)


def merged(parts: Sequence[Node], y: Node) -> Node | None:
    """For tensors that are combined step by step: a step is real if it is so in any part that has a mask."""
    masks = current_trace().masks
    found = dict.fromkeys(masks[x] for x in parts if x in masks and x.ndim == y.ndim and fits(masks[x], y))
    return reduce(ops.logical_or, found) if found else None


def concatenated(parts: Sequence[Node], axis: int, y: Node) -> Node | None:
    axis = normalize_axis(axis, y.ndim)
    return merged(parts, y) if axis > 1 else ops.concatenate([mask_or_all(x) for x in parts], axis)


def made_inside(inputs: Sequence[Node], y: Node) -> Node | None:
    """The last mask that arose on the way from a layer's inputs to `y`, as at an Embedding that its `build` calls."""
    trace = current_trace()
    way = reversed(ancestry([y], leaves={*inputs, *trace.unmasked})) if y.ndim > 2 else ()
    return next((trace.masks[x] for x in way if x in trace.masks and x not in inputs and fits(trace.masks[x], y)), None)


def trial_masks(inputs: Sequence[Tensor]) -> dict[Node, Node]:
    """Stand-ins, for a trace that only finds shapes."""
    return {x.node: variable(x.node.shape[:2], BOOL) for x in inputs if x.layout.masked}
