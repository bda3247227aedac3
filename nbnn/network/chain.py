"""A network that is one layer after another."""

from collections.abc import Iterable, Sequence
from typing import Self

from nbnn.network.inputs import Input, input_like, inputs_declared_by
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.network import Network
from nbnn.network.rollback import undone_on_error
from nbnn.network.tensor import Tensor
from nbnn.network.wiring import Wiring
from nbnn.process.collector import collector_paused


class Chain(Network):
    """Takes its inputs from its first layer, or else from the first tensors that it is connected to."""

    prefix = "sequential"

    def __init__(self, layers: Iterable[Layer | Tensor] = (), seed: int | None = None) -> None:
        if isinstance(layers, Layer | Tensor):
            raise TypeError("Sequential takes its layers as one list: Sequential([first, second]).")
        self._set_seed(seed)
        self._added: list[Layer] = []
        self._given_names: dict[str, Layer] = {}
        if self.input_shape is not None:
            self.add(Input(self.input_shape))
        with collector_paused():
            for layer in layers:
                self.add(layer)

    @property
    def layers(self) -> list[Layer]:
        """The layers that were added, without the input."""
        return list(self._added)

    def all_layers(self) -> list[Layer]:
        if self.inputs:
            return super().all_layers()
        return list(dict.fromkeys([self, *(inner for layer in self._added for inner in layer.all_layers())]))

    def add(self, layer: Layer | Tensor) -> None:
        """Append a layer. The first may be an `Input`. After an error, nothing has changed."""
        layer = self._checked(layer)
        inputs = self.inputs or ([] if self._added else inputs_declared_by(layer))
        with undone_on_error(layer):
            if inputs:
                self._extend(inputs, [] if layer.is_input else [layer])
            else:
                self._adopt([layer])
        if not layer.is_input:
            self._added.append(layer)
            self._draw_shared([layer])
        self.changed.emit()

    def _as_wired(self) -> Self:
        twin = super()._as_wired()
        twin._added, twin._given_names = list(self._added), dict(self._given_names)
        return twin

    def _follow_rewiring(self, old: Wiring) -> None:
        branches = {call.layer for call in old.calls} - set(self._added)
        calls, ends = [call for call in self.wiring.calls if call.layer not in branches], self.wiring.inputs
        fits = []
        for call in calls:
            joins_branches = call.layer in self._added and all(x.layer in branches for x in call.inputs)
            fits.append(call.inputs == ends or joins_branches)
            ends = call.outputs
        if not (all(fits) and ends == self.wiring.outputs):
            raise ValueError(
                f'"{self.name}" is a Sequential, which has one layer after another.\n'
                "Edit nbnn.Model(model.inputs, model.outputs).clone() instead."
            )
        self._added = [call.layer for call in calls]
        self._given_names = {layer.given_name: layer for layer in self.wiring.layers if layer.given_name}

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if not self.inputs:
            self._extend([input_like(x) for x in inputs], self._added)

    def _require_inputs(self) -> None:
        """Layers that were taken from another model have been connected before, and that tells what they take."""
        first: Layer = self
        while isinstance(first, Chain) and not first.inputs and first._added:
            first = first._added[0]
        if first is not self and (taken := first.calls[0].inputs if first.calls else first.declared_inputs()):
            with undone_on_error(self):
                self.connect(taken)
        super()._require_inputs()

    def _checked(self, entry: Layer | Tensor) -> Layer:
        layer = entry.layer if isinstance(entry, Tensor) and entry.layer.is_input else entry
        if not isinstance(layer, Layer):
            hint = f" Write {layer.__name__}()." if isinstance(layer, type) else ""
            raise TypeError(f"Sequential takes layers, but got {layer!r}.{hint}")
        if layer.is_input and (self.inputs or self._added):
            raise ValueError("Only the first entry of a Sequential can be an Input.")
        if self in layer.all_layers():
            raise ValueError("A Sequential cannot hold itself.")
        if self.calls or (self._definition is not None and self._definition.is_inner):
            raise ValueError(
                "This Sequential is already connected to tensors, whose shapes one more layer would change. "
                "Put it in a new one: Sequential([model, layer])."
            )
        return layer

    def _extend(self, inputs: Sequence[Tensor], layers: Sequence[Layer]) -> None:
        outputs: Sequence[Tensor] = self.outputs or inputs
        for layer in layers:
            outputs = as_tensors(layer(outputs), "Sequential")
        # Only the new part is walked, so that a long chain grows in linear time. It includes a Merge's branches.
        self._adopt(Wiring([y.call for y in outputs], self.outputs).layers)
        self.wiring = Wiring.between(inputs, outputs)

    def _adopt(self, layers: Sequence[Layer]) -> None:
        named: dict[str, Layer] = {}
        for layer in layers:
            if (name := layer.given_name) and self._given_names.get(name, named.setdefault(name, layer)) is not layer:
                raise ValueError(f'Two layers are named "{name}". Give each its own name.')
        for layer in layers:
            if not (self.trainable or layer in self._added):  # One added earlier may have been thawed since.
                layer.trainable = False
            for each in layer.all_layers():
                each.named_by(self)
        self._given_names |= named  # Last and in place: nothing can fail after it, and a copy each time is quadratic.
