"""Gives each stored node its home: a storage, and the strides of its axes there."""

from collections.abc import Sequence
from typing import NamedTuple

from nbnn.compiler.kernel import Border, Storage
from nbnn.graph.movement import Assemble, Reshape, View, Walk
from nbnn.graph.node import Node, Table, Variable
from nbnn.graph.products import Contract
from nbnn.graph.program import Program
from nbnn.graph.shapes import Shape, contiguous_strides

# A product's last axis goes into vector lanes.
_WIDE_ENOUGH = 16


class Home(NamedTuple):
    storage: Storage
    offset: int
    strides: Shape


class _Lodging(NamedTuple):
    """A node is part `index` of `whole`, seen through `walks`, which only reorder its axes."""

    whole: Node
    part: int
    walks: tuple[Walk, ...]


def strides_like(shape: Shape, model: Sequence[int]) -> Shape:
    """Dense strides, with the axes in the order of the strides in `model`. An axis with 0 there keeps its place."""
    moving = [axis for axis, stride in enumerate(model) if stride and shape[axis] > 1]
    ranked = iter(sorted(moving, key=lambda axis: -abs(model[axis])))
    order = [next(ranked) if axis in moving else axis for axis in range(len(shape))]
    dense = dict(zip(order, contiguous_strides([shape[axis] for axis in order]), strict=True))
    return tuple(dense[axis] for axis in range(len(shape)))


def _reorders(node: Node) -> bool:
    """Whether it is a view that only puts its source's axes in another order."""
    if not isinstance(node.primitive, View):
        return False
    source, walks = node.inputs[0], node.primitive.walks
    seen = {walk.axis: size for walk, size in zip(walks, node.shape, strict=True) if walk.step == 1}
    return source.size == node.size and seen == {axis: size for axis, size in enumerate(source.shape) if size > 1}


def _borders(whole: Node) -> tuple[Border, ...]:
    assert isinstance(whole.primitive, Assemble)
    if whole.primitive.fill != 0 or len(whole.inputs) != 1:
        return ()
    axes = zip(
        contiguous_strides(whole.shape), whole.shape, *whole.primitive.regions[0], whole.inputs[0].shape, strict=True
    )
    borders = (
        Border(stride, size, start, (count - 1) * step + 1) for stride, size, start, step, count in axes if step > 0
    )
    return tuple(each for each in borders if 0 < each.length < each.size)


class Homes:
    """A node is laid out like what it is computed from, so a transpose moves no data. A node that is to be padded or
    joined lives inside the result from the start, where that keeps its last axis contiguous. Likewise a result lives in
    its variable, if the program does not read that.
    """

    def __init__(self, order: Sequence[Node], program: Program) -> None:
        self.of: dict[Node, Home] = {}
        self._lodgings: dict[Node, _Lodging] = {}
        self.lodged: set[tuple[Node, int]] = set()
        """The parts that need no copying."""
        self._transposes: dict[Node, Node | None] = {}
        for node in order:
            for source in (x for x in node.inputs if isinstance(x.primitive, Contract)):
                self._transposes[source] = node if source not in self._transposes and _reorders(node) else None
            if isinstance(node.primitive, Variable):
                self.of[node] = self.of_variable(node)
            elif isinstance(node.primitive, Table):
                table = node.primitive.values.astype(node.dtype)
                self.of[node] = Home(Storage(node.size, node.dtype, table=table), 0, contiguous_strides(node.shape))
            elif isinstance(node.primitive, Assemble):
                for index, part in enumerate(node.inputs):
                    self._offer_lodging(node, index, part)
        self._targets = {x.value: x.target for x in program if x.row is None and x.target not in self.of}
        self.of |= {each.target: self.of_variable(each.target) for each in program}

    def of_variable(self, node: Node) -> Home:
        return self.of.get(node) or Home(Storage(node.size, node.dtype, node), 0, contiguous_strides(node.shape))

    def _offer_lodging(self, whole: Node, index: int, part: Node) -> None:
        if not isinstance(part.primitive, View):
            self._lodgings.setdefault(part, _Lodging(whole, index, tuple(Walk(axis, 1) for axis in range(part.ndim))))
        elif _reorders(part):
            self._lodgings.setdefault(part.inputs[0], _Lodging(whole, index, part.primitive.walks))

    def strides_of_product(self, node: Node, product: Contract) -> Shape:
        """A stack of products that is only used transposed, as the gradient of attention's keys is, is made so."""
        user, is_stack = self._transposes.get(node), product.left[:1] == product.right[:1] == product.result[:1]
        if user is None or not (isinstance(user.primitive, View) and is_stack and user.shape[-1] >= _WIDE_ENOUGH):
            return contiguous_strides(node.shape)
        walks = zip(user.primitive.walks, contiguous_strides(user.shape), strict=True)
        wished = {walk.axis: stride for walk, stride in walks if walk.step}
        return tuple(wished.get(axis, 0) for axis in range(node.ndim))

    def in_place(self, node: Node) -> Home | None:
        """The home of a stored node, or of views and reshapes of one that need no copy."""
        if node in self.of:
            return self.of[node]
        home = self.in_place(node.inputs[0]) if isinstance(node.primitive, View | Reshape) else None
        if home is None:
            return None
        storage, offset, strides = home
        if isinstance(node.primitive, View):
            offset += sum(start * stride for start, stride in zip(node.primitive.starts, strides, strict=True))
            return Home(storage, offset, tuple(step and step * strides[axis] for axis, step in node.primitive.walks))
        dense = strides == contiguous_strides(node.inputs[0].shape)
        return Home(storage, offset, contiguous_strides(node.shape)) if dense else None

    def settle(self, node: Node, strides: Shape) -> Home:
        """Make the home of a node that would like these dense strides."""
        if node in self._lodgings:
            whole, index, walks = self._lodgings[node]
            region = self.region(whole, index, [step and strides[axis] * step for axis, step in walks])
            inside = {axis: stride for (axis, step), stride in zip(walks, region.strides, strict=True) if step}
            if all(inside[axis] == 1 for axis, size in enumerate(node.shape) if size > 1 and strides[axis] == 1):
                self.lodged.add((whole, index))
                self.of[node] = region._replace(strides=tuple(inside.get(axis, 0) for axis in range(node.ndim)))
                return self.of[node]
        self.of[node] = self._target_home(node, strides) or self.temporary(node, strides)
        return self.of[node]

    def _target_home(self, node: Node, strides: Shape) -> Home | None:
        home = self.of[self._targets[node]] if node in self._targets else None
        axes = zip(node.shape, strides, contiguous_strides(node.shape), strict=True)
        return home if all(size == 1 or wished == dense for size, wished, dense in axes) else None

    @staticmethod
    def temporary(node: Node, strides: Shape) -> Home:
        return Home(Storage(node.size, node.dtype), 0, strides)

    def region(self, whole: Node, index: int, wish: Sequence[int]) -> Home:
        """Where a part of an assembled node goes. The first part to ask decides the layout of a join."""
        assert isinstance(whole.primitive, Assemble)
        if whole not in self.of:
            fill = whole.primitive.fill
            # Padding is for windows, which want the order that they were written in.
            strides = strides_like(whole.shape, wish) if fill is None else contiguous_strides(whole.shape)
            pattern = (
                None if fill is None else (whole.primitive, whole.dtype, *(x.shape for x in (whole, *whole.inputs)))
            )
            own = Home(
                Storage(whole.size, whole.dtype, fill=fill, pattern=pattern, borders=_borders(whole)), 0, strides
            )
            self.of[whole] = (self._target_home(whole, strides) if fill is None else None) or own
        storage, _, strides = self.of[whole]
        starts, steps = whole.primitive.regions[index]
        offset = sum(start * stride for start, stride in zip(starts, strides, strict=True))
        return Home(storage, offset, tuple(step * stride for step, stride in zip(steps, strides, strict=True)))
