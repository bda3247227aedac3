"""Convolution and pooling along the steps. Padded steps count as lying beyond the end of the sequence."""

import math
from collections.abc import Sequence

from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.windows import Padding, per_axis
from nbnn.layers.convolution import Convolution
from nbnn.layers.pooling import AveragePooling, GlobalAveragePooling, GlobalMaxPooling, MaxPooling
from nbnn.layers.spatial import MapLayer
from nbnn.network import masks
from nbnn.network.arguments import PADDING_WORDS


def _mask_after(mask: Node, span: int, strides: int | Sequence[int], padding: Padding) -> Node:
    """True for the windows that a row would have without its padded steps."""
    if isinstance(padding, str):
        reach = span if padding == "valid" else 1
    else:
        (width,) = padding  # type: ignore[misc]
        reach = span - (sum(width) if isinstance(width, Sequence) else 2 * width)
    real = mask.astype(FLOAT32)[:, :, None]
    if reach < 1:
        found: Node = ops.max_pool(real, 2 - reach, strides, 1 - reach)[:, :, 0] > 0
    else:
        found = ops.max_pool(1 - real, reach, strides)[:, :, 0] < 1
    return found


def _mask_after_pooling(layer: MaxPooling | AveragePooling, mask: Node) -> Node:
    return _mask_after(mask, per_axis(layer.pool_size, 1)[0], layer.strides or layer.pool_size, layer.padding)


class _AlongSteps(MapLayer):
    rank = 1

    def build(self, x: Node) -> Node:
        mask = self.mask_of(x)
        if mask is None or x.ndim != 3:
            return super().build(x)
        if self.data_format == "channels_first":
            return self.with_mask(super().build(x), None)
        return self.transform_padded(x.astype(FLOAT32), mask)

    def transform_padded(self, x: Node, mask: Node) -> Node:
        raise NotImplementedError


class Conv1D(_AlongSteps, Convolution):
    """(batch, steps, channels) -> (batch, new steps, filters). With "causal" padding, no output sees a later step."""

    strides: int | Sequence[int] = (1,)
    dilation_rate: int | Sequence[int] = (1,)

    padding_words = (*PADDING_WORDS, "causal")

    def transform_padded(self, x: Node, mask: Node) -> Node:
        y = self.transform(masks.filled(x, mask))
        span = (per_axis(self.kernel_size, 1)[0] - 1) * per_axis(self.dilation_rate, 1)[0] + 1
        return self.with_mask(y, _mask_after(mask, span, self.strides, self.window_padding))


class MaxPooling1D(_AlongSteps, MaxPooling):
    """The largest element of each window, channel by channel."""

    pool_size: int | Sequence[int] = (2,)

    def transform_padded(self, x: Node, mask: Node) -> Node:
        kept = _mask_after_pooling(self, mask)
        y = self.transform(masks.filled(x, mask, -math.inf))
        return self.with_mask(masks.filled(y, kept), kept)


class AveragePooling1D(_AlongSteps, AveragePooling):
    """The mean of each window, channel by channel. Padding is not counted."""

    pool_size: int | Sequence[int] = (2,)

    def transform_padded(self, x: Node, mask: Node) -> Node:
        share = self.transform(mask.astype(FLOAT32)[:, :, None])
        y = self.transform(masks.filled(x, mask)) / ops.where(share > 0, share, 1)
        return self.with_mask(y, _mask_after_pooling(self, mask))


class GlobalMaxPooling1D(_AlongSteps, GlobalMaxPooling):
    """(batch, steps, channels) -> (batch, channels), over the real steps. A row without any gives zeros."""

    def transform_padded(self, x: Node, mask: Node) -> Node:
        y = ops.max(masks.filled(x, mask, -math.inf), 1, self.keepdims)
        return self.with_mask(masks.filled(y, mask.sum(1) > 0), None)


class GlobalAveragePooling1D(_AlongSteps, GlobalAveragePooling):
    """(batch, steps, channels) -> (batch, channels), over the real steps. A row without any gives zeros."""

    def transform_padded(self, x: Node, mask: Node) -> Node:
        total = masks.filled(x, mask).sum(1, self.keepdims)
        return self.with_mask(total / masks.spread(ops.maximum(mask.astype(FLOAT32).sum(1), 1), total.ndim), None)
