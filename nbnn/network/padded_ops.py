"""The ops that act along padded steps as they would on each row alone: places and counts are those of real steps.

A rule takes the op and its arguments, and gives None where padding makes no difference or where it knows no way. Then
the op runs as it is, and the tracker refuses it if it mixes steps.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.build_context import build_context, building
from nbnn.graph.dtype import is_float
from nbnn.graph.movement import index_keys
from nbnn.graph.node import Node, ancestry
from nbnn.graph.op_listener import listening
from nbnn.graph.operators import Axes
from nbnn.graph.reductions import positions
from nbnn.graph.shapes import is_known, normalize_axes, normalize_axis
from nbnn.graph.sizes import Size, as_size, axes_in, stand_in
from nbnn.network.own_masks import refuse_fixed_length, retaken
from nbnn.network.padding import Fold, PaddingError, PaddingTracker
from nbnn.network.real_steps import aligned, picked, sliced, unmerged
from nbnn.trees import leaves

ELEMENTWISE = {"add", "subtract", "multiply", "divide", "floor_divide", "mod", "power", "maximum", "minimum", "clip"}
ELEMENTWISE |= {"less", "less_equal", "equal", "not_equal", "logical_and", "logical_or", "where"}
_MOST_OPS = 20_000
"""After a free size has become a plain number. That is huge, so a loop over it would never end."""
_signature = cache(inspect.signature)


def honouring(
    tracker: PaddingTracker, inputs: Sequence[Node], declared: Sequence[int | None] = ()
) -> AbstractContextManager[object]:
    """Around a layer's `build`. `declared` has the numbers of steps that it was connected with."""
    listener = _Listener(tracker, inputs, declared)
    return building(listener=listener, size_observer=listener, padding=build_context().padding or "honoured")


class _Listener:
    """Hears the ops of one `build` and what it asks of free sizes, before whoever listened already."""

    def __init__(self, tracker: PaddingTracker, inputs: Sequence[Node], declared: Sequence[int | None]) -> None:
        self.tracker, self._outer, self._observer = tracker, build_context().listener, build_context().size_observer
        self._declared, self._lengths = declared, set[Size]()
        self._ops_left = math.inf
        self._follow(inputs)

    def __call__(self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        y, self._ops_left = None, self._ops_left - 1
        if self._ops_left < 0:
            raise ShapeError(
                "loops over an axis of any length, as in range(x.shape[1]).\nUse ops.scan, or fix the length."
            )
        if self.tracker.masks and build_context().padding != "mixed" and name in _RULES:
            with listening(self._outer):
                y = _RULES[name](self, getattr(ops, name), *_in_order(function, args, kwargs))
        if y is None:
            y = self._outer(name, function, args, kwargs) if self._outer else function(*args, **kwargs)
        if name in ("sum", "mean", "argmax"):
            self._note_fold(y, getattr(ops, name), *_in_order(function, args, kwargs))
        self._follow(y)
        return y

    def _note_fold(self, y: Node, op: Any, x: Node, axis: Axes, keepdims: bool) -> None:
        lengths = [each.mask.real.shape[1] for each in self.tracker.along(x, normalize_axes(axis, x.ndim))]
        fixed = next((n for n in lengths if is_known(n) and n > 1 and n in self._declared), None)
        if build_context().padding != "mixed" and y is not x:
            self.tracker.folds[y] = Fold(op, x, axis, keepdims, fixed)

    def _follow(self, results: Any) -> None:
        for _, x in leaves(results) if self.tracker.masks else ():
            self._lengths.update(*(axes_in(each.mask.real.shape[1]) for each in self.tracker.paddings(x)))

    def refuse_lengths(self, *numbers: Any) -> None:
        if any(self._lengths & axes_in(as_size(each)) for each in numbers if isinstance(each, int | float)):
            raise PaddingError("computes with the number of steps, which counts the padded ones")

    def outcome(self, test: Size) -> bool:
        return bool(self._observer.outcome(test) if self._observer else stand_in(test))

    def converted(self, size: Size, kind: type) -> Any:
        if kind is float and build_context().padding != "mixed":  # As in math.sqrt(x.shape[1]).
            self.refuse_lengths(size)
        self._ops_left = min(self._ops_left, _MOST_OPS)
        return self._observer.converted(size, kind) if self._observer else stand_in(size)

    def recovered(self, number: float) -> Any:
        return self._observer.recovered(number) if self._observer else number


def _in_order(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    call = _signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return call.args


def _opened(tracker: PaddingTracker, x: Any, axis: Axes) -> tuple[Node, Node] | None:
    """For an op that folds these axes: `x` without their paddings, and where it is real."""
    axes = normalize_axes(axis, x.ndim) if tracker.paddings(x) else ()
    found = [each for each in tracker.paddings(x) if each.steps.axis in axes or (each.rows and each.rows.axis in axes)]
    if not found:
        return None
    return tracker.without(x, tracker.along(x, axes)), reduce(ops.logical_and, (each.spread(x.ndim) for each in found))


def _reduction(heard: _Listener, op: Any, x: Node, axis: Axes, keepdims: bool) -> Node | None:
    if (opened := _opened(heard.tracker, x, axis)) is None:
        return None
    (x, real), axes = opened, normalize_axes(axis, x.ndim)
    shape = [(x if each in axes else real).shape[each] for each in range(x.ndim)]
    count = ops.broadcast_to(real, shape).sum(axes, keepdims)
    if op is ops.sum:
        y = op(ops.where(real, x, 0), axes, keepdims)
    elif op is ops.mean:
        y = ops.where(real, x, 0.0).sum(axes, keepdims) / ops.maximum(count, 1)
    else:
        lowest, highest = (-math.inf, math.inf) if is_float(x.dtype) else (-(2**31), 2**31 - 1)
        y = op(ops.where(real, x, highest if op is ops.min else lowest), axis, keepdims or op is ops.argmax)
        if op is ops.argmax:
            y = (real & (positions(x.shape, axes) < y)).sum(axes, keepdims)
        y = ops.where(count > 0, y, 0)
    return heard.tracker.honoured(y)


def _softmax(heard: _Listener, op: Any, x: Node, axis: Axes) -> Node | None:
    if (opened := _opened(heard.tracker, x, axis)) is None:
        return None
    scores, real = opened
    # A row of nothing but padding must give no NaN.
    scores = ops.where(real.sum(axis, keepdims=True) > 0, ops.where(real, scores, -math.inf), 0)
    return heard.tracker.honoured(heard.tracker.alias(ops.where(real, op(scores, axis), 0), heard.tracker.paddings(x)))


def _cumsum(heard: _Listener, op: Any, x: Node, axis: int) -> Node | None:
    tracker = heard.tracker
    if not tracker.paddings(x):
        return None
    terms = tracker.bare(x)
    for each in tracker.along(x, [normalize_axis(axis, x.ndim)]):
        terms = tracker.honoured(ops.where(each.spread(x.ndim), terms, 0))
    return tracker.alias(op(terms, axis), tracker.paddings(x))


def _argsort(heard: _Listener, op: Any, x: Node, axis: int, descending: bool) -> Node | None:
    """Each step may sort its own features."""
    tracker = heard.tracker
    if not tracker.paddings(x) or _opened(tracker, x, axis) is not None:
        return None
    return tracker.alias(op(tracker.bare(x), axis, descending), tracker.paddings(x))


def _matmul(heard: _Listener, op: Any, *operands: Any) -> Node | None:
    tracker, (a, b) = heard.tracker, map(ops.constant, operands)
    axes = a.ndim - 1, max(b.ndim - 2, 0)
    if not (summed := tracker.along(a, axes[:1]) + tracker.along(b, axes[1:])):
        return None
    if any(axis in tracker.facts(x).positional for x, axis in zip((a, b), axes, strict=True)):
        tracker.refuse("has a weight for each place along", a if summed[0] in tracker.paddings(a) else b, summed[0])
    factors = []
    for x, axis in zip(aligned(tracker, (a, b), axes), axes, strict=True):
        opened = _opened(tracker, x, axis)
        factors.append(x if opened is None else ops.where(opened[1], opened[0], 0))
    return tracker.honoured(op(*factors))


def _all_aligned(tracker: PaddingTracker, parts: Sequence[Node], but: int | None = None) -> list[Node] | None:
    """None if they are as they should be."""
    moved = [x if but is None else unmerged(tracker, x, but) for x in parts]
    for axis in sorted({each.steps.axis for x in parts for each in tracker.paddings(x)} - {but}):
        moved = aligned(tracker, moved, [axis] * len(parts))
    return None if all(a is b for a, b in zip(moved, parts, strict=True)) else moved


def _elementwise(heard: _Listener, op: Any, *operands: Any) -> Any:
    heard.refuse_lengths(*operands)
    if not any(map(heard.tracker.paddings, operands)):
        return None
    arrays = [ops.constant(x) for x in operands if isinstance(x, Node | np.ndarray)]
    rank = max(x.ndim for x in arrays)
    moved = _all_aligned(heard.tracker, [x[(None,) * (rank - x.ndim)] for x in arrays])
    return moved and op(*(moved.pop(0) if isinstance(x, Node | np.ndarray) else x for x in operands))


def _product(heard: _Listener, op: Any, *given: Any) -> Any:
    tracker = heard.tracker
    operands: Sequence[Any] = given
    if any(map(tracker.paddings, operands)):
        operands = retaken(tracker, operands, ops.argmax, partial(_reduction, heard))
    else:
        refuse_fixed_length(tracker, op, *operands)
    operands = retaken(tracker, operands, ops.mean, partial(_reduction, heard))
    y = _elementwise(heard, op, *operands)
    return op(*operands) if y is None and operands is not given else y


def _join(heard: _Listener, op: Any, parts: Sequence[Node], axis: int) -> Any:
    if len({x.ndim for x in parts}) != 1:
        return None
    moved = _all_aligned(heard.tracker, parts, normalize_axis(axis, parts[0].ndim) if op is ops.concatenate else None)
    return moved and op(moved, axis)


def _flip(heard: _Listener, op: Any, x: Node, axis: Axes) -> Any:
    plain = reduce(lambda y, each: unmerged(heard.tracker, y, each), normalize_axes(axis, x.ndim), x)
    return None if plain is x else op(plain, axis)


def _take_along_axis(heard: _Listener, op: Any, x: Node, indices: Any, axis: int, from_end: bool) -> Node | None:
    tracker, indices, axis = heard.tracker, ops.constant(indices), normalize_axis(axis, x.ndim)
    if not (tracker.paddings(x) or tracker.paddings(indices)) or x.ndim != indices.ndim:
        return None
    x, indices = retaken(tracker, [x, indices], ops.argmax, partial(_reduction, heard))
    x, indices = _all_aligned(tracker, [x, indices], axis) or (x, indices)
    own = tracker.only(x, axis)
    others = [each for each in tracker.paddings(x) if each is not own]
    if any(axis in (each.steps.axis, each.rows and each.rows.axis) for each in others):
        return None
    chosen = tracker.bare(indices).astype(int)
    if own is None:
        y = op(tracker.bare(x), chosen, axis, from_end)
    else:
        count = own.spread(x.ndim).sum(axis, keepdims=True)
        wanted = ops.where(chosen < 0, chosen + count, chosen) if from_end else chosen
        # Indices that are themselves laid out along padded steps may hold anything there.
        must_exist = from_end and not (tracker.paddings(indices) or tracker.facts(indices).positional)
        wanted = ops.where(wanted < 0, count, wanted) if must_exist else ops.clip(wanted, 0, count - 1)
        y = picked(tracker.bare(x), own.spread(x.ndim), ops.where(count > 0, wanted, -1), axis, must_exist=must_exist)
        y = ops.where(count > 0, y, 0)
        y = tracker.honoured(y.astype(x.dtype))
    return tracker.alias(y, tracker.merged([*others, *tracker.paddings(indices)]))


def _subscript(heard: _Listener, op: Any, x: Node, key: Any) -> Any:
    if not heard.tracker.paddings(x):
        return None
    op(heard.tracker.bare(x), key)  # For its errors.
    keys, y = index_keys(key, x.ndim), x
    for axis, place in enumerate(place for place, each in enumerate(keys) if each is not None):
        if (cut := _cut(heard, unmerged(heard.tracker, y, axis), axis, keys[place])) is not None:
            y, keys[place] = cut, slice(None) if isinstance(keys[place], slice) else 0
    return None if y is x else op(y, tuple(keys))


def _cut(heard: _Listener, x: Node, axis: int, key: Any) -> Node | None:
    """A slice along the steps, or one step, whose axis stays."""
    tracker, is_index = heard.tracker, not isinstance(key, slice)
    if tracker.only(x, axis) is None or key == slice(None, None, -1):
        return None
    start, stop, step = (key, key + 1 or None, 1) if is_index else (key.start, key.stop, key.step or 1)
    if not (is_index or start) and stop in (None, x.shape[axis]) and step == 1:
        return None
    heard.refuse_lengths(start, stop, step)
    if is_index and build_context().is_connecting and key + 1 == x.shape[axis] != 1:
        raise PaddingError(f"takes step {key} of {key + 1}, where -1 would take the last real one")
    if step < 0:
        x, step = ops.flip(x, axis), -step
        start, stop = (None if each is None else -1 - each for each in (start, stop))
    if (start or 0) < 0 and stop is not None and stop >= 0:
        return None
    own = tracker.along(x, [axis])[0]
    return tracker.honoured(sliced(tracker, x, own, slice(start or 0, stop, step), is_index=is_index))


def _scan(heard: _Listener, op: Any, step: Any, initial: Sequence[Node], inputs: Sequence[Node], reverse: bool) -> Any:
    """States pass unchanged through padded steps."""
    tracker, following = heard.tracker, list[Node]()
    inputs = aligned(tracker, inputs, [0] * len(inputs)) if all(x.ndim for x in inputs) else inputs
    along = tracker.merged(each for x in inputs for each in tracker.along(x, [0]))
    is_over_rows = any(each.rows and each.rows.axis == 0 for x in inputs for each in tracker.paddings(x))
    gates = [each.spread(max(x.ndim, each.rows.axis if each.rows else 0) + 1) for each in along for x in initial]
    if is_over_rows or len(along) > 1 or (along and any(0 in tracker.facts(x).positional for x in inputs)):
        return None
    for gate, state in zip(gates, initial, strict=False):  # Each state must have the rows where the slices have them.
        if gate.ndim != state.ndim + 1 or any(
            a not in (1, b) for a, b in zip(gate.shape[1:], state.shape, strict=True)
        ):
            return None

    def turn(*nodes: Node) -> list[Node]:
        states, given = nodes[: len(initial)], nodes[: len(initial) + len(inputs)]
        for node, x in zip(given, (*initial, *inputs), strict=True):
            shifted = (each.shifted(node.ndim - x.ndim) for each in tracker.paddings(x))
            tracker.note(node, (each for each in shifted if each.steps.axis >= 0))
        with listening(heard):
            result = step(*given)
        following.extend([result] if isinstance(result, Node) else result)
        if not gates or [(x.shape, x.dtype) for x in following] != [(x.shape, x.dtype) for x in states]:
            return following
        triples = zip(nodes[len(given) :], following, states, strict=True)
        return [ops.where(real, new, old).astype(new.dtype) for real, new, old in triples]

    stacked = op(turn, initial, [*inputs, *gates], reverse)
    for y, state in zip(stacked, following, strict=True):
        tracker.note(y, [*along, *(each.shifted(1) for each in tracker.paddings(state))])
    return list(map(tracker.honoured, stacked)) if along else stacked


def _custom_gradient(heard: _Listener, op: Any, value: Node, rules: Any, name: str) -> None:
    """Its rules were written for whole rows, and know nothing of the steps that were left out."""
    sources = {each[0] if isinstance(each, tuple | list) else each for each in rules}
    reached = set(sources)
    for node in ancestry([value], sources) if sources and heard.tracker.left_padding_out else ():
        if node not in sources and not reached.isdisjoint(node.inputs):
            if node in heard.tracker.left_padding_out:
                raise PaddingError("has a gradient of its own for an op along padded steps")
            reached.add(node)


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(("multiply", "divide"), _product),
    **dict.fromkeys(("sum", "mean", "max", "min", "argmax"), _reduction),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    **dict.fromkeys(("concatenate", "stack"), _join),
    "constant": lambda heard, op, value: heard.refuse_lengths(value),
    "full": lambda heard, op, shape, value, dtype: heard.refuse_lengths(value),
    "cumsum": _cumsum,
    "argsort": _argsort,
    "matmul": _matmul,
    "flip": _flip,
    "take_along_axis": _take_along_axis,
    "subscript": _subscript,
    "scan": _scan,
    "custom_gradient": _custom_gradient,
}
