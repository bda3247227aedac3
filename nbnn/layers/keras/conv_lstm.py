"""Keras's LSTM of maps, whose products are convolutions."""

from collections.abc import Sequence
from typing import Literal

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.layers.activation import activate
from nbnn.layers.imported.entry import Entry


def _conv_lstm(
    x: Node,
    kernel: Node,
    recurrent_kernel: Node,
    bias: Node | None = None,
    *,
    strides: Sequence[int],
    padding: Literal["valid", "same"],
    dilation_rate: Sequence[int],
    activation: str | None,
    recurrent_activation: str | None,
    return_sequences: bool,
    return_state: bool,
    go_backwards: bool,
    data_format: Literal["channels_last"],
    dropout: Literal[0],
    recurrent_dropout: Literal[0],
) -> list[Node]:
    steps = ops.moveaxis(ops.flip(x, 1) if go_backwards else x, 1, 0)
    arriving = ops.conv(ops.reshape(steps, (-1, *x.shape[2:])), kernel, strides, padding, dilation_rate)
    arriving = ops.reshape(arriving if bias is None else arriving + bias, (*steps.shape[:2], *arriving.shape[1:]))

    def turn(output: Node, memory: Node, given: Node) -> list[Node]:
        write, keep, new, read = ops.split(given + ops.conv(output, recurrent_kernel, padding="same"), 4, -1)
        write, keep, read = (activate(gate, recurrent_activation) for gate in (write, keep, read))
        memory = keep * memory + write * activate(new, activation)
        return [read * activate(memory, activation), memory]

    start = ops.zeros((*arriving.shape[1:-1], arriving.shape[-1] // 4))
    outputs, memories = ops.scan(turn, [start, start], [arriving])
    y = ops.moveaxis(outputs, 0, 1) if return_sequences else outputs[-1]
    return [y, outputs[-1], memories[-1]] if return_state else [y]


ENTRIES = {f"ConvLSTM{rank}D": Entry(_conv_lstm, "recurrent") for rank in (1, 2, 3)}
