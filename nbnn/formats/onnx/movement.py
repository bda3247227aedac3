"""Views, padding and joining."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbnn.formats.onnx.graph import Graph
from nbnn.formats.onnx.values import Value, held, leading_order, reshaped, source_name, tensor
from nbnn.graph.dtype import DType
from nbnn.graph.movement import Assemble, View
from nbnn.graph.node import Node
from nbnn.graph.sizes import LARGEST_KNOWN, at_most, is_empty, is_free, where

_FAR = LARGEST_KNOWN


def write_view(graph: Graph, node: Node, view: View, x: Value) -> Value:
    starts = view.starts
    walked = [
        [axis for axis, walk in enumerate(view.walks) if walk.step and walk.axis == along] for along in range(x.ndim)
    ]
    cuts = {
        along: (starts[along], *((node.shape[axes[0]], view.walks[axes[0]].step) if axes else (1, 1)))
        for along, axes in enumerate(walked)
        if len(axes) < 2
    }
    x = _sliced(graph, x, cuts)
    for along in reversed(range(x.ndim)):
        if along not in cuts:
            steps = [(node.shape[axis], view.walks[axis].step) for axis in walked[along]]
            x = _windows(graph, x, along, starts[along], steps)
    moving = [axis for axes in walked for axis in axes]
    still = [axis for axis in range(len(node.shape)) if axis not in moving]
    if moving == sorted(moving):
        x = reshaped(graph, x, [1 if axis in still else size for axis, size in enumerate(node.shape)])
    else:
        # Axes of size 1 that the source has serve again, so that a transposition costs no operator.
        spare = iter(still)
        places = [axis for axes in walked for axis in (axes or [next(spare, -1)]) if axis >= 0] + list(spare)
        x = reshaped(graph, x, [1 if axis in still else node.shape[axis] for axis in places])
        x = x.transposed([places.index(axis) for axis in range(len(places))])
    return x.broadcast(node.shape)


def _sliced(graph: Graph, x: Value, cuts: dict[int, tuple[int, int, int]]) -> Value:
    """`cuts` has a start, a count and a step for some axes."""
    shape = tuple(cuts[axis][1] if axis in cuts else size for axis, size in enumerate(x.shape))
    y = replace(x, shape=shape, repeated=frozenset(axis for axis in x.repeated if shape[axis] != 1))
    bounds = {
        x.order.index(axis): _bounds(*cut, x.shape[axis])
        for axis, cut in cuts.items()
        if axis not in x.repeated and cut != (0, x.shape[axis], 1)
    }
    if not bounds:
        return y
    starts, ends, steps = zip(*bounds.values(), strict=True)
    if not isinstance(x.source, str) and not any(map(is_free, (*starts, *ends, *steps))):
        key = {place: slice(*each) for place, each in bounds.items()}
        return replace(y, source=x.source[tuple(key.get(place, slice(None)) for place in range(x.ndim))])
    arguments = map(graph.integers, (starts, ends, list(bounds), steps))
    return replace(y, source=graph.add("Slice", source_name(graph, x), *arguments))


def _bounds(start: int, count: int, step: int, length: int) -> tuple[int, int, int]:
    """Those that keep their distance from the end are counted from there."""

    def simplest(place: int) -> int:
        return place - length if is_free(place) and not is_free(place - length) else place

    last, following = start + (count - 1) * step, start + count * step
    forwards = _FAR if is_empty(length - following) else simplest(last + 1)
    backwards = -_FAR if is_empty(following + 1) else last - 1 - length
    return simplest(start), where(at_most(0, step), forwards, backwards), step


def _windows(graph: Graph, x: Value, along: int, start: int, steps: Sequence[tuple[int, int]]) -> Value:
    """Puts several axes, each with a count and a step, in the place of one."""
    places = graph.number(start, np.int64)
    for count, step in steps:
        offsets = graph.add("Range", *(graph.number(each, np.int64) for each in (0, count * step, step)))
        places = graph.add("Add", graph.add("Unsqueeze", places, graph.integers([-1])), offsets)
    shape = (*x.shape[:along], *(count for count, _ in steps), *x.shape[along + 1 :])
    return held(graph.add("Gather", tensor(graph, x), places, axis=along), shape)


def write_assemble(graph: Graph, node: Node, assemble: Assemble, parts: Sequence[Value]) -> Value:
    if assemble.fill is None:
        axis = next(axis for axis, start in enumerate(assemble.regions[1].starts) if start)
        order = leading_order(parts)
        joined = graph.add("Concat", *(tensor(graph, x, order) for x in parts), axis=order.index(axis))
        return held(joined, node.shape, order)
    (x,) = parts
    for axis, step in enumerate(assemble.regions[0].steps):
        if step != 1:
            x = _spaced(graph, x, axis, step, assemble.fill, node.dtype)
    return padded(graph, x, assemble.regions[0].starts, node.shape, assemble.fill, node.dtype)


def padded(graph: Graph, x: Value, starts: Sequence[int], shape: Sequence[int], fill: float, dtype: DType) -> Value:
    ends = [whole - start - size for whole, start, size in zip(shape, starts, x.shape, strict=True)]
    widths = graph.integers([side[axis] for side in (starts, ends) for axis in x.order])
    return held(graph.add("Pad", tensor(graph, x, x.order), widths, graph.number(fill, dtype)), shape, x.order)


def _spaced(graph: Graph, x: Value, axis: int, step: int, fill: float, dtype: DType) -> Value:
    """Each element along an axis is followed by `step - 1` of `fill`."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    x = reshaped(graph, x, (*before, size, 1, *after))
    x = padded(graph, x, [0] * x.ndim, (*before, size, step, *after), fill, dtype)
    return reshaped(graph, x, (*before, size * step, *after))
