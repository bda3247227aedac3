"""Walks the graphs of all samples side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import add
from typing import Any, cast

from nbnn.formats.onnx.samples import Heard, Sample
from nbnn.formats.onnx.sizes import NotExpressible, Size
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.movement import Assemble, Region, Reshape, View, Walk
from nbnn.graph.node import Node, Primitive, Scalar, Table, Variable, ancestry, made_by
from nbnn.graph.scan import Scan


class Samples:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.heard = {node: call for sample in samples for node, call in sample.heard.items()}
        self._known: dict[tuple[Node, ...], Sampled] = {}
        self.inputs = self.across(sample.inputs for sample in samples)
        self.outputs = self.across(sample.outputs for sample in samples)

    def across(self, lists: Iterable[Sequence[Node]]) -> list[Sampled]:
        """From one list of nodes for each sample."""
        found = []
        for nodes in zip(*lists, strict=True):
            if nodes not in self._known:
                self._known[nodes] = Sampled(_aligned(nodes), self)
            found.append(self._known[nodes])
        return found


class Sampled:
    """The node at one place of the graph, in each sample. They differ in sizes and numbers only."""

    def __init__(self, nodes: Sequence[Node], samples: Samples) -> None:
        self.nodes, self.samples = nodes, samples
        self.primitive, self.dtype, self.origin = nodes[0].primitive, nodes[0].dtype, nodes[0].origin

    @cached_property
    def inputs(self) -> list[Sampled]:
        return self.samples.across(node.inputs for node in self.nodes)

    @cached_property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(Size.of, zip(*(node.shape for node in self.nodes), strict=True)))

    def sizes(self, read: Callable[[Any], Sequence[int]]) -> list[Size]:
        """The integers that `read` finds in the primitive."""
        return list(map(Size.of, zip(*(read(node.primitive) for node in self.nodes), strict=True)))

    @cached_property
    def calls(self) -> list[Heard]:
        """The call that gave it in each sample, or none."""
        calls = [self.samples.heard[node] for node in self.nodes if node in self.samples.heard]
        return calls if len(calls) == len(self.nodes) and len({call.op for call in calls}) == 1 else []


def _aligned(nodes: Sequence[Node]) -> Sequence[Node]:
    """Ops leave out a slice, a padding or a reshape that changes nothing. Here those are put back."""
    if all(map(_is_slice, nodes)) and len({_is_slice(node.inputs[0]) for node in nodes}) > 1:
        nodes = list(map(_in_one_slice, nodes))
    if len(set(map(_form, nodes))) == 1:
        return nodes
    for model in sorted(nodes, key=lambda node: isinstance(node.primitive, Reshape)):
        steps = (node if _form(node) == _form(model) else _restated(model, node) for node in nodes)
        if len(restored := [node for node in steps if node is not None]) == len(nodes):
            return restored
    # A layer that does nothing in one sample leaves a node of the layer before it there.
    latest = max(nodes, key=lambda node: len({x.origin for x in ancestry([node])}))
    raise NotExpressible("takes other steps for other sizes", latest.origin)


def _restated(model: Node, x: Node) -> Node | None:
    """A step of the same form as `model` with the value of `x`."""
    primitive: Primitive
    zeros, ones = (0,) * x.ndim, (1,) * x.ndim
    inputs: Sequence[Node] = [x]
    match model.primitive:
        case _ if not (x.ndim == model.ndim and x.dtype == model.dtype):
            return None
        case View(starts, walks) if isinstance(x.primitive, View) and _walks_alike(x, x.primitive, len(starts), walks):
            primitive, inputs = View(x.primitive.starts, walks), x.inputs
        case Reshape():
            primitive = Reshape()
        case View(_, walks) if _is_slice(model) and all(
            walk.step or x.shape[axis] == 1 for axis, walk in enumerate(walks)
        ):
            primitive = View(zeros, walks)
        case Assemble([region], fill) if region.steps == ones:
            primitive = Assemble((Region(zeros, ones),), fill)
        case _:
            return None
    with made_by(model.origin):
        return Node(primitive, inputs, x.shape, x.dtype)


def _is_slice(node: Node) -> bool:
    if not (isinstance(view := node.primitive, View) and len(view.starts) == node.ndim):
        return False
    return all(walk == (axis, 1) or node.shape[axis] == 1 for axis, walk in enumerate(view.walks))


def _in_one_slice(node: Node) -> Node:
    """Where a sample has one slice in the place of two, nothing tells which of them it lacks."""
    while _is_slice(inner := node.inputs[0]):
        first, second = cast(View, inner.primitive), cast(View, node.primitive)
        with made_by(node.origin):
            node = Node(
                View(tuple(map(add, first.starts, second.starts)), second.walks), inner.inputs, node.shape, node.dtype
            )
    return node


def _walks_alike(x: Node, view: View, rank: int, walks: Sequence[Walk]) -> bool:
    """An axis of size 1 is given no walk, and any would do."""
    each_axis = zip(view.walks, walks, x.shape, strict=True)
    return len(view.starts) == rank and all(mine == theirs or size == 1 for mine, theirs, size in each_axis)


def _form(node: Node) -> tuple[object, ...]:
    """All that must be the same in every sample."""
    detail: object
    match node.primitive:
        case View(starts, walks):
            detail = len(starts), walks
        case Assemble(regions, fill):
            detail = tuple(region.steps for region in regions), repr(fill)
        case CustomGradient(_, name):
            detail = name
        case Scan(body, value):
            detail = len(body.states), len(body.slices), body.reverse, body.following.index(value)
        case Scalar() | Table() | Variable():
            detail = None
        case primitive:
            detail = primitive
    return type(node.primitive), detail, node.ndim, node.dtype, len(node.inputs)
