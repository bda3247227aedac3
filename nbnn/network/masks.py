"""Padding masks as layers see them: booleans of (rows, steps) that travel beside tensors of (rows, steps, ...).

Masks are no inputs of a call. Whoever traces a whole network gets them as ordinary nodes, and finds those of outputs in
`Trace.masks`. The saved trace of a user's layer reaches them through the steps "mask_of" and "with_mask".
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, cast

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.axes import Place
from nbnn.graph.build_context import build_context
from nbnn.graph.dtype import BOOL
from nbnn.graph.movement import Reshape
from nbnn.graph.node import Node, Variable, ancestry, variable
from nbnn.graph.op_listener import heard_as, listening
from nbnn.graph.shapes import differing_axes, is_known, public
from nbnn.network.padded_ops import honouring
from nbnn.network.padding import Mask, Padding, PaddingTracker, note_use
from nbnn.network.tensor import Tensor
from nbnn.network.trace import current_trace, is_tracing

NEVER = -1e30
"""A score to which a softmax gives no weight. It is finite, so that nothing but such scores gives no NaN."""

_ROWS, _STEPS = Place(0), Place(1)


class MaskUser:
    """The part of a layer that reads and gives masks."""

    _meets_masks = False
    """Of a user's layer. Its saved trace must then serve with and without a mask, so it always gets one."""
    _mask_owner: Any = None
    """Of a working copy that is called inside another layer's `build`: that layer, whose trace is saved."""
    _keeps_steps: frozenset[int] = frozenset()
    """The outputs that have its input's steps by their shape alone, which only free sizes tell from a coincidence."""

    def mask_of(self, x: Node) -> Node | None:
        """Inside `build`: the mask of a tensor, true at the real steps, or None if it has no padding."""
        if self._mask_owner is not None:
            return cast(Node | None, self._mask_owner.mask_of(x))
        has_one = bool(_along_steps(x))
        return mask_or_all(x) if x.ndim > 1 and (self._is_saved_with_masks(has_one) or has_one) else None

    def with_mask(self, y: Node, mask: Node | None) -> Node:
        """Inside `build`: the same values with this mask. With None, ops take all of its steps for real ones."""
        if self._mask_owner is not None:
            return cast(Node, self._mask_owner.with_mask(y, mask))
        is_needed = self._is_saved_with_masks(mask is not None) or mask is not None or current_trace().padding.masks
        return masked_alias(y, mask) if is_needed else y

    def _apart(self, x: Node) -> tuple[Node, Node | None]:
        """For a layer that deals with padding itself: `x` and its mask, as plain arrays."""
        mask = self.mask_of(x)
        return (x, None) if mask is None else (self.with_mask(x, None), self.with_mask(mask, None))

    def _is_saved_with_masks(self, meets_one: bool) -> bool:
        if meets_one and not type(self).__module__.startswith("nbnn."):
            self._meets_masks = True
        return self._meets_masks

    def _traced_with_masks(
        self, trace: Callable[[Sequence[Node]], list[Node]], tensors: Sequence[Tensor], inputs: Sequence[Node]
    ) -> list[Node]:
        state = current_trace()
        with honouring(state.padding, inputs, [x.shape[1] for x in tensors if x.ndim > 1]):
            outputs = trace(inputs)
            if state.padding.masks:
                outputs = [self._inheriting(place, _without_flattened(y), inputs) for place, y in enumerate(outputs)]
                with listening(None):
                    state.masks |= {y: mask.real for y in outputs if (mask := _mask_of(y))}
        return outputs

    def _inheriting(self, place: int, y: Node, inputs: Sequence[Node]) -> Node:
        """An output that is only as long as the padded inputs, such as a table of positions, gets their mask."""
        tracker, alike = current_trace().padding, [x for x in inputs if x.ndim > 1 and x.shape[:2] == y.shape[:2]]
        if tracker.paddings(y) or y in tracker.unmasked or y.ndim < 3 or not (alike and all(map(_along_steps, alike))):
            return y
        if not is_known(y.shape[1]) or (build_context().padding == "mixed" and not is_known(y.shape[0])):
            self._keeps_steps |= {place}
        if place not in self._keeps_steps:
            return y
        # By way of an op, which puts a table of positions in line with the real steps.
        real = spread(mask_or_all(alike[0]), y.ndim)
        return ops.where(real | ~real, y, y).astype(y.dtype)


def _along_steps(x: Node) -> list[Padding]:
    found = current_trace().padding.paddings(x)
    return [each for each in found if each.steps.axis == 1 and (each.rows or _ROWS).axis == 0]


def _mask_of(x: Node) -> Mask | None:
    found = _along_steps(x)
    if len(found) == 1 and found[0].mask.real.shape == x.shape[:2]:
        return found[0].mask
    if not found:
        return None
    real = ops.broadcast_to(reduce(ops.logical_and, (each.spread(2) for each in found)), x.shape[:2])
    return current_trace().padding.mask(real, [each.mask for each in found], has_gaps=has_gaps(x))


def _without_flattened(y: Node) -> Node:
    tracker = current_trace().padding
    found = [each for each in tracker.paddings(y) if 0 < each.steps.axis == y.ndim - 1 and not each.steps.is_alone]
    for each in found:
        tracker.refuse("makes features of the steps along", y, each)
    return tracker.without(y, found)


@heard_as("mask_of")
def mask_or_all(x: Node) -> Node:
    """It has the padding of `x` too, so that ops treat the two alike."""
    tracker = current_trace().padding
    with listening(None):
        if (mask := _mask_of(x)) is None:
            tracker.all_real.add(everywhere := ops.full(x.shape[:2], True, BOOL))
            return everywhere
    return tracker.alias(mask.real, [Padding(mask, _ROWS if x.shape[0] != 1 else None, _STEPS)])


@heard_as("with_mask")
def masked_alias(y: Node, mask: Node | None) -> Node:
    """A new node, because `y` may be an input, whose own mask must stay."""
    tracker = current_trace().padding
    if mask is not None and not fits(mask, y):
        raise ShapeError(f"needs a mask of (batch, steps) for {public(y.shape)}, but got {public(mask.shape)}.")
    with listening(None):
        given = None if mask is None else _as_mask(mask.astype(BOOL))
    others = [each for each in tracker.paddings(y) if each.steps.axis != 1]
    alias = tracker.alias(y, [*others, Padding(given, _ROWS if y.shape[0] != 1 else None, _STEPS)] if given else others)
    if given is None:
        tracker.unmasked.add(alias)
    return alias


def _as_mask(real: Node) -> Mask | None:
    """None if it is made from the mask of an input without padding."""
    tracker, own = current_trace().padding, _mask_of(real)
    while isinstance(real.primitive, Reshape) and real.inputs[0].shape == real.shape and real not in tracker.masks:
        real = real.inputs[0]
    if real in tracker.masks:
        return tracker.masks[real]
    sources = ancestry([real], tracker.masks)
    masks = [tracker.masks[x] for x in sources if x in tracker.masks]
    is_from_data = any(isinstance(x.primitive, Variable) and x not in tracker.masks for x in sources)
    if not (masks or is_from_data or tracker.all_real.isdisjoint(sources)):
        return None
    bare = tracker.alias(real, ())
    if own is not None and build_context().padding != "mixed":
        bare = bare & own.real
    return tracker.mask(bare, () if is_from_data else masks, is_moved=bool(masks) and not is_from_data)


def is_padded(x: Node, axes: Sequence[int]) -> bool:
    return bool(current_trace().padding.along(x, axes))


def has_gaps(x: Node) -> bool:
    """Whether `x` is made of sequences that were joined, with their padding between them."""
    return any(each.mask.has_gaps or each.steps.outer != 1 for each in _along_steps(x))


def moves_steps() -> bool:
    """Whether a layer may move a row's real steps, to make its result independent of padding."""
    note_use()
    return build_context().padding != "mixed"


def for_each_step(loss: Callable[[Node, Node], Node], target: Node, output: Node) -> Node:
    """A loss's values. If it gives one for each padded step, its ops leave padding out, as a layer's do."""
    value = loss(target, output)
    if not (is_tracing() and _along_steps(output) and getattr(value, "shape", ())[:2] == output.shape[:2]):
        return value
    tracker = current_trace().padding
    with honouring(tracker, [output]):
        has_steps = target.ndim > 1 and not differing_axes([target.shape[:2], output.shape[:2]])
        return loss(tracker.alias(target, _along_steps(output)) if has_steps else target, output)


def stand_ins(paddings: Sequence[Padding]) -> tuple[Padding, ...]:
    """For the tensors between layers, which keep no graph alive."""

    def stand_in(mask: Mask) -> Mask:
        is_one = isinstance(mask.real.primitive, Variable)
        return mask if is_one else replace(mask, real=variable(mask.real.shape, BOOL), parts=frozenset())

    return tuple(each._replace(mask=stand_in(each.mask)) for each in paddings)


def trial_tracker(inputs: Sequence[Tensor]) -> PaddingTracker:
    """For a trace that only finds shapes."""
    tracker = PaddingTracker()
    for x in inputs:
        tracker.note(x.node, x.layout.paddings)
    return tracker


def fits(mask: Node, y: Node) -> bool:
    return mask.ndim == 2 <= y.ndim and not differing_axes([mask.shape, y.shape[:2]])


def spread(mask: Node, rank: int) -> Node:
    """With axes of size 1 at its end, to broadcast against a tensor of this rank."""
    return ops.reshape(mask, (*mask.shape, *[1] * (rank - mask.ndim)))


def filled(x: Node, mask: Node | None, value: float = 0) -> Node:
    """With `value` at the padded steps."""
    return x if mask is None else ops.where(spread(mask, x.ndim), x, value)
