"""Adapts the layers that have not been adapted yet to the rows that a run is about to train on."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from nbnn.data.arrays import batch_variables
from nbnn.data.batches import Parts
from nbnn.data.checks import checked_by_name
from nbnn.data.dataset import Dataset
from nbnn.data.entries import require
from nbnn.data.lazy_rows import converted
from nbnn.data.tables import gathered_inputs, intake_of, takers_of
from nbnn.errors import DataError
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import BATCH
from nbnn.layers.table.adaptive import Adaptive
from nbnn.layers.table.lookups import Lookup, StringLookup
from nbnn.network.edits.edit import Edit, undo
from nbnn.network.edits.propagation import holders_of
from nbnn.network.network import Network
from nbnn.network.trace import current_trace
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.inference import Inference

_SAMPLED_BYTES = 2**24


def adapt_layers(network: Network, data: Dataset, inference: Callable[[], Inference], undo: ExitStack) -> None:
    """`data` has the training rows alone. `undo` gets the ways back."""
    waiting = [each for each in network.wiring.names if isinstance(each, Adaptive) and not each.is_adapted]
    for layer in sorted(waiting, key=lambda each: not isinstance(each, StringLookup)):
        _adapt(network, layer, _parts(network, layer, data, inference), undo)
    _check_sizes(network)


def _parts(network: Network, layer: Adaptive, data: Dataset, inference: Callable[[], Inference]) -> Iterator[Array]:
    """What reaches the layer. A vocabulary needs all rows of a large file, but statistics need only a sample."""
    why = (f'Adapting "{layer.name}"', "call its adapt first")
    if isinstance(layer, StringLookup):
        for texts in data.checked(partial(_texts, network, layer)).survey(*why):
            yield from texts
        return
    function, most = partial(_arrivals, network, layer), math.inf if isinstance(layer, Lookup) else _SAMPLED_BYTES
    for arrays in data.checked(partial(_inputs, network)).survey(*why, most):
        arrivals = trace_inference(function, nodes := batch_variables(arrays, BATCH))
        if set(arrivals) <= set(nodes):
            yield from (arrays[nodes.index(each)] for each in arrivals)
        else:
            yield from inference().run(function, arrays)


def _texts(network: Network, layer: StringLookup, parts: Parts) -> list[Array]:
    require(found := gathered_inputs(network, parts.x), network.input_names, "input")
    labels = {name: f'the input "{name}"' for name, each in intake_of(network).readers.items() if each is layer}
    return [converted(found[name], partial(layer.tokens_in, label=label)) for name, label in labels.items()]


def _inputs(network: Network, parts: Parts) -> list[Array]:
    """Lookups further on may still lack their vocabularies."""
    require(found := gathered_inputs(network, parts.x), network.input_names, "input")
    return checked_by_name(network, found)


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
