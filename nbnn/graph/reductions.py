"""Sums and extremes along axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from nbnn.graph.autodiff import stop_gradient
from nbnn.graph.build_context import build_context
from nbnn.graph.dtype import computed_in, promoted
from nbnn.graph.elementwise import cast, equal, in_float32, not_equal, where
from nbnn.graph.movement import broadcast_to, pad, reshape, squeeze
from nbnn.graph.node import Node, Primitive, arange
from nbnn.graph.op_listener import heard_as
from nbnn.graph.operators import Axes as Axes
from nbnn.graph.shapes import Shape, normalize_axes, normalize_axis
from nbnn.graph.sizes import is_free


@dataclass(frozen=True)
class Reduce(Primitive):
    """Folds `axes` with the scalar function add, maximum or minimum. They stay, with size 1."""

    function: str
    axes: tuple[int, ...]
    wraps: bool = field(default=False, compare=False, repr=False)

    def gradient(self, node: Node, dy: Node, index: int) -> Node:
        x = node.inputs[0]
        if self.function == "add":
            return broadcast_to(dy, x.shape)
        extreme = equal(x, node)
        return where(extreme, dy / extreme.sum(self.axes, keepdims=True), 0)


def _reduce(function: str, x: Node, axis: Axes, keepdims: bool) -> Node:
    axes = normalize_axes(axis, x.ndim)
    dtype, x = promoted([x.dtype]), x.astype(computed_in(x.dtype))
    if folded := tuple(each for each in axes if x.shape[each] != 1):
        shape = [1 if each in folded else size for each, size in enumerate(x.shape)]
        x = Node(Reduce(function, folded, build_context().wraps), (x,), shape, x.dtype)
    return cast(x if keepdims else squeeze(x, axes), dtype)


@heard_as("sum")
def reduce_sum(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The sum along `axis`, by default of all elements."""
    return _reduce("add", x, axis, keepdims)


@heard_as("max")
def reduce_max(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The largest element. Tied elements share the gradient equally."""
    return _reduce("maximum", x, axis, keepdims)


@heard_as("min")
def reduce_min(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The smallest element. Tied elements share the gradient equally."""
    return _reduce("minimum", x, axis, keepdims)


def reduce_prod(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The product, taken in pairs, so that its gradient is right at zeros too."""
    axes = normalize_axes(axis, x.ndim)
    for along in axes:
        before = (slice(None),) * along
        if is_free(x.shape[along]):  # Only exports read such a graph.
            x = _reduce("multiply", x, along, keepdims=True)
        while x.shape[along] > 1:
            x = pad(x, [(0, size % 2 if each == along else 0) for each, size in enumerate(x.shape)], 1)
            x = x[(*before, slice(0, None, 2))] * x[(*before, slice(1, None, 2))]
    return x if keepdims else squeeze(x, axes)


@in_float32
def mean(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The mean along `axis`, by default of all elements. Integers give floats."""
    count = math.prod(x.shape[each] for each in normalize_axes(axis, x.ndim))
    return reduce_sum(x, axis, keepdims) * (1 / count)


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo a broadcast from `shape`, as its gradient does."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(reduce_sum(x, [axis for axis, size in enumerate(padded) if size == 1], keepdims=True), shape)


def positions(shape: Shape, axes: Sequence[int]) -> Node:
    """Numbers the elements along `axes` in C order, and broadcasts along the other axes of `shape`."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return reshape(arange(math.prod(sizes)), sizes)


def first_position(x: Node, largest: Node, axes: Sequence[int]) -> Node:
    """Where along `axes` the first largest element lies. Among NaNs, that is 0."""
    numbers = positions(x.shape, axes)
    return reduce_min(where(x < largest, numbers.size - 1, numbers), axes, keepdims=True)


@heard_as("argmax")
def argmax(x: Node, axis: int = -1, keepdims: bool = False) -> Node:
    """The position of the first largest element, or of the first NaN."""
    axes = [normalize_axis(axis, x.ndim)]
    numbers, largest = positions(x.shape, axes), stop_gradient(reduce_max(x, axes, keepdims=True))
    found = reduce_min(where(equal(x, largest) | not_equal(x, x), numbers, numbers.size - 1), axes, keepdims=True)
    return found if keepdims else squeeze(found, axes)
