"""Puts arrays that list the features of a flattened map in another order into that of `get_params`."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbnn.errors import ShapeError
from nbnn.formats.torch.feature_order import torch_orders
from nbnn.formats.torch.module_match import is_module_path
from nbnn.formats.weights.data_note import DataNote, Dependents
from nbnn.graph.node import Array
from nbnn.network.array_match import listed
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter

Reading = Mapping[int, Array]
"""By axis of an array: for each of its positions, the one at which the model computes with it."""


class Reordering(NamedTuple):
    parameter: Parameter
    reading: Reading

    def __call__(self, array: Any) -> Any:
        for axis, places in self.reading.items():
            array = array.take(np.argsort(places), axis)
        features = self.parameter.features
        return array if features is None else array.take(features[1], features[0])


def reorderings(
    network: Network, targets: Mapping[str, str], note: DataNote, file_names: Collection[str] | None
) -> dict[str, Reordering]:
    """By the network's name, for the arrays that need one. `targets` has that name for each array to load.

    `file_names` are those of all arrays of a file, as the network would call them, and None for a dict.
    """
    named = network.named_parameters()
    owned = {theirs: named[mine] for theirs, mine in targets.items() if mine in named}
    foreign = {name for name, each in owned.items() if name != targets[name] and is_module_path(name, each.role)}
    readings: dict[str, Reading] = {name: {} for name in note.nested_heads if name in owned}
    if foreign and all(x.has_shape for x in (*network.inputs, *network.outputs)):
        readings |= _from_torch(network, {name: owned[name].parameter for name in foreign})
    heads = Dependents(network).nested_heads
    unknown = [name for name in owned if targets[name] in heads and name not in readings and name not in foreign]
    readings |= {name: dict(filter(None, [note.features[name]])) for name in unknown if name in note.features}
    if file_names is not None and (unknown := [targets[name] for name in unknown if name not in readings]):
        _refuse_unless_for_the_head_alone(network, unknown, file_names)
    found = {targets[name]: Reordering(owned[name].parameter, reading) for name, reading in readings.items()}
    return {name: each for name, each in found.items() if not _changes_nothing(each)}


def _changes_nothing(reordering: Reordering) -> bool:
    mine, theirs = reordering.parameter.features, list(reordering.reading.items())
    if mine is None or len(theirs) != 1:
        return mine is None and not theirs
    return mine[0] % len(reordering.parameter.shape) == theirs[0][0] and np.array_equal(mine[1], theirs[0][1])


def _from_torch(network: Network, parameters: Mapping[str, Parameter]) -> dict[str, Reading]:
    orders = torch_orders(network)
    for name, parameter in (*parameters.items(), ("the inputs", None)):
        if (layer := orders.doubts.get(parameter)) is not None:
            raise ShapeError(
                f"PyTorch's maps are channels-first, and nothing tells how its features are ordered at {layer.title} "
                f'"{network.wiring.names.get(layer) or layer.name}". That matters for {name}. The model is unchanged.\n'
                "Spell that step out: give the map the axes that it has in PyTorch, with a Permute before it is "
                "flattened or after it is made. If it has them already, use a Permute that moves nothing."
            )
    return {
        name: {each.order[axis]: places for axis, places in orders.places.get(each, {}).items()}
        for name, each in parameters.items()
    }


def _refuse_unless_for_the_head_alone(network: Network, unknown: list[str], file_names: Collection[str]) -> None:
    """A model with the Flatten and the head's layers in one piece lists the same names in another order."""
    named = network.named_parameters()
    layer = named[unknown[0]].layer
    heads = (each for each in network.all_layers()[1:] if each.wiring and layer in each.wiring.names)
    for head in heads:
        inside = {name for name, each in named.items() if each.layer in head.all_layers()}
        if inside.issuperset(file_names) and len(inside) < len(named):
            return
    raise ShapeError(
        "A nested model with an Input of its own takes a flattened map, and the file does not say whether it lists "
        f"that map's features channels-first or as they arrive: {listed(unknown)}. The model is unchanged.\n"
        "Channels-first is the order of MXNet, and of a head without an Input: for that, remove the head's Input. "
        "For the other order, use model.set_params(nbnn.read_params(path)), or load into the head itself."
    )
