"""A node's value in the ONNX graph. Transposing and broadcasting wait until an operator needs them done.

So a map stays channels-first from one convolution to the next, and a weight is stored as its operator takes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import mul

from nbnn.formats.onnx.graph import Graph
from nbnn.graph.node import Array
from nbnn.graph.shapes import is_known

Order = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Value:
    source: str | Array
    """A tensor of the graph, or an array that is yet to be stored."""
    shape: tuple[int, ...]
    order: Order
    """Which axis of `shape` each axis of the source is."""
    repeated: frozenset[int] = frozenset()
    """The axes of `shape` that have size 1 in the source, and stand for more."""
    label: str = ""
    """The parameter that an array comes from."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def held_shape(self) -> list[int]:
        """That of the source."""
        return [1 if axis in self.repeated else self.shape[axis] for axis in self.order]

    def transposed(self, axes: Sequence[int]) -> "Value":
        order, repeated = tuple(map(axes.index, self.order)), frozenset(map(axes.index, self.repeated))
        return replace(self, shape=tuple(self.shape[axis] for axis in axes), order=order, repeated=repeated)

    def broadcast(self, shape: Sequence[int]) -> "Value":
        grown = {axis for axis, size in enumerate(shape) if size != self.shape[axis]}
        return replace(self, shape=tuple(shape), repeated=self.repeated | grown)


def held(source: str | Array, shape: Sequence[int], order: Sequence[int] | None = None, label: str = "") -> Value:
    return Value(source, tuple(shape), tuple(range(len(shape)) if order is None else order), label=label)


def arranged(graph: Graph, x: Value, order: Sequence[int]) -> Value:
    """The same value, with its source in this order."""
    axes = [x.order.index(axis) for axis in order]
    if axes == sorted(axes):
        return x
    source = graph.add("Transpose", x.source, perm=axes) if isinstance(x.source, str) else x.source.transpose(axes)
    return replace(x, source=source, order=tuple(order))


def source_name(graph: Graph, x: Value) -> str:
    return x.source if isinstance(x.source, str) else graph.stored(x.source, x.label)


def expanded(graph: Graph, x: Value) -> Value:
    """The same value, with no axis left to repeat."""
    if not x.repeated:
        return x
    sizes = graph.integers([x.shape[axis] if axis in x.repeated else 1 for axis in x.order])
    return held(graph.add("Expand", source_name(graph, x), sizes), x.shape, x.order)


def tensor(graph: Graph, x: Value, order: Sequence[int] | None = None) -> str:
    """A tensor with all of its elements, and its axes in this order. By default that is the order of `shape`."""
    return source_name(graph, expanded(graph, arranged(graph, x, range(x.ndim) if order is None else order)))


def leading_order(values: Sequence[Value]) -> Order:
    """The order in which to combine values of one rank: that of the fullest tensor, and a transposed one if any is."""
    return min(
        values, key=lambda x: (len(x.repeated), not isinstance(x.source, str), x.order == tuple(sorted(x.order)))
    ).order


def reshaped(graph: Graph, x: Value, shape: Sequence[int]) -> Value:
    if tuple(shape) == x.shape:
        return x
    blocks = _blocks(x.shape, shape)
    # Where axes are merged, they must lie side by side, and be either all repeated or none.
    merged = [[axis for axis in before if x.shape[axis] != 1] for before, _ in blocks]
    wide = [axis for axis in x.order if x.shape[axis] != 1]
    if any(wide.index(second) != wide.index(first) + 1 for axes in merged for first, second in pairwise(axes)):
        x = arranged(graph, x, range(x.ndim))
    if any(0 < len(x.repeated.intersection(axes)) < len(axes) for axes in merged):
        x = expanded(graph, x)
    places = [
        x.order.index((axes or before)[0]) if before else -1 for axes, (before, _) in zip(merged, blocks, strict=True)
    ]
    order = tuple(
        axis for _, (_, after) in sorted(zip(places, blocks, strict=True), key=lambda pair: pair[0]) for axis in after
    )
    repeated = {axis for before, after in blocks if x.repeated.intersection(before) for axis in after}
    y = Value(x.source, tuple(shape), order, frozenset(axis for axis in repeated if shape[axis] != 1), x.label)
    if isinstance(x.source, str) or not all(map(is_known, y.held_shape)):
        return replace(y, source=_reshaped_tensor(graph, source_name(graph, x), x.held_shape, y.held_shape))
    return replace(y, source=x.source.reshape(y.held_shape))


def _blocks(before: Sequence[int], after: Sequence[int]) -> list[tuple[range, range]]:
    """The runs of axes that hold the same elements in both shapes. An axis of size 1 goes with the one before it."""
    ends = [{count: end for end, count in enumerate(accumulate(shape, mul, initial=1))} for shape in (before, after)]
    cuts = [(0, 0), *((end, ends[1][count]) for count, end in ends[0].items() if count in ends[1])]
    # The two may spell their total in other formulas.
    cuts.append((len(before), len(after)))
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in pairwise(cuts) if (a, b) != (c, d)]


def _reshaped_tensor(graph: Graph, name: str, before: list[int], after: list[int]) -> str:
    if before == after:
        return name
    for op, short, long in (("Unsqueeze", before, after), ("Squeeze", after, before)):
        if (axes := _added_axes(short, long)) is not None:
            return graph.add(op, name, graph.integers(axes))
    # 0 copies a size, and -1 takes what is left.
    sizes = [0 if not is_known(size) and before[axis : axis + 1] == [size] else size for axis, size in enumerate(after)]
    if free := [axis for axis, size in enumerate(sizes) if not is_known(size)]:
        sizes[min(free, key=lambda axis: after[axis] in graph.readable)] = -1
    return graph.add("Reshape", name, graph.integers(sizes))


def _added_axes(short: list[int], long: list[int]) -> list[int] | None:
    """Where `long` has axes of size 1 that `short` lacks, if it differs in nothing else."""
    rest, added = list(short), []
    for axis, size in enumerate(long):
        if rest[:1] == [size]:
            del rest[0]
        else:
            added.append(axis)
    return added if not rest and all(long[axis] == 1 for axis in added) else None
