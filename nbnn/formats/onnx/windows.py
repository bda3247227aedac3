"""Convolution and pooling. Each rule gives None for what ONNX's operator lacks, which is then written in primitives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.movement import padded
from nbnn.formats.onnx.steps import Step
from nbnn.formats.onnx.values import Value, held, tensor
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Assemble, View
from nbnn.graph.node import Node
from nbnn.graph.shapes import is_known
from nbnn.graph.windows import Padding, Window, per_axis, plan_windows


class _Sliding(NamedTuple):
    """The attributes of an operator, and the padding that it cannot add itself."""

    attributes: dict[str, Any]
    before: Sequence[int] = ()
    after: Sequence[int] = ()

    def ready(self, graph: Graph, x: Value, fill: float) -> str:
        if self.before:
            x = padded(graph, x, (0, *self.before, 0), _widened(x.shape, self.before, self.after), fill, FLOAT32)
        return tensor(graph, x, _channels_first(x.ndim))


def convolution(node: Node, call: dict[str, Any], bias: Sequence[Node] = ()) -> Step | None:
    if not _is_usual(node, call["kernel"]):
        return None
    lengths, sizes = call["x"].shape[1:-1], call["kernel"].shape[:-2]
    windows = plan_windows(lengths, sizes, call["strides"], call["padding"], call["dilation"])
    return _filtering("Conv", node, call, _sliding(windows, call["padding"]), bias)


def transposed_convolution(node: Node, call: dict[str, Any], bias: Sequence[Node] = ()) -> Step | None:
    if not _is_usual(node, call["kernel"]):
        return None
    each_axis = zip(call["kernel"].shape[:-2], call["strides"], call["cropping"], call["dilation"], strict=True)
    windows = [Window(size, stride, before, after, gap) for size, stride, (before, after), gap in each_axis]
    if (attributes := _attributes(windows)) is None:
        return None
    before, after = _widths(windows)
    if all(map(is_known, before + after)) and all(each.before >= 0 and -each.after < each.stride for each in windows):
        widths = {
            "pads": before + [max(each, 0) for each in after],
            "output_padding": [max(-each, 0) for each in after],
        }
        return _filtering("ConvTranspose", node, call, _Sliding(attributes | widths), bias)
    if bias or (whole := _filtering("ConvTranspose", node, call, _Sliding(attributes), ())) is None:
        return None

    def write(graph: Graph, *values: Value) -> Value:
        y = replace(whole.write(graph, *values), shape=_widened(node.shape, before, after))
        return padded(graph, y, [-width for width in (0, *before, 0)], node.shape, 0, FLOAT32)

    return Step(whole.operands, write)


def _filtering(
    op: str, node: Node, call: dict[str, Any], sliding: _Sliding | None, bias: Sequence[Node]
) -> Step | None:
    if sliding is None or not is_known(call["groups"]):
        return None
    operands = [call["x"], call["kernel"], *bias]

    def write(graph: Graph, *values: Value) -> Value:
        x, kernel, *others = (_as_float(graph, *pair) for pair in zip(operands, values, strict=True))
        weights = tensor(graph, kernel, (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2)))
        inputs = sliding.ready(graph, x, 0), weights, *(tensor(graph, each) for each in others)
        return held(
            graph.add(op, *inputs, group=call["groups"], **sliding.attributes), node.shape, _channels_first(x.ndim)
        )

    return Step(operands, write)


def pooling(op: str, node: Node, call: dict[str, Any]) -> Step | None:
    source, size = call["x"], call["size"]
    windows = plan_windows(source.shape[1:-1], per_axis(size, node.ndim - 2), call["strides"] or size, call["padding"])
    if not _is_usual(node, source) or (sliding := _sliding(windows, call["padding"])) is None:
        return None
    attributes = {name: value for name, value in sliding.attributes.items() if name != "dilations"}

    def pooled(graph: Graph, x: Value) -> str:
        name = sliding.ready(graph, x, -np.inf if op == "MaxPool" else 0)
        # ONNX Runtime 1.19 folds a Pad into the pooling after it, which changes the result. This keeps them apart.
        if (sliding.before and op == "AveragePool") or _is_padded(source):
            name = graph.add("Max", name, graph.number(-np.inf))
        return graph.add(op, name, **attributes)

    def write(graph: Graph, x: Value) -> Value:
        name = pooled(graph, _as_float(graph, source, x))
        if op == "AveragePool" and sliding.before:
            ones = held(np.ones((1,) * x.ndim, FLOAT32), [1] * x.ndim).broadcast((1, *x.shape[1:-1], 1))
            name = graph.add("Div", name, pooled(graph, ones))
        return held(name, node.shape, _channels_first(x.ndim))

    return Step([source], write)


def _is_padded(node: Node) -> bool:
    while isinstance(node.primitive, View | CustomGradient) or node.primitive == Map("cast"):
        node = node.inputs[0]
    return isinstance(node.primitive, Assemble) and node.primitive.fill == 0


def _is_usual(node: Node, operand: object) -> bool:
    """Whether runtimes take such a map, and the operand was not given as an array."""
    return 3 <= node.ndim <= 5 and isinstance(operand, Node)


def _sliding(windows: Sequence[Window], padding: Padding) -> _Sliding | None:
    if (attributes := _attributes(windows)) is None:
        return None
    before, after = _widths(windows)
    if all(is_known(width) and 0 <= width < each.span for each in windows for width in (each.before, each.after)):
        return _Sliding(attributes | {"pads": before + after})
    # Runtimes work out other widths where a window has holes, or is shorter than its stride.
    if padding == "same" and all(each.dilation == 1 and each.size >= each.stride for each in windows):
        return _Sliding(attributes | {"auto_pad": "SAME_UPPER"})
    return _Sliding(attributes, before, after)


def _widths(windows: Sequence[Window]) -> tuple[list[int], list[int]]:
    return [each.before for each in windows], [each.after for each in windows]


def _widened(shape: Sequence[int], before: Sequence[int], after: Sequence[int]) -> tuple[int, ...]:
    lengths = (size + start + end for size, start, end in zip(shape[1:-1], before, after, strict=True))
    return shape[0], *lengths, shape[-1]


def _attributes(windows: Sequence[Window]) -> dict[str, Any] | None:
    """None if a window follows from a free size."""
    sizes, strides, _, _, gaps = map(list, zip(*windows, strict=True))
    is_fixed = all(map(is_known, sizes + strides + gaps))
    return {"kernel_shape": sizes, "strides": strides, "dilations": gaps} if is_fixed else None


def _channels_first(ndim: int) -> tuple[int, ...]:
    return 0, ndim - 1, *range(1, ndim - 1)


def _as_float(graph: Graph, node: Node, x: Value) -> Value:
    if node.dtype == FLOAT32:
        return x
    return held(graph.add("Cast", tensor(graph, x, x.order), to=type_code(FLOAT32)), x.shape, x.order)
