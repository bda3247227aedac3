"""Writes the nodes behind some outputs, in order, and loops as subgraphs."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import cast

import onnx
from onnx import helper

from nbnn.formats.onnx.composites import composite
from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.primitives import write_primitive
from nbnn.formats.onnx.sampled import Sampled
from nbnn.formats.onnx.sizes import NotExpressible
from nbnn.formats.onnx.steps import Step, first_input
from nbnn.formats.onnx.values import Value, held, tensor
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.node import Node, topological
from nbnn.graph.scan import Body, Scan


class Converter:
    def __init__(self, graph: Graph, parameters: Mapping[Node, Value], names: Mapping[object, str]) -> None:
        self._graph, self._parameters, self._names = graph, parameters, names
        self._step = cache(self._choose_step)
        self._loops: dict[tuple[Body, ...], list[Value]] = {}

    def values_of(self, outputs: Sequence[Sampled], given: Mapping[Sampled, Value]) -> list[Value]:
        values = dict(given)
        for x in values.values():
            self._offer(x)
        for node in topological(outputs, lambda node: () if node in given else self._step(node).operands):
            if node not in given:
                operands, write = self._step(node)
                self._graph.prefix = self._names.get(node.origin, self._graph.prefix)
                try:
                    values[node] = write(self._graph, *(values[x] for x in operands))
                except NotExpressible as error:
                    error.origin = error.origin or node.origin
                    raise
                self._offer(values[node])
        return [values[y] for y in outputs]

    def _offer(self, x: Value) -> None:
        if isinstance(x.source, str):
            self._graph.offer(x.source, x.held_shape)

    def _choose_step(self, node: Sampled) -> Step:
        if node.nodes[0] in self._parameters and len(set(node.nodes)) == 1:
            return Step([], lambda graph: self._parameters[node.nodes[0]])
        if step := composite(node):
            return step
        if isinstance(node.primitive, CustomGradient):
            return Step([first_input(node)], lambda graph, x: x)
        if isinstance(node.primitive, Scan):
            return Step(node.inputs, partial(self._scanned, node))
        return Step(node.inputs, lambda graph, *inputs: write_primitive(graph, node, inputs))

    def _scanned(self, node: Sampled, graph: Graph, *inputs: Value) -> Value:
        bodies = tuple(cast(Scan, each.primitive).body for each in node.nodes)
        if bodies not in self._loops:
            self._loops[bodies] = self._loop(node, bodies, inputs)
        return self._loops[bodies][bodies[0].following.index(cast(Scan, node.primitive).value)]

    def _loop(self, node: Sampled, bodies: Sequence[Body], inputs: Sequence[Value]) -> list[Value]:
        """Each state after every turn."""
        graph, body = self._graph, bodies[0]
        sources = node.samples.across(each.sources for each in bodies)
        following = node.samples.across(each.following for each in bodies)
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
        return [held(name, (node.shape[0], *y.shape)) for name, y in zip(outputs[states:], following, strict=True)]


def _described(name: str, node: Sampled) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, type_code(node.dtype), [size.fixed for size in node.shape])
