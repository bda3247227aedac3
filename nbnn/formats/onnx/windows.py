"""Convolution and pooling. Each rule gives None for what ONNX's operator lacks, which is then written in primitives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.movement import padded
from nbnn.formats.onnx.sampled import Sampled
from nbnn.formats.onnx.sizes import ONE, ZERO, Size
from nbnn.formats.onnx.steps import Step, argument, first_input
from nbnn.formats.onnx.values import Value, held, tensor
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import Map
from nbnn.graph.movement import Assemble, View
from nbnn.graph.node import Node
from nbnn.graph.windows import Window, per_axis, plan_windows


class _Sliding(NamedTuple):
    """The attributes of an operator, and the padding that it cannot add itself."""

    attributes: dict[str, Any]
    before: Sequence[Size] = ()
    after: Sequence[Size] = ()

    def ready(self, graph: Graph, x: Value, fill: float) -> str:
        if self.before:
            x = padded(graph, x, (ZERO, *self.before, ZERO), _widened(x.shape, self.before, self.after), fill, FLOAT32)
        return tensor(graph, x, _channels_first(x.ndim))


def convolution(node: Sampled, bias: Sequence[Sampled] = ()) -> Step | None:
    windows = [
        plan_windows(
            call["x"].shape[1:-1], call["kernel"].shape[:-2], call["strides"], call["padding"], call["dilation"]
        )
        for call in _calls(node, "kernel")
    ]
    return _filtering("Conv", node, _sliding(node, windows), bias)


def transposed_convolution(node: Sampled, bias: Sequence[Sampled] = ()) -> Step | None:
    windows = [
        [
            Window(size, stride, before, after, gap)
            for size, stride, (before, after), gap in zip(
                call["kernel"].shape[:-2], call["strides"], call["cropping"], call["dilation"], strict=True
            )
        ]
        for call in _calls(node, "kernel")
    ]
    if not _is_constant(list(map(_attributes, windows))):
        return None
    first, attributes = windows[0], _attributes(windows[0])
    if _is_constant(windows) and all(each.before >= 0 and -each.after < each.stride for each in first):
        pads = [each.before for each in first] + [max(each.after, 0) for each in first]
        widths = {"pads": pads, "output_padding": [max(-each.after, 0) for each in first]}
        return _filtering("ConvTranspose", node, _Sliding(attributes | widths), bias)
    if bias or (whole := _filtering("ConvTranspose", node, _Sliding(attributes), ())) is None:
        return None

    def write(graph: Graph, *values: Value) -> Value:
        before, after = _widths(windows)
        y = replace(whole.write(graph, *values), shape=_widened(node.shape, before, after))
        return padded(graph, y, [ZERO - width for width in (ZERO, *before, ZERO)], node.shape, 0, FLOAT32)

    return Step(whole.operands, write)


def _filtering(op: str, node: Sampled, sliding: _Sliding | None, bias: Sequence[Sampled]) -> Step | None:
    if sliding is None or not _is_constant(groups := [call.arguments["groups"] for call in node.calls]):
        return None
    operands = [argument(node, "x"), argument(node, "kernel"), *bias]

    def write(graph: Graph, *values: Value) -> Value:
        x, kernel, *others = (_as_float(graph, *pair) for pair in zip(operands, values, strict=True))
        weights = tensor(graph, kernel, (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2)))
        inputs = sliding.ready(graph, x, 0), weights, *(tensor(graph, each) for each in others)
        return held(graph.add(op, *inputs, group=groups[0], **sliding.attributes), node.shape, _channels_first(x.ndim))

    return Step(operands, write)


def pooling(op: str, node: Sampled) -> Step | None:
    windows = [
        plan_windows(
            call["x"].shape[1:-1],
            per_axis(call["size"], call["x"].ndim - 2),
            call["strides"] or call["size"],
            call["padding"],
        )
        for call in _calls(node)
    ]
    if (sliding := _sliding(node, windows)) is None:
        return None
    attributes = {name: value for name, value in sliding.attributes.items() if name != "dilations"}
    source = argument(node, "x")

    def pooled(graph: Graph, x: Value) -> str:
        name = sliding.ready(graph, x, -np.inf if op == "MaxPool" else 0)
        # ONNX Runtime 1.19 folds a Pad into the pooling after it, which changes the result. This keeps them apart.
        if (sliding.before and op == "AveragePool") or _is_padded(source):
            name = graph.add("Max", name, graph.number(-np.inf))
        return graph.add(op, name, **attributes)

    def write(graph: Graph, x: Value) -> Value:
        name = pooled(graph, _as_float(graph, source, x))
        if op == "AveragePool" and sliding.before:
            ones = held(np.ones((1,) * x.ndim, FLOAT32), [ONE] * x.ndim).broadcast((ONE, *x.shape[1:-1], ONE))
            name = graph.add("Div", name, pooled(graph, ones))
        return held(name, node.shape, _channels_first(x.ndim))

    return Step([source], write)


def _is_padded(node: Sampled) -> bool:
    while isinstance(node.primitive, View | CustomGradient) or node.primitive == Map("cast"):
        node = first_input(node)
    return isinstance(node.primitive, Assemble) and node.primitive.fill == 0


def _calls(node: Sampled, *tensors: str) -> list[dict[str, Any]]:
    """The arguments in each sample, or none if runtimes take no such map, or a tensor was given as an array."""
    calls = [call.arguments for call in node.calls]
    return calls if 3 <= len(node.shape) <= 5 and all(isinstance(calls[0][name], Node) for name in tensors) else []


def _sliding(node: Sampled, windows: Sequence[Sequence[Window]]) -> _Sliding | None:
    """`windows` are those of each sample."""
    if not _is_constant(list(map(_attributes, windows))):
        return None
    first, attributes = windows[0], _attributes(windows[0])
    is_same = node.calls[0].arguments["padding"] == "same" and any(size.fixed is None for size in node.shape[1:-1])
    if is_same and any(each.stride > 1 and each.span > 1 for each in first):
        # Runtimes work out other widths where a window has holes, or is shorter than its stride.
        if all(each.dilation == 1 and each.size >= each.stride for each in first):
            return _Sliding(attributes | {"auto_pad": "SAME_UPPER"})
    elif _is_constant(windows) and all(0 <= width < each.span for each in first for width in (each.before, each.after)):
        return _Sliding(attributes | {"pads": [each.before for each in first] + [each.after for each in first]})
    return _Sliding(attributes, *_widths(windows))


def _widths(windows: Sequence[Sequence[Window]]) -> tuple[list[Size], list[Size]]:
    by_axis = list(zip(*windows, strict=True))
    before = [Size.of(each.before for each in along) for along in by_axis]
    return before, [Size.of(each.after for each in along) for along in by_axis]


def _widened(shape: Sequence[Size], before: Sequence[Size], after: Sequence[Size]) -> tuple[Size, ...]:
    lengths = (size + start + end for size, start, end in zip(shape[1:-1], before, after, strict=True))
    return shape[0], *lengths, shape[-1]


def _attributes(windows: Sequence[Window]) -> dict[str, Any]:
    sizes, strides, _, _, gaps = map(list, zip(*windows, strict=True))
    return {"kernel_shape": sizes, "strides": strides, "dilations": gaps}


def _is_constant(in_samples: Sequence[object]) -> bool:
    return bool(in_samples) and all(each == in_samples[0] for each in in_samples)


def _channels_first(ndim: int) -> tuple[int, ...]:
    return 0, ndim - 1, *range(1, ndim - 1)


def _as_float(graph: Graph, node: Sampled, x: Value) -> Value:
    if node.dtype == FLOAT32:
        return x
    return held(graph.add("Cast", tensor(graph, x, x.order), to=type_code(FLOAT32)), x.shape, x.order)
