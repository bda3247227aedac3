"""A rule for each primitive that computes without a loop."""

from collections.abc import Sequence

import numpy as np

from nbnn.formats.onnx.elementwise import write_map
from nbnn.formats.onnx.graph import Graph
from nbnn.formats.onnx.movement import write_assemble, write_view
from nbnn.formats.onnx.products import write_contract
from nbnn.formats.onnx.sampled import Sampled
from nbnn.formats.onnx.sizes import ONE, ZERO, NotExpressible, Size, float_formula
from nbnn.formats.onnx.values import Value, held, reshaped, tensor
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Iota, Scalar, Table
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce

_REDUCTIONS = {"add": "ReduceSum", "maximum": "ReduceMax", "minimum": "ReduceMin"}


def write_primitive(graph: Graph, node: Sampled, inputs: Sequence[Value]) -> Value:
    match node.primitive:
        case Scalar():
            return reshaped(graph, _number(graph, node), [ONE] * len(node.shape)).broadcast(node.shape)
        case Table(values):
            if not all(_is_same_table(node.primitive, each.primitive) for each in node.nodes[1:]):
                raise NotExpressible("makes a constant array from a free size")
            return held(values.astype(node.dtype, copy=False), node.shape)
        case Iota() if node.shape[0].fixed is not None:
            return held(np.arange(node.shape[0].fixed, dtype=INT32), node.shape)
        case Iota():
            return held(
                graph.add("Range", *(graph.integer(each, INT32) for each in (ZERO, *node.shape, ONE))), node.shape
            )
        case Map(function):
            return write_map(graph, node, function, inputs)
        case Reduce(function, axes):
            return reduced(graph, _REDUCTIONS[function], inputs[0], axes)
        case Contract():
            return write_contract(graph, node.primitive, *inputs)
        case View():
            return write_view(graph, node, node.primitive, *inputs)
        case Reshape():
            return reshaped(graph, inputs[0], node.shape)
        case Assemble():
            return write_assemble(graph, node, node.primitive, inputs)
        case Gather():
            return held(graph.add("Gather", *(tensor(graph, x) for x in inputs)), node.shape)
    raise NotExpressible(f"uses {node.nodes[0]!r}, which does not come from its inputs, its parameters and nbnn.ops")


def reduced(graph: Graph, op: str, x: Value, axes: Sequence[int]) -> Value:
    name = graph.add(op, tensor(graph, x, x.order), graph.integers(sorted(map(x.order.index, axes))))
    return held(name, [ONE if axis in axes else size for axis, size in enumerate(x.shape)], x.order)


def _number(graph: Graph, node: Sampled) -> Value:
    values = [each.primitive.value for each in node.nodes if isinstance(each.primitive, Scalar)]
    if len(set(map(repr, values))) == 1:  # As text, NaN equals NaN.
        with np.errstate(over="ignore"):
            return held(np.array(values[0], node.dtype), ())
    if node.dtype == FLOAT32:
        return held(graph.computed(float_formula(values, graph.readable)), [ONE])
    return held(graph.integer(Size.of(map(int, values)), node.dtype), ())


def _is_same_table(first: Table, second: object) -> bool:
    return isinstance(second, Table) and np.array_equal(first.values, second.values, equal_nan=True)
