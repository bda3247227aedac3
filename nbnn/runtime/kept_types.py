"""Graphs compute in float32 and int32. An input that is only handed on gets its own type back on the way out."""

from typing import Any

from numpy.typing import DTypeLike

from nbnn.layers.binary.activations import GradientCancel
from nbnn.network.inputs import InputLayer
from nbnn.network.op import Op
from nbnn.network.tensor import Tensor


def handed_on(y: Tensor) -> Tensor:
    """The tensor whose values `y` has, before any cancelling of gradients."""
    while type(y.layer) is GradientCancel or (isinstance(y.layer, Op) and y.layer.op == "gradient_cancel"):
        (y,) = y.call.inputs
    return y


def kept_type(y: Tensor) -> DTypeLike | None:
    """The type that was given to `Input`, if `y` is that input still."""
    source = handed_on(y).layer
    return source.dtype if isinstance(source, InputLayer) else None


def in_type(array: Any, dtype: DTypeLike | None) -> Any:
    return array if array is None or dtype is None else array.astype(dtype, copy=False)
