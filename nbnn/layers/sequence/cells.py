"""One step of each kind of recurrent cell, and the loop over all steps. Gates are in PyTorch's order, as in MXNet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from nbnn.graph import ops
from nbnn.graph.node import Node

Function = Callable[[Node], Node]


@dataclass
class Cell:
    """A plain recurrent cell. Weights are (features, gates * units), and the first state is the output."""

    input_weight: Node
    hidden_weight: Node
    biases: Sequence[Node]
    """That of the input and that of the hidden state, or none."""
    activation: Function = ops.tanh
    gate: Function = ops.sigmoid

    gates: ClassVar[int] = 1
    states: ClassVar[int] = 1

    def sweep(
        self,
        x: Node,
        initial: Sequence[Node],
        reverse: bool = False,
        mask: Node | None = None,
        dropout: Node | None = None,
    ) -> tuple[Node, list[Node]]:
        """The outputs for `x` of (steps, batch, features), each in the place of its step, and the last states.

        States pass unchanged through the steps at which `mask`, of (steps, batch, 1), is false. `dropout` multiplies
        the hidden state on its way into the weights.
        """

        def turn(*values: Node) -> list[Node]:
            states, (arriving, *real) = values[: self.states], values[self.states :]
            new = self.step(arriving, states[0] if dropout is None else states[0] * dropout, states)
            return [ops.where(real[0], *pair) for pair in zip(new, states, strict=True)] if real else new

        # All that needs no state is done for all steps at once, in one large product.
        arriving = x @ self.input_weight
        if self.biases:
            arriving = arriving + self.outer_bias()
        stacked = ops.scan(turn, initial, [arriving] if mask is None else [arriving, mask], reverse)
        return stacked[0], [each[0 if reverse else -1] for each in stacked]

    def outer_bias(self) -> Node:
        return self.biases[0] + self.biases[1]

    def step(self, arriving: Node, hidden: Node, states: Sequence[Node]) -> list[Node]:
        return [self.activation(arriving + hidden @ self.hidden_weight)]


@dataclass
class LSTMCell(Cell):
    limits: tuple[float, float] | None = None
    """Of the memory."""
    projection: Node | None = None
    """Of the output."""

    gates = 4
    states = 2

    def step(self, arriving: Node, hidden: Node, states: Sequence[Node]) -> list[Node]:
        write, keep, new, read = _split(arriving + hidden @ self.hidden_weight, 4)
        memory = self.gate(keep) * states[1] + self.gate(write) * self.activation(new)
        if self.limits is not None:
            memory = ops.clip(memory, *self.limits)
        output = self.gate(read) * self.activation(memory)
        return [output if self.projection is None else output @ self.projection, memory]


@dataclass
class GRUCell(Cell):
    reset_after: bool = True
    """Whether the reset gate acts after the product with the weights, as in PyTorch and MXNet, or before it."""

    gates = 3

    def outer_bias(self) -> Node:
        return self.biases[0] if self.reset_after else super().outer_bias()

    def step(self, arriving: Node, hidden: Node, states: Sequence[Node]) -> list[Node]:
        reset, keep, new = _split(arriving, 3)
        if self.reset_after:
            recurring = hidden @ self.hidden_weight
            old_reset, old_keep, old_new = _split(recurring + self.biases[1] if self.biases else recurring, 3)
            old_new = self.gate(reset + old_reset) * old_new
        else:
            units = hidden.shape[1]
            old_reset, old_keep = _split(hidden @ self.hidden_weight[:, :-units], 2)
            old_new = (self.gate(reset + old_reset) * hidden) @ self.hidden_weight[:, -units:]
        candidate = self.activation(new + old_new)
        return [candidate + self.gate(keep + old_keep) * (states[0] - candidate)]


def _split(x: Node, count: int) -> list[Node]:
    size = x.shape[1] // count
    return [x[:, place * size : (place + 1) * size] for place in range(count)]
