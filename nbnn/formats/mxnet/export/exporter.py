"""Walks through a network, and writes the two files."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from nbnn.errors import FormatError
from nbnn.formats.atomic import FilePath, write_pair
from nbnn.formats.mxnet.checkpoint import PREFIXES
from nbnn.formats.mxnet.export.array_moves import Rulers
from nbnn.formats.mxnet.export.held import Held
from nbnn.formats.mxnet.export.layers import Use, written
from nbnn.formats.mxnet.export.nodes import Stored, document_of, make_names_unique, name_new_nodes, node
from nbnn.formats.mxnet.export.variables import Variables
from nbnn.formats.mxnet.symbol import Port, SymbolNode, nodes_behind
from nbnn.formats.params import dump_params
from nbnn.formats.weights.data_note import note_for_file
from nbnn.formats.weights.noted_arrays import with_note
from nbnn.graph.node import Array, variable
from nbnn.layers.binary.packed import PackedConv2D, PackedDense, PackedSign
from nbnn.network.arguments import is_integer
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.overrides import refuse_own_builds
from nbnn.network.tensor import Call
from nbnn.network.trace import Trace, tracing


def write_checkpoint(network: Network, prefix: FilePath, epoch: int) -> tuple[Path, Path]:
    """Returns the paths of the symbol and of the parameters. Neither is written unless both can be."""
    if not (is_integer(epoch) and epoch >= 0):
        raise ValueError(f"epoch must be an integer, 0 or more, but got {epoch!r}.")
    refuse_own_builds(network)
    network.require_runnable()
    with tracing(Rulers()):
        variables = Variables(network)
        outputs = _outputs_of(network, variables.inputs, variables, network.wiring.names)
        heads = list(map(_head, outputs, network.output_names))
    nodes = nodes_behind(heads)
    make_names_unique(nodes, fixed=variables.nodes)

    symbol_path, params_path = (
        Path(os.fspath(prefix) + ending).expanduser() for ending in ("-symbol.json", f"-{epoch:04d}.params")
    )
    symbol = json.dumps(document_of(nodes, heads), indent=1, ensure_ascii=False).encode()
    arrays = with_note(_arrays_of(nodes), note_for_file(network))
    write_pair(symbol_path, symbol, params_path, partial(dump_params, arrays, params_path))
    return symbol_path, params_path


def _outputs_of(
    network: Network, inputs: Sequence[Held], variables: Variables, names: Mapping[Layer, str]
) -> list[Held]:
    def through(call: Call, arriving: list[Held]) -> list[Held]:
        layer = call.layer
        if layer.arguments_for_next:
            raise FormatError(f'MXNet cannot express {layer.title} "{names[layer]}": its calls take no arguments.')
        if isinstance(layer, Network):
            return _outputs_of(layer, arriving, variables, names)
        if any(y.layout.paddings for y in call.outputs):
            raise FormatError(f'MXNet cannot express {layer.title} "{names[layer]}": it has no padding masks.')
        return _results_of(layer, arriving, variables, names[layer])

    typed = (held.astype(x.dtype) for x, held in zip(network.inputs, inputs, strict=True))
    return network.wiring.follow(typed, through)


def _results_of(layer: Layer, inputs: Sequence[Held], variables: Variables, name: str) -> list[Held]:
    with tracing(Trace()):
        likes = [variable(y.shape, y.dtype) for y in layer.trace([x.like for x in inputs])]
    try:
        if isinstance(layer, PackedSign | PackedDense | PackedConv2D):
            raise FormatError("it has no operators on packed bits. Export the model from before `pack`.")
        outputs = written(Use(layer, inputs, likes, variables))
    except FormatError as error:
        raise FormatError(f'MXNet cannot express {layer.title} "{name}": {error}') from error
    name_new_nodes([y.port for y in outputs], name)
    return outputs


def _head(output: Held, name: str) -> Port:
    port = output.arranged()
    port = node("_copy", port) if port.node.is_variable else port
    name_new_nodes([port], f"{name}_result")
    return port


def _arrays_of(nodes: Sequence[SymbolNode]) -> dict[str, Array]:
    """To MXNet only a batch norm's statistics are states. It takes any other for an argument."""
    states = {port.node for each in nodes if each.op == "BatchNorm" for port in each.inputs[3:]}
    return {
        PREFIXES["state" if each in states else "learned"] + each.name: each.array
        for each in nodes
        if isinstance(each, Stored)
    }
