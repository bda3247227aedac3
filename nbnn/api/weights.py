"""A network's parameters in a file: saving them, trying them for fit, loading them, and taking a load back."""

import weakref
from pathlib import Path
from typing import Any, NamedTuple

from nbnn.api.weight_assignment import Settings, configure_unlisted, preview_shapes, set_arrays
from nbnn.errors import DataError, FormatError, ShapeError, TrainingError
from nbnn.formats.atomic import FilePath
from nbnn.formats.faults import faults_of
from nbnn.formats.mxnet.binary import with_signs_for_words, with_unpacked_shapes
from nbnn.formats.mxnet.checkpoint import PREFIXES, bare_names
from nbnn.formats.params import write_params
from nbnn.formats.weights.data_note import differing, note_for_file
from nbnn.formats.weights.noted_arrays import note_in, with_note
from nbnn.formats.weights.preview import Names as Names
from nbnn.formats.weights.preview import Preview as Preview
from nbnn.formats.weights.weight_files import read_arrays, read_shapes, write_safetensors
from nbnn.graph.node import Array
from nbnn.network.data_names import layers_with_names
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter, settle


class _Load(NamedTuple):
    before: dict[tuple[Layer, str], Array | None]
    """By layer and role, since another vocabulary may have replaced the parameter itself."""
    after: dict[Parameter, weakref.ref[Array] | None]
    settings: Settings
    data_names: weakref.WeakKeyDictionary[Layer, Any]
    """The network is among these layers, and must not be kept alive."""


# Kept beside the networks, so that no clone or snapshot carries a second set of weights.
_LAST_LOADS: weakref.WeakKeyDictionary[Network, _Load] = weakref.WeakKeyDictionary()


def save_weights(network: Network, path: FilePath) -> None:
    suffix = Path(path).suffix.lower()
    if suffix == ".nbnn":
        raise ValueError(f"A .nbnn file holds the whole model. Write {path} with model.save.")
    values, named = with_note(network.get_params(), note_for_file(network)), network.named_parameters()
    if suffix == ".safetensors":
        write_safetensors(path, values)
        return
    stored = {
        prefix + name: value
        for kind, prefix in PREFIXES.items()
        for name, value in values.items()
        if named[name].parameter.kind == kind
    }
    write_params(path, with_note(stored, note_in(values)))


def read_weights(path: FilePath) -> dict[str, Any]:
    return bare_names(read_arrays(path), path)


def preview_weights(network: Network, path: FilePath, names: Names = None) -> Preview:
    shapes = bare_names(read_shapes(path), path)
    shapes.update(with_unpacked_shapes(network, shapes))
    with faults_of(str(path)):
        return preview_shapes(network, shapes, names)


def load_weights(network: Network, path: FilePath, partial: bool, names: Names = None) -> None:
    arrays = read_weights(path)
    arrays.update(with_signs_for_words(network, arrays))
    settle(network.all_parameters(), write=True)
    before = {key: parameter.value for key, parameter in _by_role(network).items()}
    data_names = weakref.WeakKeyDictionary({layer: layer.data_names for layer in layers_with_names(network)})
    from_data = ((layer, (*layer.data_settings, *layer.state_settings)) for layer in network.all_layers())
    settings = {layer: {name: getattr(layer, name) for name in own} for layer, own in from_data if own}
    try:
        set_arrays(network, arrays, partial, names, from_file=True)
    except (ShapeError, DataError, FormatError) as error:
        raise FormatError(f"{path}: {error}") from None
    after = {each: None if each.value is None else weakref.ref(each.value) for each in network.all_parameters()}
    _LAST_LOADS[network] = _Load(before, after, differing(settings), data_names)


def _by_role(network: Network) -> dict[tuple[Layer, str], Parameter]:
    return {(layer, role): each for layer in network.all_layers() for role, each in layer.own_parameters.items()}


def can_undo_load(network: Network) -> bool:
    """Whether there is a load, and its values are all still in place. It does not wait."""
    load = _LAST_LOADS.get(network)
    return (
        load is not None
        and load.after.keys() == set(network.all_parameters())
        and all(loaded is None or loaded() is each.latest for each, loaded in load.after.items())
    )


def undo_load(network: Network, discard_training: bool) -> None:
    settle(network.all_parameters(), write=True)
    load = _LAST_LOADS.get(network)
    if load is None:
        raise ValueError(f'"{network.name}" has no load to undo.')
    if load.after.keys() != set(network.all_parameters()):
        raise ValueError(f'The layers of "{network.name}" have changed since the load, so it cannot be undone.')
    if not (discard_training or can_undo_load(network)):
        raise TrainingError(
            f'The weights of "{network.name}" have changed since the load.\n'
            "To go back all the same, pass discard_training=True."
        )
    configure_unlisted(load.settings)
    for key, parameter in _by_role(network).items():
        parameter.value = load.before.get(key)
    for layer, names in load.data_names.items():
        layer.data_names = names
    del _LAST_LOADS[network]
