"""Layers for sequences of (batch, steps, features)."""

from nbnn.layers.sequence.attention import MultiHeadAttention
from nbnn.layers.sequence.dot import Dot
from nbnn.layers.sequence.embedding import Embedding, PositionEmbedding
from nbnn.layers.sequence.layer_norm import LayerNormalization, RMSNormalization
from nbnn.layers.sequence.recurrent import GRU, LSTM, SimpleRNN
from nbnn.layers.sequence.steps import Permute, RepeatVector, SpatialDropout1D
from nbnn.layers.sequence.windows import (
    AveragePooling1D,
    Conv1D,
    Conv1DTranspose,
    DepthwiseConv1D,
    GlobalAveragePooling1D,
    GlobalMaxPooling1D,
    MaxPooling1D,
    SeparableConv1D,
)
from nbnn.layers.sequence.wrappers import Bidirectional, FoldSteps, TimeDistributed, UnfoldSteps
from nbnn.network.masking import Masking

MaxPool1D, AvgPool1D = MaxPooling1D, AveragePooling1D
GlobalMaxPool1D, GlobalAvgPool1D = GlobalMaxPooling1D, GlobalAveragePooling1D

__all__ = [
    "GRU",
    "LSTM",
    "AveragePooling1D",
    "AvgPool1D",
    "Bidirectional",
    "Conv1D",
    "Conv1DTranspose",
    "DepthwiseConv1D",
    "Dot",
    "Embedding",
    "FoldSteps",
    "GlobalAveragePooling1D",
    "GlobalAvgPool1D",
    "GlobalMaxPool1D",
    "GlobalMaxPooling1D",
    "LayerNormalization",
    "Masking",
    "MaxPool1D",
    "MaxPooling1D",
    "MultiHeadAttention",
    "Permute",
    "PositionEmbedding",
    "RMSNormalization",
    "RepeatVector",
    "SeparableConv1D",
    "SimpleRNN",
    "SpatialDropout1D",
    "TimeDistributed",
    "UnfoldSteps",
]
