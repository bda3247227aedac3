"""Adapts the layers that have not been adapted yet to the rows that a run is about to train on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from nbnn.data import on_disk, row_orders
from nbnn.data.arrays import as_rows, batch_variables, input_arrays
from nbnn.data.checks import checked_inputs
from nbnn.data.entries import require
from nbnn.data.sources import Source
from nbnn.data.tables import encoded_input, gathered_inputs, intake_of, takers_of
from nbnn.errors import DataError
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import BATCH
from nbnn.layers.table.adaptive import Adaptive
from nbnn.layers.table.lookups import Lookup, StringLookup
from nbnn.layers.table.normalization import Normalization
from nbnn.network.edits.edit import Edit, undo
from nbnn.network.edits.propagation import holders_of
from nbnn.network.network import Network
from nbnn.network.trace import current_trace
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.inference import Inference

_PART_ELEMENTS = 2**20
_SAMPLED_BYTES, _LEAST_SAMPLED_ROWS = 2**24, 256


def adapt_layers(
    network: Network,
    x: Any,
    rows_among: Callable[[int], Array],
    inference: Callable[[], Inference],
    undo: ExitStack,
    steps: int | None = None,
) -> None:
    """`rows_among` gives the training rows among so many. `undo` gets the ways back. `steps` limits a source's pass."""
    if waiting := [each for each in network.wiring.names if isinstance(each, Adaptive) and not each.is_adapted]:
        for layer in sorted(waiting, key=lambda each: not isinstance(each, StringLookup)):
            parts: Iterator[Array]
            if isinstance(x, Source):
                batches = x.survey(steps, f'Adapting "{layer.name}"', "call its adapt first")
                parts = (part for each in batches for part in _parts(network, layer, each.x, np.arange, inference))
            else:
                parts = _parts(network, layer, x, rows_among, inference)
            _adapt(network, layer, parts, undo)
    _check_sizes(network)


def _parts(
    network: Network, layer: Adaptive, x: Any, rows_among: Callable[[int], Array], inference: Callable[[], Inference]
) -> Iterator[Array]:
    """A vocabulary needs all rows of a large file, but statistics need only a sample."""
    found, readers = gathered_inputs(network, x), intake_of(network).readers
    require(found, network.input_names, "input")
    if isinstance(layer, StringLookup):
        for name in (name for name in readers if readers[name] is layer):
            label = f'the input "{name}"'
            texts = on_disk.converted(found[name], partial(_tokens, layer, label))
            yield from (texts[rows] for rows in on_disk.parts_of(rows_among(len(texts)), [texts]))
        return
    if on_disk.holds_large(x):
        arrays = checked_inputs(network, x)
    else:
        encoded = {name: encoded_input(network, name, found[name]) for name in network.input_names}
        arrays = input_arrays(encoded, network.input_nodes)
    rows = rows_among(len(arrays[0]))
    if any(map(on_disk.is_lazy, arrays)) and isinstance(layer, Normalization):
        rows = row_orders.spread(rows, max(_SAMPLED_BYTES // on_disk.row_bytes(arrays), _LEAST_SAMPLED_ROWS))
    yield from _arriving(network, layer, arrays, rows, inference)


def _tokens(layer: StringLookup, label: str, given: Any) -> Array:
    return as_rows(layer.tokens_in(given, label), 1, label)


def _adapt(network: Network, layer: Adaptive, parts: Iterator[Array], undo: ExitStack) -> None:
    for parameter in layer.own_parameters.values():
        undo.callback(setattr, parameter, "value", parameter.value)
    edits = {model: model._edits for model in holders_of([layer])}
    layer.adapt_to_parts(parts)
    if isinstance(layer, Lookup):
        undo.callback(_take_back, network, network._edits[-1])
        # It is part of training, and no edit of the user's to undo.
        for model, earlier in edits.items():
            model._edits = earlier


def _take_back(network: Network, edit: Edit) -> None:
    network._edits = [*network._edits, edit]
    undo(network, discard_training=True)


def _arriving(
    network: Network, layer: Adaptive, arrays: Sequence[Array], rows: Array, inference: Callable[[], Inference]
) -> Iterator[Array]:
    """The layer's inputs for those rows, a part at a time."""
    function, nodes = partial(_arrivals, network, layer), batch_variables(arrays, BATCH)
    arrivals = trace_inference(function, nodes)
    size = max(_PART_ELEMENTS // sum(array[:1].size or 1 for array in arrays), 1)
    for start in range(0, len(rows), size):
        part = [np.asarray(array[rows[start : start + size]]) for array in arrays]
        if set(arrivals) <= set(nodes):
            yield from (part[nodes.index(each)] for each in arrivals)
        else:
            yield from inference().run(function, part)


def _arrivals(network: Network, layer: Adaptive, batch: Sequence[Node]) -> list[Node]:
    arrivals = current_trace().arrivals[layer] = []
    network.trace(batch)
    return arrivals


def _check_sizes(network: Network) -> None:
    """The layers behind a lookup were sized before its vocabulary may have been known."""
    for model in (each for each in network.all_layers() if isinstance(each, Network)):
        for call in model.wiring.calls:
            if isinstance(lookup := call.layer, Lookup) and lookup.output_mode == "int":
                for layer in takers_of(model, call.outputs[0]):
                    if (limit := layer.id_limit) and limit[1] < (size := lookup.vocabulary_size()):
                        raise DataError(
                            f'"{lookup.name}" has {size} tokens, but "{layer.name}" has {limit[0]}={limit[1]}.\n'
                            "Raise that, or give the lookup max_tokens."
                        )
