"""Connects a network's layers afresh, with packed ones in the place of those that are binary."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from nbnn import layers as L
from nbnn.backends.device import Device
from nbnn.graph.bits import WORD_BITS
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import Shape
from nbnn.layers.binary.packed import Packed
from nbnn.layers.binary.quantized import Quantized, fan_in, weight_scale
from nbnn.network.inputs import input_like
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor
from nbnn.network.unique_names import numbered
from nbnn.packing.flow import Flow, Step, Value, is_plain_flatten, obstacle_to_packing, takes_sign
from nbnn.packing.thresholds import Fold, fold_behind, is_channels_first, thresholds_of
from nbnn.runtime.inference import Inference


class _Words(NamedTuple):
    tensor: Tensor
    map_shape: Shape | None = None
    """If the words were flattened, the shape of a row of the signs before that."""
    channels_first: bool = False


def packed_wiring(network: Network, device: Device) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and outputs of the packed network. It takes the layers of `network`, which is of no use afterwards."""
    flow = Flow(network)
    if not any(isinstance(step.layer, Quantized | Packed) for step in flow.steps):
        raise ValueError(
            f'"{network.name}" has nothing to pack: that takes a one-bit QDense or QConv2D after a one-bit QActivation.'
        )
    rewirer = _Rewirer(network, flow, Inference(network, device))
    return [rewirer.floats[x] for x in flow.inputs], [rewirer.floats[y] for y in flow.outputs]


def _as_words(bits: Array) -> Array:
    """What `pack_bits` gives, on the host."""
    whole = np.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % WORD_BITS)])
    return np.ascontiguousarray(np.packbits(whole, axis=-1, bitorder="little")).view("<i4").astype(INT32)


def _is_only_multiplied(signs: Value) -> bool:
    """Whether nothing needs them as floats."""
    return not signs.is_output and all(
        _is_only_multiplied(step.outputs[0]) if is_plain_flatten(step) else not obstacle_to_packing(step)
        for step in signs.readers
    )


def _agree_on_channels(signs: Value, fold: Fold) -> bool:
    """Whether all readers take for the channels the axis that the fold packs."""
    return all(
        is_plain_flatten(step) or is_channels_first(step.layer) == fold.ends_channels_first for step in signs.readers
    )


class _Rewirer:
    def __init__(self, network: Network, flow: Flow, inference: Inference) -> None:
        self._inference, self._names = inference, dict(network.wiring.names)
        self._taken: set[str] = set()
        self._words: dict[tuple[Value, bool], _Words] = {}
        self._folds = {
            x: fold
            for step in flow.steps
            for x in step.outputs
            if x.holds_signs and not is_plain_flatten(step) and _is_only_multiplied(x)
            if (fold := fold_behind(x)) and _agree_on_channels(x, fold)
        }
        self._folded: dict[Step, tuple[Value, Fold]] = {fold.product: (x, fold) for x, fold in self._folds.items()}
        self.floats: dict[Value, Tensor] = {}
        for x, name in zip(flow.inputs, network.input_names, strict=True):
            self.floats[x] = x.like if x.like.layer.is_input else input_like(x.like)
            self.floats[x].layer.given_name = self._free(name)
        for step in flow.steps:
            step.layer.calls, step.layer.given_name = [], None
            if isinstance(step.layer, L.Merge):  # Its branches are steps of their own.
                step.layer._take_setup(step.layer._setup | {"layers": None, "input_shape": None, "_definition": None})

        absorbed = {step for fold in self._folds.values() for step in fold.steps}
        for step in flow.steps:
            if step in self._folded:
                self._connect_fold(*self._folded[step])
            elif not obstacle_to_packing(step):
                self.floats[step.outputs[0]] = self._product(step)
            elif step not in absorbed and not self._is_spared(step):
                outputs = self._connect(step.layer, step, [self.floats[x] for x in step.inputs])
                self.floats.update(zip(step.outputs, outputs, strict=True))

    @staticmethod
    def _is_spared(step: Step) -> bool:
        """Whether the words that are made from its input do its work."""
        y = step.outputs[0]
        return y.holds_signs and (takes_sign(step.layer) or is_plain_flatten(step)) and _is_only_multiplied(y)

    def _free(self, name: str) -> str:
        unique = numbered(name, self._taken, self._names.values()) if name in self._taken else name
        self._taken.add(unique)
        return unique

    def _connect(self, layer: Layer, namesake: Step, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        layer.given_name = layer.given_name or self._free(self._names[namesake.layer])
        return as_tensors(layer(inputs), layer.given_name)

    def _connect_fold(self, signs: Value, fold: Fold) -> None:
        found = thresholds_of(fold, self._inference)
        x = self._product(fold.product, found.negated)
        for step in filter(None, (fold.pooling, fold.flattening)):
            (x,) = self._connect(step.layer, step, [x])
        first = fold.ends_channels_first
        sign = L.PackedSign(True, "channels_first" if first else None)
        (words,) = self._connect(sign, next(each for each in reversed(fold.steps) if takes_sign(each.layer)), [x])
        _set(sign, threshold=found.threshold, invert=_as_words(found.invert))
        self._words[signs, first] = _Words(words)

    def _words_of(self, signs: Value, first: bool) -> _Words:
        """The signs, packed along axis 1 if `first`, and else along the last."""
        if (signs, first) not in self._words:
            step = cast(Step, signs.maker)
            if is_plain_flatten(step):
                (rows,) = step.inputs
                inner_first = (rows, True) in self._words or (
                    rows not in self._folds and rows.like.layout.channels_first
                )
                inner = self._words_of(rows, inner_first)
                (flat,) = self._connect(L.Flatten(), step, [inner.tensor])
                words = (
                    inner._replace(tensor=flat)
                    if inner.map_shape
                    else _Words(flat, rows.like.node.shape[1:], inner_first)
                )
            else:
                floats = self.floats[step.inputs[0] if takes_sign(step.layer) else signs]
                sign = L.PackedSign(data_format="channels_first" if first else None)
                words = _Words(self._connect(sign, step, [floats])[0])
            self._words[signs, first] = words
        return self._words[signs, first]

    def _product(self, step: Step, negated: Array | None = None) -> Tensor:
        """With `negated` it is the bare product, for thresholds to follow, and those channels change sign."""
        layer = cast(Quantized, step.layer)
        parameter, words = layer.own_parameters["weight"], self._words_of(step.inputs[0], is_channels_first(layer))
        bits = ~(np.asarray(parameter.value) < 0)
        bits = np.moveaxis(bits if negated is None else bits ^ negated, -1, 0)
        settings, values = self._ending(layer) if negated is None else ({}, {})
        packed: Layer
        if isinstance(layer, L.QConv2D):
            shared = {name: getattr(layer, name) for name in ("strides", "padding", "data_format", "dilation_rate")}
            packed = L.PackedConv2D(layer.filters, layer.kernel_size, bits.shape[-1], **shared, **settings)
            weight = np.moveaxis(_as_words(bits), -1, 1)
        else:
            packed = L.PackedDense(layer.units, fan_in(parameter.node), **settings)
            # Each place of a flattened map starts a word of its own.
            bits = bits.reshape(layer.units, *(words.map_shape or (-1,)))
            weight = _as_words(np.moveaxis(bits, 1, -1) if words.channels_first else bits).reshape(layer.units, -1)
        (y,) = self._connect(packed, step, [words.tensor])
        _set(packed, weight=weight, **values)
        return y

    def _ending(self, layer: Quantized) -> tuple[dict[str, Any], dict[str, Array]]:
        """The settings and the parameters for what follows the product."""

        def scale(_: Sequence[Node]) -> list[Node]:
            return [weight_scale(layer.own_parameters["weight"].node)]

        values = {"scale": self._inference.call(scale, [])[0]} if layer.scaling else {}
        if layer.use_bias:
            values["bias"] = np.asarray(layer.own_parameters["bias"].value)
        settings = {name: getattr(layer, name) for name in ("activation", "use_bias", "count_matches")}
        return settings | {"use_scale": "scale" in values}, values


def _set(layer: Layer, **values: Array) -> None:
    for role, value in values.items():
        parameter = layer.own_parameters[role]
        parameter.value = parameter.from_public(value)
