"""Finds BMXNet's binary layers in a symbol, and reads their packed weights.

Each becomes a Convolution or a FullyConnected that is marked `binary`, with a sign before it if it takes one itself.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.symbol import Port, SymbolNode, fit_to_entry, nodes_behind
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.layers import Conv2D, Dense, Layer, QConv2D, QDense
from nbnn.layers.binary.quantized import Quantized
from nbnn.layers.mxnet.attributes import parse
from nbnn.layers.mxnet.windows import is_channels_last
from nbnn.network.network import Network

_FLOAT_TWINS = {
    "QConvolution": "Convolution",
    "QFullyConnected": "FullyConnected",
    "BinaryInferenceConvolution": "Convolution",
    "BinaryInferenceFullyConnected": "FullyConnected",
}
_ONE_BIT_ONLY = {"act_bit": 1, "weight_bit": 1, "scaling_factor": False}

# The layers whose symbol says that their checkpoint holds words. No other layer takes floats for bits.
_READING_WORDS: WeakSet[Layer] = WeakSet()


def mark_binary_layers(heads: Sequence[Port]) -> set[str]:
    """Rewrite the nodes in place, and give the names of the weights that are stored packed."""
    nodes = nodes_behind(heads)
    uses = Counter(port.node for port in [*heads, *(port for node in nodes for port in node.inputs)])
    for node in nodes:
        if node.op == "QActivation":
            _rewrite_activation(node)
        elif node.op.removeprefix("_contrib_") in _FLOAT_TWINS:
            _rewrite_layer(node)
        elif node.op in ("Convolution", "FullyConnected"):
            _absorb_weight_sign(node, uses)
    return {node.inputs[1].node.name for node in nodes if node.is_packed}


def _take(node: SymbolNode, name: str, default: Any) -> Any:
    text = node.attributes.pop(name, str(default))
    try:
        value = parse(text, type(default))
    except ValueError as error:
        raise FormatError(f'{node.op} "{node.name}" cannot use {name}={text}: {error}.') from None
    if name in _ONE_BIT_ONLY and value != default:
        raise FormatError(f'{node.op} "{node.name}" cannot use {name}={text}: nbnn implements only {default}.')
    return value


def _become(node: SymbolNode, op: str) -> None:
    node.op = op
    assert node.entry is not None
    fit_to_entry(node, node.entry, {})


def _insert_before(node: SymbolNode, op: str, ending: str, **attributes: Any) -> None:
    new = SymbolNode(op, f"{node.name}_{ending}", attributes, inputs=node.inputs[:1])
    _become(new, op)
    node.inputs[0] = Port(new)


def _rewrite_activation(node: SymbolNode) -> None:
    _take(node, "act_bit", 1)
    backward_only = _take(node, "backward_only", False)
    _become(node, "_contrib_gradcancel" if backward_only else "det_sign")
    if not backward_only:
        _insert_before(node, "_contrib_gradcancel", "cancel")


def _rewrite_layer(node: SymbolNode) -> None:
    """These take the sign of their input, and count the signs that match."""
    for name, value in _ONE_BIT_ONLY.items():
        _take(node, name, value)
    node.is_packed = _take(node, "binarized_weights_only", "BinaryInference" in node.op)
    node.attributes.setdefault("no_bias", len(node.inputs) < 3)
    _become(node, _FLOAT_TWINS[node.op.removeprefix("_contrib_")])
    node.binary = {"count_matches": True}
    if node.is_packed:
        node.inputs[1].node.notes.pop("shape", None)
    if any(widths := node.attributes.pop("pad", ())):
        # Its own padding is zeros, whose sign is +1.
        _insert_before(node, "Pad", "pad", mode="constant", pad_width=(0, 0, 0, 0, *np.repeat(widths, 2).tolist()))
    else:
        _absorb_padding(node, node.binary)
    _insert_before(node, "det_sign", "sign")


def _absorb_weight_sign(node: SymbolNode, uses: Mapping[SymbolNode, int]) -> None:
    """Any other use of BMXNet 2's operators runs as it is written, in float."""
    sign, attributes = node.inputs[1].node, node.attributes
    if sign.op != "det_sign" or uses[sign] > 1:
        return
    parameters = [port.node for port in (*sign.inputs, *node.inputs[2:])]
    is_plain = len(attributes.get("kernel", (1, 1))) == 2 and not is_channels_last(attributes.get("layout"))
    if is_plain and not any(attributes.get("pad", ())) and all(p.is_variable and uses[p] == 1 for p in parameters):
        node.inputs[1], node.binary = sign.inputs[0], {}
        _absorb_padding(node, node.binary)


def _absorb_padding(node: SymbolNode, settings: dict[str, Any]) -> None:
    pad = node.inputs[0].node
    if node.op != "Convolution" or pad.op != "Pad" or pad.attributes["mode"] != "constant":
        return
    widths = pad.attributes["pad_width"]
    if pad.attributes.get("constant_value") == -1 and len(widths) == 8 and not any(widths[:4]):
        node.inputs[0], settings["padding"] = pad.inputs[0], (widths[4:6], widths[6:])


def binary_twin(node: SymbolNode, layer: Layer | None) -> Layer:
    """The layer for a marked node, given the one that it would be without the mark."""
    if not isinstance(layer, Dense | Conv2D):
        raise FormatError(f'the binary layer "{node.name}" needs parameters of its own, and rows or NCHW images.')
    kind = QDense if isinstance(layer, Dense) else QConv2D
    twin = kind(**layer.settings | (node.binary or {}), weight_clip=None)
    if node.is_packed:
        _READING_WORDS.add(twin)
    return twin


def with_signs_for_words(network: Network, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays, with weights of -1 and +1 in the place of BMXNet's packed ones."""
    unpacked, shapes = dict(arrays), network.parameter_shapes()
    for name, layer in _reading_words(network).items():
        words = arrays.get(name)
        if not isinstance(words, np.ndarray) or words.shape == shapes.get(name) or words.itemsize not in (4, 8):
            continue
        # Without a shape to go by, only their values tell words from weights that nbnn has saved.
        if shapes.get(name) is not None or not (np.abs(words) == 1).all():
            unpacked[name] = _signs(layer, words)
    return unpacked


def with_unpacked_shapes(network: Network, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The shapes of stored arrays, as `with_signs_for_words` would leave them."""
    unpacked, shapes = dict(stored), network.parameter_shapes()
    for name in _reading_words(network).keys() & stored.keys():
        if (wanted := shapes.get(name)) and math.prod(wanted) in (math.prod(stored[name]) * bits for bits in (32, 64)):
            unpacked[name] = wanted
    return unpacked


def _reading_words(network: Network) -> dict[str, Quantized]:
    """By the name of their weight."""
    return {
        (layer.awaited | layer.own_parameters)["weight"].name_in(name, "weight"): layer
        for layer, name in network.wiring.names.items()
        if layer in _READING_WORDS and isinstance(layer, Quantized)
    }


def _signs(layer: Quantized, words: Array) -> Array:
    """The words carry a float's label, so only their bytes are read. Misfits come back as they are."""
    window = () if isinstance(layer, QDense) else tuple(np.ravel(layer.kernel_size).tolist())
    units = layer.units if isinstance(layer, QDense) else layer.filters
    if not words.size or (words.nbytes * 8 if window else words.size) % (units * math.prod(window)):
        return words
    flat = np.ascontiguousarray(words).ravel()
    # A dense layer's words lie as (inputs / word size, units), whatever their shape says.
    by_unit = flat if window else flat.reshape(-1, units).T.copy()
    bits = np.unpackbits(by_unit.view(np.uint8), bitorder="little")
    return np.where(bits.reshape(units, -1, *window), 1, -1).astype(FLOAT32)
