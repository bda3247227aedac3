"""Layers for the columns of tables."""

from nbnn.layers.table.categories import CategoryEncoding
from nbnn.layers.table.encoder import TableEncoder
from nbnn.layers.table.lookups import IntegerLookup, StringLookup
from nbnn.layers.table.normalization import Normalization
from nbnn.layers.table.target_scaling import TargetScaling
from nbnn.layers.table.text_vectorization import TextVectorization

__all__ = [
    "CategoryEncoding",
    "IntegerLookup",
    "Normalization",
    "StringLookup",
    "TableEncoder",
    "TargetScaling",
    "TextVectorization",
]
