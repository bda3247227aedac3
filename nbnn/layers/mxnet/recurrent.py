"""The RNN operator: stacked cells, whose weights lie in one flat parameter."""

import math
from itertools import accumulate, product
from typing import Annotated, Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import random
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.functions import relu
from nbnn.graph.movement import broadcast_to, concatenate, reshape, stack
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape, differing_axes, public
from nbnn.layers.mxnet.attributes import Count, Share, Within
from nbnn.layers.mxnet.entry import Entry, Slot
from nbnn.layers.sequence.cells import Cell, GRUCell, LSTMCell
from nbnn.network import initializers
from nbnn.network.trace import current_trace

_CELLS: dict[str, type[Cell]] = {"rnn_relu": Cell, "rnn_tanh": Cell, "gru": GRUCell, "lstm": LSTMCell}


def _rnn(
    data: Node,
    parameters: Slot,
    *states: Node,
    mode: Literal["rnn_relu", "rnn_tanh", "gru", "lstm"],
    state_size: Count,
    num_layers: Annotated[int, Within(1, 1024)],
    bidirectional: bool = False,
    p: Share = 0.0,
    state_outputs: bool = False,
    projection_size: Count | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: Literal[False] = False,
    use_sequence_length: Literal[False] = False,
) -> list[Node]:
    if data.ndim != 3:
        raise ShapeError("needs data of (time, batch, features).")
    directions, width, gates = 1 + bidirectional, projection_size or state_size, _CELLS[mode].gates * state_size
    for state, size in zip(states, (width, state_size), strict=False):
        wanted = (num_layers * directions, data.shape[1], size)
        if state.ndim != 3 or differing_axes([state.shape, wanted]):
            raise ShapeError(f"needs a first state of {public(wanted)}, but got {public(state.shape)}.")

    shapes: dict[tuple[int, str], Shape] = {}
    cells = range(num_layers * directions)
    for cell in cells:
        shapes[cell, "input"] = (gates, data.shape[2] if cell < directions else directions * width)
        shapes[cell, "hidden"] = (gates, width)
        if projection_size:
            shapes[cell, "projection"] = (width, state_size)
    shapes |= dict.fromkeys(product(cells, ("input bias", "hidden bias")), (gates,))
    *starts, total = accumulate(map(math.prod, shapes.values()), initial=0)
    flat = parameters((total,), initializers.Uniform(1 / math.sqrt(state_size)))
    weights = {
        key: reshape(flat[start : start + math.prod(shape)], shape)
        for (key, shape), start in zip(shapes.items(), starts, strict=True)
    }
    limits = None if lstm_state_clip_min is None else (lstm_state_clip_min, lstm_state_clip_max)

    def sweep(x: Node, cell: int) -> tuple[Node, list[Node]]:
        settings: dict[str, Any] = {"activation": relu} if mode == "rnn_relu" else {}
        if mode == "lstm":
            settings = {"limits": limits, "projection": weights[cell, "projection"].T if projection_size else None}
        biases = [weights[cell, "input bias"], weights[cell, "hidden bias"]]
        made = _CELLS[mode](weights[cell, "input"].T, weights[cell, "hidden"].T, biases, **settings)
        # A state's batch may be fixed where that of the data is not known yet.
        initial = [broadcast_to(each[cell].astype(FLOAT32), (x.shape[1], each.shape[2])) for each in states]
        return made.sweep(x, initial, reverse=cell % directions == 1)

    trace, last_states = current_trace(), []
    for layer in range(num_layers):
        if layer and p and trace.training:
            data = random.dropout(trace.next_key(), data, p, data.shape)
        sweeps = [sweep(data, layer * directions + direction) for direction in range(directions)]
        data = concatenate([outputs for outputs, _ in sweeps], 2)
        last_states += [state for _, state in sweeps]
    return [data, *map(stack, zip(*last_states, strict=True))] if state_outputs else [data]


def _states(a: Any) -> list[str]:
    return ["state", "state_cell"] if a.mode == "lstm" else ["state"]


def _problem(a: Any) -> str | None:
    if a.mode != "lstm" and (a.projection_size or a.lstm_state_clip_min is not None):
        return "needs mode=lstm for projection_size and lstm_state_clip_min"
    if (a.lstm_state_clip_min is None) != (a.lstm_state_clip_max is None):
        return "needs both of lstm_state_clip_min and lstm_state_clip_max, or neither"
    return "needs p below 1" if a.p == 1 else None


ENTRIES = {
    "RNN": Entry(
        _rnn,
        "dense",
        lambda a: ["data", "parameters", *_states(a)],
        lambda a: 1 + a.state_outputs * len(_states(a)),
        _problem,
    )
}
