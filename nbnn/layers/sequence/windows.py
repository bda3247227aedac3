"""Convolution and pooling along the steps. Padded steps count as lying beyond the end of the sequence."""

import math
from collections.abc import Sequence

from nbnn.graph import ops
from nbnn.graph.node import FLOAT, Node
from nbnn.graph.windows import Padding, per_axis
from nbnn.layers import masks
from nbnn.layers.arguments import PADDING_WORDS
from nbnn.layers.convolution import Convolution
from nbnn.layers.pooling import AveragePooling, GlobalAveragePooling, GlobalMaxPooling, MaxPooling


def _mask_after(mask: Node, span: int, strides: int | Sequence[int], padding: Padding) -> Node:
    """True for the windows that a row would have without its padded steps."""
    if isinstance(padding, str):
        reach = span if padding == "valid" else 1
    else:
        (width,) = padding  # type: ignore[misc]
        reach = span - (sum(width) if isinstance(width, Sequence) else 2 * width)
    real = mask.astype(FLOAT)[:, :, None]
    if reach < 1:
        found: Node = ops.max_pool(real, 2 - reach, strides, 1 - reach)[:, :, 0] > 0
    else:
        found = ops.max_pool(1 - real, reach, strides)[:, :, 0] < 1
    return found


def _mask_after_pooling(layer: MaxPooling | AveragePooling, mask: Node) -> Node:
    return _mask_after(mask, per_axis(layer.pool_size, 1)[0], layer.strides or layer.pool_size, layer.padding)


class Conv1D(Convolution):
    """(batch, steps, channels) -> (batch, new steps, filters). With "causal" padding, no output sees a later step."""

    strides: int | Sequence[int] = (1,)
    dilation_rate: int | Sequence[int] = (1,)

    rank = 1
    padding_words = (*PADDING_WORDS, "causal")

    def transform(self, x: Node) -> Node:
        mask = self.mask_of(x)
        y = super().transform(masks.filled(x, mask))
        if mask is None:
            return y
        span = (per_axis(self.kernel_size, 1)[0] - 1) * per_axis(self.dilation_rate, 1)[0] + 1
        return self.with_mask(y, _mask_after(mask, span, self.strides, self.window_padding))


class MaxPooling1D(MaxPooling):
    """The largest element of each window, channel by channel."""

    pool_size: int | Sequence[int] = (2,)

    rank = 1

    def transform(self, x: Node) -> Node:
        if (mask := self.mask_of(x)) is None:
            return super().transform(x)
        kept = _mask_after_pooling(self, mask)
        y = super().transform(masks.filled(x, mask, -math.inf))
        return self.with_mask(masks.filled(y, kept), kept)


class AveragePooling1D(AveragePooling):
    """The mean of each window, channel by channel. Padding is not counted."""

    pool_size: int | Sequence[int] = (2,)

    rank = 1

    def transform(self, x: Node) -> Node:
        if (mask := self.mask_of(x)) is None:
            return super().transform(x)
        share = super().transform(mask.astype(FLOAT)[:, :, None])
        y = super().transform(masks.filled(x, mask)) / ops.where(share > 0, share, 1)
        return self.with_mask(y, _mask_after_pooling(self, mask))


class GlobalMaxPooling1D(GlobalMaxPooling):
    """(batch, steps, channels) -> (batch, channels), over the real steps. A row without any gives zeros."""

    rank = 1

    def transform(self, x: Node) -> Node:
        if (mask := self.mask_of(x)) is None:
            return super().transform(x)
        y = ops.max(masks.filled(x, mask, -math.inf), 1, self.keepdims)
        return self.with_mask(masks.filled(y, mask.sum(1) > 0), None)


class GlobalAveragePooling1D(GlobalAveragePooling):
    """(batch, steps, channels) -> (batch, channels), over the real steps. A row without any gives zeros."""

    rank = 1

    def transform(self, x: Node) -> Node:
        if (mask := self.mask_of(x)) is None:
            return super().transform(x)
        total = masks.filled(x, mask).sum(1, self.keepdims)
        return self.with_mask(total / masks.spread(ops.maximum(mask.astype(FLOAT).sum(1), 1), total.ndim), None)
