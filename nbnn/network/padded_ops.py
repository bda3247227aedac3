"""The ops that act along padded steps as they would on each row alone: places and counts are those of real steps.

A rule takes an op's arguments, and gives None where padding makes no difference or where it knows no way. Then the op
runs as it is, and the tracker refuses it if it mixes steps.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from nbnn.graph import ops
from nbnn.graph.axes import Place
from nbnn.graph.build_context import build_context, building
from nbnn.graph.dtype import is_float
from nbnn.graph.movement import index_keys
from nbnn.graph.node import Node, ancestry
from nbnn.graph.op_listener import listening
from nbnn.graph.operators import Axes
from nbnn.graph.reductions import positions
from nbnn.graph.shapes import normalize_axes, normalize_axis
from nbnn.graph.sizes import Size, as_size, axes_in, stand_in
from nbnn.network.padding import Facts, Padding, PaddingError, PaddingTracker
from nbnn.trees import leaves

ELEMENTWISE = {"add", "subtract", "multiply", "divide", "floor_divide", "mod", "power", "maximum", "minimum", "clip"}
ELEMENTWISE |= {"less", "less_equal", "equal", "not_equal", "logical_and", "logical_or", "where"}


def ranks(real: Node, axis: int = 1) -> Node:
    """How many real steps come before each step."""
    before: Node = ops.cumsum(real, axis) - real
    return before


def picked(x: Node, real: Node, wanted: Node, axis: int = 1) -> Node:
    """The real steps of `x` with the `wanted` ranks. `real` and `wanted` have as many axes as `x`."""
    reached = ops.expand_dims(ops.cumsum(real, axis), axis + 1) <= ops.expand_dims(wanted, axis)
    y: Node = ops.take_along_axis(x, reached.sum(axis), axis)
    return y


def note_use() -> None:
    """Before a result is made independent of padding. Files of version 1 are read with a refusal in place of that."""
    if build_context().padding == "refused":
        raise PaddingError("works along padded steps")


@contextmanager
def honouring(tracker: PaddingTracker, inputs: Sequence[Node]) -> Iterator[None]:
    """Around a layer's `build`."""
    listener = _Listener(tracker, inputs)
    with building(listener=listener, size_observer=listener, padding=build_context().padding or "honoured"):
        yield


class _Listener:
    def __init__(self, tracker: PaddingTracker, inputs: Sequence[Node]) -> None:
        self._tracker, self._outer, self._observer = tracker, build_context().listener, build_context().size_observer
        self._lengths = {each.mask.real.shape[1] for x in inputs for each in tracker.paddings(x)}

    def __call__(self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        y = None
        if self._tracker.masks and build_context().padding != "mixed" and (rule := _RULES.get(name)) is not None:
            call = inspect.signature(function).bind(*args, **kwargs)
            call.apply_defaults()
            with listening(self._outer):
                y = rule(self, getattr(ops, name), *call.args)
        if y is None:
            y = self._outer(name, function, args, kwargs) if self._outer else function(*args, **kwargs)
        for _, result in leaves(y) if self._tracker.masks else ():
            self._lengths.update(each.mask.real.shape[1] for each in self._tracker.paddings(result))
        return y

    def outcome(self, test: Size) -> bool:
        return bool(self._observer.outcome(test) if self._observer else stand_in(test))

    def converted(self, size: Size, kind: type) -> Any:
        """`math.sqrt(x.shape[1])` comes here."""
        if kind is float and build_context().padding != "mixed":
            self._refuse_lengths([size])
        return self._observer.converted(size, kind) if self._observer else stand_in(size)

    def recovered(self, number: float) -> Any:
        return self._observer.recovered(number) if self._observer else number

    def _along(self, x: Any, axes: Sequence[int]) -> list[Padding]:
        return [each for each in self._tracker.paddings(x) if each.steps.axis in axes]

    def _only(self, x: Node, axis: int) -> Padding | None:
        """The padding along an axis that holds the steps and nothing else."""
        found = self._along(x, [axis])
        return found[0] if len(found) == 1 and found[0].steps.is_alone else None

    def _unmerged(self, x: Node, axis: int) -> Node:
        """Steps that were repeated or tiled become a plain sequence, with a mask of its own."""
        paddings = self._tracker.paddings(x)
        for each in self._along(x, [axis]):
            if not each.steps.is_alone and not (each.rows and each.rows.axis == axis):
                real = Padding(each.mask, Place(0), each.steps._replace(axis=1)).spread(2)
                plain = Padding(
                    self._tracker.mask(real, [each.mask], is_moved=True, has_gaps=each.steps.outer != 1),
                    each.rows,
                    Place(axis),
                )
                return self._tracker.alias(x, (plain if other is each else other for other in paddings))
        return x

    def _opened(self, x: Any, axis: Axes) -> tuple[Node, Node, list[Padding]] | None:
        """For an op that folds these axes: `x` without their paddings, where it is real, and those paddings."""
        if not self._tracker.paddings(x):
            return None
        axes = normalize_axes(axis, x.ndim)
        along = self._along(x, axes)
        found = along + [each for each in self._tracker.paddings(x) if each.rows and each.rows.axis in axes]
        if not found:
            return None
        real = reduce(ops.logical_and, (each.spread(x.ndim) for each in dict.fromkeys(found)))
        return self._tracker.without(x, along), real, along

    def _folded(self, y: Node, restored: Sequence[Padding] = ()) -> Node:
        y = self._tracker.alias(y, [*self._tracker.paddings(y), *restored]) if restored else y
        note_use()
        self._tracker.folded.add(y)
        return y

    def reduction(self, op: Any, x: Node, axis: Axes, keepdims: bool) -> Node | None:
        """A row without real steps gives 0."""
        if (opened := self._opened(x, axis)) is None:
            return None
        x, real, _ = opened
        if op is ops.sum:
            return self._folded(op(ops.where(real, x, 0), axis, keepdims))
        axes = normalize_axes(axis, x.ndim)
        count = ops.broadcast_to(real, [x.shape[a] if a in axes else n for a, n in enumerate(real.shape)]).sum(
            axes, keepdims
        )
        if op is ops.mean:
            return self._folded(ops.where(real, x, 0.0).sum(axes, keepdims) / ops.maximum(count, 1))
        return self._folded(ops.where(count > 0, op(ops.where(real, x, _beyond(x, op is ops.max)), axes, keepdims), 0))

    def argmax(self, op: Any, x: Node, axis: int, keepdims: bool) -> Node | None:
        if (opened := self._opened(x, axis)) is None:
            return None
        x, real, _ = opened
        found = op(ops.where(real, x, _beyond(x, lowest=True)), axis, keepdims=True)
        return self._folded((real & (positions(x.shape, [axis % x.ndim]) < found)).sum(axis, keepdims))

    def softmax(self, op: Any, x: Node, axis: Axes) -> Node | None:
        if (opened := self._opened(x, axis)) is None:
            return None
        x, real, along = opened
        lowest = ops.where(real.sum(axis, keepdims=True) > 0, -math.inf, 0)
        return self._folded(
            ops.where(real, op(ops.where(real, x, lowest.astype(x.dtype) if is_float(x.dtype) else lowest), axis), 0),
            along,
        )

    def cumsum(self, op: Any, x: Node, axis: int) -> Node | None:
        if not (paddings := self._tracker.paddings(x)):
            return None
        bare = self._tracker.without(x, paddings)
        for each in self._along(x, [normalize_axis(axis, x.ndim)]):
            bare = self._folded(ops.where(each.spread(x.ndim), bare, 0))
        return self._tracker.alias(op(bare, axis), paddings)

    def matmul(self, op: Any, *operands: Any) -> Node | None:
        if not any(map(self._tracker.paddings, operands)):
            return None
        a, b = map(ops.constant, operands)
        parts, axes = [a, b], [a.ndim - 1, max(b.ndim - 2, 0)]
        if not any(map(self._along, parts, ([axis] for axis in axes))):
            return None
        for x, axis, other, other_axis in zip(parts, axes, parts[::-1], axes[::-1], strict=True):
            if axis in self._tracker.facts(x).positional:
                self._tracker.refuse("has a weight for each place along", other, self._along(other, [other_axis])[0])
        parts = self._aligned(parts, axes)
        opened = [self._opened(x, axis) for x, axis in zip(parts, axes, strict=True)]
        return self._folded(
            op(*(x if each is None else ops.where(each[1], each[0], 0) for x, each in zip(parts, opened, strict=True)))
        )

    def elementwise(self, op: Any, *operands: Any) -> Node | None:
        self._refuse_lengths(operands)
        if not any(map(self._tracker.paddings, operands)):
            return None
        arrays = [ops.constant(x) for x in operands if isinstance(x, Node | np.ndarray)]
        rank = max(x.ndim for x in arrays)
        if (aligned := self._all_aligned([x[(None,) * (rank - x.ndim)] for x in arrays])) is None:
            return None
        result: Node = op(*(aligned.pop(0) if isinstance(x, Node | np.ndarray) else x for x in operands))
        return result

    def full(self, op: Any, *arguments: Any) -> None:
        self._refuse_lengths(arguments[1:2] or arguments)

    def joining(self, op: Any, parts: Sequence[Node], axis: int) -> Node | None:
        if len({x.ndim for x in parts}) != 1:
            return None
        aligned = self._all_aligned(parts, normalize_axis(axis, parts[0].ndim) if op is ops.concatenate else None)
        return aligned and op(aligned, axis)  # type: ignore[return-value]

    def _refuse_lengths(self, numbers: Sequence[Any]) -> None:
        for each in (as_size(each) for each in numbers if isinstance(each, int | float)):
            if not axes_in(each).isdisjoint(axis for length in self._lengths for axis in axes_in(length)):
                raise PaddingError("computes with the number of steps, which counts the padded ones")

    def _all_aligned(self, parts: Sequence[Node], but: int | None = None) -> list[Node] | None:
        aligned = list(parts) if but is None else [self._unmerged(x, but) for x in parts]
        for axis in sorted({each.steps.axis for x in parts for each in self._tracker.paddings(x)} - {but}):
            aligned = self._aligned(aligned, [axis] * len(parts))
        return None if all(a is b for a, b in zip(aligned, parts, strict=True)) else aligned

    def _aligned(self, parts: Sequence[Node], axes: Sequence[int]) -> list[Node]:
        """Each with its first real step, or the first entry of its table of places, where the others have theirs."""
        tracker, pairs = self._tracker, list(zip(parts, axes, strict=True))
        masks = {each.mask for x, axis in pairs for each in self._along(x, [axis])}
        if len(masks) > 1 or any(axis in tracker.facts(x).positional for x, axis in pairs):
            parts = [self._unmerged(x, axis) for x, axis in pairs]
        owns = list(map(self._only, parts, axes))
        leader = min(
            (each for each in owns if each and each.mask.real.shape[1] != 1),
            key=lambda each: each.mask.is_moved,
            default=None,
        )
        if leader is None:
            return list(parts)
        aligned = []
        for x, axis, own in zip(parts, axes, owns, strict=True):
            facts, target = tracker.facts(x), leader.mask.real
            if axis in facts.positional and axis == leader.steps.axis:
                y = ops.take_along_axis(tracker.without(x, facts.paddings), leader.spread(x.ndim, ranks(target)), axis)
                x = tracker.alias(y, facts.paddings, Facts((), facts.by_data | {axis}, facts.by_place))
            elif own and own.mask.is_moved and own.mask is not leader.mask and own.mask.real.shape[1] != 1:
                # Rows of unequal lengths have no result alone, and stay as they are.
                is_equal = ops.equal(own.mask.real.sum(1, keepdims=True), target.sum(1, keepdims=True))
                bare, mask = tracker.without(x, facts.paddings), ops.where(is_equal, target, own.mask.real) > 0
                wanted = own.spread(x.ndim, ops.where(is_equal, ranks(target), ranks(own.mask.real)))
                moved = own._replace(mask=tracker.mask(mask, [leader.mask]))
                y = picked(bare, own.spread(x.ndim), wanted, axis)
                x = tracker.alias(y, (moved if each is own else each for each in facts.paddings), facts)
            aligned.append(x)
        if any(a is not b for a, b in zip(aligned, parts, strict=True)):
            note_use()
        return aligned

    def take_along_axis(self, op: Any, x: Node, indices: Any, axis: int) -> Node | None:
        tracker, indices, axis = self._tracker, ops.constant(indices), normalize_axis(axis, x.ndim)
        if not (tracker.paddings(x) or tracker.paddings(indices)) or x.ndim != indices.ndim:
            return None
        x, indices = self._all_aligned([x, indices], axis) or (x, indices)
        own, paddings = self._only(x, axis), tracker.paddings(x)
        if any(each is not own and axis in (each.steps.axis, each.rows and each.rows.axis) for each in paddings):
            return None
        bare, chosen = (tracker.without(each, tracker.paddings(each)) for each in (x, indices))
        if own is None:
            y = op(bare, chosen, axis)
        else:
            count = own.spread(x.ndim).sum(axis, keepdims=True)
            wanted = ops.clip(ops.where(chosen < 0, chosen + count, chosen), 0, count - 1).astype(int)
            y = self._folded(ops.where(count > 0, picked(bare, own.spread(x.ndim), wanted, axis), 0).astype(x.dtype))
        kept = (
            each
            for each in (*paddings, *tracker.paddings(indices))
            if each is not own or each in tracker.paddings(indices)
        )
        return tracker.alias(y, tracker.merged(kept))

    def subscript(self, op: Any, x: Node, key: Any) -> Node | None:
        if not self._tracker.paddings(x):
            return None
        op(self._tracker.without(x, self._tracker.paddings(x)), key)  # For its errors.
        keys, y = index_keys(key, x.ndim), x
        for axis, place in enumerate(place for place, each in enumerate(keys) if each is not None):
            plain = self._unmerged(y, axis)
            if self._only(plain, axis) and (cut := self._cut(plain, axis, keys[place])) is not None:
                y, keys[place] = cut, slice(None) if isinstance(keys[place], slice) else 0
        return None if y is x else op(y, tuple(keys))

    def flip(self, op: Any, x: Node, axis: Axes) -> Node | None:
        plain = reduce(self._unmerged, normalize_axes(axis, x.ndim), x)
        return None if plain is x else op(plain, axis)

    def _cut(self, x: Node, axis: int, key: Any) -> Node | None:
        """A slice along the steps, or one step, whose axis stays."""
        tracker, lead = self._tracker, (slice(None),) * axis
        start, stop, step = (
            (key.start, key.stop, key.step or 1) if isinstance(key, slice) else (key, key + 1 or None, 1)
        )
        if isinstance(key, slice) and not start and (stop == x.shape[axis] or stop is None) and step == 1:
            return None
        if step == -1 and start is stop is None:
            return None
        self._refuse_lengths([start, stop, step])
        if step < 0:
            x, step = ops.flip(x, axis), -step
            start, stop = (None if each is None else -1 - each for each in (start, stop))
        start, own = start or 0, self._along(x, [axis])[0]
        if start < 0 and stop is not None and stop >= 0:
            return None
        bare, real, paddings = tracker.without(x, tracker.paddings(x)), own.mask.real, tracker.paddings(x)
        count, cut = real.sum(1, keepdims=True), slice(start, stop, step)
        first = ops.maximum(count + start, 0) if start < 0 else start
        end = count if stop is None else count + stop if stop < 0 else ops.minimum(count, stop)
        if isinstance(key, slice) and step == 1 and start >= 0 and (stop is None or stop < 0):
            # The steps stay beside those of targets that are cut alike.
            y, kept = bare[(*lead, cut)], (real & (ranks(real) >= first) & (ranks(real) < end))[:, cut]
        else:
            places = ops.arange(real[:, cut].shape[1])[None]
            if start < 0:  # It is counted from the end, and so ends at the end.
                places = places - ops.max(places) - 1 + (ops.maximum(end - first, 0) + step - 1) // step
            wanted = first + places * step
            kept = (places >= 0) & (wanted < end)
            y = ops.where(
                own.spread(x.ndim, kept),
                picked(bare, own.spread(x.ndim), own.spread(x.ndim, ops.broadcast_to(wanted, kept.shape)), axis),
                0,
            ).astype(x.dtype)
        moved = [own._replace(mask=tracker.mask(kept, [own.mask], is_moved=True))] * isinstance(key, slice)
        return self._folded(
            tracker.alias(y, [*(each for each in paddings if each is not own), *moved], tracker.facts(x))
        )

    def scan(self, op: Any, step: Any, initial: Sequence[Node], inputs: Sequence[Node], reverse: bool) -> Any:
        """States pass unchanged through padded steps."""
        tracker, following = self._tracker, list[Node]()
        along = tracker.merged(each for x in inputs for each in self._along(x, [0]))
        rows = [each.rows.axis for x in inputs for each in tracker.paddings(x) if each.rows]
        if 0 in rows or len(along) > 1 or (along and any(0 in tracker.facts(x).positional for x in inputs)):
            return None
        for each in along:
            place = each.rows
            if place and not all(
                x.shape[place.axis - 1 : place.axis] == (place.outer * each.mask.real.shape[0] * place.inner,)
                for x in initial
            ):
                return None
            note_use()
            inputs = self._aligned(inputs, [0] * len(inputs))
            along = tracker.merged(each for x in inputs for each in self._along(x, [0]))
        gates = [each.spread(x.ndim + 1) for each in along for x in initial]

        def turn(*nodes: Node) -> list[Node]:
            given, states = nodes[: len(initial) + len(inputs)], nodes[: len(initial)]
            for node, x in zip(given, (*initial, *inputs), strict=True):
                tracker.note(
                    node,
                    (
                        _shifted(each, node.ndim - x.ndim)
                        for each in tracker.paddings(x)
                        if each.steps.axis or node.ndim == x.ndim
                    ),
                )
            with listening(self):
                result = step(*given)
            following.extend([result] if isinstance(result, Node) else result)
            if not gates or [(x.shape, x.dtype) for x in following] != [(x.shape, x.dtype) for x in states]:
                return following
            return [
                ops.where(*each).astype(each[1].dtype)
                for each in zip(nodes[len(given) :], following, states, strict=True)
            ]

        stacked = op(turn, initial, [*inputs, *gates], reverse)
        for y, state in zip(stacked, following, strict=True):
            tracker.note(y, [*along, *(_shifted(each, 1) for each in tracker.paddings(state))])
        tracker.folded.update(stacked if along else ())
        return stacked

    def custom_gradient(self, op: Any, value: Node, rules: Any, name: str) -> None:
        """Its rules were written for whole rows, and know nothing of the steps that were left out."""
        sources = {each[0] if isinstance(each, tuple | list) else each for each in rules}
        reached = set(sources)
        for node in ancestry([value], sources) if sources and self._tracker.folded else ():
            if node not in sources and not reached.isdisjoint(node.inputs):
                if node in self._tracker.folded:
                    raise PaddingError("has a gradient of its own for an op along padded steps")
                reached.add(node)


def _beyond(x: Node, lowest: bool) -> float:
    low, high = (-math.inf, math.inf) if is_float(x.dtype) else (-(2**31), 2**31 - 1)
    return low if lowest else high


def _shifted(padding: Padding, axes: int) -> Padding:
    rows, steps = (place and place._replace(axis=place.axis + axes) for place in (padding.rows, padding.steps))
    assert steps is not None
    return Padding(padding.mask, rows, steps)


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ELEMENTWISE, _Listener.elementwise),
    **dict.fromkeys(("sum", "mean", "max", "min"), _Listener.reduction),
    **dict.fromkeys(("softmax", "log_softmax"), _Listener.softmax),
    **dict.fromkeys(("concatenate", "stack"), _Listener.joining),
    **dict.fromkeys(("full", "constant"), _Listener.full),
    **{
        name: getattr(_Listener, name)
        for name in ("argmax", "cumsum", "flip", "matmul", "subscript", "take_along_axis")
    },
    "scan": _Listener.scan,
    "custom_gradient": _Listener.custom_gradient,
}
