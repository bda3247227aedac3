"""Writes the nodes behind some outputs, in order, and loops and branches as subgraphs."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import onnx
from onnx import helper

from nbnn.formats.onnx.composites import composite
from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.prediction import Choice, FreshKey, Heard, blamed_on
from nbnn.formats.onnx.primitives import write_primitive
from nbnn.formats.onnx.steps import Step
from nbnn.formats.onnx.values import Value, held, tensor
from nbnn.graph.autodiff import Checked, CustomGradient
from nbnn.graph.branches import Branch
from nbnn.graph.dtype import INT32
from nbnn.graph.guards import unguarded
from nbnn.graph.indexing import Gather
from nbnn.graph.node import Node, ancestry, full, topological
from nbnn.graph.scan import Body, Scan
from nbnn.graph.shapes import is_known


class Converter:
    def __init__(
        self, graph: Graph, parameters: Mapping[Node, Value], names: Mapping[object, str], heard: Mapping[Node, Heard]
    ) -> None:
        self._graph, self._parameters, self._names, self._heard = graph, parameters, names, heard
        self._step = cache(self._choose_step)
        self._known: Mapping[Node, Value] = {}
        self._results: dict[Body | Branch[list[Node]], list[str]] = {}
        """Of the loops and branches that the graph at hand has."""
        self._asserted: set[Node] = set()
        """The indices that must be in range, whatever the layer does with them."""

    def values_of(self, outputs: Sequence[Node], given: Mapping[Node, Value]) -> list[Value]:
        outer, values = (self._known, self._results), {**self._known, **given}
        self._known, self._results = values, dict(self._results)
        for x in given.values():
            self._offer(x)
        order = ancestry(outputs, values)
        suspects = {x: x.inputs[1] for x in order if isinstance(x.primitive, Checked)}
        self._asserted |= {x for x, uses in unguarded(order, outputs, suspects).items() if uses == [suspects[x]]}
        for node in topological(outputs, lambda node: () if node in values else self._step(node).operands):
            if node not in values:
                operands, write = self._step(node)
                self._graph.prefix = self._names.get(node.origin, self._graph.prefix)
                with blamed_on(node.origin):
                    values[node] = write(self._graph, *(values[x] for x in operands))
                self._offer(values[node])
        self._known, self._results = outer
        return [values[y] for y in outputs]

    def _offer(self, x: Value) -> None:
        if isinstance(x.source, str):
            self._graph.offer(x.source, x.held_shape)

    def _choose_step(self, node: Node) -> Step:
        if node in self._parameters:
            return Step([], lambda graph: self._parameters[node])
        if step := composite(node, self._heard):
            return step
        match node.primitive:
            case Checked() if node in self._asserted:
                # ONNX has no assertion, but its runtimes refuse to read place 1 of one element.
                places, is_wrong = node.inputs
                zeros = Node(Gather(), (full((1,), 0, INT32), is_wrong.astype(INT32)), node.shape, INT32)
                return Step([places + zeros], lambda graph, x: x)
            case CustomGradient():
                return Step(node.inputs[:1], lambda graph, x: x)
            case Scan(body, value):
                return Step(node.inputs, partial(self._result, node, body, body.following.index(value)))
            case FreshKey(seed):
                return Step([], lambda graph: held(graph.fresh_key(seed), ()))
            case Choice(branch, place):
                return Step(node.inputs, partial(self._result, node, branch, place))
        return Step(node.inputs, lambda graph, *inputs: write_primitive(graph, node, inputs))

    def _result(self, node: Node, part: Body | Branch[list[Node]], place: int, graph: Graph, *inputs: Value) -> Value:
        if part not in self._results:
            self._results[part] = self._loop(part, inputs) if isinstance(part, Body) else self._branch(part)[0]
        return held(self._results[part][place], node.shape)

    def _branch(self, tree: list[Node] | Branch[list[Node]]) -> tuple[list[str], list[Node]]:
        """The tensors that it gives, and nodes of their ranks and types."""
        graph = self._graph
        if not isinstance(tree, Branch):
            return [tensor(graph, y) for y in self.values_of(tree, {})], tree
        sides: dict[str, Any] = {}
        for side, each in (("then_branch", tree.then), ("else_branch", tree.otherwise)):
            with graph.inner() as nodes:
                names, likes = self._branch(each)
                names = list(map(graph.copy, names))
            given = [_described(name, y, [None] * y.ndim) for name, y in zip(names, likes, strict=True)]
            sides[side] = helper.make_graph(nodes, graph.new_name(f"{graph.prefix}/{side}"), [], given)
        return graph.add_several("If", [graph.test(tree.test)], len(likes), **sides), likes

    def _loop(self, body: Body, inputs: Sequence[Value]) -> list[str]:
        """Each state after every turn."""
        graph, sources, following = self._graph, body.sources, body.following
        states, varying = len(body.states), len(body.states) + len(body.slices)
        arriving = [tensor(graph, x) for x in inputs[:varying]]
        names = [graph.new_name(f"{graph.prefix}/{'state' if place < states else 'slice'}") for place in range(varying)]
        inside = [held(name, x.shape) for name, x in zip(names, sources, strict=False)]
        with graph.inner() as nodes:
            values = self.values_of(following, dict(zip(sources, (*inside, *inputs[varying:]), strict=True)))
            # Each is handed to the next turn and stacked as well, and an output needs a name of its own.
            results = [graph.copy(tensor(graph, y)) for y in values * 2]
        taken, given = (list(map(_described, *side)) for side in ((names, sources), (results, following * 2)))
        direction = int(body.reverse)
        outputs = graph.add_several(
            "Scan",
            arriving,
            2 * states,
            body=helper.make_graph(nodes, graph.new_name(f"{graph.prefix}/turn"), taken, given),
            num_scan_inputs=len(body.slices),
            scan_input_directions=[direction] * len(body.slices),
            scan_output_directions=[direction] * states,
        )
        return outputs[states:]


def _described(name: str, node: Node, shape: Sequence[int | None] | None = None) -> onnx.ValueInfoProto:
    sizes = shape or [size if is_known(size) else None for size in node.shape]
    return helper.make_tensor_value_info(name, type_code(node.dtype), sizes)
