"""Puts arrays that list the features of a flattened map in another order into that of `get_params`."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbnn.errors import ShapeError
from nbnn.formats.torch.feature_order import torch_orders
from nbnn.formats.torch.module_match import is_module_path
from nbnn.formats.weights.data_note import DataNote
from nbnn.formats.weights.nested_heads import listed_channels_first
from nbnn.graph.node import Array
from nbnn.network.array_match import listed
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter

Reading = Mapping[int, Array]
"""By axis of an array: for each of its positions, the one at which the model computes with it."""


class Origin(NamedTuple):
    """What is known of some arrays, besides their names and their note."""

    is_file: bool
    from_torch: Collection[str] = ()
    """Those that are tensors, or share the memory of one."""


class Reordering(NamedTuple):
    parameter: Parameter
    reading: Reading

    def __call__(self, array: Any) -> Any:
        for axis, places in self.reading.items():
            array = array.take(np.argsort(places), axis)
        features = self.parameter.features
        return array if features is None else array.take(features[1], features[0])


def reorderings(network: Network, targets: Mapping[str, str], note: DataNote, origin: Origin) -> dict[str, Reordering]:
    """By the network's name, for the arrays that need one. `targets` has that name for each array to load."""
    named = network.named_parameters()
    owned = {theirs: named[mine].parameter for theirs, mine in targets.items() if mine in named}
    renamed = {name for name in owned if name != targets[name]}
    foreign = {name for name in renamed if is_module_path(name, named[targets[name]].role)}
    has_torch_names = foreign or any(name.endswith("running_mean") for name in renamed)
    suspects = owned.keys() if has_torch_names else owned.keys() & origin.from_torch
    suspects = suspects - foreign if note.is_empty else set()
    readings: dict[str, Reading] = {name: {} for name in note.nested_heads if name in owned}
    if (foreign or suspects) and all(x.has_shape for x in (*network.inputs, *network.outputs)):
        readings |= _from_torch(network, owned, foreign, suspects)
    others = {name: each for name, each in owned.items() if name not in readings}
    if origin.is_file:
        for name, features in listed_channels_first(network, others, note).items():
            readings[name] = dict(filter(None, [note.features.get(name, features)]))
    found = {targets[name]: Reordering(owned[name], reading) for name, reading in readings.items()}
    return {name: each for name, each in found.items() if not _changes_nothing(each)}


def _changes_nothing(reordering: Reordering) -> bool:
    mine, theirs = reordering.parameter.features, list(reordering.reading.items())
    if mine is None or len(theirs) != 1:
        return mine is None and not theirs
    return mine[0] % len(reordering.parameter.shape) == theirs[0][0] and np.array_equal(mine[1], theirs[0][1])


def _from_torch(
    network: Network, parameters: Mapping[str, Parameter], foreign: Collection[str], suspects: Collection[str]
) -> dict[str, Reading]:
    """The `foreign` have PyTorch's names. The `suspects` may have its order, or may have been given the model's."""
    orders = torch_orders(network)
    readings: dict[str, Reading] = {
        name: {each.order[axis]: places for axis, places in orders.places.get(each, {}).items()}
        for name, each in parameters.items()
    }
    for name, parameter in (*((name, parameters[name]) for name in sorted(foreign)), ("the inputs", None)):
        if foreign and (layer := orders.doubts.get(parameter)) is not None:
            raise ShapeError(
                f"PyTorch's maps are channels-first, and nothing tells how its features are ordered at {layer.title} "
                f'"{network.wiring.names.get(layer) or layer.name}". That matters for {name}. The model is unchanged.\n'
                "Spell that step out: give the map the axes that it has in PyTorch, with a Permute before it is "
                "flattened or after it is made. If it has them already, use a Permute that moves nothing."
            )
    if unclear := [
        name
        for name, each in parameters.items()
        if name in suspects and (each in orders.doubts or not _changes_nothing(Reordering(each, readings[name])))
    ]:
        raise ShapeError(
            "These arrays come from PyTorch, which lists the features of a flattened or reshaped map in another order, "
            f"but they do not have its names: {listed(unclear)}. The model is unchanged.\n"
            'Keep names such as "fc.weight", and pair them with names=. If you have reordered the arrays yourself, '
            "pass copies made with np.array, under the model's names."
        )
    return {name: readings[name] for name in foreign}
