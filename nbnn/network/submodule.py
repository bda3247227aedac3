"""The layers of an imported model that share the start of their dotted names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nbnn.network.layer import Layer, one_or_list
from nbnn.network.wiring import Wiring


@dataclass(eq=False, slots=True)
class Submodule:
    """What `model["encoder.layer.0"]` gives. It can be frozen, and the model can be cut at its output."""

    name: str
    layers: Sequence[Layer]
    _wiring: Wiring

    @property
    def trainable(self) -> bool:
        """Whether any of its layers is. Setting it reaches all of them."""
        return any(layer.trainable for layer in [each for each in self.layers if each.own_parameters] or self.layers)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self.layers:
            layer.trainable = value

    @property
    def output(self) -> Any:
        """The tensor, or list of tensors, that leaves it."""
        outside = self._wiring.names.keys() - set(self.layers)
        made = [y for layer in self.layers for y in layer.calls[0].outputs]
        leaving = [y for y in made if y in self._wiring.outputs or any(call.layer in outside for call in y.uses)]
        return one_or_list(leaving or made[-1:])

    def __repr__(self) -> str:
        count = sum(layer.count_params() for layer in self.layers)
        return f'<Submodule "{self.name}": {len(self.layers)} layers, {count:,} parameters>'
