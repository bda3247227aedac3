"""The recurrent operators, on nbnn's cells. ONNX orders their gates in another way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.elementwise import where
from nbnn.graph.movement import concatenate, moveaxis, stack
from nbnn.graph.node import Node, arange, full
from nbnn.layers.imported.entry import Entry
from nbnn.layers.onnx import elementwise
from nbnn.layers.sequence.cells import Cell, GRUCell, LSTMCell


@dataclass
class _PeepingCell(LSTMCell):
    peepholes: Sequence[Node] = ()
    """How much of the memory the gates for writing, reading and keeping see."""

    def step(self, arriving: Node, hidden: Node, states: Sequence[Node]) -> list[Node]:
        write, keep, new, read = ops.split(arriving + hidden @ self.hidden_weight, 4, 1)
        for_write, for_read, for_keep = self.peepholes
        kept = self.gate(keep + for_keep * states[1]) * states[1]
        memory = kept + self.gate(write + for_write * states[1]) * self.activation(new)
        return [self.gate(read + for_read * memory) * self.activation(memory), memory]


def _functions(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> Iterator[Any]:
    """Each takes the next alpha and beta, if it has them."""
    settings = {"alpha": list(alphas), "beta": list(betas)}
    for name in names:
        if (entry := elementwise.ENTRIES.get(name)) is None or entry.family != "activation":
            raise ShapeError(f"has the activation {name:.80}, which nbnn does not know.")
        given = {key: values.pop(0) for key, values in settings.items() if key in entry.attributes and values}
        yield partial(entry.compute, **given)


def _recurrent(kind: type[Cell], gates: Sequence[int], usual: Sequence[str]) -> Entry:
    """`gates` tells where ONNX has each of the cell's. `usual` are its activations."""

    def reordered(values: Node) -> Node:
        parts = ops.split(values, len(gates))
        return concatenate([parts[place] for place in gates])

    def compute(
        x: Node,
        weight: Node,
        recurrent_weight: Node,
        bias: Node | None = None,
        lengths: Node | None = None,
        initial_h: Node | None = None,
        initial_c: Node | None = None,
        peepholes: Node | None = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int = 0,
        input_forget: Literal[0] = 0,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
    ) -> list[Node]:
        x, starts = moveaxis(x, layout, 0), [initial_h, initial_c][: kind.states]
        reverses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        names = activations or [*usual] * len(reverses)
        functions = list(_functions(names, activation_alpha, activation_beta))
        mask = None if lengths is None else (arange(x.shape[0])[:, None] < lengths)[..., None]
        zeros, results = full((x.shape[1], recurrent_weight.shape[-1]), 0), []
        for way, reverse in enumerate(reverses):
            gate, *others = functions[way * len(usual) :][: len(usual)]
            if len({(each.func, *each.keywords.values()) for each in others}) > 1:
                raise ShapeError("has different activations for its input and its output, and nbnn has one.")
            make: Callable[..., Cell] = kind
            if kind is GRUCell:
                make = partial(GRUCell, reset_after=bool(linear_before_reset))
            elif peepholes is not None:
                make = partial(_PeepingCell, peepholes=ops.split(peepholes[way], 3))
            biases = [] if bias is None else list(map(reordered, ops.split(bias[way], 2)))
            weights = reordered(weight[way]).T, reordered(recurrent_weight[way]).T
            initial = [zeros if each is None else moveaxis(each, layout, 0)[way] + zeros for each in starts]
            y, last = make(*weights, biases, others[0] if others else gate, gate).sweep(x, initial, reverse, mask)
            results.append([y if mask is None else where(mask, y, 0), *last])
        y, *states = (stack(each, -3) for each in zip(*results, strict=True))
        return [moveaxis(each, -2, 0) if layout else each for each in (y, *states)]

    return Entry(compute, "recurrent")


ENTRIES = {
    "GRU": _recurrent(GRUCell, (1, 0, 2), ("Sigmoid", "Tanh")),
    "LSTM": _recurrent(LSTMCell, (0, 2, 3, 1), ("Sigmoid", "Tanh", "Tanh")),
    "RNN": _recurrent(Cell, (0,), ("Tanh",)),
}
