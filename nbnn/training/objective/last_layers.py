"""Finds the layers whose weights set the scale of an output, and of nothing else."""

from nbnn.layers.activation import Activation, ReLU
from nbnn.layers.convolution import Conv2D, Convolution
from nbnn.layers.dense import Dense
from nbnn.layers.merge_layer import Merge
from nbnn.layers.reshaping import Flatten, Reshape
from nbnn.layers.sequence.windows import Conv1D
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.op import Op
from nbnn.network.tensor import Tensor

Linear = Dense | Convolution

_LINEAR = (None, "linear")
_PICKING = ("subscript", "squeeze", "reshape", "expand_dims")


def last_layers(network: Network, y: Tensor, *, is_large: bool, uses: int = 0, is_summed: bool = False) -> list[Linear]:
    """Several if the output is their sum, and none if its scale cannot be folded into weights.

    `is_large` says that the targets lie well above 0, where a softplus is linear too.
    """
    layer = y.layer
    if y in network.inputs or sum(each is y for call in network.wiring.calls for each in call.inputs) > uses:
        return []
    if isinstance(layer, Network):
        return last_layers(layer, layer.outputs[y.call.outputs.index(y)], is_large=is_large, is_summed=is_summed)
    if sum(call.layer is layer for call in network.wiring.calls) > 1:
        return []
    allowed = _LINEAR if is_summed else (*_LINEAR, "relu", *["softplus"] * is_large)
    is_linear = layer.settings.get("activation") in allowed
    if type(layer) is Dense or (isinstance(layer, Convolution) and _is_plain(layer)):
        return [layer] if is_linear and layer.trainable else []
    is_sum = _is_sum(layer, y)
    if not (is_sum or (type(layer) is Activation and is_linear) or _hands_on(layer, y, is_summed)):
        return []
    parts = [last_layers(network, x, is_large=is_large, uses=1, is_summed=is_summed or is_sum) for x in y.call.inputs]
    layers = [each for part in parts for each in part]
    return layers if all(parts) and len(set(map(units_of, layers))) == 1 else []


def units_of(layer: Linear) -> int:
    return layer.units if isinstance(layer, Dense) else layer.filters


def _is_plain(layer: Convolution) -> bool:
    """Built in, and with the units on the last axis."""
    return type(layer) in (Conv1D, Conv2D) and (layer.data_format != "channels_first" or layer.filters == 1)


def _is_sum(layer: Layer, y: Tensor) -> bool:
    if isinstance(layer, Op):
        return layer.op == "add" and len(y.call.inputs) == 2
    return type(layer) is Merge and layer.mode == "sum" and layer.wiring is None


def _hands_on(layer: Layer, y: Tensor, is_summed: bool) -> bool:
    if type(layer) is ReLU:
        return layer.max_value is None and not (layer.threshold or is_summed)
    moves = type(layer) in (Flatten, Reshape) or (isinstance(layer, Op) and layer.op in _PICKING)
    return moves and len(y.call.inputs) == 1 and y.call.inputs[0].shape[-1] == 1
