"""Layers that take another layer as a description of their work. The parameters are the wrapper's own."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, TypeVar

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.layers import masks
from nbnn.layers.arguments import one_of
from nbnn.layers.layer import Layer
from nbnn.layers.sequence.recurrent import Recurrent, StateTaker

L = TypeVar("L", bound=Layer)

_MERGES: dict[str | None, Callable[[Node, Node], list[Node]]] = {
    "concat": lambda a, b: [ops.concatenate([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


def _adopt(wrapper: Layer, layer: Layer) -> None:
    if layer.calls:
        raise ValueError(
            f'{wrapper.title} makes parameters of its own, and cannot share those of "{layer.name}", which is '
            "connected already. Give it a new layer."
        )
    if not layer.trainable:
        wrapper._set_common(trainable=False)


def _working_for(wrapper: Layer, layer: L, suffix: str = "") -> L:
    """A copy of the layer whose `build` makes and updates the wrapper's parameters."""

    def param(name: str, *args: Any, **kwargs: Any) -> Node:
        return wrapper.param(name + suffix, *args, **kwargs)

    twin = copy(layer)
    vars(twin).update(
        param=param, update=wrapper.update, own_parameters=wrapper.own_parameters, _trainable=wrapper.trainable
    )
    return twin


class Bidirectional(StateTaker):
    """Reads the steps in both directions, and merges the two outputs of each step. Padded steps give zeros.

    Its states are those of the forward direction and then those of the backward one.
    """

    layer: Recurrent
    merge_mode: str | None = "concat"
    backward_layer: Recurrent | None = None

    def __init__(
        self, layer: Recurrent, merge_mode: str | None = "concat", backward_layer: Recurrent | None = None
    ) -> None:
        self.layer, self.merge_mode, self.backward_layer = layer, merge_mode, backward_layer
        one_of(self, "merge_mode", self.merge_mode, list(_MERGES))
        forward, backward = self.layer, self.backward_layer or self.layer
        for each in (forward, backward):
            if not isinstance(each, Recurrent):
                raise TypeError(f"Bidirectional takes an LSTM, a GRU or a SimpleRNN, but got {each!r}.")
            _adopt(self, each)
        if self.backward_layer is not None and forward.go_backwards == backward.go_backwards:
            raise ValueError("Bidirectional needs go_backwards=True in just one of layer and backward_layer.")
        if (forward.return_sequences, forward.return_state) != (backward.return_sequences, backward.return_state):
            raise ValueError("Bidirectional needs the same return_sequences and return_state in both of its layers.")

    def build(self, x: Node, *initial: Node) -> list[Node]:
        layer, mask = self.layer, self.mask_of(x)
        forward, backward = _working_for(self, layer), _working_for(self, self.backward_layer or layer, "_reverse")
        split = layer.cell_class.states
        if initial and len(initial) != (count := split + backward.cell_class.states):
            raise ShapeError(f"needs {count} tensors as a state: the forward layer's, and then the backward one's.")
        first, first_states = forward.read(x, initial[:split], mask, layer.go_backwards)
        second, second_states = backward.read(x, initial[split:], mask, not layer.go_backwards)
        outputs, mask = _MERGES[self.merge_mode](first, second), mask if layer.return_sequences else None
        if layer.return_sequences and layer.go_backwards:
            outputs, mask = [ops.flip(y, 1) for y in outputs], None if mask is None else ops.flip(mask, 1)
        states = [*first_states, *second_states] if layer.return_state else []
        return [*(self.with_mask(masks.filled(y, mask), mask) for y in outputs), *states]


class TimeDistributed(Layer):
    """Applies one layer to each step, as if the steps were more rows."""

    layer: Layer

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        if not isinstance(self.layer, Layer) or self.layer.wiring is not None:
            raise TypeError(f"TimeDistributed takes one layer, but got {self.layer!r}. Wrap each layer of a model.")
        _adopt(self, self.layer)

    def build(self, *inputs: Node) -> Sequence[Node]:
        if any(x.ndim < 2 for x in inputs):
            raise ShapeError("needs (batch, steps, ...).")
        rows, steps = inputs[0].shape[:2]
        outputs = _working_for(self, self.layer).trace([ops.reshape(x, (rows * steps, *x.shape[2:])) for x in inputs])
        mask = self.mask_of(inputs[0])
        return [self.with_mask(ops.reshape(y, (rows, steps, *y.shape[1:])), mask) for y in outputs]

    def params_were_set(self, names: set[str]) -> None:
        _working_for(self, self.layer).params_were_set(names)
