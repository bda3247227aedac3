"""The names under which a checkpoint stores a network's parameters."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.binary import with_signs_for_words
from nbnn.formats.weights.name_match import Shapes, match_names
from nbnn.formats.weights.noted_arrays import note_in, with_note
from nbnn.formats.weights.order_match import Evidence
from nbnn.network.array_match import listed
from nbnn.network.network import Network

PREFIXES = {"learned": "arg:", "state": "aux:"}

_log = logging.getLogger("nbnn")


def bare_name(key: str) -> str:
    return key[4:] if key.startswith(tuple(PREFIXES.values())) else key


def is_checkpoint(stored: Mapping[str, Any]) -> bool:
    """Whether the names are those that `read_params` gives, and not those of `get_params`."""
    return any(bare_name(key) != key for key in stored)


def bare_names(stored: Any, source: object) -> dict[str, Any]:
    """What `read_params` gave, without `arg:` and `aux:`."""
    if stored and not isinstance(stored, Mapping):
        raise FormatError(f"{source} holds arrays without names, which cannot be matched with the model's parameters.")
    arrays: dict[str, Any] = {}
    for key, array in stored.items() if stored else ():
        name = bare_name(key)
        if name in arrays:
            raise FormatError(f'{source} holds "{name}" twice, under different prefixes. The model is unchanged.')
        arrays[name] = array
    return with_note(arrays, note_in(stored))


def renames_for(network: Network, stored: Shapes, *, by_spelling_only: bool = False) -> dict[str, str]:
    """The network's name for each stored name that is not the network's, where that can be told."""
    calls = [call for layer in network.all_layers() if layer.wiring for call in layer.wiring.calls]
    evidence = Evidence(
        has_counters=all(each.layer.given_name for each in network.named_parameters().values()),
        is_chain=len(network.outputs) == 1 and all(len(call.inputs) == 1 for call in calls),
    )
    return match_names(network.parameter_shapes(), stored, evidence, by_spelling_only=by_spelling_only)


def targets_in(network: Network, arrays: Mapping[str, Any], *, by_spelling_only: bool = False) -> dict[str, str]:
    """The network's name for each array, where a block prefix or a dotted path hides it, and else the array's own."""
    stored = {name: np.shape(array) for name, array in arrays.items()}
    matches = renames_for(network, stored, by_spelling_only=by_spelling_only)
    if matches:
        _log.warning("Matched by other names: %s", listed([f"{theirs} -> {mine}" for theirs, mine in matches.items()]))
    return {name: matches.get(name, name) for name in arrays}


def renamed_for(network: Network, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays under the network's names. Words become signs."""
    arrays = with_signs_for_words(network, arrays)
    return {mine: arrays[theirs] for theirs, mine in targets_in(network, arrays).items()}
