"""Adapts the layers that have not been adapted yet to the rows that a run is about to train on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from nbnn.errors import DataError
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import BATCH
from nbnn.layers import editing
from nbnn.layers.network import Network
from nbnn.layers.propagation import holders_of
from nbnn.layers.table.adaptive import Adaptive, arrivals_at
from nbnn.layers.table.lookups import Lookup, StringLookup
from nbnn.runtime.arrays import as_rows, batch_variables, input_arrays
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.inference import Inference
from nbnn.runtime.naming import require
from nbnn.runtime.tables import encoded_input, gathered_inputs, intake_of, takers_of, token_limit

_PART_ELEMENTS = 2**20


def adapt_layers(
    network: Network, x: Any, rows_among: Callable[[int], Array], inference: Callable[[], Inference], undo: ExitStack
) -> None:
    """`rows_among` gives the training rows among so many. `undo` gets the ways back."""
    if waiting := [each for each in network.wiring.names if isinstance(each, Adaptive) and not each.is_adapted]:
        found, readers = gathered_inputs(network, x), intake_of(network).readers
        require(found, network.input_names, "input")
        for layer in (each for each in waiting if isinstance(each, StringLookup)):
            labelled = ((found[name], f'the input "{name}"') for name in readers if readers[name] is layer)
            texts = (as_rows(layer.tokens_in(given, label), 1, label) for given, label in labelled)
            _adapt(network, layer, (each[rows_among(len(each))] for each in texts), undo)
        if others := [each for each in waiting if not isinstance(each, StringLookup)]:
            encoded = {name: encoded_input(network, name, found[name]) for name in network.input_names}
            arrays = input_arrays(encoded, network.input_nodes)
            for each in others:
                _adapt(network, each, _arriving(network, each, arrays, rows_among(len(arrays[0])), inference), undo)
    _check_sizes(network)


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


def _take_back(network: Network, edit: editing.Edit) -> None:
    network._edits = [*network._edits, edit]
    editing.undo(network, discard_training=True)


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
    with arrivals_at(layer) as arrivals:
        network.trace(batch)
    return arrivals


def _check_sizes(network: Network) -> None:
    """The layers behind a lookup were sized before its vocabulary may have been known."""
    for model in (each for each in network.all_layers() if isinstance(each, Network)):
        for call in model.wiring.calls:
            if isinstance(lookup := call.layer, Lookup) and lookup.output_mode == "int":
                for layer in takers_of(model, call.outputs[0]):
                    if (limit := token_limit(layer)) and limit[1] < (size := lookup.vocabulary_size()):
                        raise DataError(
                            f'"{lookup.name}" has {size} tokens, but "{layer.name}" has {limit[0]}={limit[1]}.\n'
                            "Raise that, or give the lookup max_tokens."
                        )
