"""From a symbol and its checkpoint to a network."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbnn.errors import DataError, FormatError, ShapeError
from nbnn.formats import limits
from nbnn.formats.faults import blamed_on_file
from nbnn.formats.mxnet.binary import mark_binary_layers
from nbnn.formats.mxnet.checkpoint import bare_names, renamed_for
from nbnn.formats.mxnet.connections import Wirer
from nbnn.formats.mxnet.symbol import Port, read_heads
from nbnn.formats.mxnet.variables import Variables
from nbnn.memory import rationed
from nbnn.network.array_match import listed
from nbnn.network.late_shapes import GivenShape, checked_shapes, complete, refuse_unknown_names
from nbnn.network.network import Network

_log = logging.getLogger("nbnn")


def network_from_symbol(
    document: Any,
    source: str,
    arrays: Mapping[str, Any] | Sequence[Any] | None = None,
    input_shapes: Mapping[str, GivenShape] | None = None,
) -> Network:
    """`document` is the parsed JSON of the file `source`, and `arrays` is what `read_params` gave.

    `input_shapes` is by name and includes the batch. Without it, or with an unknown operator, the network has shapes
    as far as they are known, and `require_runnable` says what is missing.
    """
    given = checked_shapes(input_shapes)
    stored = bare_names(arrays, f"The checkpoint for {source}")
    with blamed_on_file(f"{source}: "), rationed(limits.TABLE_BYTES):
        network, noted = _wired(document, given, stored)
    refuse_unknown_names(given, network.input_names, network.label_names)
    try:
        with blamed_on_file(f"{source}: ", sparing=(ShapeError,)), rationed(limits.TABLE_BYTES):
            complete(network.wiring, {**noted, **given})
            network.named_parameters()
    except ShapeError as error:
        if given:
            raise
        # A size that the file leaves open may be one that the graph needs. The user can still give it.
        if not any(None in shape[1:] for shape in noted.values()):
            raise FormatError(f"{source}: {error}") from None
    if arrays is not None:
        _set_values(network, stored, source)
    return network


def _wired(
    document: Any, given: Mapping[str, GivenShape], stored: Mapping[str, Any]
) -> tuple[Network, dict[str, GivenShape]]:
    """The network, and the input shapes that the file notes."""
    heads = read_heads(document)
    packed = mark_binary_layers(heads)
    variables = Variables(heads, given, stored)
    if not variables.inputs:
        raise FormatError("no output depends on an input. To make a variable one, name it in input_shapes.")
    noted: dict[str, GivenShape] = {node.name: shape for node in variables.inputs if (shape := node.noted_shape)}
    ranks = {name: len(shape) for name, shape in {**noted, **given}.items()}
    wirer = Wirer(variables, ranks, {name: np.shape(array) for name, array in stored.items() if name not in packed})
    return Network([wirer.tensor(Port(node)) for node in variables.inputs], list(map(wirer.tensor, heads))), noted


def _set_values(network: Network, stored: Mapping[str, Any], source: str) -> None:
    """Every parameter needs a value. Spare arrays are common, as when a symbol has been cut short for deployment."""
    arrays, wanted = renamed_for(network, stored), network.parameter_shapes()
    is_complete = wanted.keys() <= arrays.keys()
    try:
        network.set_params({name: array for name, array in arrays.items() if name in wanted or not is_complete})
    except (ShapeError, DataError) as error:
        problems = [line for line in str(error).splitlines() if line.startswith(" ")] or [str(error)]
        remedy = "Check input_shapes. To use some of the arrays, load without params, then load_params(partial=True)."
        raise FormatError("\n".join([f"The checkpoint does not fit {source}.", *problems, remedy])) from None
    if spare := [name for name in arrays if name not in wanted]:
        _log.warning("%s has no use for these arrays: %s", source, listed(spare))
