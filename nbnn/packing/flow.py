"""A network as one flat list of steps, with its nested models opened, and which of its values are signs."""

from __future__ import annotations

from dataclasses import dataclass, field

from nbnn import layers as L
from nbnn.graph import ops
from nbnn.graph.shapes import is_known
from nbnn.layers.binary.quantized import Quantized
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.op import Op
from nbnn.network.tensor import Call, Tensor

_SIGNS = ("det_sign", "approx_sign")
# In inference these only choose among the elements of their inputs.
_CHOOSING = (L.Flatten, L.Reshape, L.Dropout, L.GradientCancel, L.MaxPooling2D, L.GlobalMaxPooling2D)
_CHOOSING_OPS = ("gradient_cancel", "stop_gradient", "reshape", "transpose", "subscript", "Flatten", "Reshape")


@dataclass(eq=False)
class Value:
    like: Tensor
    maker: Step | None = None
    holds_signs: bool = False
    """Whether every element is -1 or +1, whatever the input."""
    is_output: bool = False
    readers: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Step:
    layer: Layer
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)


class Flow:
    def __init__(self, network: Network) -> None:
        self.inputs = [Value(x) for x in network.inputs]
        self.steps: list[Step] = []
        self.outputs = network.wiring.follow(self.inputs, self._through)
        for y in self.outputs:
            y.is_output = True

    def _through(self, call: Call, arriving: list[Value]) -> list[Value]:
        if isinstance(call.layer, Network):
            return call.layer.wiring.follow(arriving, self._through)
        self.steps.append(step := Step(call.layer, arriving))
        step.outputs = [Value(y, step, _gives_signs(step)) for y in call.outputs]
        for x in arriving:
            x.readers.append(step)
        return step.outputs


def op_name(layer: Layer) -> str | None:
    return layer.op if isinstance(layer, Op | L.Operator) else None


def _activates_to_signs(layer: Layer, *kinds: type[Layer]) -> bool:
    return type(layer) in kinds and any(layer.settings["activation"] is getattr(ops, name) for name in _SIGNS)


def takes_sign(layer: Layer) -> bool:
    """Whether that is all that it does."""
    if _activates_to_signs(layer, L.Activation):
        return True
    return (type(layer) is L.QActivation and layer.bits == 1) or op_name(layer) in _SIGNS


def _gives_signs(step: Step) -> bool:
    layer = step.layer
    joins = isinstance(layer, L.Merge) and layer.mode in ("concat", "max", "mul")
    chooses = joins or type(layer) in _CHOOSING or op_name(layer) in _CHOOSING_OPS
    makes = takes_sign(layer) or _activates_to_signs(layer, L.Dense, L.Conv2D, L.QDense, L.QConv2D)
    return makes or (chooses and all(x.holds_signs for x in step.inputs))


def obstacle_to_packing(step: Step) -> str | None:
    """Why a step stays in float. A subclass of a quantized layer may compute anything."""
    layer = step.layer
    if not (isinstance(layer, Quantized) and type(layer) in (L.QDense, L.QConv2D)):
        return "it is not a QDense or a QConv2D"
    if layer.bits != 1:
        return f"its weights have {layer.bits} bits"
    if isinstance(layer, L.QConv2D) and layer.groups > 1:
        return "it has groups"
    return None if step.inputs[0].holds_signs else "its input is not binary"


def is_plain_flatten(step: Step) -> bool:
    """Whether it keeps the order of rows of a known size."""
    layer = step.layer
    is_flatten = type(layer) is L.Flatten and layer.data_format != "channels_first"
    return is_flatten and step.inputs[0].like.ndim > 1 and is_known(step.outputs[0].like.node.shape[1])


def float_layers(network: Network) -> dict[str, str]:
    """By name, the layers with a matrix of weights that packing leaves in float, and why."""
    return {
        network.wiring.names[step.layer]: obstacle
        for step in Flow(network).steps
        if any(len(each.shape) > 1 and each.dtype.kind == "f" for each in step.layer.own_parameters.values())
        and (obstacle := obstacle_to_packing(step))
    }
