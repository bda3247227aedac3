"""Connects the layers of an imported graph, under the names that it has for them and for their parameters."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import Any

from nbnn.errors import FormatError
from nbnn.graph.shapes import Shape
from nbnn.network.initializers import Initializer
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.parameter import Kind, Parameter
from nbnn.network.parameter_owner import initializer_for
from nbnn.network.tensor import Tensor

_MOST_ELEMENTS = 2**40


class Connector:
    """Inputs and outputs are addressed by name, so theirs are `reserved`. A made-up name is never one `in_source`."""

    def __init__(self, reserved: Iterable[str] = (), in_source: Container[str] = ()) -> None:
        self._taken, self._in_source = set(reserved), in_source
        self._repeats: Counter[str] = Counter()

    def connected(
        self, layer: Layer, name: str, inputs: Sequence[Tensor], is_made_up: bool = False
    ) -> Sequence[Tensor]:
        unique, repeats = name, self._repeats[name]
        while unique in self._taken or (unique in self._in_source and (is_made_up or unique != name)):
            repeats += 1
            unique = f"{name}_{repeats + 1}"
        layer.given_name = unique
        outputs = as_tensors(layer(list(inputs)), name)
        self._taken.add(unique)
        self._repeats[name] = repeats
        return outputs


def expect(
    layer: Layer,
    role: str,
    name: str,
    kind: Kind = "learned",
    shape: Shape | None = None,
    initializer: Initializer | None = None,
    **notes: Any,
) -> None:
    """Before a layer is connected: name one of its parameters. With a shape, it can hold a value without a trace."""
    layer.awaited[role] = Parameter((), initializer or initializer_for(name), kind, (), given_name=name, **notes)
    if shape is not None:
        layer.size_awaited(role, possible_shape(name, shape))


def possible_shape(name: str, shape: Shape) -> Shape:
    if not 0 < math.prod(shape) < _MOST_ELEMENTS:
        raise FormatError(f'the parameter "{name}" cannot have the shape {shape}.')
    return shape
