"""Spells PyTorch's recurrent modules as one operator for each layer and direction.

Exported as they are, they would be unrolled for the length of the example.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "rnn_tanh", torch.rnn_relu: "rnn_relu"}


def _first_states(x: Tensor, cell: str, hidden: Any, memory: Any, weight_hh: Tensor) -> list[Tensor]:
    widths = [weight_hh.shape[1], weight_hh.shape[0] // 4] if cell == "lstm" else [weight_hh.shape[1]]
    return [x.new_zeros(x.shape[0], n) if h is None else h for h, n in zip((hidden, memory), widths, strict=False)]


def swept(
    x: Tensor,
    cell: str,
    hidden: Tensor | None,
    memory: Tensor | None,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
    weight_hr: Tensor | None,
    reverse: bool,
) -> list[Tensor]:
    """The outputs in the order of reading, and the last states."""
    states = [each[None] for each in _first_states(x, cell, hidden, memory, weight_hh)]
    weights = [each for each in (weight_ih, weight_hh, bias_ih, bias_hh, weight_hr) if each is not None]
    first, settings = states if cell == "lstm" else states[0], (bias_ih is not None, 1, 0.0, False, False, True)
    y, *last = getattr(torch, cell)(x.flip(1) if reverse else x, first, weights, *settings)
    return [y, *(each[0] for each in last)]


_recurrent = torch.library.custom_op("nbnn::recurrent", swept, mutates_args=())


@_recurrent.register_fake
def _(x: Tensor, cell: str, hidden: Any, memory: Any, weight_ih: Tensor, weight_hh: Tensor, *rest: Any) -> list[Tensor]:
    states = _first_states(x, cell, None, None, weight_hh)
    return [x.new_empty(*x.shape[:2], states[0].shape[1]), *states]


def layer_by_layer(
    cell: str,
    x: Tensor,
    initial: Sequence[Tensor | None],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """As `torch.lstm` and its like, but a first state of None is zeros."""
    directions, last = 1 + bidirectional, list[Any]()
    count = len(weights) // (layers * directions)
    x = x if batch_first else x.transpose(0, 1)
    for layer in range(layers):
        x, outputs = torch.dropout(x, dropout, training) if layer else x, list[Tensor]()
        for place in range(layer * directions, (layer + 1) * directions):
            own: list[Any] = list(weights[place * count : (place + 1) * count])
            own = [*own[:2], *(own[2:] if has_biases else [None, None, *own[2:]]), None][:5]
            hidden, memory = [*(None if each is None else each[place] for each in initial), None][:2]
            y, *states = _recurrent(x, cell, hidden, memory, *own, bool(outputs))
            outputs.append(y.flip(1) if outputs else y)
            last.append(states)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
    return x if batch_first else x.transpose(0, 1), *map(torch.stack, zip(*last, strict=True))
