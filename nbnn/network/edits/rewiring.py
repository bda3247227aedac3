"""A change of structure: which tensors some calls take, and which ones some models give."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from nbnn.network.layer import Layer
from nbnn.network.network import Network, holders_of
from nbnn.network.tensor import Call, Tensor
from nbnn.network.wiring import Wiring


class Rewiring(NamedTuple):
    """New layers are connected beforehand, and those that it leaves out stay connected. So its inverse is one too."""

    inputs: Mapping[Call, tuple[Tensor, ...]] = {}
    outputs: Mapping[Network, tuple[Tensor, ...]] = {}
    attributes: Mapping[Layer, Mapping[str, Any]] = {}
    """The names that go with it."""

    @property
    def layers(self) -> list[Layer]:
        """Those that must be traced again."""
        return list(dict.fromkeys([*(call.layer for call in self.inputs), *self.outputs]))

    @property
    def reached(self) -> list[Layer]:
        """All that it mentions."""
        tensors = (x for each in (*self.inputs.values(), *self.outputs.values()) for x in each)
        return [*self.layers, *self.attributes, *(x.layer for x in tensors)]

    def present(self) -> "Rewiring":
        """What it replaces. An edit keeps this, and must keep no model alive."""
        held = {layer: {name: getattr(layer, name) for name in new} for layer, new in self.attributes.items()}
        outputs = {model: model.wiring.outputs for model in self.outputs}
        return Rewiring(
            {call: call.inputs for call in self.inputs}, WeakKeyDictionary(outputs), WeakKeyDictionary(held)
        )

    def is_present(self) -> bool:
        calls = all(call.inputs == wanted for call, wanted in self.inputs.items())
        return calls and all(model.wiring.outputs == wanted for model, wanted in self.outputs.items())

    def apply(self) -> list[Network]:
        """Gives the models that it has changed."""
        old = {model: (model.wiring, model.all_layers()) for model in holders_of([*self.layers, *self.attributes])}
        for call, inputs in self.inputs.items():
            call.take(inputs)
        for layer, attributes in self.attributes.items():
            vars(layer).update(attributes)
        for model in old:
            model.wiring = Wiring.between(model.inputs, self.outputs.get(model, model.outputs))
        # Outer models last, since the latest one names a layer.
        for model, (wiring, layers) in sorted(old.items(), key=lambda pair: len(pair[1][1])):
            for layer in set(layers).difference(model.all_layers()):
                layer.released_by(model)
            for layer in set(model.all_layers()).difference(layers):
                layer.named_by(model)
            model._follow_rewiring(wiring)
        return list(old)


NO_REWIRING = Rewiring()
