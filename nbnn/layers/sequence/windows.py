"""Convolution and pooling along the steps. Padded steps count as lying beyond the end of the sequence."""

import math
from collections.abc import Sequence

from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.windows import Padding, per_axis
from nbnn.layers.convolution import Convolution, Filtering
from nbnn.layers.image.convolution import DepthwiseConvolution, SeparableConvolution, TransposedConvolution
from nbnn.layers.pooling import AveragePooling, GlobalAveragePooling, GlobalMaxPooling, MaxPooling
from nbnn.layers.spatial import MapLayer
from nbnn.network import masks
from nbnn.network.arguments import PADDING_WORDS
from nbnn.network.padding import PaddingError
from nbnn.network.real_steps import picked, ranks


def _reach(span: int, padding: Padding) -> int:
    """How many steps a row needs for one window."""
    if isinstance(padding, str):
        return span if padding == "valid" else 1
    (width,) = padding  # type: ignore[misc]
    return span - (sum(width) if isinstance(width, Sequence) else 2 * width)


def _mask_after(mask: Node, span: int, strides: int, padding: Padding) -> Node:
    """True for the windows that a row would have without its padded steps."""
    reach = _reach(span, padding)
    real = mask.astype(FLOAT32)[:, :, None]
    if reach < 1:
        return ops.max_pool(real, 2 - reach, strides, 1 - reach)[:, :, 0] > 0
    return ops.max_pool(1 - real, reach, strides)[:, :, 0] < 1


class _AlongSteps(MapLayer):
    rank = 1

    def build(self, x: Node) -> Node:
        is_first = self.data_format == "channels_first"
        if x.ndim != 3 or not (
            masks.is_padded(x, [2]) and masks.moves_steps() if is_first else self.mask_of(x) is not None
        ):
            return super().build(x)
        y = self.along_steps(ops.moveaxis(x, 1, 2) if is_first else x)
        return ops.moveaxis(y, -1, 1) if is_first else y

    def along_steps(self, x: Node) -> Node:
        raise NotImplementedError


class _Sliding(_AlongSteps):
    @property
    def window(self) -> tuple[int, int, Padding]:
        """Its span, its stride and its padding."""
        raise NotImplementedError

    def transform_padded(self, x: Node, mask: Node) -> Node:
        raise NotImplementedError

    def along_steps(self, x: Node) -> Node:
        (span, stride, padding), has_gaps = self.window, masks.has_gaps(x)
        x, given = self._apart(x.astype(FLOAT32))
        assert given is not None
        mask, keeps_steps = given, stride == 1 and _reach(span, padding) == 1
        if has_gaps := has_gaps and masks.moves_steps():
            if self._mask_owner is not None or self._meets_masks:  # A saved trace could not tell when to close them.
                raise PaddingError("slides along joined sequences inside a layer of your own")
            places = ops.arange(x.shape[1])[None]
            x, mask = picked(x, mask[:, :, None], places[:, :, None]), places < mask.sum(1, keepdims=True)
        if stride > 1 and masks.moves_steps():
            return self._strided(x, mask)
        y = self.transform_padded(x, mask)
        if keeps_steps and has_gaps:
            y = ops.take_along_axis(y, ranks(given)[:, :, None], 1)
        return self.with_mask(y, given if keeps_steps else _mask_after(mask, *self.window))

    def _strided(self, x: Node, mask: Node) -> Node:
        """Each row is shifted by a few steps, to where the windows meet it as they would if it were alone."""
        span, stride, padding = self.window
        shift, spare = ops.argmax(mask, 1, keepdims=True) % stride, stride * (padding == "same")
        kept = _mask_after(_shifted(mask, shift, 0), *self.window)
        if spare:  # How much of this padding comes first depends on the length.
            counts = (each.sum(1, keepdims=True) for each in (mask, ops.ones_like(mask)))
            alone, padded = (ops.maximum(span - 1 - (count - 1) % stride, 0) // 2 for count in counts)
            shift = shift + padded - alone
        y = self.transform_padded(_shifted(x, shift[:, :, None], spare), _shifted(mask, shift, spare))
        return self.with_mask(masks.filled(y[:, 1:-1] if spare else y, kept), kept)


def _shifted(x: Node, shift: Node, spare: int) -> Node:
    """Each row from its step `shift` on, with `spare` steps more at both ends. Zeros come in."""
    places = ops.reshape(ops.arange(x.shape[1] + 2 * spare), (1, -1, *[1] * (x.ndim - 2))) + (shift - spare)
    framed = ops.pad(x, [(0, 0), (1, 1), *[(0, 0)] * (x.ndim - 2)])
    return ops.take_along_axis(framed, places + 1, 1, from_end=False)


class _Filtering1D(_Sliding, Filtering):
    padding_words = (*PADDING_WORDS, "causal")

    @property
    def window(self) -> tuple[int, int, Padding]:
        span = (per_axis(self.kernel_size, 1)[0] - 1) * per_axis(self.dilation_rate, 1)[0] + 1
        return span, per_axis(self.strides, 1)[0], self.window_padding

    def transform_padded(self, x: Node, mask: Node) -> Node:
        return self.transform(masks.filled(x, mask))


class Conv1D(_Filtering1D, Convolution):
    """(batch, steps, channels) -> (batch, new steps, filters). With "causal" padding, no output sees a later step."""

    strides: int | Sequence[int] = (1,)
    dilation_rate: int | Sequence[int] = (1,)


class DepthwiseConv1D(_Filtering1D, DepthwiseConvolution):
    """As `DepthwiseConv2D`, along the steps."""

    strides: int | Sequence[int] = (1,)
    dilation_rate: int | Sequence[int] = (1,)


class SeparableConv1D(_Filtering1D, SeparableConvolution):
    """As `SeparableConv2D`, along the steps."""

    strides: int | Sequence[int] = (1,)
    dilation_rate: int | Sequence[int] = (1,)


class Conv1DTranspose(TransposedConvolution):
    """As `Conv2DTranspose`, along the steps, which may not be padded ones."""

    strides: int | Sequence[int] = (1,)
    dilation_rate: int | Sequence[int] = (1,)

    rank = 1


def _pooling_window(layer: MaxPooling | AveragePooling) -> tuple[int, int, Padding]:
    return per_axis(layer.pool_size, 1)[0], per_axis(layer.strides or layer.pool_size, 1)[0], layer.padding


class MaxPooling1D(_Sliding, MaxPooling):
    """The largest element of each window, channel by channel."""

    pool_size: int | Sequence[int] = (2,)

    window = property(_pooling_window)

    def transform_padded(self, x: Node, mask: Node) -> Node:
        y = self.transform(masks.filled(x, mask, -math.inf))
        has_steps = self.transform(mask[:, :, None])[:, :, 0] > 0
        return masks.filled(
            y, has_steps if self.window[1] > 1 and masks.moves_steps() else _mask_after(mask, *self.window)
        )


class AveragePooling1D(_Sliding, AveragePooling):
    """The mean of each window, channel by channel. Padding is not counted."""

    pool_size: int | Sequence[int] = (2,)

    window = property(_pooling_window)

    def transform_padded(self, x: Node, mask: Node) -> Node:
        share = self.transform(mask.astype(FLOAT32)[:, :, None])
        return self.transform(masks.filled(x, mask)) / ops.where(share > 0, share, 1)


class GlobalMaxPooling1D(_AlongSteps, GlobalMaxPooling):
    """(batch, steps, channels) -> (batch, channels), over the real steps. A row without any gives zeros."""

    def along_steps(self, x: Node) -> Node:
        x, mask = self._apart(x.astype(FLOAT32))
        assert mask is not None
        y = ops.max(masks.filled(x, mask, -math.inf), 1, self.keepdims)
        return self.with_mask(masks.filled(y, mask.sum(1) > 0), None)


class GlobalAveragePooling1D(_AlongSteps, GlobalAveragePooling):
    """(batch, steps, channels) -> (batch, channels), over the real steps. A row without any gives zeros."""

    def along_steps(self, x: Node) -> Node:
        x, mask = self._apart(x.astype(FLOAT32))
        assert mask is not None
        total = masks.filled(x, mask).sum(1, self.keepdims)
        return self.with_mask(total / masks.spread(ops.maximum(mask.astype(FLOAT32).sum(1), 1), total.ndim), None)
