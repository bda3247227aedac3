"""The `.nbnn` file: safetensors of the parameters, whose metadata holds the version, the graph and a checksum."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.atomic import FilePath
from nbnn.formats.file_objects import File, written
from nbnn.formats.native.checksum import Checksum
from nbnn.formats.native.config.catalogue import VERSION, Keys, ModelKinds
from nbnn.formats.native.config.reader import Reading, check_version, read_config
from nbnn.formats.native.config.values import CONSTANTS, parse
from nbnn.formats.native.config.writer import write_config
from nbnn.formats.weights import safetensors_reader
from nbnn.formats.weights.safetensors_writer import Stored, write_arrays
from nbnn.graph.node import Array
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter, Unshared
from nbnn.version import __version__

_PRIVATE = "private/"


class Contents(NamedTuple):
    config: Any
    arrays: dict[str, Array]


def is_safetensors(start: bytes) -> bool:
    """From its first nine bytes: the length of the header, which JSON text cannot start like, and then the header."""
    return start[4:9] == b"\0\0\0\0{"


def holds_model(metadata: Mapping[str, str] | None) -> bool:
    """Whether a safetensors file is a `.nbnn` file."""
    return "nbnn.graph" in (metadata or {})


def is_parameter_key(key: str) -> bool:
    return not key.startswith((_PRIVATE, CONSTANTS))


def write_model(path: File, network: Network, kinds: ModelKinds) -> None:
    """The parameters must have their values."""
    keys = keys_of(network)
    named = parameters_by_key(keys)
    constants: dict[str, Array] = {}
    config = write_config(network, kinds, constants, keys) | {"written_by": f"nbnn {__version__}"}
    graph = json.dumps(config, separators=(",", ":"), allow_nan=False)
    if len(graph) > limits.GRAPH_BYTES:
        raise FormatError(f"its graph takes {len(graph):,} bytes, and a file has room for {limits.GRAPH_BYTES:,}.")
    if set(network.all_parameters()) - set(named.values()):
        raise FormatError("its parameters have no names yet. Start the model with nbnn.Input(shape).")
    arrays = {key: Stored.of(each) for key, each in constants.items()}
    for key, parameter in named.items():
        arrays[key] = Stored(
            parameter.shape, parameter.dtype, partial(parameter.to_public, np.asarray(parameter.value), may_share=True)
        )
    write_checked(path, {"nbnn.version": str(VERSION), "nbnn.graph": graph}, graph, arrays)


def write_checked(path: File, metadata: dict[str, str], document: str, arrays: Mapping[str, Stored]) -> None:
    """With a checksum of the arrays and of `document`, which is one of the values of `metadata`."""
    with written(path) as file:
        write_arrays(file, arrays, metadata, Checksum(document))


def network_from_bytes(contents: bytes, kinds: ModelKinds) -> Network:
    config, arrays = read_contents(contents)
    reading = read_config(config, kinds, arrays)
    restore_values(reading, arrays)
    return reading.network


def read_contents(path: FilePath | bytes) -> Contents:
    """The config and all arrays, once the checksum has been found to hold."""
    return read_checked(path, "nbnn.version", "nbnn.graph", "model", check_version)


def read_checked(
    path: FilePath | bytes, version_key: str, document_key: str, kind: str, check: Callable[[Any], None]
) -> Contents:
    """The JSON document and the arrays of a file from `write_checked`. `check` is first given its version."""
    with safetensors_reader.opened(path) as file:
        metadata = file.metadata
        if missing := [key for key in (version_key, document_key, "nbnn.checksum") if key not in metadata]:
            raise FormatError(f'it is a safetensors file without "{missing[0]}", so it holds no nbnn {kind}.')
        check(parse(metadata[version_key]))
        arrays = file.read_checked(document_key)
    return Contents(parse(metadata[document_key]), arrays)


def parameters_read(reading: Reading) -> dict[str, Parameter]:
    """By the keys that the graph gave them."""
    for layer in reading.network.all_layers():
        if (listed := reading.keys.get(layer, {}).keys()) != layer.own_parameters.keys():
            raise FormatError(f'"{layer.name}" needs keys for {list(layer.own_parameters)}, but has {list(listed)}.')
    owners = [layer for layer in reading.network.all_layers() if layer.own_parameters]
    return parameters_by_key({layer: reading.keys[layer] for layer in owners})


def restore_values(reading: Reading, arrays: dict[str, Array]) -> None:
    """Move the arrays into the parameters of a network that was just made from the same file."""
    named = parameters_read(reading)
    if missing := [key for key in named if key not in arrays]:
        raise FormatError(f'it lacks "{missing[0]}", which its graph needs.')
    for key in [key for key in arrays if not key.startswith(CONSTANTS) or key in named]:
        array = arrays.pop(key)
        if key not in named:
            raise FormatError(f'it holds "{key}", which is no parameter of its graph.')
        if (array.shape, array.dtype) != (named[key].shape, named[key].dtype):
            raise FormatError(f'its "{key}" is {array.dtype} {array.shape}, and the graph needs {named[key].shape}.')
        named[key].value = named[key].from_public(array.view(Unshared))


def keys_of(network: Network) -> dict[Layer, dict[str, str]]:
    """By layer and role. The graph stores them, so that reading does not depend on how layers are named."""
    keys: dict[Layer, dict[str, str]] = {}
    for key, (layer, role, _) in network.named_parameters().items():
        keys.setdefault(layer, {})[role] = key
    for layer, name in network.wiring.names.items():
        for role in (role for role, each in layer.own_parameters.items() if each.kind == "private"):
            keys.setdefault(layer, {})[role] = f"{_PRIVATE}{name}/{role}"
    return keys


def parameters_by_key(keys: Keys) -> dict[str, Parameter]:
    return {key: layer.own_parameters[role] for layer, by_role in keys.items() for role, key in by_role.items()}
