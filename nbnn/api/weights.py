"""A network's parameters as an MXNet checkpoint."""

from os import PathLike
from typing import Any

from nbnn.errors import DataError, FormatError, ShapeError
from nbnn.formats.mxnet.checkpoint import PREFIXES, bare_names, renamed_for
from nbnn.formats.params import read_params, write_params
from nbnn.layers.network import Network

FilePath = str | PathLike[str]


def save_weights(network: Network, path: FilePath) -> None:
    values, named = network.get_params(), network.named_parameters()
    stored = {
        prefix + name: value
        for kind, prefix in PREFIXES.items()
        for name, value in values.items()
        if named[name].parameter.kind == kind
    }
    write_params(path, stored)


def read_weights(network: Network, path: FilePath) -> dict[str, Any]:
    """The arrays of a file, under the network's names wherever those can be told."""
    return renamed_for(network, bare_names(read_params(path), path))


def load_weights(network: Network, path: FilePath, partial: bool) -> None:
    arrays = read_weights(network, path)
    try:
        network.set_params(arrays, partial=partial)
    except (ShapeError, DataError) as error:
        raise FormatError(f"{path}: {error}") from None
