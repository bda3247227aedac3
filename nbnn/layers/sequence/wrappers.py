"""Layers that take another layer as a description of their work. The parameters are the wrapper's own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nbnn.capture import is_nbnns
from nbnn.errors import LayerError, ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.layers.sequence.recurrent import Recurrent, StateTaker
from nbnn.network import masks, sublayers
from nbnn.network.arguments import one_of
from nbnn.network.chain import Chain
from nbnn.network.inputs import Input
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.network import Network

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
    twin = sublayers.hosted(layer, sublayers.Host(wrapper, suffix), trainable=wrapper.trainable)
    twin.own_parameters = wrapper.own_parameters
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
            if not is_nbnns(type(each).build):
                raise LayerError(
                    f"Bidirectional reads the steps itself, and would not use the build of {each.title}.\n"
                    "Make two such layers, one with go_backwards=True, and merge their outputs."
                )
            _adopt(self, each)
        if self.backward_layer is not None and forward.go_backwards == backward.go_backwards:
            raise ValueError("Bidirectional needs go_backwards=True in just one of layer and backward_layer.")
        if (forward.return_sequences, forward.return_state) != (backward.return_sequences, backward.return_state):
            raise ValueError("Bidirectional needs the same return_sequences and return_state in both of its layers.")

    def build(self, x: Node, *initial: Node) -> list[Node]:
        layer, (x, mask) = self.layer, self._apart(x)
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


class FoldSteps(Layer):
    """(batch, steps, ...) -> (batch * steps, ...)."""

    family = "shape"

    def build(self, x: Node) -> Node:
        return _folded(x)


class UnfoldSteps(Layer):
    """Called on `[y, x]`, it gives `y` of (batch * steps, ...) the batch, the steps and the mask of `x`."""

    family = "shape"

    def build(self, y: Node, x: Node) -> Node:
        return self.with_mask(_unfolded(y, x), self.mask_of(x))


def _folded(x: Node) -> Node:
    if x.ndim < 2:
        raise ShapeError("needs (batch, steps, ...).")
    return ops.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _unfolded(y: Node, x: Node) -> Node:
    return ops.reshape(y, (*x.shape[:2], *y.shape[1:]))


def _at_each_step(model: Network, **common: Any) -> Network:
    """A model that has an input keeps its parameters, and is nested. The layers of any other are wrapped one by one."""
    if not model.inputs:
        wrap: Callable[..., Layer] = TimeDistributed
        return _held_class(model, Chain)([wrap(each, name=each.given_name) for each in model.layers], **common)
    inputs = [Input((None, *x.shape[1:]), dtype=x.dtype) for x in model.inputs]
    outputs = as_tensors(model([FoldSteps()(x) for x in inputs]), "TimeDistributed")
    return _held_class(model, Network)(inputs, [UnfoldSteps()(y, inputs[0]) for y in outputs], **common)


def _held_class(model: Network, base: type[Network]) -> Callable[..., Network]:
    """`Model` or `Sequential`, which layers cannot import."""
    return next(
        (each for each in type(model).__mro__[::-1] if issubclass(each, base) and hasattr(each, "predict")), base
    )


class TimeDistributed(Layer):
    """Applies a layer to each step, as if the steps were more rows. Of a model, it makes a model that does so."""

    layer: Layer

    _is_wrapper = True

    def __new__(cls, layer: Any = None, *args: Any, **settings: Any) -> Any:
        if isinstance(layer, Network):
            return _at_each_step(layer, **settings)
        is_own = isinstance(layer, Layer) and not type(layer).__module__.startswith(("nbnn.layers", "nbnn.network"))
        return super().__new__(_AroundOwnCode if is_own and cls is TimeDistributed else cls)

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        if not isinstance(self.layer, Layer):
            raise TypeError(f"TimeDistributed takes a layer or a model, but got {self.layer!r}.")
        if sublayers.adapts(layer):
            raise TypeError(f"{layer.title} adapts to its data, and acts on each step without TimeDistributed.")
        _adopt(self, self.layer)

    def build(self, *inputs: Node) -> Sequence[Node]:
        return [self.with_mask(y, self.mask_of(inputs[0])) for y in self._at_all_steps(inputs)]

    def _at_all_steps(self, inputs: Sequence[Node]) -> list[Node]:
        outputs = sublayers.built(_working_for(self, self.layer), list(map(_folded, inputs)))
        return [_unfolded(y, inputs[0]) for y in outputs]


class _AroundOwnCode(TimeDistributed):
    """With a `build` of its own, files hold it as one trace, and masks pass it as they do a user's layer."""

    def build(self, *inputs: Node) -> Sequence[Node]:
        return self._at_all_steps(inputs)


_AroundOwnCode.__name__ = TimeDistributed.__name__
