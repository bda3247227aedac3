"""Rules for the ops that make, move and pick elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export import array_moves
from nbnn.formats.mxnet.export.array_moves import Ruler, broadcast, filled, reshaped, ruler_for, rulers_of, sliced
from nbnn.formats.mxnet.export.elementwise import Rule
from nbnn.formats.mxnet.export.held import Held, as_held, shared_order, without_axes
from nbnn.formats.mxnet.export.nodes import joined, node
from nbnn.graph import ops
from nbnn.graph.movement import index_keys, moveaxis, transpose
from nbnn.graph.node import Node, variable
from nbnn.graph.shapes import is_known, normalize_axes
from nbnn.network.layouts import axis_order


def _reshape(y: Node, x: Held, shape: Sequence[int]) -> Held:
    if y.shape == x.shape:
        return x
    if y.ndim == 2 and x.ndim > 2 and x.order[0] == 0 and y.shape[0] == x.shape[0] and is_known(y.shape[1]):
        # The weights that follow a flattened map expect channels-first order, so it is flattened as it is held.
        features = np.arange(y.shape[1]).reshape((1, *x.shape[1:])).transpose(x.order).ravel()
        return Held(node("Flatten", x.unshuffled), y, features=None if x.is_in_order else features)
    # The given sizes may know which tensor they were read from.
    target = tuple(size if given == -1 else given for given, size in zip(shape, y.shape, strict=True))
    return Held(reshaped(x.arranged(), x.shape, target), y)


def _expand_dims(y: Node, x: Held, axis: int) -> Held:
    if not x.ndim:
        return Held(x.port, y)
    axis %= y.ndim
    order = [each + (each >= axis) for each in x.order]
    # Next to the axis before it, so that a channels-first map stays one.
    place = axis if x.is_in_order else order.index(axis - 1) + 1 if axis else 0
    order.insert(place, axis)
    return Held(node("expand_dims", x.unshuffled, axis=place), y, tuple(order))


def _squeeze(y: Node, x: Held, axis: Any) -> Held:
    removed = [each for each in normalize_axes(axis, x.ndim) if axis is not None or x.shape[each] == 1]
    if not removed:
        return x
    if not y.ndim:
        return _reshape(y, x, ())
    port = node("squeeze", x.unshuffled, axis=[x.held_axis(each) for each in removed])
    return Held(port, y, without_axes(x.order, removed))


def _relabelled(move: Any) -> Rule:
    """A transposition moves nothing: it changes what the held axes are called."""

    def rule(y: Node, x: Held, *arguments: Any) -> Held:
        origins = axis_order(lambda stand_in: move(stand_in, *arguments), x.ndim)
        return Held(x.unshuffled, y, tuple(origins.index(axis) for axis in x.order))

    return rule


def _broadcast_to(y: Node, x: Held, shape: Sequence[int]) -> Held:
    while x.ndim < y.ndim:
        x = ops.expand_dims(x, 0)
    target = tuple(shape[axis] for axis in x.order)
    return Held(broadcast(x.unshuffled, x.held_shape, target, rulers_of(x.port, x.held_shape)), y, x.order)


def _subscript(y: Node, x: Held, key: Any) -> Held:
    keys = index_keys(key, x.ndim)
    cuts = [each for each in keys if each is not None]
    cut = _cut(x, [each if isinstance(each, slice) else slice(each, each + 1 or None) for each in cuts])
    result: Held = ops.squeeze(cut, [axis for axis, each in enumerate(cuts) if not isinstance(each, slice)])
    for axis, each in enumerate(each for each in keys if each is None or isinstance(each, slice)):
        if each is None:
            result = _expand_dims(ops.expand_dims(result.like, axis), result, axis)
    return result


def _cut(x: Held, slices: Sequence[slice]) -> Held:
    port, sizes, fixed = x.unshuffled, list(x.shape), []
    for place, axis in enumerate(x.order):
        each, size = slices[axis], x.shape[axis]
        if each.stop is not None and not is_known(each.stop) and not is_known(each.stop - size):
            if (each.step or 1) < 0 or (each.start or 0) < 0:
                raise FormatError("it slices backwards from a size that varies. Give the Input fixed sizes.")
            port = node("take", port, ruler_for(each.stop, {}).positions(), axis=place)
            each, sizes[axis] = slice(each.start, None, each.step), each.stop
        fixed.append(_fixed_slice(each, sizes[axis]))
    return Held(sliced(port, fixed), ops.subscript(variable(sizes, x.like.dtype), tuple(slices)), x.order)


def _fixed_slice(given: slice, size: int) -> slice:
    """With no bound beyond the ends, which MXNet refuses, and none that depends on a free size."""
    chosen = range(size)[given]
    if chosen == range(size):
        return slice(None)

    def bound(place: int) -> int | None:
        if place in (-1, size):
            return None
        if not (is_known(place) or is_known(place - size)):
            raise FormatError("it slices at a place that is worked out from a size that varies. Fix that size.")
        return place if is_known(place) else place - size

    return slice(bound(chosen.start), bound(chosen.stop), chosen.step)


def _flip(y: Node, x: Held, axis: Any) -> Held:
    axes = sorted(x.held_axis(each) for each in normalize_axes(axis, x.ndim))
    return Held(node("reverse", x.unshuffled, axis=axes), y, x.order) if axes else x


def _pad(y: Node, x: Held, widths: Sequence[tuple[int, int]], value: float) -> Held:
    if not all(is_known(width) for pair in widths for width in pair):
        raise FormatError("it pads by a size that varies. Give the Input fixed sizes.")
    fill = float(y.dtype.type(value))
    return Held(array_moves.padded(x.unshuffled, [widths[axis] for axis in x.order], fill), y, x.order)


def _concatenate(y: Node, parts: Sequence[Held], axis: int) -> Held:
    order, axis = shared_order(parts, y.ndim), axis % y.ndim
    if axis < y.ndim - 1 or not is_known(y.shape[-1]) or all(x.features is None for x in parts):
        return Held(joined([x.arranged(order) for x in parts], order.index(axis)), y, order)
    starts = accumulate((x.shape[-1] for x in parts[:-1]), initial=0)
    orders = [np.arange(x.shape[-1]) if x.features is None else x.features for x in parts]
    features = np.concatenate([start + each for start, each in zip(starts, orders, strict=True)])
    return Held(joined([x.arranged(order, x.features) for x in parts], order.index(axis)), y, order, features)


def _take(y: Node, table: Any, chosen: Any, from_end: bool) -> Held:
    rows, indices = as_held(table), as_held(chosen).astype(int)
    if from_end:
        indices = ops.where(indices < 0, indices + _length(rows, 0), indices)
    port = node("take", rows.arranged(), node("BlockGrad", indices.arranged()))
    return Held(port if indices.ndim else reshaped(port, (1, *y.shape), y.shape), y)


def _take_along_axis(y: Node, x: Held, chosen: Any, axis: int) -> Held:
    indices, last = as_held(chosen).astype(int), _length(x, axis) - 1
    flat: Any = 0
    for each, size in enumerate(x.shape):
        if each == axis % x.ndim:
            along = ops.clip(ops.where(indices < 0, indices + last + 1, indices), 0, last)
        else:
            port = _arange(y, size).port if is_known(size) else Ruler(x.port, x.held_axis(each)).positions()
            along = Held(port, ops.arange(size))[(slice(None), *[None] * (x.ndim - each - 1))]
        flat = along + flat * _length(x, each)
    return _take(y, ops.reshape(x, (-1,)), flat, from_end=False)


def _length(x: Held, axis: int) -> Any:
    return x.shape[axis] if is_known(x.shape[axis]) else Held(Ruler(x.port, x.held_axis(axis)).length(), variable(()))


def _arange(y: Node, count: int) -> Held:
    return Held(node("_arange", start=0, stop=count) if is_known(count) else ruler_for(count, {}).positions(), y)


def _full(y: Node, shape: Sequence[int], value: float, dtype: Any) -> Held:
    return Held(filled(tuple(shape), float(y.dtype.type(value)), {}), y)


RULES: dict[str, Rule] = {
    "constant": lambda y, value: as_held(value),
    "full": _full,
    "arange": _arange,
    "reshape": _reshape,
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "transpose": _relabelled(transpose),
    "moveaxis": _relabelled(moveaxis),
    "broadcast_to": _broadcast_to,
    "subscript": _subscript,
    "flip": _flip,
    "pad": _pad,
    "concatenate": _concatenate,
    "stack": lambda y, parts, axis: ops.concatenate([ops.expand_dims(x, axis) for x in parts], axis),
    "take": _take,
    "take_along_axis": _take_along_axis,
    "one_hot": lambda y, indices, classes: ops.equal(
        ops.expand_dims(indices, -1), _arange(ops.arange(classes), classes)
    ),
}
