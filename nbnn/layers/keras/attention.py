"""Keras's attention with one head and no projections: Luong's, and Bahdanau's additive form."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.layers.imported.attention import dropped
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


ENTRIES = {"Attention": Entry(_luong, "attention"), "AdditiveAttention": Entry(_bahdanau, "attention")}
