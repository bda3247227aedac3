"""The names under which a checkpoint stores a network's parameters."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.layers.matching import listed
from nbnn.layers.network import Network
from nbnn.layers.renaming import match_names

PREFIXES = {"learned": "arg:", "state": "aux:"}

_log = logging.getLogger("nbnn")


def bare_names(stored: Any, source: object) -> dict[str, Any]:
    """What `read_params` gave, without `arg:` and `aux:`."""
    if stored and not isinstance(stored, Mapping):
        raise FormatError(f"{source} holds arrays without names, which cannot be matched with the model's parameters.")
    arrays: dict[str, Any] = {}
    for key, array in stored.items() if stored else ():
        name = key[4:] if key.startswith(tuple(PREFIXES.values())) else key
        if name in arrays:
            raise FormatError(f'{source} holds "{name}" twice, under different prefixes. The model is unchanged.')
        arrays[name] = array
    return arrays


def renamed_for(network: Network, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays under the network's names, where a block prefix or a dotted path hides those."""
    matches = match_names(network.parameter_shapes(), {name: np.shape(array) for name, array in arrays.items()})
    if matches:
        _log.warning("Matched by other names: %s", listed([f"{theirs} -> {mine}" for theirs, mine in matches.items()]))
    return {matches.get(name, name): array for name, array in arrays.items()}
