"""Indices that are linear in the loop counters, and how they pass through views and reshapes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nbnn.graph.movement import View
from nbnn.graph.shapes import Shape, contiguous_strides


class Linear(NamedTuple):
    """`offset + sum(counter * step)`."""

    offset: int
    steps: tuple[int, ...]


# One entry for each axis of a node.
Index = tuple[Linear, ...]


class SplitLoop(Exception):
    """An index would be linear if this loop were two, the inner of which has `extent` turns."""

    def __init__(self, loop: int, extent: int) -> None:
        self.loop, self.extent = loop, extent


class NotLinear(Exception):
    """No splitting of loops makes the index linear."""


class Domain:
    """The loops that run through a shape: one or more for each axis that is longer than 1."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.axes = [axis for axis, size in enumerate(shape) if size > 1]
        self.extents = [shape[axis] for axis in self.axes]

    def split(self, loop: int, extent: int) -> None:
        self.axes.insert(loop, self.axes[loop])
        self.extents[loop : loop + 1] = [self.extents[loop] // extent, extent]

    def index(self) -> Index:
        steps = [[0] * len(self.axes) for _ in self.shape]
        reach = [1] * len(self.shape)
        for loop, axis in reversed(list(enumerate(self.axes))):
            steps[axis][loop] = reach[axis]
            reach[axis] *= self.extents[loop]
        return tuple(Linear(0, tuple(each)) for each in steps)

    def combine(self, terms: Iterable[tuple[Linear, int]], offset: int = 0) -> Linear:
        """`offset` plus a weighted sum."""
        steps = [0] * len(self.axes)
        for term, weight in terms:
            offset += term.offset * weight
            for loop, step in enumerate(term.steps):
                steps[loop] += step * weight
        return Linear(offset, tuple(steps))

    def through_view(self, index: Index, view: View) -> Index:
        moves = list(zip(index, view.walks, strict=True))
        return tuple(
            self.combine(((term, walk.step) for term, walk in moves if walk.step and walk.axis == axis), start)
            for axis, start in enumerate(view.starts)
        )

    def through_reshape(self, index: Index, shape: Shape, source: Shape, strides: Shape | None) -> Index:
        """`strides` are those of the source, if it is in memory. Then only the address has to come out right."""
        result = [self.combine(())] * len(source)
        for mine, theirs in _matching_axes(shape, source):
            weights = contiguous_strides([shape[axis] for axis in mine])
            flat = self.combine(zip((index[axis] for axis in mine), weights, strict=True))
            sizes = [source[axis] for axis in theirs]
            even = strides is not None and all(
                strides[axis] == strides[theirs[-1]] * weight
                for axis, weight in zip(theirs, contiguous_strides(sizes), strict=True)
            )
            if even or len(theirs) == 1:
                result[theirs[-1]] = flat
            else:
                for axis, digit in zip(theirs, self._digits(flat, sizes), strict=True):
                    result[axis] = digit
        return tuple(result)

    def _digits(self, flat: Linear, sizes: Sequence[int]) -> list[Linear]:
        """Unflatten an index, which is linear only if no digit ever carries."""
        weights = contiguous_strides(sizes)
        steps = [[0] * len(self.axes) for _ in sizes]
        for loop, step in enumerate(flat.steps):
            if step:
                digit = next(place for place, weight in enumerate(weights) if weight <= abs(step))
                if step % weights[digit]:
                    raise NotLinear
                steps[digit][loop] = step // weights[digit]
                turns, extent = sizes[digit] // abs(steps[digit][loop]), self.extents[loop]
                if digit and 1 < turns < extent and extent % turns == 0:
                    raise SplitLoop(loop, turns)
        digits = []
        for weight, size, each in zip(weights, sizes, steps, strict=True):
            offset = flat.offset // weight % size
            reaches = [step * (extent - 1) for step, extent in zip(each, self.extents, strict=True)]
            if offset + sum(min(reach, 0) for reach in reaches) < 0 or offset + sum(max(r, 0) for r in reaches) >= size:
                raise NotLinear
            digits.append(Linear(offset, tuple(each)))
        return digits


def _matching_axes(first: Shape, second: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold as many elements in one shape as in the other. Size 1 is passed over."""
    left, right = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (first, second))
    while left:
        mine, theirs = [left.pop(0)], [right.pop(0)]
        while gap := math.prod(first[axis] for axis in mine) - math.prod(second[axis] for axis in theirs):
            if gap < 0:
                mine.append(left.pop(0))
            else:
                theirs.append(right.pop(0))
        yield mine, theirs
