"""Finds the loops that are a standard recurrent cell. Runtimes run those about twice as fast as a Scan."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nbnn.formats.onnx.graph import Graph
from nbnn.formats.onnx.steps import Step, along_last_axis, operands_of
from nbnn.formats.onnx.values import Value, held, reshaped, tensor
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.products import Contract
from nbnn.graph.scan import Body, Scan
from nbnn.graph.shapes import is_known
from nbnn.layers.sequence.cells import Cell, GRUCell, LSTMCell

# Each operator's cell, its attributes, and which of the cell's gates each of its own is.
_OPERATORS: dict[str, tuple[type[Cell], dict[str, Any], list[int]]] = {
    "RNN": (Cell, {}, [0]),
    "GRU": (GRUCell, {"linear_before_reset": 1}, [1, 0, 2]),
    "LSTM": (LSTMCell, {}, [0, 3, 1, 2]),
}


def recurrent(node: Node) -> Step | None:
    """For the outputs of all steps, where no mask holds the states back."""
    if not isinstance(scan := node.primitive, Scan) or scan.value is not scan.body.following[0]:
        return None
    if len(scan.body.slices) != 1 or len(node.shape) != 3 or not is_known(node.shape[2]):
        return None
    count = len(scan.body.states)
    states, (arriving, *constants) = node.inputs[:count], node.inputs[count:]
    product, *outer = operands_of(arriving, "add") or [arriving]
    biases = [vector for each in (*outer, *constants[1:]) if (vector := along_last_axis(each)) is not None]
    if product.primitive != Contract(("row0", "row1", "k"), ("k", "n"), ("row0", "row1", "n")):
        return None
    if not constants or len(biases) != len(outer) + len(constants[1:]) or len(constants[1:]) > len(outer):
        return None
    for op, (kind, _, _) in _OPERATORS.items():
        if _is_cell(kind, scan.body):
            return Step([*product.inputs, constants[0], *states, *biases], partial(_write, op, node, scan.body.reverse))
    return None


def _is_cell(kind: type[Cell], body: Body) -> bool:
    """Whether the body is what that cell builds from the same weights."""
    (arriving,), (weight, *bias), (rows, units) = body.slices, body.constants, body.states[0].shape
    shapes = [x.shape for x in (arriving, weight, *body.states)]
    if shapes != [(rows, kind.gates * units), (units, kind.gates * units), *[(rows, units)] * kind.states]:
        return False
    if any(x.dtype != FLOAT32 for x in body.sources):
        return False
    built = kind(weight, weight, bias * 2).step(arriving, body.states[0], body.states)
    return _are_alike(built, body.following, body)


def _are_alike(first: Sequence[Node], second: Sequence[Node], body: Body) -> bool:
    def form(x: Node) -> object:
        return x.primitive.name if isinstance(x.primitive, CustomGradient) else x.primitive, x.shape

    return len(first) == len(second) and all(
        a is b
        or (
            a not in body.sources
            and b not in body.sources
            and form(a) == form(b)
            and _are_alike(a.inputs, b.inputs, body)
        )
        for a, b in zip(first, second, strict=True)
    )


def _write(op: str, node: Node, reverse: bool, graph: Graph, x: Value, *values: Value) -> Value:
    kind, attributes, gates = _OPERATORS[op]
    weights, states, biases = values[:2], values[2 : 2 + kind.states], values[2 + kind.states :]
    units = node.shape[2]
    rows = graph.stored(np.arange(kind.gates * units).reshape(-1, units)[gates].reshape(1, -1))

    def in_its_order(value: Value) -> str:
        return graph.add("Gather", tensor(graph, value, range(value.ndim)[::-1]), rows)

    halves = [
        *map(in_its_order, biases),
        *(graph.stored(np.zeros((1, kind.gates * units), FLOAT32)) for _ in range(2 - len(biases))),
    ]
    initial = [tensor(graph, reshaped(graph, each, (1, *each.shape))) for each in states]
    inputs = tensor(graph, x), *map(in_its_order, weights), graph.add("Concat", *halves, axis=1), "", *initial
    y = graph.add(op, *inputs, hidden_size=units, direction="reverse" if reverse else "forward", **attributes)
    return held(graph.add("Squeeze", y, graph.integers([1])), node.shape)
