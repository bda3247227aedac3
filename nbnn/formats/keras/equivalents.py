"""Makes the built-in layer, or the operator, that a Keras layer means. A setting that is not understood is refused."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from nbnn import layers as L
from nbnn.formats.keras.config import Spec, decoded, is_keras, snake_case
from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.keras.functions import MORE_ACTIVATIONS
from nbnn.network import initializers, regularizers
from nbnn.network.layer import Layer

LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")
RECURRENT = ("SimpleRNN", "LSTM", "GRU")
_BY_RANK = (
    "Conv{}",
    "Conv{}Transpose",
    "MaxPooling{}",
    "AveragePooling{}",
    "GlobalMaxPooling{}",
    "GlobalAveragePooling{}",
)
_SAME_NAME = {
    *(name.format(rank) for name in _BY_RANK for rank in ("1D", "2D", "3D")),
    *(name + rank for name in ("DepthwiseConv", "SeparableConv", "SpatialDropout") for rank in ("1D", "2D")),
    *LOOKUPS,
    *RECURRENT,
    *"""Activation BatchNormalization Bidirectional CategoryEncoding CenterCrop Cropping2D Dense Dot Dropout Embedding
    Flatten GaussianNoise GroupNormalization Identity LayerNormalization LeakyReLU Masking MultiHeadAttention
    Normalization PReLU Permute RMSNormalization RandomContrast RandomFlip RandomRotation RandomTranslation RandomZoom
    ReLU RepeatVector Rescaling Reshape Resizing Softmax UpSampling2D ZeroPadding2D""".split(),  # noqa: SIM905
}
_OFF = {"antialias", "lora_rank", "optional", "pad_to_aspect_ratio", "quantization_config", "ragged", "renorm"}
_OFF |= {"rms_scaling", "sliding_window", "sparse", "stateful", "time_major", "use_gate"}
_OFF |= {"idf_weights", "invert", "salt"}
"""What nbnn lacks. Each may be None or False."""
_IDLE = {"autocast", "bounding_box_format", "flash_attention", "implementation", "lora_alpha", "name", "trainable"}
_IDLE |= {"renorm_clipping", "renorm_momentum", "seed", "synchronized", "unroll", "use_cudnn"}
"""What changes no result, or only with one of the above."""
_IDLE_IN = {
    "Discretization": {"epsilon", "num_bins"},
    "EinsumDense": {"bias_axes", "output_shape"},
    "GroupedQueryAttention": {"head_dim", "num_key_value_heads", "num_query_heads", "use_bias"},
    **{
        f"ConvLSTM{rank}D": {"filters", "kernel_size", "unit_forget_bias", "use_bias", "zero_output_for_mask"}
        for rank in "123"
    },
    "InputLayer": {"batch_shape"},
    "LayerScale": {"init_values", "projection_dim"},
    "MultiHeadAttention": {"attention_axes"},  # Checked at each call.
    "RandomBrightness": {"data_format"},
    "Resizing": {"fill_mode", "fill_value"},
}
"""Mostly what the shapes of the weights tell."""
_POLICIES = ("float16", "bfloat16", "float32", "float64", "mixed_float16", "mixed_bfloat16")
_REASONS = {
    "Lambda": "holds Python code, which nbnn does not run. Use keras.ops on the tensor in its place.",
    "RandomCrop": "leaves images whole in prediction, and nbnn's crops the middle. Use CenterCrop, or crop afterwards.",
}


class Refused(ValueError):
    """Its message goes on from the name of a layer's class."""


def settings_of(spec: Spec, taken: Sequence[str]) -> dict[str, Any]:
    """Those among `taken`. All others must make no difference."""
    settings, lacking = {}, []
    for key, value in spec.config.items():
        if key == "dtype":
            _check_policy(spec, value)
        elif key in taken:
            settings[key] = _converted(key, value)
        elif key in _OFF or key.endswith(("_constraint", "_regularizer")):
            lacking += [] if value is None or value is False else [f"{key}={_shown(value)}"]
        elif not (key in _IDLE or key in _IDLE_IN.get(spec.kind, ()) or key.endswith("_initializer")):
            lacking.append(f"{key}={_shown(value)}")
    if lacking:
        raise Refused(f"has {' and '.join(lacking)}, which nbnn lacks.")
    return {key: value for key, value in settings.items() if value is not None or not key.endswith("_initializer")}


def _shown(value: Any) -> str:
    if isinstance(value, Mapping) and "class_name" in value:
        return f"{value['config'] if value['class_name'] == 'function' else value['class_name']!s:.80}"
    return f"{value!r:.80}"


def _check_policy(spec: Spec, policy: Any) -> None:
    name = policy["config"].get("name", _shown(policy)) if isinstance(policy, Mapping) else policy
    if name not in (None, *_POLICIES) and spec.kind not in ("InputLayer", "Discretization", *LOOKUPS):
        raise Refused(f"computes in {name}, and nbnn in float32.")


def _converted(key: str, value: Any) -> Any:
    if value is None:
        return None
    if key.endswith("activation"):
        return _activation(value)
    if key.endswith("_initializer"):
        return _initializer(value)
    if key.endswith("_regularizer"):
        if not (is_keras(value["module"]) and value["class_name"] in ("L1", "L2", "L1L2")):
            raise Refused(f"has {key}={_shown(value)}, which nbnn lacks.")
        return regularizers.get({"regularizer": value["class_name"], **value["config"]})
    return value.tolist() if isinstance(value, np.ndarray) else value


def _activation(value: Any) -> Any:
    match value:
        case str() if value in ACTIVATIONS:
            return None if value == "linear" else value
        case str() if value in MORE_ACTIVATIONS:
            return MORE_ACTIVATIONS[value]
        # keras.ops has other defaults for the rest.
        case {"class_name": "function", "module": "keras.ops", "config": "relu" | "sigmoid" | "silu" | "tanh" as name}:
            return name
        case {"class_name": "Activation" | "ReLU" | "LeakyReLU" | "Softmax"}:
            return built_in(_part(value))
    raise Refused(f"has the activation {_shown(value)}, which nbnn lacks.")


def _initializer(value: Any) -> Any:
    """None leaves nbnn's default. The weights come from Keras, so this matters only once they are drawn anew."""
    match value:
        case {"class_name": "VarianceScaling", "config": {"scale": scale, "mode": mode, "distribution": kind}}:
            return initializers.VarianceScaling(scale, mode, kind)
        case {"class_name": "Constant", "config": {"value": int() | float() as constant}}:
            return initializers.Constant(constant)
        case {"class_name": "RandomNormal" | "TruncatedNormal" as name, "config": {"mean": 0, "stddev": deviation}}:
            return (initializers.Normal if name == "RandomNormal" else initializers.TruncatedNormal)(deviation)
        case {"class_name": str(name)} if snake_case(name) in initializers._BY_NAME:
            return snake_case(name)
    return None


def _part(entry: Any) -> Spec:
    """A layer among another's settings."""
    return Spec(entry["class_name"], "", str(entry.get("module")), decoded(entry["config"]), None)  # type: ignore[arg-type]


def require_known(spec: Spec) -> None:
    if not spec.is_keras:
        raise Refused("is not one of Keras's own classes, and nbnn runs no code of a model's.")
    if spec.kind in _REASONS:
        raise Refused(_REASONS[spec.kind])


def is_built_in(spec: Spec) -> bool:
    return spec.kind in _SAME_NAME or spec.kind in ("RNN", "SpatialDropout3D")


def built_in(spec: Spec) -> Layer:
    require_known(spec)
    size, spec = spec.config.get("vocabulary_size"), _respelt(spec)
    if spec.kind not in _SAME_NAME:
        raise Refused("is a layer that nbnn does not know.")
    kind = getattr(L, spec.kind)
    settings = settings_of(spec, [each.name for each in fields(kind) if each.init])
    layer: Layer = kind(**settings | _differing(spec, settings), trainable=bool(spec.config.get("trainable", True)))
    # A file has a token on each line, which a line break inside one would shift.
    if size not in (None, getattr(layer, "vocabulary_size", lambda: size)()):
        raise Refused(f"should have {size} tokens, but its vocabulary has another number.")
    return layer


def _respelt(spec: Spec) -> Spec:
    """As another of Keras's layers that does the same."""
    config = dict(spec.config)
    if spec.kind == "RNN":
        cell = _part(config.pop("cell"))
        if not cell.is_keras or (kind := cell.kind.removesuffix("Cell")) not in RECURRENT:
            raise Refused(f"has a {cell.kind}, which nbnn does not know.")
        return replace(spec, kind=kind, config=config | cell.config)
    if spec.kind == "SpatialDropout3D":
        is_first = config.pop("data_format", None) == "channels_first"
        shape = (None, None, 1, 1, 1) if is_first else (None, 1, 1, 1, None)
        return replace(spec, kind="Dropout", config=config | {"noise_shape": shape})
    if spec.kind in LOOKUPS:
        return replace(spec, config=_with_vocabulary(spec.kind, config | spec.saved.vocabulary()))
    return spec


def _with_vocabulary(kind: str, config: dict[str, Any]) -> dict[str, Any]:
    for key, usual in (("encoding", "utf-8"), ("oov_method", "floormod"), ("vocabulary_dtype", "int64")):
        if config.get(key) == usual:
            del config[key]
    config.pop("vocabulary_size", None)
    if config["vocabulary"] is None:
        raise Refused("has no vocabulary yet. Call its adapt.")
    if kind == "StringLookup" and config["num_oov_indices"] > 1:
        raise Refused("spreads unknown texts over several numbers, by a hash that nbnn lacks.")
    is_text = kind != "IntegerLookup" or isinstance(config["vocabulary"], str)
    return config if is_text else config | {"vocabulary": list(map(int, config["vocabulary"]))}


def _differing(spec: Spec, settings: dict[str, Any]) -> dict[str, Any]:
    """Where nbnn needs other settings than Keras's to do the same."""
    match spec.kind, settings:
        case "BatchNormalization", _:
            return {"debias": False}
        case "MultiHeadAttention", _:
            return {"mask_queries": True}
        case "Bidirectional", _:
            parts = {key: built_in(_part(settings[key])) for key in ("layer", "backward_layer")}
            if {each.trainable for each in parts.values()} != {spec.config.get("trainable", True)}:
                raise Refused("is frozen in part, and nbnn freezes both directions or neither.")
            return parts
        case "Normalization", {"variance": variance} if variance is not None:
            return {"variance": nonzero(np.array(variance))}
        case "Normalization", _:
            return {"adapt_in_fit": False}
        case "Softmax", {"axis": [axis]}:
            return {"axis": axis}
        case "Rescaling", _ if any(np.size(each) != np.shape(np.atleast_1d(each))[-1] for each in settings.values()):
            raise Refused("has values along another axis than the last.")
        case _, {"data_format": "channels_first", "activation": activation} if is_over_an_axis(activation):
            raise Refused("takes a softmax along the width of a channels-first map.")
    return {}


def is_over_an_axis(activation: Any) -> bool:
    return activation in ("softmax", "log_softmax") or isinstance(activation, L.Softmax)


def nonzero(variance: Any) -> Any:
    """Keras divides a constant feature by 1e-7, and nbnn by 1."""
    return np.maximum(variance, 1e-14)
