"""Copies a network, so that the copy shares no layer or parameter with it."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, TypeVar

from nbnn.graph.node import topological
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import SHAPELESS, Call
from nbnn.runtime.store import Values, present_values
from nbnn.training.run.lineage import sample_of

N = TypeVar("N", bound=Network)

# Listeners, caches and connections to other models, which a new layer starts without.
_NOT_COPIED = ("calls", "changed", "_namer", "_holders", "_edits", "revision", "_wiring", "_predictor")
# It may hold objects of the user's, which need not allow copying.
_SHARED = ("_measures",)


def clone_network(network: N, values: Values) -> N:
    """Parameters that are not in `values` have no value in the copy."""
    roots: list[Layer] = [network]
    layers = topological(roots, _parts)
    calls = [call for layer in layers if layer.wiring is not None for call in layer.wiring.calls]
    calls = list(dict.fromkeys([*(layer.calls[0] for layer in layers if layer.is_input), *calls]))

    # With every link of the graph known to deepcopy beforehand, it neither recurses deeply nor leaves the network.
    copies: dict[int, Any] = {id(layer): type(layer).__new__(type(layer)) for layer in layers}
    copies[id(SHAPELESS)] = SHAPELESS
    for layer in layers:
        for parameter in layer.own_parameters.values():
            copies[id(parameter)] = replace(parameter, value=values.get(parameter), keeper=None)
        for tensor in layer.inputs if isinstance(layer, Network) else ():
            copies[id(tensor)] = copy(tensor)
    for call in calls:
        for tensor in (*call.inputs, *call.outputs):
            copies.setdefault(id(tensor), copy(tensor))
    for call in calls:
        inputs, outputs = (tuple(copies[id(tensor)] for tensor in side) for side in (call.inputs, call.outputs))
        twin = Call(copies[id(call.layer)], inputs, outputs)
        twin.layer.calls.append(twin)
        for tensor in outputs:
            tensor.call = twin

    for layer in layers:
        settings = {key: value for key, value in vars(layer).items() if key not in _NOT_COPIED}
        shared = {key: settings.pop(key) for key in _SHARED if key in settings}
        vars(copies[id(layer)]).update(deepcopy(settings, copies), **shared)
        if isinstance(layer, Network):
            copies[id(layer)]._wiring = None
    clone: N = copies[id(network)]
    for model in (copies[id(layer)] for layer in layers if isinstance(layer, Network)):
        for layer in model.all_layers()[1:]:
            layer.named_by(model)
    return clone


def seed_sample(network: Network) -> bytes:
    """Of the weights that it gets from its seed."""
    fresh = clone_network(network, {})
    fresh.initialize()
    return sample_of(present_values(fresh.all_parameters()).values())


def _parts(layer: Layer) -> list[Layer]:
    """Those in its wiring, and those that it holds without having connected them, as a Sequential may."""
    held = (each for value in vars(layer).values() for each in (value if isinstance(value, list | tuple) else [value]))
    return [*(layer.wiring.layers if layer.wiring else ()), *(each for each in held if isinstance(each, Layer))]
