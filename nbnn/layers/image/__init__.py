"""Layers that resize, crop and augment maps, and further kinds of convolution."""

from nbnn.layers.image.augmentation import RandomCrop, RandomFlip, SpatialDropout2D
from nbnn.layers.image.borders import CenterCrop, Cropping2D, ZeroPadding2D
from nbnn.layers.image.convolution import Conv2DTranspose, DepthwiseConv2D, SeparableConv2D
from nbnn.layers.image.normalization import GroupNormalization
from nbnn.layers.image.resizing import Resizing, UpSampling2D

__all__ = [
    "CenterCrop",
    "Conv2DTranspose",
    "Cropping2D",
    "DepthwiseConv2D",
    "GroupNormalization",
    "RandomCrop",
    "RandomFlip",
    "Resizing",
    "SeparableConv2D",
    "SpatialDropout2D",
    "UpSampling2D",
    "ZeroPadding2D",
]
