"""Convolution and pooling. Each rule gives None for what ONNX's operator lacks, which is then written in primitives."""

from collections.abc import Callable, Sequence
from typing import Any

from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.sampled import Sampled
from nbnn.formats.onnx.steps import Step, argument
from nbnn.formats.onnx.values import Value, held, tensor
from nbnn.graph.node import FLOAT, Node
from nbnn.graph.windows import Window, per_axis, plan_windows

Attributes = dict[str, Any]


def convolution(node: Sampled, bias: Sequence[Sampled] = ()) -> Step | None:
    def attributes(x: Node, kernel: Any, strides: Any, padding: Any, dilation: Any, groups: int) -> Attributes | None:
        sliding = _sliding(node, plan_windows(x.shape[1:-1], kernel.shape[:-2], strides, padding, dilation), padding)
        return sliding and sliding | {"group": groups}

    return _on_map("Conv", node, attributes, ["x", "kernel"], bias)


def transposed_convolution(node: Sampled, bias: Sequence[Sampled] = ()) -> Step | None:
    def attributes(x: Node, kernel: Node, strides: Any, cropping: Any, dilation: Any, groups: int) -> Attributes | None:
        extra = [max(-after, 0) for _, after in cropping]
        if any(width >= stride for width, stride in zip(extra, strides, strict=True)):
            return None
        each_axis = zip(kernel.shape[:-2], strides, cropping, dilation, strict=True)
        windows = [Window(size, stride, before, max(after, 0), gap) for size, stride, (before, after), gap in each_axis]
        sliding = _sliding(node, windows, cropping)
        return sliding and sliding | {"group": groups, "output_padding": extra}

    return _on_map("ConvTranspose", node, attributes, ["x", "kernel"], bias)


def pooling(op: str, node: Sampled) -> Step | None:
    def attributes(x: Node, size: Any, strides: Any, padding: Any) -> Attributes | None:
        windows = plan_windows(x.shape[1:-1], per_axis(size, x.ndim - 2), size if strides is None else strides, padding)
        sliding = _sliding(node, windows, padding)
        if sliding is None or any(max(window.before, window.after) >= window.size for window in windows):
            return None
        return {name: value for name, value in sliding.items() if name != "dilations"}

    return _on_map(op, node, attributes, ["x"], ())


def _sliding(node: Sampled, windows: Sequence[Window], padding: Any) -> Attributes | None:
    sizes, strides, before, after, gaps = map(list, zip(*windows, strict=True))
    attributes = {"kernel_shape": sizes, "strides": strides, "dilations": gaps}
    is_free = any(size.fixed is None for size in node.shape[1:-1])
    if is_free and padding == "same" and any(window.stride > 1 and window.span > 1 for window in windows):
        # Runtimes work out other widths where a window has holes, or is shorter than its stride.
        is_plain = all(window.dilation == 1 and window.size >= window.stride for window in windows)
        return attributes | {"auto_pad": "SAME_UPPER"} if is_plain else None
    return attributes | {"pads": before + after} if min(before + after) >= 0 else None


def _on_map(
    op: str,
    node: Sampled,
    attributes_for: Callable[..., Attributes | None],
    roles: Sequence[str],
    bias: Sequence[Sampled],
) -> Step | None:
    rank = len(node.shape) - 2
    calls = [call.arguments for call in node.calls]
    if not (1 <= rank <= 3 and all(isinstance(call[role], Node) for call in calls for role in roles)):
        return None
    attributes, *others = (attributes_for(**call) for call in calls)
    if attributes is None or any(each != attributes for each in others):
        return None
    operands = [*(argument(node, role) for role in roles), *bias]
    channels_first = (0, rank + 1, *range(1, rank + 1))

    def write(graph: Graph, *values: Value) -> Value:
        orders = (channels_first, (rank + 1, rank, *range(rank)), (0,))
        names = [tensor(graph, x, order) for x, order in zip(values, orders, strict=False)]
        floats = (
            name if x.dtype == FLOAT else graph.add("Cast", name, to=type_code(FLOAT))
            for name, x in zip(names, operands, strict=True)
        )
        return held(graph.add(op, *floats, **attributes), node.shape, channels_first)

    return Step(operands, write)
