"""Rewrites a program so that each value is computed once, and chains of views become one view."""

import math
from collections.abc import Hashable
from itertools import groupby, product
from operator import attrgetter

from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.axes import operands
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import REPEAT, Assemble, Region, Reshape, View, Walk, view
from nbnn.graph.node import Node, Scalar, made_by, topological
from nbnn.graph.program import Assignment, Program

# The operand that leaves the other as it is, and whether it may also come first.
_NEUTRAL = {"add": (0, True), "subtract": (0, False), "multiply": (1, True), "divide": (1, False)}
_MOST_JOINED = 16


def simplify(program: Program) -> Program:
    simpler: dict[Node, Node] = {}
    known: dict[Hashable, Node] = {}
    order = topological((source for each in program for source in each.sources), operands)
    for origin, nodes in groupby(order, attrgetter("origin")):
        with made_by(origin):
            for node in nodes:
                inputs = [simpler[x] for x in operands(node)]
                new = _rewrite(Node(node.primitive, inputs, node.shape, node.dtype)) if inputs else node
                simpler[node] = known.setdefault((new.primitive, new.inputs, new.shape, new.dtype), new)
    assignments = (Assignment(each.target, *(simpler[source] for source in each.sources)) for each in program)
    return [each for each in assignments if each.value is not each.target]


def _rewrite(node: Node) -> Node:
    match node.primitive:
        case CustomGradient():
            return node.inputs[0]
        case View() | Reshape() if isinstance(node.inputs[0].primitive, Scalar):
            return Node(node.inputs[0].primitive, (), node.shape, node.dtype)
        case View() as outer:
            return _compose(node, outer)
        case Reshape():
            return _reshape(node)
        case Map("add") if (joined := _side_by_side(*node.inputs)) is not None:
            return joined
        case Map(function) if function in _NEUTRAL:
            neutral, commutes = _NEUTRAL[function]
            first, second = node.inputs
            if second.primitive == Scalar(neutral):
                return first
            if commutes and first.primitive == Scalar(neutral):
                return second
    return node


def _side_by_side(a: Node, b: Node) -> Node | None:
    """The gradients of slices are parts among zeros. Where the parts do not overlap, their sum only joins them."""
    if not (isinstance(a.primitive, Assemble) and isinstance(b.primitive, Assemble)):
        return None
    if a.primitive.fill != 0 or b.primitive.fill != 0 or len(a.inputs + b.inputs) > _MOST_JOINED:
        return None
    ours, theirs = (list(zip(x.regions, y.inputs, strict=True)) for x, y in ((a.primitive, a), (b.primitive, b)))
    if any(_overlap(*one, *other) for one, other in product(ours, theirs)):
        return None
    parts = a.inputs + b.inputs
    fill = None if sum(part.size for part in parts) == a.size else a.primitive.fill
    return Node(Assemble(a.primitive.regions + b.primitive.regions, fill), parts, a.shape, a.dtype)


def _overlap(first: Region, a: Node, second: Region, b: Node) -> bool:
    def spans(region: Region, part: Node) -> list[range]:
        return [range(start, start + step * size, step) for start, step, size in zip(*region, part.shape, strict=True)]

    def meet(one: range, other: range) -> bool:
        in_phase = (one.start - other.start) % math.gcd(one.step, other.step) == 0
        return in_phase and one[0] <= other[-1] and other[0] <= one[-1]

    return all(map(meet, spans(first, a), spans(second, b)))


def _reshape(node: Node) -> Node:
    source = node.inputs[0]
    if isinstance(source.primitive, Reshape):
        source = source.inputs[0]
    wide = [axis for axis, size in enumerate(source.shape) if size > 1]
    if [source.shape[axis] for axis in wide] != [size for size in node.shape if size > 1]:
        return Node(node.primitive, (source,), node.shape, node.dtype)
    # Only axes of size 1 come or go, which a view can say.
    result = view(source, node.shape, [Walk(wide.pop(0), 1) if size > 1 else REPEAT for size in node.shape])
    return source if result is source else _rewrite(result)


def _compose(node: Node, outer: View) -> Node:
    source = node.inputs[0]
    inner = source.primitive
    if not isinstance(inner, View):
        return node
    starts = list(inner.starts)
    for start, (axis, step) in zip(outer.starts, inner.walks, strict=True):
        if step:
            starts[axis] += start * step
    walks = [
        Walk(inner.walks[axis].axis, inner.walks[axis].step * step) if step else REPEAT for axis, step in outer.walks
    ]
    return view(source.inputs[0], node.shape, walks, starts)
