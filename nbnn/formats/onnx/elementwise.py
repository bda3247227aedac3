"""The scalar functions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.values import Value, arranged, leading_order, source_name
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import Node

_RENAMED = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "xor": "BitwiseXor",
    "quotient": "Div",
    "power": "Pow",
}
_LARGEST_FLOAT_IN_INT = float(np.nextafter(np.float32(2**31), np.float32(0)))


def combined(graph: Graph, operands: Sequence[Value], write: Callable[..., str]) -> Value:
    """For operators that broadcast. `write` takes the names of the operands."""
    order = leading_order(operands)
    operands = [arranged(graph, x, order) for x in operands]
    if any(isinstance(x.source, str) for x in operands):
        operands = list(map(_without_leading_ones, operands))
    name = write(*(source_name(graph, x) for x in operands))
    return Value(name, operands[0].shape, order, frozenset.intersection(*(x.repeated for x in operands)))


def _without_leading_ones(x: Value) -> Value:
    """Runtimes fuse a bias or a factor more readily in this form."""
    if isinstance(x.source, str):
        return x
    first = next((axis for axis, size in enumerate(x.source.shape) if size > 1), x.ndim)
    return replace(x, source=x.source.reshape(x.source.shape[first:]))


def write_map(graph: Graph, node: Node, function: str, operands: Sequence[Value]) -> Value:
    def write(*names: str) -> str:
        match function:
            case "cast" if node.dtype == INT32 and node.inputs[0].dtype == FLOAT32:
                return _saturated(graph, *names)
            case "cast":
                return graph.add("Cast", *names, to=type_code(node.dtype))
            case "remainder":
                return graph.add("Mod", *names, fmod=1)
            case "not_equal":
                return graph.add("Not", graph.add("Equal", *names))
            case "shift_right":
                return shifted_right(graph, *names)
        return graph.add(_RENAMED.get(function, function.capitalize()), *names)

    return combined(graph, operands, write)


def shifted_right(graph: Graph, x: str, bits: str) -> str:
    unsigned = (graph.add("Cast", each, to=type_code(np.uint32)) for each in (x, bits))
    return graph.add("Cast", graph.add("BitShift", *unsigned, direction="RIGHT"), to=type_code(INT32))


def _saturated(graph: Graph, x: str) -> str:
    """ONNX leaves open what a cast makes of a NaN, or of a number that is out of range."""
    x = graph.add("Where", graph.add("IsNaN", x), graph.number(0), x)
    x = graph.add("Clip", x, graph.number(-(2**31)), graph.number(_LARGEST_FLOAT_IN_INT))
    return graph.add("Cast", x, to=type_code(INT32))
