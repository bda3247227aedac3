"""Keras's names for the modes of Merge: a capital makes the layer, and lower case applies it at once."""

from collections.abc import Sequence
from typing import Any

from nbnn.layers.merge_layer import Merge, merge
from nbnn.network.declaration import refuse_tensors
from nbnn.network.tensor import Tensor


def _spelling(spelt: str, mode: str, **settings: Any) -> Merge:
    refuse_tensors(spelt, *settings.values())
    return Merge(mode=mode, **settings)


def Add(name: str | None = None) -> Merge:
    """A `Merge` with the mode "sum"."""
    return _spelling("Add", "sum", name=name)


def Multiply(name: str | None = None) -> Merge:
    """A `Merge` with the mode "mul"."""
    return _spelling("Multiply", "mul", name=name)


def Average(name: str | None = None) -> Merge:
    """A `Merge` with the mode "ave"."""
    return _spelling("Average", "ave", name=name)


def Maximum(name: str | None = None) -> Merge:
    """A `Merge` with the mode "max"."""
    return _spelling("Maximum", "max", name=name)


def Concatenate(axis: int = -1, name: str | None = None) -> Merge:
    """A `Merge` with the mode "concat"."""
    return _spelling("Concatenate", "concat", name=name, concat_axis=axis)


def add(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape: `Add()(inputs)`."""
    return merge(inputs, "sum", name=name)


def multiply(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The product of tensors of one shape: `Multiply()(inputs)`."""
    return merge(inputs, "mul", name=name)


def average(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The mean of tensors of one shape: `Average()(inputs)`."""
    return merge(inputs, "ave", name=name)


def maximum(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The elementwise maximum of tensors of one shape: `Maximum()(inputs)`."""
    return merge(inputs, "max", name=name)


def concatenate(inputs: Sequence[Tensor], axis: int = -1, name: str | None = None) -> Tensor:
    """Join tensors along an axis: `Concatenate(axis)(inputs)`."""
    return merge(inputs, "concat", axis, name)
