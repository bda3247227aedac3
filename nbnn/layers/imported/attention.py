"""Scaled dot-product attention, on (batch, heads, steps, width)."""

import math

from nbnn.errors import ShapeError
from nbnn.graph import ops, random
from nbnn.graph.dtype import BOOL
from nbnn.graph.elementwise import where
from nbnn.graph.functions import softmax
from nbnn.graph.node import Node, arange
from nbnn.graph.reductions import reduce_max
from nbnn.network.trace import current_trace


def dropped(x: Node, rate: float) -> Node:
    """Dropout, in training."""
    trace = current_trace()
    if not (rate and trace.training):
        return x
    return x * 0 if rate == 1 else random.dropout(trace.next_key(), x, rate, x.shape)


def for_each_head(x: Node, query: Node) -> Node:
    """Keys or values, repeated for the heads of the query that share them."""
    if min(x.ndim, query.ndim) < 3 or 1 in (x.shape[-3], query.shape[-3]) or x.shape[-3] == query.shape[-3]:
        return x
    if query.shape[-3] % x.shape[-3]:
        raise ShapeError(f"cannot share {x.shape[-3]} heads of keys among {query.shape[-3]} of queries.")
    return ops.repeat(x, query.shape[-3] // x.shape[-3], -3)


def as_bias(mask: Node) -> Node:
    """What a mask adds to the scores. A boolean one is true where a query may look."""
    return where(mask, 0.0, -math.inf) if mask.dtype == BOOL else mask


def attention_weights(scores: Node, bias: Node | None) -> Node:
    """A query that may look nowhere gets zeros."""
    if bias is None:
        return softmax(scores)
    sees_any = reduce_max(bias, -1, keepdims=True) > -math.inf
    return softmax(scores + where(sees_any, bias, 0)) * sees_any


def attention(
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None = None,
    scale: float | None = None,
    causal: bool = False,
    rate: float = 0.0,
) -> Node:
    """With `causal`, the first query sees the first key only."""
    scores = q @ ops.swapaxes(for_each_head(k, q), -1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    bias = None if mask is None else as_bias(mask)
    if causal:
        earlier = arange(k.shape[-2]) <= arange(q.shape[-2])[:, None]
        if bias is None:  # Each query sees a key.
            scores = where(earlier, scores, -math.inf)
        else:
            bias = where(earlier, bias, -math.inf)
    return dropped(attention_weights(scores, bias), rate) @ for_each_head(v, q)
