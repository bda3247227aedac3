"""Rules for the ops that fold axes: reductions, softmaxes and products."""

from typing import Any

from nbnn.formats.mxnet.export.array_moves import broadcast, reshaped
from nbnn.formats.mxnet.export.elementwise import Rule
from nbnn.formats.mxnet.export.held import Held, as_held, without_axes
from nbnn.formats.mxnet.export.nodes import node
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.shapes import broadcast_shapes, normalize_axes


def _reduction(op: str) -> Rule:
    def rule(y: Node, x: Held, axis: Any, keepdims: bool) -> Held:
        if not (axes := normalize_axes(axis, x.ndim)):
            return x
        held = sorted(map(x.held_axis, axes))
        port = node(op, x.unshuffled, axis=held[0] if op == "argmax" else held, keepdims=bool(keepdims))
        return Held(port, y, x.order if keepdims else without_axes(x.order, axes))

    return rule


def _softmax(op: str) -> Rule:
    def rule(y: Node, x: Held, axis: Any) -> Held:
        axes = normalize_axes(axis, x.ndim)
        if len(axes) == 1:
            return x.through(op, axis=x.held_axis(axes[0]))
        shifted = x - ops.stop_gradient(ops.max(x, axes, keepdims=True))
        logarithms = shifted - ops.log(ops.exp(shifted).sum(axes, keepdims=True))
        return logarithms.through("exp") if op == "softmax" else logarithms

    return rule


def _matmul(y: Node, left: Any, right: Any) -> Held:
    a, b = as_held(left), as_held(right)
    if a.ndim == 1 or b.ndim == 1:
        product = (a[None] if a.ndim == 1 else a) @ (b[:, None] if b.ndim == 1 else b)
        return Held(reshaped(product.arranged(), product.shape, y.shape), y)
    if b.ndim == 2:
        return Held(node("dot", a.arranged(), b.arranged()), y)
    stacks = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    raised = [x[(None,) * (y.ndim - x.ndim)] for x in (a, b)]
    return Held(node("batch_dot", *(broadcast(x.arranged(), x.shape, stacks + x.shape[-2:]) for x in raised)), y)


def _argsort(y: Node, x: Held, axis: int, descending: bool) -> Held:
    return Held(node("argsort", x.unshuffled, axis=x.held_axis(axis), is_ascend=not descending), y, x.order)


RULES: dict[str, Rule] = {
    **{name: _reduction(name) for name in ("sum", "mean", "max", "min", "argmax")},
    **{name: _softmax(name) for name in ("softmax", "log_softmax")},
    "matmul": _matmul,
    "argsort": _argsort,
}
