"""Layers that resize, crop and augment maps, and further kinds of convolution."""

from nbnn.layers.image.augmentation import RandomContrast, RandomCrop, RandomFlip, SpatialDropout2D
from nbnn.layers.image.borders import CenterCrop, Cropping2D, ZeroPadding2D
from nbnn.layers.image.convolution import Conv2DTranspose, DepthwiseConv2D, SeparableConv2D
from nbnn.layers.image.normalization import GroupNormalization
from nbnn.layers.image.resizing import Resizing, UpSampling2D
from nbnn.layers.image.volumes import (
    AveragePooling3D,
    Conv3D,
    Conv3DTranspose,
    GlobalAveragePooling3D,
    GlobalMaxPooling3D,
    MaxPooling3D,
)
from nbnn.layers.image.warps import RandomRotation, RandomTranslation, RandomZoom

MaxPool3D, AvgPool3D = MaxPooling3D, AveragePooling3D
GlobalMaxPool3D, GlobalAvgPool3D = GlobalMaxPooling3D, GlobalAveragePooling3D

__all__ = [
    "AveragePooling3D",
    "AvgPool3D",
    "CenterCrop",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "Cropping2D",
    "DepthwiseConv2D",
    "GlobalAveragePooling3D",
    "GlobalAvgPool3D",
    "GlobalMaxPool3D",
    "GlobalMaxPooling3D",
    "GroupNormalization",
    "MaxPool3D",
    "MaxPooling3D",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomRotation",
    "RandomTranslation",
    "RandomZoom",
    "Resizing",
    "SeparableConv2D",
    "SpatialDropout2D",
    "UpSampling2D",
    "ZeroPadding2D",
]
