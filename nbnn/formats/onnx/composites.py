"""Finds the groups of primitives that ONNX has one operator for. Whatever is missed here is right all the same."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from nbnn.formats.onnx import normalization, windows
from nbnn.formats.onnx.elementwise import combined
from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.prediction import Heard
from nbnn.formats.onnx.recurrent import recurrent
from nbnn.formats.onnx.steps import Step, along_last_axis, known_number_in, operands_of
from nbnn.formats.onnx.values import Value, held, reshaped, tensor
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import Map
from nbnn.graph.node import Node
from nbnn.graph.products import Contract
from nbnn.graph.sizes import is_free

Rule = Callable[[Node, dict[str, Any]], Step | None]
"""Takes the result of an op, and its arguments by name."""


def composite(node: Node, heard: Mapping[Node, Heard]) -> Step | None:
    call = heard.get(node)
    if call is not None and call.op in _BY_OP and (step := _BY_OP[call.op](node, call.arguments)):
        return step
    rules = (_named, partial(_with_bias, heard), _relu, _clip, *_NORMALIZING, recurrent)
    return next(filter(None, (each(node) for each in rules)), None)


def _applied(op: str, x: Node, *numbers: float, **attributes: Any) -> Step | None:
    def write(graph: Graph, value: Value) -> Value:
        return combined(graph, [value], lambda name: graph.add(op, name, *map(graph.number, numbers), **attributes))

    return Step([x], write) if x.dtype == FLOAT32 else None


def _activation(op: str, *numbers: float, **attributes: float | str) -> Rule:
    """An attribute that is given as text is the op's argument of that name."""

    def rule(node: Node, call: dict[str, Any]) -> Step | None:
        given = [call[each] if isinstance(each, str) else each for each in attributes.values()]
        if not isinstance(call["x"], Node) or any(is_free(each) or not isinstance(each, int | float) for each in given):
            return None
        return _applied(op, call["x"], *numbers, **dict(zip(attributes, map(float, given), strict=True)))

    return rule


def _along_axis(op: str, x: Node, axis: Any) -> Step | None:
    def write(graph: Graph, value: Value) -> Value:
        name = graph.add(op, tensor(graph, value, value.order), axis=value.order.index(axis % value.ndim))
        return held(name, value.shape, value.order)

    return Step([x], write) if isinstance(axis, int) and x.dtype == FLOAT32 else None


def _softmax(op: str, node: Node, call: dict[str, Any]) -> Step | None:
    return _along_axis(op, call["x"], call["axis"])


def _gelu(node: Node, call: dict[str, Any]) -> Step | None:
    """In the form that runtimes fuse."""

    def write(graph: Graph, x: str) -> str:
        erf = graph.add("Erf", graph.add("Div", x, graph.number(math.sqrt(2))))
        return graph.add("Mul", graph.add("Mul", x, graph.add("Add", erf, graph.number(1))), graph.number(0.5))

    x = call["x"]
    return Step([x], lambda graph, x: combined(graph, [x], partial(write, graph))) if x.dtype == FLOAT32 else None


def _argmax(node: Node, call: dict[str, Any]) -> Step | None:
    def write(graph: Graph, x: Value) -> Value:
        name = graph.add("ArgMax", tensor(graph, x, x.order), axis=x.order.index(axis % x.ndim))
        shape = [1 if each == axis % x.ndim else size for each, size in enumerate(x.shape)]
        return reshaped(graph, held(graph.add("Cast", name, to=type_code(INT32)), shape, x.order), node.shape)

    x, axis = call["x"], call["axis"]
    return Step([x], write) if x.dtype == FLOAT32 and isinstance(axis, int) else None


def _named(node: Node) -> Step | None:
    """Layers that call these two directly are not heard. The check of what they compute rules out a namesake."""
    if isinstance(node.primitive, CustomGradient) and len(node.inputs) == 2:
        if node.primitive.name == "sigmoid" and operands_of(node.inputs[0], "divide"):
            return _applied("Sigmoid", node.inputs[1])
        if node.primitive.name == "softmax" and operands_of(node.inputs[0], "multiply"):
            return _along_axis("Softmax", node.inputs[1], -1)
    return None


def _relu(node: Node) -> Step | None:
    match operands_of(node, "maximum"):
        case [x, bound] if known_number_in(bound) == 0:
            return _applied("Relu", x)
    return None


def _clip(node: Node) -> Step | None:
    """where(x < low, low, where(high < x, high, x)), for two numbers."""
    try:
        below, bottom, rest = operands_of(node, "where")
        above, top, x = operands_of(rest, "where")
        (first, floor), (ceiling, second) = (each.inputs for each in (below, above) if each.primitive == Map("less"))
    except ValueError:
        return None
    low, high = known_number_in(floor), known_number_in(ceiling)
    if low is None or high is None or (known_number_in(bottom), known_number_in(top)) != (low, high):
        return None
    return _applied("Clip", x, low, high) if first is second is x and low <= high else None


def _with_bias(heard: Mapping[Node, Heard], node: Node) -> Step | None:
    match operands_of(node, "add"):
        case [y, repeated] if (bias := along_last_axis(repeated)) is not None:
            if y in heard and heard[y].op in _CONVOLUTIONS:
                return _CONVOLUTIONS[heard[y].op](y, heard[y].arguments, [bias])
            if y.primitive == Contract(("row0", "k"), ("k", "n"), ("row0", "n")):
                return Step([*y.inputs, bias], partial(_gemm, node))
    return None


def _gemm(node: Node, graph: Graph, x: Value, weight: Value, bias: Value) -> Value:
    return held(graph.add("Gemm", tensor(graph, x), tensor(graph, weight), tensor(graph, bias)), node.shape)


_NORMALIZING = (normalization.batch_normalization, normalization.layer_normalization, normalization.mean)
_CONVOLUTIONS = {"conv": windows.convolution, "conv_transpose": windows.transposed_convolution}
_BY_OP: dict[str, Rule] = {
    **_CONVOLUTIONS,
    "max_pool": partial(windows.pooling, "MaxPool"),
    "average_pool": partial(windows.pooling, "AveragePool"),
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "relu6": _activation("Clip", 0, 6),
    "leaky_relu": _activation("LeakyRelu", alpha="negative_slope"),
    "elu": _activation("Elu", alpha="alpha"),
    "selu": _activation("Selu"),
    "hard_sigmoid": _activation("HardSigmoid", alpha=1 / 6, beta=0.5),
    "gelu": _gelu,
    "sin": _activation("Sin"),
    "cos": _activation("Cos"),
    "argmax": _argmax,
    "softplus": _activation("Softplus"),
    "softsign": _activation("Softsign"),
}
