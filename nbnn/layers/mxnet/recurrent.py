"""The RNN operator, unrolled over the length of its input."""

import math
from collections.abc import Sequence
from itertools import accumulate, product
from typing import Annotated, Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import random
from nbnn.graph.elementwise import clip, tanh
from nbnn.graph.functions import relu, sigmoid
from nbnn.graph.movement import broadcast_to, concatenate, reshape, stack
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape, differing_axes, is_known, public
from nbnn.layers import initializers
from nbnn.layers.mxnet.attributes import Count, Share, Within
from nbnn.layers.mxnet.entry import Entry, Slot
from nbnn.layers.tracing import current_trace

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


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
    directions, width, gates = 1 + bidirectional, projection_size or state_size, _GATES[mode] * state_size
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
        arriving = x @ weights[cell, "input"].T + weights[cell, "input bias"]
        state, outputs = [each[cell] for each in states], []
        order = -1 if cell % directions else 1
        # Until the length is known only shapes matter, and one step gives them.
        for time in range(x.shape[0] if is_known(x.shape[0]) else 1)[::order]:
            recurring = state[0] @ weights[cell, "hidden"].T + weights[cell, "hidden bias"]
            state = _step(mode, arriving[time], recurring, state, limits)
            if projection_size:
                state[0] = state[0] @ weights[cell, "projection"].T
            outputs.append(state[0])
        return broadcast_to(stack(outputs[::order]), (*x.shape[:2], width)), state

    trace, last_states = current_trace(), []
    for layer in range(num_layers):
        if layer and p and trace.training:
            data = random.dropout(trace.next_key(), data, p, data.shape)
        sweeps = [sweep(data, layer * directions + direction) for direction in range(directions)]
        data = concatenate([outputs for outputs, _ in sweeps], 2)
        last_states += [state for _, state in sweeps]
    return [data, *map(stack, zip(*last_states, strict=True))] if state_outputs else [data]


def _step(mode: str, arriving: Node, recurring: Node, state: Sequence[Node], limits: Any) -> list[Node]:
    def gates(x: Node) -> list[Node]:
        size = x.shape[1] // _GATES[mode]
        return [x[:, start : start + size] for start in range(0, x.shape[1], size)]

    if mode == "gru":
        (reset, keep, new), (old_reset, old_keep, old_new) = gates(arriving), gates(recurring)
        kept, candidate = sigmoid(keep + old_keep), tanh(new + sigmoid(reset + old_reset) * old_new)
        return [candidate + kept * (state[0] - candidate)]
    if mode == "lstm":
        write, keep, new, read = gates(arriving + recurring)
        memory = sigmoid(keep) * state[1] + sigmoid(write) * tanh(new)
        memory = memory if limits is None else clip(memory, *limits)
        return [sigmoid(read) * tanh(memory), memory]
    return [relu(arriving + recurring) if mode == "rnn_relu" else tanh(arriving + recurring)]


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
