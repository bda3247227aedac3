"""Multi-head attention."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import BOOL, FLOAT32
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import Shape, may_equal, public
from nbnn.layers.dropout import checked_rate, dropout_factors
from nbnn.layers.sequence.embedding import require_sequence
from nbnn.network.arguments import integer, positive_integer
from nbnn.network.call_arguments import checked_argument, with_arguments
from nbnn.network.initializers import Initializer
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.masking import masked
from nbnn.network.masks import NEVER
from nbnn.network.regularizers import RegularizerSpec
from nbnn.network.tensor import Tensor
from nbnn.network.trace import current_trace

_OF_CALLS: dict[str, Any] = {"use_causal_mask": False, "return_attention_scores": False, "attention_mask": None}


class MultiHeadAttention(Layer):
    """Each step of `query` takes a weighted mean of the steps of `value`, by how well it matches those of `key`.

    Its inputs are `query`, `value`, then `key` if that is not `value`, and last any boolean mask of (batch, queries,
    keys). The last three settings may be given in each call, as in Keras.
    """

    num_heads: int
    key_dim: int
    value_dim: int | None = None
    dropout: float = 0.0
    use_bias: bool = True
    output_shape: int | Sequence[int] | None = None
    _: KW_ONLY
    kernel_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    kernel_regularizer: RegularizerSpec = None
    bias_regularizer: RegularizerSpec = None
    seed: int | None = None
    mask_queries: bool = False
    """As in Keras: a padded query sees no key. Without dropout or scores, one that sees none takes all values' mean."""
    use_causal_mask: bool = False
    return_attention_scores: bool = False
    attention_mask: Array | None = None
    """One for all rows, of (queries, keys)."""

    family = "attention"
    prefix = "attention"

    def __post_init__(self) -> None:
        self.num_heads = positive_integer(self, "num_heads", self.num_heads)
        self.key_dim = positive_integer(self, "key_dim", self.key_dim)
        self.dropout = checked_rate(self, "dropout", self.dropout)
        if self.value_dim is not None:
            self.value_dim = positive_integer(self, "value_dim", self.value_dim)
        if self.output_shape is not None:
            sizes = self.output_shape if isinstance(self.output_shape, Sequence) else [self.output_shape]
            self.output_shape = tuple(positive_integer(self, "output_shape", size) for size in sizes)
        if self.seed is not None:
            self.seed = integer(self, "seed", self.seed)
        if self.attention_mask is not None:
            self.attention_mask = np.array(self.attention_mask, BOOL)
        self._set_by_call: tuple[str, ...] = ()

    def inputs_for(self, inputs: Sequence[Any], **keywords: Any) -> tuple[Tensor, ...]:
        given = list(as_tensors(inputs, self.title)) if inputs else []
        allowed = [given.pop()] if len(given) > 2 and given[-1].dtype == "bool" else []
        if isinstance(keywords.get("attention_mask"), Tensor):
            mask = keywords.pop("attention_mask")
            allowed = [mask if mask.dtype == "bool" else mask.astype(BOOL)]
        differing = self._take_settings({name: keywords.pop(name, None) for name in _OF_CALLS})
        for place, name in enumerate(("query", "value", "key")):
            if len(given) == place and (x := keywords.pop(name, None)) is not None:
                given += as_tensors(x, f"{name}=")
            if len(given) > place:
                given[place] = masked(given[place], keywords.pop(f"{name}_mask", None))
        if len(given) < 2:
            raise TypeError("MultiHeadAttention takes a query and a value. For self-attention, call it on (x, x).")
        if "mask" in keywords:
            raise TypeError("MultiHeadAttention takes no mask=. Use attention_mask=, query_mask= or value_mask=.")
        return super().inputs_for([with_arguments(given[0], differing), *given[1:], *allowed], **keywords)

    def _take_settings(self, asked: dict[str, Any]) -> dict[str, Any]:
        """The first call's become settings. Gives those in which a later call differs."""
        given = {name: checked_argument(name, value) for name, value in asked.items() if value is not None}
        if not self.calls:
            vars(self).update(given, _set_by_call=tuple(given))
        wanted = {name: _OF_CALLS[name] for name in self._set_by_call} | given
        return {name: value for name, value in wanted.items() if not np.array_equal(value, getattr(self, name))}

    def _of_this_call(self, name: str) -> Any:
        return current_trace().arguments.get(name, getattr(self, name))

    def build(self, query: Node, value: Node, *others: Node) -> list[Node]:
        keys, allowed = [x for x in others if x.dtype != BOOL], [x for x in others if x.dtype == BOOL]
        if len(keys) > 1:
            raise ShapeError("takes a query, a value, a key and a boolean mask, and no more.")
        key = keys[0] if keys else value
        for x in (query, value, key):
            if x.ndim < 3:
                require_sequence(x)
        if not may_equal(math.prod(key.shape[1:-1]), math.prod(value.shape[1:-1])):
            raise ShapeError("needs as many steps in the key as in the value.", axis=1)
        shape = (*query.shape[1:-1], *key.shape[1:-1])
        (queries, steps), *attended = (self._in_one_axis(x) for x in (query, value, *keys))
        q, k, v = self._heads([queries, attended[-1][0], attended[0][0]])
        scores = (q * self.key_dim**-0.5) @ ops.moveaxis(k, 2, 3)
        # A mask that is a tensor has a batch axis, so with two axes it can only be one of padded keys.
        limits = [x[:, None] if x.ndim == 2 else x for x in allowed]
        fixed = self._of_this_call("attention_mask")
        limits += [] if fixed is None else [ops.constant(fixed)]
        limits = [_for_scores(each, scores.shape) for each in limits]
        limits += [mask[:, None, None] for _, mask in attended if mask is not None]
        limits += [steps[:, None, :, None]] if self.mask_queries and steps is not None else []
        weights = self._weights(scores, limits)
        factors = dropout_factors(self, self.dropout, weights.shape, self.seed)
        mixed = ops.moveaxis((weights if factors is None else weights * factors) @ v, 1, 2)
        y = self._output(mixed, query.shape, steps)
        if not self._of_this_call("return_attention_scores"):
            return [y]
        weights = weights if steps is None else ops.where(steps[:, None, :, None], weights, 0)
        for axis, mask in ((2, steps), (3, attended[0][1])):
            if mask is not None:
                weights = ops.moveaxis(self.with_mask(ops.moveaxis(weights, axis, 1), mask), 1, axis)
        return [y, ops.reshape(weights, (*scores.shape[:2], *shape))]

    def _in_one_axis(self, x: Node) -> tuple[Node, Node | None]:
        """(batch, steps, features), and its mask."""
        return self._apart(x if x.ndim == 3 else ops.reshape(x, (x.shape[0], -1, x.shape[-1])))

    def _weight(self, role: str, shape: Sequence[int]) -> Node:
        return self.param(role, shape, self.kernel_initializer, order=(1, 0), regularizer=self.kernel_regularizer)

    def _heads(self, inputs: Sequence[Node]) -> list[Node]:
        """The projections of query, key and value, each of (batch, heads, steps, size)."""
        sizes = [self.num_heads * size for size in (self.key_dim, self.key_dim, self.value_dim or self.key_dim)]
        parts = [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
        widths = [x.shape[-1] for x in inputs]
        # As in PyTorch, three weights of one shape are kept as one.
        if len({*widths}) == len({*sizes}) == 1:
            packed = self._weight("in_proj_weight", (sum(sizes), widths[0]))
            weights = [packed[:, part] for part in parts]
        else:
            shapes = zip("qkv", sizes, widths, strict=True)
            weights = [self._weight(f"{name}_proj_weight", shape) for name, *shape in shapes]
        projected = [x.astype(FLOAT32) @ weight for x, weight in zip(inputs, weights, strict=True)]
        if self.use_bias:
            bias = self.param("in_proj_bias", sum(sizes), self.bias_initializer, regularizer=self.bias_regularizer)
            projected = [x + bias[part] for x, part in zip(projected, parts, strict=True)]
        heads = self.num_heads
        return [ops.moveaxis(ops.reshape(x, (x.shape[0], -1, heads, x.shape[-1] // heads)), 1, 2) for x in projected]

    def _weights(self, scores: Node, limits: Sequence[Node]) -> Node:
        is_causal = self._of_this_call("use_causal_mask")
        causal = [ops.arange(scores.shape[2])[:, None] >= ops.arange(scores.shape[3])] if is_causal else []
        allowed = reduce(ops.logical_and, [*limits, *causal]) if limits or causal else None
        weights = ops.softmax(scores if allowed is None else ops.where(allowed, scores, NEVER))
        if self.mask_queries and not (self.dropout or self._of_this_call("return_attention_scores")):
            limits = ()
        # A causal mask alone leaves each query a key.
        return ops.where(allowed, weights, 0) if limits else weights

    def _output(self, mixed: Node, query: Shape, steps: Node | None) -> Node:
        shape = self.output_shape if isinstance(self.output_shape, Sequence) else query[-1:]
        size, width = math.prod(shape), math.prod(mixed.shape[2:])
        weight = self._weight("out_proj_weight", (size, width))
        y = ops.reshape(mixed, (*mixed.shape[:2], width)) @ weight
        if self.use_bias:
            y = y + self.param("out_proj_bias", size, self.bias_initializer, regularizer=self.bias_regularizer)
        y = ops.reshape(y, (*query[:-1], *shape))
        if steps is not None and len(query) > 3:
            steps = ops.reshape(steps, (*query[:2], -1))[:, :, 0]
        return self.with_mask(y, steps)


def _for_scores(mask: Node, scores: Shape) -> Node:
    """From (queries, keys), (batch, queries, keys) or (batch, heads, queries, keys). Sizes of 1 broadcast."""
    shaped = mask[:, None] if mask.ndim == 3 else mask
    pairs = zip(shaped.shape[::-1], scores[::-1], strict=False)
    if shaped.ndim not in (2, 4) or not all(size == 1 or may_equal(size, other) for size, other in pairs):
        wanted = (None, *public(scores[2:]))
        raise ShapeError(f"needs an attention_mask of {wanted}, for (batch, queries, keys), not {public(mask.shape)}.")
    return shaped
