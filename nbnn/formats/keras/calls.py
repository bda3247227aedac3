"""Connects one call of a Keras layer, so that it does with its inputs and their masks what it does in Keras."""

from collections.abc import Callable, Sequence
from typing import Any

from nbnn import layers as L
from nbnn.formats.keras.config import Spec
from nbnn.formats.keras.equivalents import Refused, is_over_an_axis, settings_of
from nbnn.formats.keras.flows import Flow, Held, joint
from nbnn.formats.keras.versions import Version
from nbnn.graph.shapes import differing_axes, normalize_axes
from nbnn.layers.keras.merges import NEUTRAL, PAIRWISE
from nbnn.layers.sequence.recurrent import StateTaker
from nbnn.network.layer import Layer, as_tensors
from nbnn.network.op import Slot
from nbnn.network.tensor import Tensor

MERGES = (*PAIRWISE, "Average", "Concatenate")
_MODES = {"Add": "sum", "Multiply": "mul", "Average": "ave", "Maximum": "max"}
# These keep a mask in Keras. The first give back the very array that they got, outside training.
_IDLE = {"ActivityRegularization", "AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise", "Identity"}
_IDLE |= {"SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"}
_BY_STEP = {"Activation", "Dense", "ELU", "LeakyReLU", "ReLU", "Rescaling"}
_ALONG_AXES = {"BatchNormalization", "GroupNormalization", "LayerNormalization", "Normalization", "PReLU"}
_ALONG_AXES |= {"UnitNormalization"}

Call = Callable[..., Sequence[Tensor]]


def connected(spec: Spec, layer: Layer, version: Version, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Flow]:
    mode = {"training": kwargs.pop("training", None)}

    def call(*inputs: Tensor, **keywords: Any) -> Sequence[Tensor]:
        return as_tensors(layer(list(inputs), **keywords, **mode), spec.name)

    if isinstance(layer, StateTaker):
        return _recurrent(layer, version, call, *args, **kwargs)
    if isinstance(layer, L.MultiHeadAttention):
        return _multi_head(spec, call, *args, **kwargs)
    return _plain(spec, layer, version, call, *args, **kwargs)


def _plain(spec: Spec, layer: Layer, version: Version, call: Call, inputs: Any, mask: Any = None) -> list[Flow]:
    if not isinstance(inputs, Flow):
        return [Flow(y) for y in call(*(x.plain.tensor for x in inputs))]
    x = inputs.given(mask)
    _check_input(layer, x)
    if x.mask is not None and layer.family == "recurrent" and not isinstance(layer, L.TimeDistributed):
        raise Refused("meets a mask, which nbnn lacks for this layer.")
    if isinstance(layer, L.Masking) or getattr(layer, "mask_zero", False):
        return [Flow.of(call(x.plain.tensor)[0], object())]
    if spec.kind in _IDLE or (isinstance(layer, L.Activation) and layer.activation is None):
        return [Flow(call(x.current)[0], x.held if x.mask else Held(), x.mask is not None)]
    if x.mask is None:
        return [Flow(y) for y in call(x.current)]
    if spec.kind == "GlobalAveragePooling1D":
        return [Flow(call(x.tensor)[0])]
    if spec.kind in _BY_STEP or (spec.kind in _ALONG_AXES and _spares_steps(spec, x.tensor)):
        return [Flow.of(call(x.tensor)[0], x.mask)]
    outputs = call(x.plain.tensor)
    keeps_mask = spec.kind in _ALONG_AXES or (spec.kind == "TimeDistributed" and version.recurrence_keeps_masks)
    return [x.mask_on(outputs[0]) if keeps_mask else Flow(outputs[0]), *map(Flow, outputs[1:])]


def _spares_steps(spec: Spec, x: Tensor) -> bool:
    return spec.kind not in ("PReLU", "GroupNormalization") and 1 not in normalize_axes(spec.config["axis"], x.ndim)


def _check_input(layer: Layer, x: Flow) -> None:
    rank, is_first = x.tensor.ndim, x.tensor.layout.channels_first
    if not x.tensor.has_shape:
        return
    if (isinstance(layer, L.Masking) and rank != 3) or (getattr(layer, "mask_zero", False) and rank != 2):
        raise Refused("makes a mask that is not of (batch, steps), which nbnn lacks.")
    is_across = getattr(layer, "data_format", None) == "channels_first" and isinstance(layer, L.GlobalAveragePooling1D)
    if x.mask is not None and (isinstance(layer, L.Softmax) or is_across):
        raise Refused("would apply a mask to another axis than the steps.")
    if is_first and isinstance(layer, L.Rescaling) and tuple in (type(layer.scale), type(layer.offset)):
        raise Refused(
            "has a value for each channel of a channels-first map, where Keras's result depends on its setup."
        )
    if is_first and isinstance(layer, L.Activation) and is_over_an_axis(layer.activation):
        raise Refused("takes a softmax along the last axis of a channels-first map. Use Softmax, which has an axis.")
    if isinstance(layer, L.Resizing) and layer.interpolation == "bilinear" and "int" in x.tensor.dtype:
        raise Refused("rounds integer images, and nbnn does not. Give the Input the type float32.")


def _recurrent(
    layer: Any, version: Version, call: Call, sequences: Flow, initial_state: Any = None, mask: Any = None
) -> list[Flow]:
    states = [initial_state] if isinstance(initial_state, Flow) else initial_state or ()
    x, inner = sequences.given(mask), getattr(layer, "layer", layer)
    # Beside a state, Keras heeds only a mask that the call names. It passes on the other all the same.
    is_heeded = x.mask is not None and (mask is not None or not states)
    if is_heeded and inner.zero_output_for_mask and not inner.return_sequences:
        raise Refused("has zero_output_for_mask without return_sequences, which nbnn lacks.")
    outputs = call(x.tensor if is_heeded else x.plain.tensor, *(state.plain.tensor for state in states))
    count = 0 if x.mask is None or not inner.return_sequences else 2 if getattr(layer, "merge_mode", "") is None else 1

    def flow(y: Tensor) -> Flow:
        if not version.recurrence_keeps_masks:
            return Flow(y, is_padded=is_heeded)
        # Keras does not reverse the mask along with the steps.
        return Flow.of(y, x.mask) if is_heeded and not inner.go_backwards else x.mask_on(y)

    return [*map(flow, outputs[:count]), *map(Flow, outputs[count:])]


def _multi_head(
    spec: Spec,
    call: Call,
    query: Flow,
    value: Flow,
    key: Flow | None = None,
    query_mask: Any = None,  # Keras replaces it with the query's own.
    value_mask: Any = None,
    key_mask: Any = None,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> list[Flow]:
    rank, axes = query.tensor.ndim, spec.config.get("attention_axes")
    if rank and axes is not None and list(normalize_axes(axes, rank)) != list(range(1, rank - 1)):
        raise Refused(f"has attention_axes={axes}, and nbnn attends along all axes between the batch and the features.")
    flows = [query, value.given(value_mask), *([(key or value).given(key_mask)] if key or key_mask else [])]
    inputs, mask = [x.current for x in flows], query.mask
    if rank > 3 and (use_causal_mask or attention_mask is not None or any(x.mask for x in flows)):
        raise Refused("has a mask and several axes of steps, which nbnn lacks.")
    if isinstance(attention_mask, Flow):
        if (allowed := attention_mask.plain.tensor).ndim == 2:
            raise Refused("has an attention_mask whose rows Keras takes for queries. Give it three axes.")
        attention_mask = allowed if allowed.dtype == "bool" else joint("as_mask", allowed)[0]
    settings = {"use_causal_mask": use_causal_mask, "return_attention_scores": return_attention_scores}
    y, *scores = call(*inputs, attention_mask=attention_mask, **settings)
    is_padded = any(x.mask for x in flows)
    for x in (query, value, key or value):
        x.held.mask = None
    return [Flow.of(y, mask), *(Flow(each, is_padded=is_padded) for each in scores)]


def merged(spec: Spec, inputs: Sequence[Flow], mask: Any = None) -> Flow:
    """Only the output's mask follows one that the call names, and files name none but the inputs' own."""
    settings, first = settings_of(spec, ["axis"] * (spec.kind == "Concatenate")), inputs[0]
    masks = {x.mask for x in inputs}
    is_along_steps = first.mask is not None or len(masks) > 1
    is_along_steps = is_along_steps and bool(settings) and settings["axis"] % max(first.tensor.ndim, 1) == 1
    is_skipping = spec.kind in NEUTRAL and masks != {None}
    kept = None if None in masks and not is_along_steps else first.mask if len(masks) == 1 else object()
    tensors = [x.current if kept or is_skipping else x.plain.tensor for x in inputs]
    shapes = [x.node.shape for x in tensors]
    if not (
        is_along_steps or is_skipping or (kept and len(masks) > 1) or len({*map(len, shapes)}) > 1 or len(shapes) < 2
    ):
        if settings:
            return Flow.of(L.concatenate(tensors, settings["axis"]), kept)
        if spec.kind in _MODES and not differing_axes(shapes):
            return Flow.of(L.merge(tensors, _MODES[spec.kind]), kept)
        if spec.kind in PAIRWISE and len(tensors) == 2:
            return Flow.of(PAIRWISE[spec.kind](*tensors), kept)
    y = L.KerasOperator(spec.kind, (tuple(map(Slot, range(len(tensors)))),), settings)(tensors)
    return Flow.of(y, object() if is_along_steps else kept)


def in_a_list(query: Flow, value: Flow, key: Flow | None = None, training: bool | None = None) -> tuple[Any, Any]:
    """The arguments of a GroupedQueryAttention, as Keras's other attention layers take them."""
    if any(x.mask for x in (query, value, key or value)):
        raise Refused("meets a mask, which nbnn lacks for this layer.")
    return ([query, value, key or value],), {"training": training}


def attended(layer: Layer, inputs: Sequence[Flow], mask: Any = None, training: bool | None = None) -> list[Flow]:
    flows = [x.given(each) for x, each in zip(inputs, [*(mask or ()), *[None] * len(inputs)], strict=False)]
    y, *scores = as_tensors(layer([x.current for x in flows], training=training), layer.title)
    return [Flow.of(y, flows[0].mask), *map(Flow, scores)]
