"""A parameter as a layer of its own, for variables that several nodes share or that a graph computes with."""

from collections.abc import Sequence

import numpy as np

from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape
from nbnn.network.arguments import one_of
from nbnn.network.layer import Layer
from nbnn.network.parameter import Kind
from nbnn.network.parameter_owner import initializer_for
from nbnn.network.tensor import Layout, Tensor
from nbnn.network.trace import current_trace

ROLE = "value"


class Weight(Layer):
    """Takes no input, and gives its parameter. Without a `shape`, it waits for a value, or an operator, to tell."""

    shape: Sequence[int] | None = None
    parameter_kind: Kind = "learned"
    dtype: str = "float32"

    may_be_source = True

    def __post_init__(self) -> None:
        self.shape = None if self.shape is None else tuple(self.shape)
        one_of(self, "parameter_kind", self.parameter_kind, ("learned", "state"))
        one_of(self, "dtype", self.dtype, ("float32", "int32", "uint8", "bool"))

    @property
    def _known_shape(self) -> Shape | None:
        if ROLE in self.own_parameters:
            return self.own_parameters[ROLE].shape
        return None if self.shape is None else tuple(self.shape)

    def can_trace(self, inputs: Sequence[Tensor]) -> bool:
        return self._known_shape is not None

    @property
    def obstacle(self) -> str | None:
        return f'The parameter "{self.name}" has no shape yet: load its value.' if self._known_shape is None else None

    def connect(self, inputs: Sequence[Tensor]) -> None:
        self.shape = self._known_shape

    def build(self) -> Node:
        start = initializer_for(self.given_name or "")
        node = self.param(ROLE, self.shape or (), start, kind=self.parameter_kind, dtype=np.dtype(self.dtype))
        current_trace().shared[node] = self.own_parameters[ROLE]
        return node

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return [Layout(channels_first=outputs[0].ndim > 3)]
