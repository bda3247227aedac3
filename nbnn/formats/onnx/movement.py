"""Views, padding and joining."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbnn.formats.onnx.graph import Graph
from nbnn.formats.onnx.sampled import Sampled
from nbnn.formats.onnx.sizes import ONE, ZERO, Size, require_remainders
from nbnn.formats.onnx.values import Value, held, leading_order, reshaped, source_name, tensor
from nbnn.graph.dtype import DType
from nbnn.graph.movement import Assemble, View

_FAR = 2**63 - 1


def write_view(graph: Graph, node: Sampled, view: View, x: Value) -> Value:
    starts = node.sizes(lambda each: each.starts)
    walked = [
        [axis for axis, walk in enumerate(view.walks) if walk.step and walk.axis == along] for along in range(x.ndim)
    ]
    cuts = {
        along: (starts[along], *((node.shape[axes[0]], view.walks[axes[0]].step) if axes else (ONE, 1)))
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
        x = reshaped(graph, x, [ONE if axis in still else size for axis, size in enumerate(node.shape)])
    else:
        # Axes of size 1 that the source has serve again, so that a transposition costs no operator.
        spare = iter(still)
        places = [axis for axes in walked for axis in (axes or [next(spare, -1)]) if axis >= 0] + list(spare)
        x = reshaped(graph, x, [ONE if axis in still else node.shape[axis] for axis in places])
        x = x.transposed([places.index(axis) for axis in range(len(places))])
    return x.broadcast(node.shape)


def _sliced(graph: Graph, x: Value, cuts: dict[int, tuple[Size, Size, int]]) -> Value:
    """`cuts` has a start, a count and a step for some axes."""
    shape = tuple(cuts[axis][1] if axis in cuts else size for axis, size in enumerate(x.shape))
    y = replace(x, shape=shape, repeated=frozenset(axis for axis in x.repeated if shape[axis] != ONE))
    bounds = {
        x.order.index(axis): _bounds(*cut, x.shape[axis])
        for axis, cut in cuts.items()
        if axis not in x.repeated and cut != (ZERO, x.shape[axis], 1)
    }
    if not bounds:
        return y
    starts, ends, steps = zip(*bounds.values(), strict=True)
    if not isinstance(x.source, str) and all(size.fixed is not None for size in (*starts, *ends)):
        key = {place: slice(start.fixed, end.fixed, step) for place, (start, end, step) in bounds.items()}
        return replace(y, source=x.source[tuple(key.get(place, slice(None)) for place in range(x.ndim))])
    arguments = map(graph.integers, (starts, ends, list(bounds), steps))
    return replace(y, source=graph.add("Slice", source_name(graph, x), *arguments))


def _bounds(start: Size, count: Size, step: int, length: Size) -> tuple[Size, Size, int]:
    """Those that keep their distance from the end are counted from there."""

    def simplest(place: Size) -> Size:
        return place - length if place.fixed is None and (place - length).fixed is not None else place

    require_remainders(length, abs(step))
    last, following = start + (count - 1) * step, start + count * step
    # Any end between these two will do, so one may serve for all samples.
    if step > 0 and (margin := max(0, *(length - following).values)) < min((length - last).values):
        return simplest(start), Size((-margin or _FAR,)), step
    if step < 0 and (end := max(-1, *following.values)) < min(last.values):
        return simplest(start), Size((end if end >= 0 else -_FAR,)), step
    return simplest(start), simplest(last + (1 if step > 0 else -1)), step


def _windows(graph: Graph, x: Value, along: int, start: Size, steps: Sequence[tuple[Size, int]]) -> Value:
    """Puts several axes, each with a count and a step, in the place of one."""
    places = graph.integer(start, np.int64)
    for count, step in steps:
        offsets = graph.add("Range", *(graph.integer(each, np.int64) for each in (ZERO, count * step, ONE * step)))
        places = graph.add("Add", graph.add("Unsqueeze", places, graph.integers([-1])), offsets)
    shape = (*x.shape[:along], *(count for count, _ in steps), *x.shape[along + 1 :])
    return held(graph.add("Gather", tensor(graph, x), places, axis=along), shape)


def write_assemble(graph: Graph, node: Sampled, assemble: Assemble, parts: Sequence[Value]) -> Value:
    if assemble.fill is None:
        axis = next(axis for axis, start in enumerate(assemble.regions[1].starts) if start)
        order = leading_order(parts)
        joined = graph.add("Concat", *(tensor(graph, x, order) for x in parts), axis=order.index(axis))
        return held(joined, node.shape, order)
    (x,) = parts
    for axis, step in enumerate(assemble.regions[0].steps):
        if step > 1:
            x = _spaced(graph, x, axis, step, assemble.fill, node.dtype)
    return padded(graph, x, node.sizes(lambda each: each.regions[0].starts), node.shape, assemble.fill, node.dtype)


def padded(graph: Graph, x: Value, starts: Sequence[Size], shape: Sequence[Size], fill: float, dtype: DType) -> Value:
    ends = [whole - start - size for whole, start, size in zip(shape, starts, x.shape, strict=True)]
    widths = graph.integers([side[axis] for side in (starts, ends) for axis in x.order])
    return held(graph.add("Pad", tensor(graph, x, x.order), widths, graph.number(fill, dtype)), shape, x.order)


def _spaced(graph: Graph, x: Value, axis: int, step: int, fill: float, dtype: DType) -> Value:
    """Each element along an axis is followed by `step - 1` of `fill`."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    x = reshaped(graph, x, (*before, size, ONE, *after))
    x = padded(graph, x, [ZERO] * x.ndim, (*before, size, ONE * step, *after), fill, dtype)
    return reshaped(graph, x, (*before, size * step, *after))
