"""Adapts the layers that have not been adapted yet to the rows that a run is about to train on."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial

from nbnn.data.adaptive import Adaptive, Reader
from nbnn.data.batches import Parts
from nbnn.data.checks import checked_by_name
from nbnn.data.dataset import Dataset
from nbnn.data.entries import require
from nbnn.data.lazy_rows import converted
from nbnn.data.tables import exact_input, gathered_inputs, intake_of, part_of, takers_of, takes_alone
from nbnn.errors import DataError, TrainingError
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array, Node, ancestry, full
from nbnn.layers.table.lookups import Lookup
from nbnn.layers.table.target_scaling import TargetScaling
from nbnn.network.edits.edit import take_back, unlisted
from nbnn.network.id_inputs import Part, uses_in
from nbnn.network.network import Network
from nbnn.network.trace import current_trace
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.inference import Inference
from nbnn.runtime.store import present_values
from nbnn.training.run.scheduler import SCHEDULER

_SAMPLED_BYTES = 2**24


def adapt_layers(network: Network, data: Dataset, inference: Callable[[], Inference], undo: ExitStack) -> None:
    """`data` has the training rows alone. `undo` gets the ways back."""
    adaptive = (each for each in network.wiring.names if isinstance(each, Adaptive))
    waiting = [each for each in adaptive if not each.is_adapted or _is_left_over(each)]
    for layer in sorted(waiting, key=lambda each: not isinstance(each, Reader)):
        _adapt(network, layer, _parts(network, layer, data, inference), undo)
    _check_sizes(network)


def require_adapted(network: Network) -> None:
    """`fit` adapts layers to all its rows. A Module never sees them all, and a user's step hides what reaches them."""
    for layer in network.all_layers():
        lacks_targets = isinstance(layer, TargetScaling) and not layer.knows_targets
        if lacks_targets or (isinstance(layer, Adaptive) and not layer.is_adapted):
            call = f"adapt({'y' if lacks_targets else 'x'})"
            raise TrainingError(f'{layer.title} "{layer.name}" has not seen the data yet. Call its {call} first.')


def _is_left_over(layer: Adaptive) -> bool:
    """Whether it has a vocabulary that came with weights which are gone, as after a reset."""
    if not isinstance(layer, Lookup) or layer._is_given:
        return False
    models = [each for each in layer.holders if isinstance(each, Network)]
    return all(
        not SCHEDULER.touching(each.all_parameters()) and each._would_draw(present_values(each.all_parameters()))
        for each in models
    )


def _parts(network: Network, layer: Adaptive, data: Dataset, inference: Callable[[], Inference]) -> Iterator[Array]:
    """What reaches the layer. A vocabulary needs all rows of a large file, but statistics need only a sample."""
    why = (f'Adapting "{layer.name}"', "call its adapt first", math.inf if layer.needs_vocabulary else _SAMPLED_BYTES)
    arriving = [part for each, part in uses_in(network.wiring) if each is layer]
    direct = [
        each for each in arriving if each and not each.is_cast and (layer.needs_vocabulary or not each.is_rearranged)
    ]
    if len(direct) == len(arriving) and direct:
        for arrays in data.checked(partial(_exact, network, layer, direct)).survey(*why):
            for array, part in zip(arrays, direct, strict=True):
                if not takes_alone(intake_of(network).uses[_name_of(network, part)], part, array.shape):
                    _refuse_rounding(network, layer, part, array)
                yield part_of(array, part)
        return
    function, nodes = partial(_arrivals, network, layer), list(network.input_nodes.values())
    behind = set(ancestry(trace_inference(function, nodes)))
    rounded = [
        part
        for name, x in zip(network.input_names, nodes, strict=True)
        if x in behind
        for part in _rounded(network, name)
    ]
    checked = data.checked(lambda parts: _inputs(network, parts) + _exact(network, layer, rounded, parts))
    for arrays in checked.survey(*why):
        for array, part in zip(arrays[len(nodes) :], rounded, strict=True):
            _refuse_rounding(network, layer, part, array)
        results = inference().run(function, arrays[: len(nodes)])
        for values, real in zip(results[::2], results[1::2], strict=True):
            if real.any():
                yield values if real.all() else values[real][:, None]


def _name_of(network: Network, part: Part) -> str:
    return network.input_names[list(network.inputs).index(part.source)]


def _rounded(network: Network, name: str) -> list[Part]:
    """The parts of an input that go to layers which cannot see them before they are rounded."""
    return [
        part for layer, part in intake_of(network).uses[name] if not isinstance(layer, Adaptive) or part.is_rearranged
    ]


def _exact(network: Network, layer: Adaptive, wanted: Sequence[Part], parts: Parts) -> list[Array]:
    """For each part, its input as exact as it was given."""
    require(found := gathered_inputs(network, parts.x), network.input_names, "input")
    arrays = {}
    for name, x in {_name_of(network, part): part.source for part in wanted}.items():
        read = layer.values_in if intake_of(network).readers.get(name) is layer else partial(exact_input, x)
        arrays[name] = converted(found[name], partial(read, label=f'the input "{name}"'))
    return [arrays[_name_of(network, part)] for part in wanted]


def _refuse_rounding(network: Network, layer: Adaptive, part: Part, array: Array) -> None:
    values = part_of(array, part)
    if (
        part.source.node.dtype == FLOAT32
        and array.dtype.itemsize >= 4
        and array.dtype != FLOAT32
        and layer.minds_rounding(values)
    ):
        raise DataError(
            f'The input "{_name_of(network, part)}" has numbers such as timestamps or large ids, which float32 would '
            f'round before they reach "{layer.name}".\nCall that layer on the Input itself, or on a slice that no '
            "other layer takes. Or subtract a constant from the data first."
        )


def _inputs(network: Network, parts: Parts) -> list[Array]:
    """Lookups further on may still lack their vocabularies."""
    require(found := gathered_inputs(network, parts.x), network.input_names, "input")
    return checked_by_name(network, found)


def _adapt(network: Network, layer: Adaptive, parts: Iterator[Array], undo: ExitStack) -> None:
    if isinstance(layer, Lookup):
        undo.callback(setattr, layer, "_learned", layer._learned)
    for parameter in layer.own_parameters.values():
        undo.callback(setattr, parameter, "value", parameter.value)
    # The edits are part of training, and not the user's to undo.
    with unlisted([layer]) as made, layer.learning() if isinstance(layer, Lookup) else nullcontext():
        layer.adapt_to_parts(parts)
    for edit in made:
        undo.callback(take_back, edit, network)


def _arrivals(network: Network, layer: Adaptive, batch: Sequence[Node]) -> list[Node]:
    """Each input of the layer, followed by its mask."""
    trace, arrivals = current_trace(), list[Node]()
    trace.arrivals[layer] = arrivals
    network.trace(batch)
    return [each for x in arrivals for each in (x, trace.masks.get(x, full(x.shape[:1], True, bool)))]


def _check_sizes(network: Network) -> None:
    """The layers behind a lookup were sized before its vocabulary may have been known."""
    for model in (each for each in network.all_layers() if isinstance(each, Network)):
        for call in model.wiring.calls:
            if isinstance(lookup := call.layer, Lookup) and lookup.output_mode == "int":
                for layer in takers_of(model, call.outputs[0]):
                    if (limit := layer._id_limit) and limit[1] < (size := lookup.vocabulary_size()):
                        raise DataError(
                            f'"{lookup.name}" has {size} tokens, but "{layer.name}" has {limit[0]}={limit[1]}.\n'
                            "Raise that, or give the lookup max_tokens."
                        )
