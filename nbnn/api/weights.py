"""A network's parameters in a file: saving them, trying them for fit, loading them, and taking a load back."""

import weakref
from pathlib import Path
from typing import Any, NamedTuple

from nbnn.api.weight_assignment import Names, preview_shapes, set_arrays
from nbnn.api.weight_assignment import Preview as Preview
from nbnn.errors import DataError, FormatError, ShapeError, TrainingError
from nbnn.formats.atomic import FilePath
from nbnn.formats.mxnet.binary import with_signs_for_words, with_unpacked_shapes
from nbnn.formats.mxnet.checkpoint import PREFIXES, bare_names
from nbnn.formats.params import write_params
from nbnn.formats.weights.weight_files import read_arrays, read_shapes, write_safetensors
from nbnn.graph.node import Array
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter, settle


class _Load(NamedTuple):
    before: dict[Parameter, Array | None]
    after: dict[Parameter, weakref.ref[Array] | None]


# Kept beside the networks, so that no clone or snapshot carries a second set of weights.
_LAST_LOADS: weakref.WeakKeyDictionary[Network, _Load] = weakref.WeakKeyDictionary()


def save_weights(network: Network, path: FilePath) -> None:
    suffix = Path(path).suffix.lower()
    if suffix == ".nbnn":
        raise ValueError(f"A .nbnn file holds the whole model. Write {path} with model.save.")
    values, named = network.get_params(), network.named_parameters()
    if suffix == ".safetensors":
        write_safetensors(path, values)
        return
    stored = {
        prefix + name: value
        for kind, prefix in PREFIXES.items()
        for name, value in values.items()
        if named[name].parameter.kind == kind
    }
    write_params(path, stored)


def read_weights(path: FilePath) -> dict[str, Any]:
    return bare_names(read_arrays(path), path)


def preview_weights(network: Network, path: FilePath, names: Names = None) -> Preview:
    return preview_shapes(network, with_unpacked_shapes(network, bare_names(read_shapes(path), path)), names)


def load_weights(network: Network, path: FilePath, partial: bool, names: Names = None) -> None:
    arrays = with_signs_for_words(network, read_weights(path))
    settle(network.all_parameters(), write=True)
    before = {parameter: parameter.value for parameter in network.all_parameters()}
    try:
        set_arrays(network, arrays, partial, names)
    except (ShapeError, DataError) as error:
        raise FormatError(f"{path}: {error}") from None
    after = {each: None if each.value is None else weakref.ref(each.value) for each in network.all_parameters()}
    _LAST_LOADS[network] = _Load(before, after)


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
    for parameter in load.after:
        parameter.value = load.before.get(parameter)
    del _LAST_LOADS[network]
