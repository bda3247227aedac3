"""Recurrent layers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.shapes import differing_axes, public
from nbnn.layers.activation import ActivationSpec, activate, check_activation
from nbnn.layers.dropout import checked_rate, dropout_factors
from nbnn.layers.sequence.cells import Cell, GRUCell, LSTMCell
from nbnn.layers.sequence.embedding import require_sequence
from nbnn.network import masks
from nbnn.network.arguments import integer, positive_integer
from nbnn.network.initializers import Initializer, UnitForgetBias
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.regularizers import RegularizerSpec
from nbnn.network.tensor import Tensor


class StateTaker(Layer):
    """Its first states follow the sequence among its inputs."""

    family = "recurrent"

    def inputs_for(self, inputs: Sequence[Any], initial_state: Any = None, **keywords: Any) -> tuple[Tensor, ...]:
        states = () if initial_state is None else as_tensors(initial_state, "initial_state=")
        return (*super().inputs_for(inputs, **keywords), *states)


class Recurrent(StateTaker):
    """(batch, steps, features) -> (batch, units), or with `return_sequences` (batch, steps, units).

    With `return_state`, the last states follow. With `go_backwards`, the outputs are in the order of reading too.
    """

    units: int
    activation: ActivationSpec = "tanh"
    _: KW_ONLY
    use_bias: bool = True
    kernel_initializer: str | Initializer = "glorot_uniform"
    recurrent_initializer: str | Initializer = "orthogonal"
    bias_initializer: str | Initializer = "zeros"
    kernel_regularizer: RegularizerSpec = None
    recurrent_regularizer: RegularizerSpec = None
    bias_regularizer: RegularizerSpec = None
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    seed: int | None = None
    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False
    zero_output_for_mask: bool = False

    cell_class: ClassVar[type[Cell]] = Cell

    def __post_init__(self) -> None:
        self.units = positive_integer(self, "units", self.units)
        self.dropout = checked_rate(self, "dropout", self.dropout)
        self.recurrent_dropout = checked_rate(self, "recurrent_dropout", self.recurrent_dropout)
        if self.seed is not None:
            self.seed = integer(self, "seed", self.seed)
        for name in self.settings.keys() & {"activation", "recurrent_activation"}:
            check_activation(self, getattr(self, name))

    def build(self, x: Node, *initial: Node) -> list[Node]:
        x, mask = self._apart(x)
        y, states = self.read(x, initial, mask, self.go_backwards)
        if not self.return_sequences:
            mask = None
        elif self.go_backwards:
            y, mask = ops.flip(y, 1), None if mask is None else ops.flip(mask, 1)
        if self.zero_output_for_mask:
            y = masks.filled(y, mask)
        return [self.with_mask(y, mask), *(states if self.return_state else ())]

    def read(self, x: Node, initial: Sequence[Node], mask: Node | None, reverse: bool) -> tuple[Node, list[Node]]:
        """The output, with any steps in the order of `x`, and the last states."""
        require_sequence(x)
        rows, _, features = x.shape
        shape, count = (rows, self.units), self.cell_class.states
        if initial and (len(initial) != count or any(h.ndim != 2 or differing_axes([h.shape, shape]) for h in initial)):
            raise ShapeError(f"needs {count} tensor{'s' * (count > 1)} of {(None, *public(shape[1:]))} as a state.")
        initial = [h.astype(FLOAT32) for h in initial] or [ops.full(shape, 0) for _ in range(count)]
        x = ops.moveaxis(x.astype(FLOAT32), 1, 0)
        # Each row drops the same features at all of its steps.
        if (factors := dropout_factors(self, self.dropout, (rows, features), self.seed)) is not None:
            x = x * factors
        dropout = dropout_factors(self, self.recurrent_dropout, shape, self.seed)
        real = None if mask is None else mask.T[:, :, None]
        outputs, states = self._cell(features).sweep(x, initial, reverse, real, dropout)
        return ops.moveaxis(outputs, 0, 1) if self.return_sequences else states[0], states

    def _cell(self, features: int) -> Cell:
        size = self.cell_class.gates * self.units
        input_weight = self.param("weight_ih_l0", (size, features), self.kernel_initializer, order=(1, 0))
        hidden_weight = self.param("weight_hh_l0", (size, self.units), self.recurrent_initializer, order=(1, 0))
        starts = {"bias_ih_l0": self.bias_initializer, "bias_hh_l0": self._hidden_bias_initializer()}
        biases = [self.param(name, size, init) for name, init in starts.items() if self.use_bias]
        self._penalize("weight_ih_l0", input_weight, self.kernel_regularizer)
        self._penalize("weight_hh_l0", hidden_weight, self.recurrent_regularizer)
        if biases and self.bias_regularizer is not None:
            # Keras has their sum in their place, unless a gate comes between them.
            both = ops.stack(biases) if getattr(self, "reset_after", False) else biases[0] + biases[1]
            self._penalize("bias_ih_l0", both, self.bias_regularizer)
        activation = partial(activate, activation=self.activation)
        return self.cell_class(input_weight, hidden_weight, biases, activation, **self._cell_settings())

    def _hidden_bias_initializer(self) -> str | Initializer:
        return "zeros"

    def _cell_settings(self) -> dict[str, Any]:
        return {}


class SimpleRNN(Recurrent):
    """h = activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh) at each step."""

    prefix = "rnn"


class _Gated(Recurrent):
    recurrent_activation: ActivationSpec = "sigmoid"

    def _cell_settings(self) -> dict[str, Any]:
        return {"gate": partial(activate, activation=self.recurrent_activation)}


class LSTM(_Gated):
    """Long short-term memory. Its states are the output and the memory, and its gates: input, forget, new, output."""

    _: KW_ONLY
    unit_forget_bias: bool = True

    cell_class = LSTMCell

    def _hidden_bias_initializer(self) -> str | Initializer:
        return UnitForgetBias() if self.unit_forget_bias else "zeros"


class GRU(_Gated):
    """The gated recurrent unit. Its gates are: reset, update, new. With `reset_after` it computes as PyTorch's does."""

    _: KW_ONLY
    reset_after: bool = True

    cell_class = GRUCell

    def _cell_settings(self) -> dict[str, Any]:
        return super()._cell_settings() | {"reset_after": self.reset_after}
