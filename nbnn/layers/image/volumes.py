"""Convolution and pooling of volumes and videos: (batch, depth, height, width, channels)."""

from collections.abc import Sequence

from nbnn.layers.convolution import Convolution
from nbnn.layers.image.convolution import TransposedConvolution
from nbnn.layers.pooling import AveragePooling, GlobalAveragePooling, GlobalMaxPooling, MaxPooling


class Conv3D(Convolution):
    """As `Conv2D`, on (batch, depth, height, width, channels). The weight is (out, in, kd, kh, kw)."""

    strides: int | Sequence[int] = (1, 1, 1)
    dilation_rate: int | Sequence[int] = (1, 1, 1)

    rank = 3


class Conv3DTranspose(TransposedConvolution):
    """As `Conv2DTranspose`, on (batch, depth, height, width, channels)."""

    strides: int | Sequence[int] = (1, 1, 1)
    dilation_rate: int | Sequence[int] = (1, 1, 1)

    rank = 3


class MaxPooling3D(MaxPooling):
    """The largest element of each window, channel by channel."""

    pool_size: int | Sequence[int] = (2, 2, 2)

    rank = 3


class AveragePooling3D(AveragePooling):
    """The mean of each window, channel by channel. Padding is not counted."""

    pool_size: int | Sequence[int] = (2, 2, 2)

    rank = 3


class GlobalMaxPooling3D(GlobalMaxPooling):
    """(batch, depth, height, width, channels) -> (batch, channels). Tied elements share the gradient."""

    rank = 3


class GlobalAveragePooling3D(GlobalAveragePooling):
    """(batch, depth, height, width, channels) -> (batch, channels)."""

    rank = 3
