"""A network that is one layer after another."""

from collections.abc import Iterable, Sequence

from nbnn.layers.layer import Input, Layer, as_tensors, input_like
from nbnn.layers.network import Network
from nbnn.layers.tensor import Tensor


class Chain(Network):
    """Takes its inputs from its first layer, or else from the first tensors that it is connected to."""

    prefix = "sequential"

    def __init__(self, layers: Iterable[Layer | Tensor] = (), seed: int | None = None) -> None:
        self._set_seed(seed)
        self._set_graph((), ())
        self._added: list[Layer] = []
        self._given_names: dict[str, Layer] = {}
        if self.input_shape is not None:
            self.add(Input(self.input_shape))
        for layer in layers:
            self.add(layer)

    @property
    def layers(self) -> list[Layer]:
        """The layers that were added, without the input."""
        return list(self._added)

    def add(self, layer: Layer | Tensor) -> None:
        """Append a layer. The first may be an `Input`. After an error, nothing has changed."""
        layer = layer.layer if isinstance(layer, Tensor) and layer.layer.is_input else layer
        if not isinstance(layer, Layer):
            raise TypeError(f"Sequential takes layers, but got {layer!r}.")
        if layer.is_input and (self.inputs or self._added):
            raise ValueError("Only the first entry of a Sequential can be an Input.")
        if self._given_names.get(layer.given_name or "", layer) is not layer:
            raise ValueError(f'Two layers are named "{layer.given_name}". Give each its own name.')
        inputs = self.inputs or ([] if self._added else layer.declared_inputs())
        if inputs:
            outputs = self.outputs or inputs
            self._set_graph(inputs, outputs if layer.is_input else as_tensors(layer(outputs), "Sequential"))
        if not layer.is_input:
            self._added.append(layer)
        if layer.given_name:
            self._given_names[layer.given_name] = layer
        if not self.trainable:
            layer.trainable = False
        for each in (*(x.layer for x in inputs), *layer.all_layers()):
            each.named_by(self)
        self.changed.emit()

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if not self.inputs:
            outputs = starts = tuple(map(input_like, inputs))
            for layer in self._added:
                outputs = as_tensors(layer(outputs), "Sequential")
            self._set_graph(starts, outputs)
            self.changed.emit()
