"""Where data enters a model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbnn import shapes
from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32, INT32, stored_as
from nbnn.graph.node import variable
from nbnn.graph.shapes import free_shape
from nbnn.network.arguments import are_sizes, one_of, positive_integer
from nbnn.network.layer import DATA_FORMATS, Layer
from nbnn.network.tensor import SHAPELESS, Call, Layout, Tensor

NO_SHAPE = "?"
TEXT = "string"
"""The type of an input for a StringLookup. In graphs it is int32: the numbers that the lookup gives the texts."""


class InputLayer(Layer):
    """Where data enters a model."""

    shape: Sequence[int | None] | str
    dtype: DTypeLike = "float32"
    batch_size: int | None = None
    data_format: str | None = None

    is_input = True
    family = "input"
    prefix = "input"

    def __post_init__(self) -> None:
        if not (isinstance(self.dtype, str) and self.dtype == TEXT):
            stored_as(self.dtype or FLOAT32)  # Refuses what holds no numbers.
            self.dtype = np.dtype(self.dtype or FLOAT32).name
        one_of(self, "data_format", self.data_format, DATA_FORMATS)
        call = Call(self, ())
        call.outputs = (Tensor(SHAPELESS, call, Layout()),)
        self.calls.append(call)
        if not (isinstance(self.shape, str) and self.shape == NO_SHAPE):
            self.set_shape(self.shape, self.batch_size)

    def set_shape(self, shape: Sequence[int | None] | str, batch_size: int | None) -> None:
        """The layers that follow are not told: `Network.require_runnable` does that."""
        given: Any = shapes.from_string(shape) if isinstance(shape, str) else shape
        given = tuple(given) if isinstance(given, Iterable) else (given,)
        if shape is None or not are_sizes(given):
            raise ShapeError(f"Input needs positive sizes or None, without the batch, but got {shape!r}.")
        sizes = tuple(size and int(size) for size in given)
        rows = None if batch_size is None else positive_integer(self, "batch_size", batch_size)
        vars(self).update(shape=sizes, batch_size=rows)  # It is connected from the start, which refuses assignment.
        whole = free_shape((rows, *sizes), self.data_format == "channels_first")
        node = variable(whole, INT32 if self.dtype == TEXT else stored_as(self.dtype))
        self.output.become(node, Layout(self.data_format == "channels_first" and node.ndim > 3))

    @property
    def obstacle(self) -> str | None:
        return None if self.output.has_shape else f'The input "{self.name}" has no shape.'

    def declared_inputs(self) -> list[Tensor]:
        return [self.output]


def Input(
    shape: Sequence[int | None] | str,
    *,
    name: str | None = None,
    dtype: DTypeLike = "float32",
    batch_size: int | None = None,
) -> Tensor:
    """The tensor that a model starts from. `shape` leaves out the batch, and has None for sizes that vary.

    It may be text, such as "28,28,1". `batch_size` is for graphs that work with one number of rows only.
    `dtype="string"` is for the input of a `StringLookup`.
    """
    layer = InputLayer(shape, dtype, batch_size)
    layer._set_common(name)
    tensor: Tensor = layer.output
    return tensor


def inputs_declared_by(layer: Layer) -> list[Tensor]:
    """New inputs that suit it, if it says which do. With them it can start a Sequential."""
    if (declared := layer.declared_inputs()) is not None:
        return declared
    return [] if layer.input_shape is None else [Input(layer.input_shape)]


def input_like(tensor: Tensor) -> Tensor:
    if not tensor.has_shape:
        result: Tensor = InputLayer(NO_SHAPE, data_format="channels_first").output
        return result
    fixed_rows = tensor.layer.batch_size if isinstance(tensor.layer, InputLayer) else None
    result = Input(tensor.shape[1:], dtype=tensor.dtype, batch_size=fixed_rows)
    result.layout = tensor.layout
    return result
