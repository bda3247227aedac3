"""Rules for the ops that make, move and pick elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export import array_moves
from nbnn.formats.mxnet.export.array_moves import broadcast, cut, filled, reshaped, ruler_for, sliced
from nbnn.formats.mxnet.export.elementwise import Rule
from nbnn.formats.mxnet.export.held import Held, as_held, shared_order, without_axes
from nbnn.formats.mxnet.export.nodes import joined, node
from nbnn.formats.mxnet.symbol import Port
from nbnn.graph import ops
from nbnn.graph.movement import chosen_by, index_keys, moveaxis, transpose
from nbnn.graph.node import Node, variable
from nbnn.graph.shapes import is_known, normalize_axes
from nbnn.graph.sizes import bounds, is_free
from nbnn.network.layouts import axis_order

_FREE_PLACE = "it slices at a place that is worked out from sizes that vary. Give the Input fixed sizes."


def _reshape(y: Node, x: Held, shape: Sequence[int]) -> Held:
    if y.shape == x.shape:
        return x
    if y.ndim == 2 and x.ndim > 2 and x.order[0] == 0 and y.shape[0] == x.shape[0] and is_known(y.shape[1]):
        # The weights that follow a flattened map expect channels-first order, so it is flattened as it is held.
        features = np.arange(y.shape[1]).reshape((1, *x.shape[1:])).transpose(x.order).ravel()
        return Held(node("Flatten", x.unshuffled), y, features=None if x.is_in_order else features)
    return Held(reshaped(x.arranged(), x.shape, y.shape), y)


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
    target = tuple(y.shape[axis] for axis in x.order)
    return Held(broadcast(x.unshuffled, x.held_shape, target), y, x.order)


def _subscript(y: Node, x: Held, key: Any) -> Held:
    keys = index_keys(key, x.ndim)
    cuts = [each for each in keys if each is not None]
    part = _cut(x, [each if isinstance(each, slice) else slice(each, each + 1 or None) for each in cuts])
    result = ops.squeeze(part, [axis for axis, each in enumerate(cuts) if not isinstance(each, slice)])
    for axis, each in enumerate(each for each in keys if each is None or isinstance(each, slice)):
        if each is None:
            result = _expand_dims(ops.expand_dims(result.like, axis), result, axis)
    return result


def _cut(x: Held, slices: Sequence[slice]) -> Held:
    port, fixed = x.unshuffled, []
    for place, axis in enumerate(x.order):
        each, size = slices[axis], x.shape[axis]
        if any(map(is_free, (size, each.start, each.stop, each.step))):
            port, each = _cut_freely(port, place, each, size)
        else:
            # MXNet has no bounds before the start.
            start, stop, step = each.indices(size)
            each = slice(start, None if stop < 0 else stop, step)
        fixed.append(slice(None) if chosen_by(each, size) == (0, size, 1) else each)
    return Held(sliced(port, fixed), ops.subscript(x.like, tuple(slices)), x.order)


def _cut_freely(port: Port, axis: int, given: slice, size: int) -> tuple[Port, slice]:
    """Does what MXNet's `slice` cannot, and leaves it the rest. That stops at an axis's end, but not at its start."""
    start, stop, step = map(_bound, (given.start, given.stop, given.step or 1))
    if is_free(step) or (step < 0 and any(is_free(each) and bounds(each)[0] < 0 for each in (start, stop))):
        raise FormatError(_FREE_PLACE)
    if is_free(stop) and is_free(stop - size):
        if is_free(start) or min(start or 0, step) < 0:
            raise FormatError(_FREE_PLACE)
        places = ruler_for(stop).positions()
        places = (
            node("slice_like", ruler_for(size).positions(), places) if is_free(size) else sliced(places, [slice(size)])
        )
        return node("take", port, places, axis=axis), slice(start, None, step)
    is_computed = is_free(start)
    start, stop = (_from_end(each, size) for each in (start, stop))
    if step > 0 and start is not None and start < -bounds(size)[0]:
        if (stop or -1) > 0:
            raise FormatError(_FREE_PLACE)
        if is_computed:  # Where `size - 5` is negative, Python counts from the end again. Here MXNet refuses that.
            return cut(port, axis, start, None), slice(None, stop, step)
        backwards = sliced(node("reverse", port, axis=axis), [*[slice(None)] * axis, slice(-start)])
        return node("reverse", backwards, axis=axis), slice(None, stop, step)
    return port, slice(start, stop, step)


def _bound(place: Any) -> Any:
    """MXNet takes 32 bits, and one such as sys.maxsize stands for an open end."""
    return place if place is None or is_free(place) or abs(place) < 2**31 else None


def _from_end(place: int | None, size: int) -> int | None:
    if place is None or not is_free(place):
        return place
    if is_free(place - size):
        raise FormatError(_FREE_PLACE)
    return place - size if place - size < 0 else None


def _flip(y: Node, x: Held, axis: Any) -> Held:
    axes = sorted(x.held_axis(each) for each in normalize_axes(axis, x.ndim))
    return Held(node("reverse", x.unshuffled, axis=axes), y, x.order) if axes else x


def _pad(y: Node, x: Held, widths: Sequence[tuple[int, int]], value: float) -> Held:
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


def _take(y: Node, table: Any, chosen: Any, axis: int, from_end: bool) -> Held:
    rows, indices = as_held(table), as_held(chosen).astype(int)
    if from_end:
        indices = ops.where(indices < 0, indices + _length(rows, axis), indices)
    port = node("take", rows.arranged(), node("BlockGrad", indices.arranged()), axis=axis % rows.ndim)
    return Held(port if indices.ndim else reshaped(port, ops.expand_dims(y, axis % rows.ndim).shape, y.shape), y)


def _take_along_axis(y: Node, x: Held, chosen: Any, axis: int, from_end: bool) -> Held:
    indices, last = as_held(chosen).astype(int), _length(x, axis) - 1
    flat: Any = 0
    for each, size in enumerate(x.shape):
        if each == axis % x.ndim:
            along = ops.clip(ops.where(indices < 0, indices + last + 1, indices) if from_end else indices, 0, last)
        else:
            along = _arange(ops.arange(size), size)[(slice(None), *[None] * (x.ndim - each - 1))]
        flat = along + flat * _length(x, each)
    return _take(y, ops.reshape(x, (-1,)), flat, 0, from_end=False)


def _length(x: Held, axis: int) -> Any:
    return x.shape[axis] if is_known(x.shape[axis]) else Held(ruler_for(x.shape[axis]).length(), variable(()))


def _arange(y: Node, count: int) -> Held:
    return Held(node("_arange", start=0, stop=count) if is_known(count) else ruler_for(count).positions(), y)


def _full(y: Node, shape: Sequence[int], value: float, dtype: Any) -> Held:
    return Held(filled(y.shape, float(y.dtype.type(value))), y)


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
