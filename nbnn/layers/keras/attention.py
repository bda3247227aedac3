"""Keras's other kinds of attention: Luong's, Bahdanau's additive form, and that with grouped queries."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.layers.imported.attention import attention, dropped
from nbnn.layers.imported.entry import Entry
from nbnn.layers.keras.joints import apart, with_mask
from nbnn.network.masks import NEVER, filled


def _attended(inputs: Sequence[Node], score: Callable[[Node, Node], Node], is_causal: bool, rate: float) -> list[Node]:
    if len(inputs) not in (2, 3) or any(x.ndim != 3 for x in inputs):
        raise ShapeError("needs a query, a value and at most a key, each of (batch, steps, features).")
    (query, steps), (value, real), (key, _) = map(apart, (*inputs[:2], inputs[-1]))
    scores = score(query, key)
    limits = [] if real is None else [real[:, None]]
    limits += [ops.arange(query.shape[1])[:, None] >= ops.arange(key.shape[1])] if is_causal else []
    allowed = reduce(ops.logical_and, limits, True)
    weights = dropped(ops.where(allowed, ops.softmax(ops.where(allowed, scores, NEVER)), 0), rate)
    return [with_mask(filled(weights @ value, steps), steps), with_mask(weights, None)]


def _luong(
    inputs: Sequence[Node],
    *weights: Node,
    use_scale: bool = False,
    score_mode: Literal["dot", "concat"] = "dot",
    dropout: float = 0.0,
    use_causal_mask: bool = False,
) -> list[Node]:
    if len(weights) != use_scale + (score_mode == "concat"):
        raise ShapeError(f"cannot have {len(weights)} weights.")
    scale = weights[0] if use_scale else 1.0

    def score(query: Node, key: Node) -> Any:
        if score_mode == "dot":
            return query @ ops.swapaxes(key, 1, 2) * scale
        return weights[-1] * ops.tanh(scale * (query[:, :, None] + key[:, None])).sum(-1)

    return _attended(inputs, score, use_causal_mask, dropout)


def _bahdanau(
    inputs: Sequence[Node], *weights: Node, use_scale: bool = True, dropout: float = 0.0, use_causal_mask: bool = False
) -> list[Node]:
    (scale,) = weights if use_scale else (1.0, *weights)
    return _attended(
        inputs, lambda q, k: (scale * ops.tanh(q[:, :, None] + k[:, None])).sum(-1), use_causal_mask, dropout
    )


def _grouped(inputs: Sequence[Node], *weights: Node, dropout: float = 0.0, use_causal_mask: bool = False) -> Node:
    """The weights are the kernels of the query, the key, the value and the output, each followed by any bias."""
    if len(weights) not in (4, 8):
        raise ShapeError(f"cannot have {len(weights)} weights.")
    kernels, biases = (weights, (0.0,) * 4) if len(weights) == 4 else (weights[::2], weights[1::2])
    q, k, v = (
        ops.moveaxis(ops.einsum("btf,fhd->bthd", x, kernel) + bias, 1, 2)
        for x, kernel, bias in zip((inputs[0], inputs[-1], inputs[1]), kernels, biases, strict=False)
    )
    y: Node = ops.einsum("bhtd,hdf->btf", attention(q, k, v, causal=use_causal_mask, rate=dropout), kernels[3])
    return y + biases[3]


ENTRIES = {
    "GroupedQueryAttention": Entry(_grouped, "attention"),
    "Attention": Entry(_luong, "attention"),
    "AdditiveAttention": Entry(_bahdanau, "attention"),
}
