"""A rule for each primitive that computes without a loop."""

from collections.abc import Sequence

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.onnx.elementwise import write_map
from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.movement import write_assemble, write_view
from nbnn.formats.onnx.products import write_contract
from nbnn.formats.onnx.values import Value, held, reshaped, tensor
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather, ScatterAdd
from nbnn.graph.movement import Assemble, Reshape, Stretch, View
from nbnn.graph.node import Iota, Node, Scalar, Table
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.sizes import is_free

_INT64 = type_code(np.int64)
_REDUCTIONS = {"add": "ReduceSum", "multiply": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}


def write_primitive(graph: Graph, node: Node, inputs: Sequence[Value]) -> Value:
    match node.primitive:
        case Scalar(value):
            with np.errstate(over="ignore"):
                number = graph.number(value, node.dtype) if is_free(value) else np.array(value, node.dtype)
            return reshaped(graph, held(number, ()), [1] * node.ndim).broadcast(node.shape)
        case Table(values):
            return held(values.astype(node.dtype, copy=False), node.shape)
        case Iota() if not is_free(node.size):
            return held(np.arange(node.size, dtype=INT32), node.shape)
        case Iota():
            return held(graph.add("Range", *(graph.number(each, INT32) for each in (0, node.size, 1))), node.shape)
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
        case Stretch():
            (x,) = inputs
            sizes = graph.integers([1 if node.shape[axis] == x.shape[axis] else node.shape[axis] for axis in x.order])
            return held(graph.add("Expand", tensor(graph, x, x.order), sizes), node.shape, x.order)
        case Assemble():
            return write_assemble(graph, node, node.primitive, inputs)
        case Gather():
            return held(graph.add("Gather", *(tensor(graph, x) for x in inputs)), node.shape)
        case ScatterAdd():
            rows, places = tensor(graph, inputs[0]), tensor(graph, reshaped(graph, inputs[1], (inputs[1].shape[0], 1)))
            zeros = graph.add("ConstantOfShape", graph.integers(node.shape))
            places = graph.add("Cast", places, to=_INT64)
            return held(graph.add("ScatterND", zeros, places, rows, reduction="add"), node.shape)
    raise FormatError(f"it uses {node!r}, which does not come from its inputs, its parameters and nbnn.ops.")


def reduced(graph: Graph, op: str, x: Value, axes: Sequence[int]) -> Value:
    name = graph.add(op, tensor(graph, x, x.order), graph.integers(sorted(map(x.order.index, axes))))
    return held(name, [1 if axis in axes else size for axis, size in enumerate(x.shape)], x.order)
