"""Layers, with Keras 3's names and arguments."""

from nbnn.layers import image, sequence, table
from nbnn.layers.activation import Activation, LeakyReLU, PReLU, ReLU, Softmax
from nbnn.layers.aten.operator import TorchOperator
from nbnn.layers.binary.activations import GradientCancel, QActivation
from nbnn.layers.binary.packed import PackedConv2D, PackedDense, PackedSign
from nbnn.layers.binary.quantized import QConv2D, QDense
from nbnn.layers.convolution import Conv2D
from nbnn.layers.dense import Dense
from nbnn.layers.dropout import Dropout, GaussianNoise
from nbnn.layers.identity import Identity
from nbnn.layers.image import *  # noqa: F403
from nbnn.layers.imported.weight import Weight
from nbnn.layers.keras.operator import KerasOperator
from nbnn.layers.merge_layer import Merge, merge
from nbnn.layers.merge_shorthands import (
    Add,
    Average,
    Concatenate,
    Maximum,
    Multiply,
    add,
    average,
    concatenate,
    maximum,
    multiply,
)
from nbnn.layers.mxnet.layer import Operator
from nbnn.layers.normalization import BatchNormalization, Rescaling
from nbnn.layers.onnx.table import OnnxOperator
from nbnn.layers.pooling import AveragePooling2D, GlobalAveragePooling2D, GlobalMaxPooling2D, MaxPooling2D
from nbnn.layers.reshaping import Flatten, Reshape
from nbnn.layers.sequence import *  # noqa: F403
from nbnn.layers.table import *  # noqa: F403
from nbnn.network.call_arguments import CallArguments
from nbnn.network.inputs import Input, InputLayer
from nbnn.network.layer import Layer

MaxPool2D, AvgPool2D = MaxPooling2D, AveragePooling2D
GlobalMaxPool2D, GlobalAvgPool2D = GlobalMaxPooling2D, GlobalAveragePooling2D

__all__ = [
    "Activation",
    "Add",
    "Average",
    "AveragePooling2D",
    "AvgPool2D",
    "BatchNormalization",
    "CallArguments",
    "Concatenate",
    "Conv2D",
    "Dense",
    "Dropout",
    "Flatten",
    "GaussianNoise",
    "GlobalAveragePooling2D",
    "GlobalAvgPool2D",
    "GlobalMaxPool2D",
    "GlobalMaxPooling2D",
    "GradientCancel",
    "Identity",
    "Input",
    "InputLayer",
    "KerasOperator",
    "Layer",
    "LeakyReLU",
    "MaxPool2D",
    "MaxPooling2D",
    "Maximum",
    "Merge",
    "Multiply",
    "OnnxOperator",
    "Operator",
    "PReLU",
    "PackedConv2D",
    "PackedDense",
    "PackedSign",
    "QActivation",
    "QConv2D",
    "QDense",
    "ReLU",
    "Rescaling",
    "Reshape",
    "Softmax",
    "TorchOperator",
    "Weight",
    "add",
    "average",
    "concatenate",
    "maximum",
    "merge",
    "multiply",
]
__all__ += image.__all__
__all__ += sequence.__all__
__all__ += table.__all__
