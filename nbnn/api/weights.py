"""A network's parameters as an MXNet checkpoint."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from nbnn.errors import DataError, FormatError, ShapeError
from nbnn.formats.params import read_params, write_params
from nbnn.layers.network import Network

FilePath = str | PathLike[str]

_PREFIXES = {"learned": "arg:", "state": "aux:"}


def save_weights(network: Network, path: FilePath) -> None:
    values, named = network.get_params(), network.named_parameters()
    stored = {
        prefix + name: value
        for kind, prefix in _PREFIXES.items()
        for name, value in values.items()
        if named[name].parameter.kind == kind
    }
    write_params(path, stored)


def load_weights(network: Network, path: FilePath, partial: bool) -> None:
    stored = read_params(path)
    if stored and not isinstance(stored, Mapping):
        raise FormatError(f"{path} holds arrays without names, which cannot be matched with the model's parameters.")
    arrays: dict[str, Any] = {}
    for key, array in stored.items() if isinstance(stored, Mapping) else ():
        name = key[4:] if key.startswith(tuple(_PREFIXES.values())) else key
        if name in arrays:
            raise FormatError(f'{path} holds "{name}" twice, under different prefixes. The model is unchanged.')
        arrays[name] = array
    try:
        network.set_params(arrays, partial=partial)
    except (ShapeError, DataError) as error:
        raise FormatError(f"{path}: {error}") from None
