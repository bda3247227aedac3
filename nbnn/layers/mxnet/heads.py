"""Loss heads. Given labels, they send back the gradient of their loss, whatever arrives from above."""

import math
from collections.abc import Callable
from typing import Literal

from nbnn.errors import ShapeError
from nbnn.graph import functions
from nbnn.graph.autodiff import Rule, custom_gradient
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import equal, maximum, not_equal, where
from nbnn.graph.movement import broadcast_to, reshape
from nbnn.graph.node import Node, full
from nbnn.graph.reductions import positions
from nbnn.graph.shapes import Shape, public
from nbnn.layers.mxnet.attributes import Share
from nbnn.layers.mxnet.entry import Entry, Label
from nbnn.layers.mxnet.reshaping import as_rows
from nbnn.network.trace import ClassLabels, current_trace

Normalization = Literal["null", "batch", "valid"]


def _head(x: Node, y: Node, gradient: Rule) -> Node:
    return y if current_trace().labels is None else custom_gradient(y, {x: gradient})


def _shaped(label: Node, shape: Shape, data: Node) -> Node:
    if label.size != math.prod(shape):
        raise ShapeError(f"A loss head on {public(data.shape)} cannot use a label of {public(label.shape)}.")
    return reshape(label, shape)


def _softmax_output(
    data: Node,
    label: Label,
    *,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: Share = 0.0,
) -> Node:
    by_last_axis = preserve_shape and not multi_output
    if multi_output or preserve_shape:
        y = functions.softmax(data, 1 if multi_output else -1)
    else:
        y = reshape(functions.softmax(as_rows(data)), data.shape)

    def from_classes(classes: Node) -> Node:
        rows = data.size // data.shape[-1] if by_last_axis else data.shape[0]
        p = reshape(y, (rows, data.shape[1], -1) if multi_output else (rows, -1, 1))
        _, count, places = p.shape
        classes = _shaped(classes, (rows, 1, places), data).astype(INT32)
        alpha = 0 if multi_output else smooth_alpha
        error = p - where(equal(classes, positions(p.shape, [1])), 1 - alpha, alpha / max(count - 1, 1))
        valid = not_equal(classes, int(ignore_label))
        divisor = {"null": places, "batch": rows * places, "valid": maximum(valid.sum(), 1)}[normalization]
        return reshape((where(valid, error, 0) if use_ignore else error) / divisor, data.shape)

    def gradient(dy: Node) -> Node:
        target = label()
        error = (y - target if target.shape == y.shape else from_classes(target)) * grad_scale
        return error * dy if out_grad else error

    count = data.shape[1] if multi_output else data.shape[-1] if by_last_axis else math.prod(data.shape[1:])
    current_trace().class_labels.append(ClassLabels(label, y.shape, count, int(ignore_label) if use_ignore else None))
    return _head(data, y, gradient)


def _regression(activation: Callable[[Node], Node], slope: Callable[[Node], Node] = lambda error: error) -> Entry:
    def compute(data: Node, label: Label, *, grad_scale: float = 1.0) -> Node:
        y, scale = activation(data), grad_scale / math.prod(data.shape[1:])
        return _head(data, y, lambda dy: slope(y - _shaped(label(), y.shape, data)) * scale)

    return Entry(compute, "activation")


def _svm_output(
    data: Node, label: Label, *, margin: float = 1.0, regularization_coefficient: float = 1.0, use_linear: bool = False
) -> Node:
    """A hinge loss, or its square, for each class against the rest."""
    scores = as_rows(data)

    def gradient(dy: Node) -> Node:
        classes = _shaped(label(), (data.shape[0], 1), data).astype(INT32)
        side = where(equal(classes, positions(scores.shape, [1])), 1.0, -1.0)
        slack = margin - side * scores
        slope = where(slack > 0, 1 if use_linear else 2 * slack, 0)
        return reshape(-side * slope * regularization_coefficient, data.shape)

    current_trace().class_labels.append(ClassLabels(label, data.shape, scores.shape[1], None))
    return _head(data, data, gradient)


def _make_loss(
    data: Node, *, grad_scale: float = 1.0, valid_thresh: float = 0.0, normalization: Normalization = "null"
) -> Node:
    def gradient(dy: Node) -> Node:
        rows = math.prod(data.shape[:-1])  # To MXNet, the batch is all axes but the last.
        divisor = {"null": 1, "batch": rows, "valid": maximum((data > valid_thresh).sum(), 1)}[normalization]
        return broadcast_to(full((), grad_scale) / divisor, data.shape)

    return _head(data, data, gradient)


ENTRIES = {
    "SoftmaxOutput": Entry(
        _softmax_output,
        "activation",
        problem=lambda a: None if math.isfinite(a.ignore_label) else "needs a finite ignore_label",
    ),
    "LinearRegressionOutput": _regression(lambda x: x),
    "LogisticRegressionOutput": _regression(functions.sigmoid),
    "MAERegressionOutput": _regression(lambda x: x, lambda error: where(error > 0, 1.0, -1.0)),
    "SVMOutput": Entry(_svm_output, "activation"),
    "MakeLoss": Entry(_make_loss, "activation"),
    "make_loss": Entry(lambda data: _make_loss(data), "activation"),
}
