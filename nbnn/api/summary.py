"""A network as a table of text."""

import math

from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Call

_HEADINGS = ("layer", "type", "output shape", "parameters", "connected to")


def summary_of(network: Network) -> str:
    wiring = network.wiring
    calls = [*(x.call for x in network.inputs if x.layer.is_input), *wiring.calls]
    rows, counted = [_HEADINGS], set[Layer]()
    for call in calls:
        size = f"{call.layer.count_params():,}" if call.layer.knows_its_size else "?"
        count = "shared" if call.layer in counted else size
        counted.add(call.layer)
        sources = ", ".join(map(wiring.name_of, call.inputs))
        rows.append((wiring.names[call.layer], call.layer.title, _output_shapes(call), count, sources))
    rows += [(each.name, type(each).__name__, "?", "?", "") for each in network.layers if each not in counted]

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<><", widths, strict=True)).rstrip()
        for row in rows
    ]
    rule = "-" * max(map(len, lines))
    trainable = sum(math.prod(parameter.shape) for parameter in network.learned_parameters())
    totals = f"{network.count_params():,} parameters, of which {trainable:,} are trainable"
    return "\n".join([f'{type(network).__name__} "{network.name}"', lines[0], rule, *lines[1:], rule, totals])


def _output_shapes(call: Call) -> str:
    return ", ".join(str(y.shape) for y in call.outputs)
