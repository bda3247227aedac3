"""Rewrites a graph with free lengths as one of known sizes, which computes the same for each length up to a capacity.

A free axis gets the size that it has at the capacity. Its real elements come first, and the rest may hold anything.
So what folds that axis leaves the rest out, and what counts from its end becomes a gather.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain

from nbnn.graph import sizes
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.axes import operands
from nbnn.graph.dtype import FLOAT32, INT32, is_float, stored_as
from nbnn.graph.elementwise import Map, logical_and, remainder, typed_map, where
from nbnn.graph.indexing import Gather, ScatterAdd, take
from nbnn.graph.lengths import Lengths, NeedsExactLength
from nbnn.graph.movement import REPEAT, Assemble, Reshape, Stretch, View, Walk, broadcast_to, reshape, view
from nbnn.graph.node import Iota, Node, Scalar, Table, Variable, ancestry, arange, full, made_by, topological
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Scan
from nbnn.graph.shapes import Shape, contiguous_strides
from nbnn.graph.sizes import Number, is_free

_NEUTRAL = {"add": 0, "maximum": -math.inf, "minimum": math.inf}


def with_padding(roots: Sequence[Node], lengths: Lengths, variables: Mapping[Node, Node]) -> list[Node]:
    """`variables` has a padded one for each that has a free axis."""
    padder = _Padder(lengths, variables, topological(roots, operands))
    return [padder.new[root] for root in roots]


class _Padder:
    def __init__(self, lengths: Lengths, variables: Mapping[Node, Node], order: Sequence[Node]) -> None:
        self._lengths, self.new = lengths, dict(variables)
        # Every user takes these with zeros in their padding, so that none is stored twice.
        zeroed = {_moved_from(x) for node in order if _sums_a_free_axis(node) for x in node.inputs}
        for node in order:
            with made_by(node.origin):
                new = self.new[node] if node in variables else self._rewritten(node, lengths.padded_shape(node.shape))
                self.new[node] = self._filled(new, node.shape, range(node.ndim), 0) if node in zeroed else new

    def _rewritten(self, node: Node, shape: Shape) -> Node:
        primitive, old = node.primitive, operands(node)
        inputs = [self.new[x] for x in old]
        match primitive:
            case Variable() | Table() if _is_fixed(node):
                return node
            case Scalar(value) if is_free(value):
                number = self._lengths.number(value, FLOAT32 if is_float(node.dtype) else INT32)
                return broadcast_to(number.astype(stored_as(node.dtype)).astype(node.dtype), shape)
            case CustomGradient() | Stretch():
                self._require_equal(node.shape, old[0].shape)
                return inputs[0]
            case Map(function):
                for x in old:
                    self._require_equal(node.shape, x.shape)
                if function in ("quotient", "remainder") and not isinstance(_viewed(old[1]).primitive, Scalar):
                    inputs[1] = self._filled(inputs[1], node.shape, range(node.ndim), 1)
            case View():
                return self._view(node, primitive, inputs[0], shape)
            case Reshape():
                return self._reshape(node, inputs[0], shape)
            case Assemble():
                return self._assemble(node, primitive, shape)
            case Reduce(function, axes) if function in _NEUTRAL:
                neutral = (
                    _NEUTRAL[function] if is_float(node.dtype) else max(min(_NEUTRAL[function], 2**31 - 1), -(2**31))
                )
                inputs = [self._filled(inputs[0], old[0].shape, axes, neutral)]
            case Contract(left, right):
                shared = [label for label in left if label in right]
                self._require_equal(
                    *(
                        [x.shape[own.index(label)] for label in shared]
                        for x, own in zip(old, (left, right), strict=True)
                    )
                )
            case Gather():
                inputs[1] = self._filled(inputs[1], old[1].shape, range(old[1].ndim), 0)
            case ScatterAdd():
                self._require_equal(old[0].shape[:1], old[1].shape)
                inputs = [self._filled(self.new[x], x.shape, [0], 0) for x in old]
            case Scan():
                return self._scan(node, primitive, inputs, shape)
            case Scalar() | Iota():
                pass
            case _:
                raise NeedsExactLength(f"{node} has no padded form.")
        return Node(primitive, inputs, shape, node.dtype)

    def _require_equal(self, first: Sequence[int], second: Sequence[int]) -> None:
        """Ops take any two sizes for equal if one is free."""
        if tuple(first) != tuple(second):
            for a, b in zip(first, second, strict=True):
                self._lengths.require(sizes.equal(a, b))

    def _filled(self, x: Node, shape: Shape, axes: Iterable[int], value: float) -> Node:
        """With `value` in the padding of those axes."""
        real = [
            _along(arange(x.shape[axis]) < self._lengths.number(shape[axis]), axis, x.shape)
            for axis in axes
            if is_free(shape[axis])
        ]
        return where(reduce(logical_and, real), x, full((), value, x.dtype)).astype(x.dtype) if real else x

    def _shifted(self, x: Node, axis: int, start: Number, count: int) -> Node:
        """So many elements from `start` on. Those beyond its ends repeat the ends."""
        return take(x, arange(count) + self._lengths.number(start), axis, from_end=False)

    def _view(self, node: Node, cut: View, x: Node, shape: Shape) -> Node:
        if any(is_free(walk.step) for walk in cut.walks):
            raise NeedsExactLength(f"{node} takes steps of a free size.")
        starts = list(cut.starts)
        for axis, (start, size) in enumerate(zip(cut.starts, node.inputs[0].shape, strict=True)):
            moves = [(walk.step, node.shape[each]) for each, walk in enumerate(cut.walks) if walk.axis == axis]
            low, high = (sum(step * (count - 1) for step, count in moves if step * sign > 0) for sign in (-1, 1))
            self._lengths.require(sizes.at_most(0, start + low))
            self._lengths.require(sizes.at_most(start + high + 1, size))
            if is_free(start):
                low, high = map(self._lengths.capacity, (low, high))
                x, starts[axis] = self._shifted(x, axis, start + low, high - low + 1), -low
        return view(x, shape, cut.walks, starts)

    def _reshape(self, node: Node, x: Node, shape: Shape) -> Node:
        before, after = _runs(node.inputs[0].shape), _runs(node.shape)
        if before == after:
            return reshape(x, shape)
        self._require_equal([node.size], [node.inputs[0].size])
        if isinstance(node.inputs[0].primitive, Iota):
            return self._places(node.shape)
        # Padding lies between the real elements in other places than before, so they are gathered, a row at a time.
        lasts: list[Number] = [before[-1], after[-1]]
        row = math.gcd(*chain(*(each.terms.values() if is_free(each) else [each] for each in lasts)))
        before, after = ((*runs[:-1], runs[-1] // row) for runs in (before, after))
        rest, places = self._places(after), full((), 0, INT32)
        for size, stride in list(zip(before, contiguous_strides(self._lengths.padded_shape(before)), strict=True))[
            :0:-1
        ]:
            count = self._lengths.number(size)
            rest, places = typed_map("quotient", INT32, rest, count), places + remainder(rest, count) * stride
        places += rest * math.prod(self._lengths.padded_shape(before[1:]))
        return reshape(take(reshape(x, (-1, row)), places, from_end=False), shape)

    def _places(self, shape: Shape) -> Node:
        """The number that each real element has in C order, in an array without padding."""
        padded = self._lengths.padded_shape(shape)
        if math.prod(padded) >= 2**31:
            raise NeedsExactLength("Its places do not fit 32 bits.")
        terms = (
            _along(arange(padded[axis]) * self._lengths.number(stride), axis, padded)
            for axis, stride in enumerate(contiguous_strides(shape))
        )
        return reduce(Node.__add__, terms)

    def _assemble(self, node: Node, joining: Assemble, shape: Shape) -> Node:
        if is_free(joining.fill) or any(is_free(step) for region in joining.regions for step in region.steps):
            raise NeedsExactLength(f"{node} has a fill or steps of a free size.")
        parts = list(zip(joining.regions, node.inputs, strict=True))
        for region, x in parts:
            for start, step, count, size in zip(*region, x.shape, node.shape, strict=True):
                self._lengths.require(sizes.at_most(0, start))
                self._lengths.require(sizes.at_most(start + step * (count - 1) + 1, size))
        if joining.fill is None:
            self._require_equal([sum(x.size for x in node.inputs)], [node.size])
        if not any(is_free(start) for region in joining.regions for start in region.starts):
            inputs = []
            for x in node.inputs:
                shorter = [axis for axis, size in enumerate(x.shape) if size != node.shape[axis]]
                inputs.append(
                    self._filled(self.new[x], x.shape, () if joining.fill is None else shorter, joining.fill or 0)
                )
            return Node(joining, inputs, shape, node.dtype)
        result = full(shape, joining.fill or 0, node.dtype)
        for region, x in parts:
            part, inside = self.new[x], full((), True, bool)
            for axis, (start, step, count) in enumerate(zip(*region, x.shape, strict=True)):
                if step != 1:
                    raise NeedsExactLength(f"{node} spreads a part out from a free start.")
                if count != node.shape[axis]:
                    places = arange(shape[axis]) - self._lengths.number(start)
                    part = take(part, places, axis, from_end=False)
                    inside &= _along((places >= 0) & (places < self._lengths.number(count)), axis, shape)
            result = where(inside, part, result).astype(node.dtype)
        return result

    def _scan(self, node: Node, scan: Scan, inputs: list[Node], shape: Shape) -> Node:
        """Padded turns come after the real ones. So for a loop that runs backwards, the real ones move to the end."""
        body, turns = scan.body, node.shape[0]
        if not all(map(_is_fixed, ancestry([scan.value, *body.following, *body.sources], set(body.sources)))):
            raise NeedsExactLength("The body of a loop has a free size.")
        sliced = range(len(body.states), len(body.states) + len(body.slices))
        for place, (source, x) in enumerate(zip(body.sources, node.inputs, strict=True)):
            self._require_equal((turns, *source.shape) if place in sliced else source.shape, x.shape)
        if not (body.reverse and is_free(turns)):
            return Node(scan, inputs, shape, node.dtype)
        gap = shape[0] - turns
        moved = [self._shifted(x, 0, -gap, shape[0]) if place in sliced else x for place, x in enumerate(inputs)]
        return self._shifted(Node(scan, moved, shape, node.dtype), 0, gap, shape[0])


def _along(line: Node, axis: int, shape: Shape) -> Node:
    return view(line, shape, [Walk(0, 1) if each == axis else REPEAT for each in range(len(shape))])


def _viewed(node: Node) -> Node:
    return node.inputs[0] if isinstance(node.primitive, View) else node


def _is_fixed(node: Node) -> bool:
    """Whether nothing about the node itself follows from a length."""
    match node.primitive:
        case Scalar(value):
            numbers = [value]
        case View(starts, walks):
            numbers = [*starts, *chain(*walks)]
        case Assemble(regions, fill):
            numbers = [fill or 0, *chain(*chain(*regions))]
        case Scan(body, value):
            return not is_free(node.size) and all(map(_is_fixed, ancestry([value, *body.following], set(body.sources))))
        case _:
            numbers = []
    return not any(map(is_free, (*node.shape, *numbers)))


def _runs(shape: Shape) -> Shape:
    """Each free axis merged with the known ones after it. Two shapes with the same runs have the same padding."""
    runs = [1]
    for size in shape:
        if is_free(size) and runs != [1]:
            runs.append(size)
        else:
            runs[-1] *= size
    return tuple(runs)


def _sums_a_free_axis(node: Node) -> bool:
    product = node.primitive
    if not isinstance(product, Contract):
        return False
    axes = zip((*product.left, *product.right), (*node.inputs[0].shape, *node.inputs[1].shape), strict=True)
    return any(is_free(size) for label, size in axes if label not in product.result)


def _moved_from(node: Node) -> Node:
    """The earliest node whose padding is all that this one's padding holds."""
    while True:
        match node.primitive:
            case View(starts, walks):
                source = node.inputs[0]
                free = [(size, walk) for size, walk in zip(node.shape, walks, strict=True) if is_free(size)]
                only_moves = not any(map(is_free, starts)) and all(
                    step == 1 and starts[axis] == 0 and size == source.shape[axis] for size, (axis, step) in free
                )
            case Reshape():
                only_moves = _runs(node.shape) == _runs(node.inputs[0].shape)
            case primitive:
                only_moves = isinstance(primitive, CustomGradient)
        if not only_moves:
            return node
        node = node.inputs[0]
